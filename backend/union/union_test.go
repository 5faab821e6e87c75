package union_test

import (
	"errors"
	"io/fs"
	"slices"
	"syscall"
	"testing"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/listing"
	"github.com/mountfs/mountfs/backend/memory"
	"github.com/mountfs/mountfs/backend/storetest"
	"github.com/mountfs/mountfs/backend/union"
)

func pair() (lake, cluster *memory.Store, u *union.Store) {
	lake, cluster = memory.New(memory.Options{Flat: true, MinPart: 16, PageSize: 3}), memory.New(memory.Options{PageSize: 3})
	return lake, cluster, union.New(map[string]backend.Store{"lake": lake, "cluster": cluster, "mirror": lake})
}

func TestConformance(t *testing.T) {
	for _, name := range []string{"lake", "cluster"} {
		t.Run(name, func(t *testing.T) {
			storetest.Run(t, func(*testing.T) backend.Store { _, _, u := pair(); return inside{u, name} })
		})
	}
}

func TestOneTreeSpansTheStores(t *testing.T) {
	lake, cluster, u := pair()
	lake.Seed("a/b", nil, nil)
	cluster.Seed("c", nil, nil)
	var got []string
	for e, err := range listing.Tree(t.Context(), u, "") {
		if err != nil {
			t.Fatal(err)
		}
		got = append(got, e.Path)
	}
	if want := []string{"cluster", "cluster/c", "lake", "lake/a", "lake/a/b", "mirror", "mirror/a", "mirror/a/b"}; !slices.Equal(got, want) {
		t.Errorf("listed %q", got)
	}
	got = nil
	for page, err := range u.List(t.Context(), backend.Query{After: "cluster", Limit: 1}) {
		if err != nil {
			t.Fatal(err)
		}
		got = append(got, page.Items[0].Key)
	}
	if !slices.Equal(got, []string{"lake", "mirror"}) {
		t.Errorf("the root's pages start with %q", got)
	}
	if caps := u.Caps("lake/a/b"); caps.Root != "lake" || !caps.Flat || !u.Caps("").ReadOnly {
		t.Errorf("caps are %+v", caps)
	}
}

func TestBetweenStores(t *testing.T) {
	lake, _, u := pair()
	e := lake.Seed("f", []byte("data"), nil)
	e.Path = "lake/f"
	to := backend.Target{Path: "mirror/copy", If: backend.Absent()}
	if copied, err := u.Copy(t.Context(), backend.OriginOf(u, e), to); err != nil || copied.Path != to.Path {
		t.Errorf("a copy within one site: %+v, %v", copied, err)
	}
	to.Path = "cluster/f"
	if _, err := u.Copy(t.Context(), backend.OriginOf(u, e), to); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("a copy to another site: %v", err)
	}
	if _, err := u.Rename(t.Context(), e.Ref, to); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("a rename: %v", err)
	}
}

func TestRootIsReadOnly(t *testing.T) {
	_, _, u := pair()
	ctx := t.Context()
	second := func(_ backend.Entry, err error) error { return err }
	for what, err := range map[string]error{
		"put":    second(u.Put(ctx, backend.Target{Path: "f", If: backend.Any()}, storetest.Body(nil))),
		"mkdir":  second(u.Mkdir(ctx, "d", nil)),
		"rename": second(u.Rename(ctx, backend.Ref{Path: "cluster"}, backend.Target{Path: "cluster/x", If: backend.Any()})),
		"remove": u.Remove(ctx, backend.Ref{Path: "lake"}, backend.Dir),
		"check":  u.Check(ctx, "f", backend.Write),
	} {
		if !errors.Is(err, syscall.EROFS) {
			t.Errorf("%s: %v", what, err)
		}
	}
	if _, err := u.Stat(ctx, "other/f", backend.File); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("stat in no store: %v", err)
	}
}
