package control

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func TestCovering(t *testing.T) {
	table := Table{
		{Dir: "/", id: 1},
		{Dir: "/mnt/a", id: 2, parent: 1},
		{Dir: "/mnt/a/hidden", id: 3, parent: 2},
		{Dir: "/mnt/a", id: 4, parent: 2},
		{Dir: "/mnt/a/b", id: 5, parent: 4},
	}
	for path, want := range map[string]int{"/": 1, "/mnt/ab": 1, "/mnt/a": 4, "/mnt/a/hidden/x": 4, "/mnt/a/b/c": 5} {
		if got := table.Covering(path).id; got != want {
			t.Errorf("%s lies in mount %d, want %d", path, got, want)
		}
	}
}

func TestInsideABindMount(t *testing.T) {
	m := Mount{Dir: "/srv/out", root: "/jobs/7"}
	if root, file := m.Inside("/srv/out"), m.Inside("/srv/out/a/b"); root != "jobs/7" || file != "jobs/7/a/b" {
		t.Errorf("got %q and %q", root, file)
	}
}

func TestResolveStopsAtOurMounts(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err := errors.Join(err, os.MkdirAll(dir+"/mnt/deep", 0o700),
		os.Symlink("mnt/deep", dir+"/link"), os.Symlink("/elsewhere", dir+"/mnt/inner"), os.Symlink("loop", dir+"/loop")); err != nil {
		t.Fatal(err)
	}
	t.Chdir(dir)
	table := Table{{Dir: "/", id: 1}, {Dir: dir + "/mnt", Type: FSType, id: 2, parent: 1}}
	for path, want := range map[string]string{"link/../x/": "/mnt/x", "mnt/inner/f": "/mnt/inner/f", dir + "/no/such": "/no/such"} {
		if got, err := table.Resolve(path); err != nil || got != dir+want {
			t.Errorf("Resolve(%q) = %q, %v", path, got, err)
		}
	}
	if _, err := table.Resolve("loop"); !errors.Is(err, syscall.ELOOP) {
		t.Errorf("a loop gave %v", err)
	}
}
