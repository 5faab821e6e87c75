package daemon

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mountfs/mountfs/internal/control"
	"github.com/mountfs/mountfs/internal/stores"
)

func TestFoldersThatCouldLoseDataAreRefused(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := errors.Join(os.Mkdir("mnt", 0o700), os.Symlink("mnt", "link"), os.MkdirAll("home/photos", 0o700),
		os.Mkdir("old-cache", 0o700), os.WriteFile("old-cache/"+cacheTag, []byte(cacheTagText), 0o600)); err != nil {
		t.Fatal(err)
	}
	here, _ := control.Table{}.Resolve(".")
	inside, _ := stores.ParseMount([]string{"file://" + here})
	for _, c := range []struct {
		cfg  Config
		want string
	}{
		{Config{StateDir: "mnt/state", CacheDir: "cache"}, "the state folder " + here + "/mnt/state is under a mount point"},
		{Config{StateDir: "state", CacheDir: "link/cache"}, "the cache folder " + here + "/mnt/cache is under a mount point"},
		{Config{StateDir: "same", CacheDir: "same"}, "separate folders"},
		{Config{StateDir: "cache/state", CacheDir: "cache"}, "separate folders"},
		{Config{StateDir: "old-cache/state", CacheDir: "cache"}, "separate folders"},
		{Config{StateDir: "home", CacheDir: "cache"}, "holds other files"},
		{Config{StateDir: "state", CacheDir: "cache", Stores: inside}, "one inside the other"},
	} {
		c.cfg.Dir = "mnt"
		if _, err := chooseFolders(c.cfg, nil); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("--state-dir %s --cache-dir %s: %v; want %q", c.cfg.StateDir, c.cfg.CacheDir, err, c.want)
		}
	}
}

func TestFoldersArePrivateAndFoundAgain(t *testing.T) {
	root := t.TempDir()
	create := func(mountPoint, identity string) string {
		state, cache, err := folders{mountPoint, root + "/state", root + "/cache", true}.create([]string{identity})
		for _, dir := range []string{state, cache} {
			if info, statErr := os.Stat(dir); err != nil || statErr != nil || info.Mode().Perm() != 0o700 {
				t.Fatalf("%s: %v, %v, %v", dir, info, err, statErr)
			}
		}
		return state
	}
	first := create("/mnt/a", "bucket")
	if err := os.Chmod(first, 0o755); err != nil {
		t.Fatal(err)
	}
	if create("/mnt/a", "bucket") != first || create("/srv/a", "bucket") == first || create("/mnt/a", "other") == first {
		t.Error("a folder must belong to one mount point and its stores")
	}
}

func FuzzManifest(f *testing.F) {
	f.Add(`{"format":1,"stores":[{"url":"s3://KEY:TOPSECRET@b/p","endpoint":"http://h"}]}`)
	f.Add(`{"format":2}`)
	f.Add(`{"format":1,"stores":[{}]}`)
	f.Add("")
	f.Fuzz(func(t *testing.T, text string) {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, manifestName), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		m, err := ReadManifest(dir)
		if err != nil {
			return
		}
		if err := m.write(dir); err != nil {
			t.Fatal(err)
		}
		again, err := ReadManifest(dir)
		if err != nil || stores.JoinSource(again.Stores) != stores.JoinSource(m.Stores) || again.Stores[0].URL.HasKeys() {
			t.Errorf("%+v became %+v, %v", m, again, err)
		}
	})
}
