package s3

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/storetest"
	"github.com/mountfs/mountfs/internal/testcluster"
)

// TestConformance runs on the test server or, with MOUNTFS_CONFORMANCE=s3://BUCKET/PREFIX, under that prefix with
// the caller's own AWS configuration.
func TestConformance(t *testing.T) {
	if url := os.Getenv("MOUNTFS_CONFORMANCE"); url != "" {
		bucket, prefix, _ := strings.Cut(strings.TrimPrefix(url, "s3://"), "/")
		conform(t, func(*testing.T) Config {
			return Config{Bucket: bucket, Prefix: backend.Join(strings.Trim(prefix, "/"), "conformance-"+rand.Text())}
		})
		return
	}
	for name, prefix := range map[string]string{"Bucket": "", "Prefix": "some/pre fix+é"} {
		t.Run(name, func(t *testing.T) {
			conform(t, func(t *testing.T) Config {
				c := configFor(testcluster.NewBucket(t))
				c.Prefix = prefix
				return c
			})
		})
	}
}

// conform runs the suite on the empty stores that config names, and empties them again.
func conform(t *testing.T, config func(*testing.T) Config) {
	openEmpty := func(t *testing.T) *Store {
		s := open(t, config(t))
		t.Cleanup(func() { empty(t, s) })
		return s
	}
	storetest.Run(t, func(t *testing.T) backend.Store { return openEmpty(t) })
	t.Run("EveryCondition", func(t *testing.T) {
		r := &rig{T: t, store: openEmpty(t)}
		r.keepsConditions()
		t.Logf("conditions are atomic: %v", !r.store.Caps("").WeakConditions)
	})
}

func empty(t *testing.T, s *Store) {
	ctx := context.WithoutCancel(t.Context())
	for page, err := range s.List(ctx, backend.Query{Deep: true}) {
		for _, item := range slices.Backward(page.Items) {
			err = errors.Join(err, s.Remove(ctx, backend.Ref{Path: item.Path}, item.Kind))
		}
		if err != nil {
			t.Errorf("clear up: %v", err)
		}
	}
}

func TestValidate(t *testing.T) {
	r := newClosedRig(t)
	r.config.Prefix = "pre"
	r.open()
	at := func(path string) backend.Ref { return backend.Ref{Path: path} }
	xattr := func(name string, size int) *backend.Attrs {
		return &backend.Attrs{Xattrs: map[string][]byte{name: make([]byte, size)}}
	}
	longest := strings.Repeat("é", 510)
	for _, test := range []struct {
		e    backend.Entry
		want error
	}{
		{backend.Entry{Ref: at(longest), Size: 5 << 40, Attrs: xattr("user.a", 1200)}, nil},
		{backend.Entry{Ref: at(longest + "x")}, syscall.ENAMETOOLONG},
		{backend.Entry{Ref: at(longest), Kind: backend.Dir}, syscall.ENAMETOOLONG},
		{backend.Entry{Ref: at("caf\xe9")}, syscall.EILSEQ},
		{backend.Entry{Ref: at("d_$folder$")}, syscall.EINVAL},
		{backend.Entry{Ref: at("d/" + backend.Name(""))}, syscall.EINVAL},
		{backend.Entry{Ref: at("f"), Size: 5<<40 + 1}, syscall.EFBIG},
		{backend.Entry{Ref: at("f"), Attrs: xattr("user.a", 1300)}, syscall.ENOSPC},
		{backend.Entry{Ref: at("f"), Attrs: xattr("user.\xff", 1)}, syscall.EILSEQ},
	} {
		r.costs(func() { r.fails(test.e.Path, r.store.Validate(test.e), test.want) })
	}
}

func TestCheckAsksAndLeavesNothing(t *testing.T) {
	r := newRig(t)
	r.put("closed/f", "data")
	r.proxy.Set(testcluster.Faults{Refuse: []string{"closed/"}})
	r.proxy.Forget()
	for _, access := range []backend.Access{backend.Write, backend.Delete} {
		r.ok(r.store.Check(t.Context(), "open/f", access))
		r.fails("check", r.store.Check(t.Context(), "closed/f", access), os.ErrPermission)
	}
	r.ok(r.store.Close())
	if keys, uploads := r.bucket.Keys(""), r.bucket.Uploads(); len(keys) != 1 || len(uploads) > 0 || r.proxy.Count("PutObject") > 0 {
		t.Errorf("the checks left keys %q and uploads %q", keys, uploads)
	}
}
