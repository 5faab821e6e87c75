package local_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/local"
	"github.com/mountfs/mountfs/backend/storetest"
)

func open(t *testing.T, dir string) *local.Store {
	t.Helper()
	s, err := local.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s
}

func TestConformance(t *testing.T) {
	storetest.Run(t, func(t *testing.T) backend.Store { return open(t, t.TempDir()) })
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(t *testing.T, s backend.Store, target backend.Target, data string) (backend.Entry, error) {
	target.If = backend.Any()
	return s.Put(t.Context(), target, storetest.Body([]byte(data)))
}

func names(t *testing.T, dir string) (names []string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names
}

func TestNoPathLeadsOutside(t *testing.T) {
	outer := t.TempDir()
	root, secret := filepath.Join(outer, "root"), filepath.Join(outer, "secret")
	must(t, os.Mkdir(root, 0o755))
	must(t, os.WriteFile(secret, []byte("secret"), 0o600))
	must(t, os.Symlink("..", filepath.Join(root, "up")))
	must(t, os.Symlink(outer, filepath.Join(root, "absolute")))
	must(t, os.Symlink(secret, filepath.Join(root, "link")))
	s, ctx := open(t, root), t.Context()
	for _, path := range []string{"..", "../secret", "up/secret", "absolute/secret", secret, "a/../../secret"} {
		_, statErr := s.Stat(ctx, path, backend.File)
		_, readErr := s.Read(ctx, backend.Ref{Path: path}, 0, 1)
		_, putErr := put(t, s, backend.Target{Path: path}, "x")
		_, mkdirErr := s.Mkdir(ctx, path+"2/..", nil)
		if statErr == nil || readErr == nil || putErr == nil || mkdirErr == nil {
			t.Errorf("%q: stat %v, read %v, put %v, mkdir %v", path, statErr, readErr, putErr, mkdirErr)
		}
		_ = s.Remove(ctx, backend.Ref{Path: path}, backend.File)
	}
	if got := string(storetest.Content(t, s, "link")); got != secret {
		t.Errorf("a symlink reads as %q", got)
	}
	_, err := s.SetAttrs(ctx, backend.Entry{Path: "link"}, &backend.Attrs{Has: backend.FieldMode, Mode: 0o777})
	must(t, err)
	_, err = put(t, s, backend.Target{Path: "link"}, "x")
	must(t, err)
	info, err := os.Stat(secret)
	must(t, err)
	if info.Size() != 6 || info.Mode() != 0o600 || len(names(t, outer)) != 2 {
		t.Errorf("outside are %q, and the secret is %v with %d bytes", names(t, outer), info.Mode(), info.Size())
	}
}

func TestAbandonedDraftsGoAndLiveOnesStay(t *testing.T) {
	dir := t.TempDir()
	live, err := open(t, dir).Begin(t.Context(), backend.Target{Path: "live"})
	must(t, err)
	must(t, live.WritePart(t.Context(), 0, storetest.Body([]byte("data"))))
	must(t, os.WriteFile(filepath.Join(dir, live.ID().Handle+"dead"), []byte("half"), 0o600))

	_, err = put(t, open(t, dir), backend.Target{Path: "f"}, "x")
	must(t, err)
	_, err = live.Commit(t.Context(), 1, backend.Absent())
	must(t, err)
	if got := names(t, dir); !slices.Equal(got, []string{"f", "live"}) {
		t.Errorf("the directory holds %q", got)
	}
}

func TestReadNoticesAnEditInPlace(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	e, err := put(t, s, backend.Target{Path: "f", Attrs: &backend.Attrs{Has: backend.FieldMtime, Mtime: time.Unix(1, 0)}}, "old bytes")
	must(t, err)
	body, err := s.Read(t.Context(), e.Ref, 0, e.Size)
	must(t, err)
	defer body.Close()
	_, err = body.Read(make([]byte, 3))
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "f"), []byte("NEW BYTES"), 0o644))
	if rest, err := io.ReadAll(body); len(rest) > 0 || !errors.Is(err, backend.ErrChanged) {
		t.Errorf("read %q, %v", rest, err)
	}
}

func TestOwnerIsKeptOrTheEntrySaysNot(t *testing.T) {
	want := &backend.Attrs{Has: backend.AllFields, Mode: 0o4750, UID: 4321, GID: 8765, Mtime: time.Unix(5, 6)}
	e, err := put(t, open(t, t.TempDir()), backend.Target{Path: "f", Attrs: want}, "x")
	must(t, err)
	if os.Geteuid() != 0 {
		want.Mode, want.UID, want.GID = 0o750, uint32(os.Geteuid()), uint32(os.Getegid())
	}
	if !e.Attrs.Equal(want) {
		t.Errorf("got %+v, want %+v", e.Attrs, want)
	}
}

func TestManyWritersAtOnce(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	var writers sync.WaitGroup
	for i := range 100 {
		writers.Go(func() {
			name := strconv.Itoa(i)
			_, err := put(t, s, backend.Target{Path: name}, name)
			if data, _ := os.ReadFile(filepath.Join(dir, name)); err != nil || string(data) != name {
				t.Errorf("%s holds %q after %v", name, data, err)
			}
		})
	}
	writers.Wait()
}

func TestPipesAreNotShown(t *testing.T) {
	dir := t.TempDir()
	must(t, syscall.Mkfifo(filepath.Join(dir, "pipe"), 0o600))
	s, reported := open(t, dir), ""
	s.OnSpecial(func(path string) { reported = path })
	for page, err := range s.List(t.Context(), backend.Query{}) {
		if err != nil || len(page.Items) > 0 || reported != "pipe" {
			t.Errorf("listed %+v, %v, and reported %q", page, err, reported)
		}
	}
}
