package main

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mountfs/mountfs/backend/storetest"
	"github.com/mountfs/mountfs/internal/testcluster"
)

// A syncRig runs the real program, with a cache of its own.
type syncRig struct {
	*testing.T
	host *testcluster.Mounted
}

func newSyncRig(t *testing.T) syncRig { return syncRig{t, testcluster.NewMountPoint(t)} }

func (r syncRig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r syncRig) args(args ...string) []string {
	return append([]string{"sync", "--cache-dir", r.host.Cache}, args...)
}

// sync makes a run that must succeed, and copy so many files unless that is negative.
func (r syncRig) sync(copied int64, args ...string) (result syncResult) {
	r.Helper()
	got := r.host.Run(r.args(append(args, "--json")...)...)
	if err := json.Unmarshal([]byte(got.Stdout), &result); err != nil || got.Code != 0 || !result.OK || copied >= 0 && result.Copied != copied {
		r.Fatalf("sync %q: want %d copies, got %+v", args, copied, got)
	}
	return result
}

// A syncPlace is an empty directory of one kind of store.
type syncPlace struct {
	url string
	// files returns the hash of each file, hidden ones and unfinished uploads too, as another client sees them.
	files func() map[string]string
}

func hashOf(data []byte) string { return fmt.Sprintf("%.8x", sha256.Sum256(data)) }

var syncPlaces = map[string]func(syncRig) syncPlace{
	"local": func(r syncRig) syncPlace {
		dir := r.TempDir()
		return syncPlace{dir + "/new/dir", func() map[string]string { return walkFiles(dir+"/new/dir", filepath.Walk, os.ReadFile) }}
	},
	"hdfs": func(r syncRig) syncPlace {
		dir := testcluster.NewHDFSDir(r)
		return syncPlace{dir.URL + "/new/dir", func() map[string]string { return walkFiles(dir.Join("new/dir"), dir.Client.Walk, dir.Client.ReadFile) }}
	},
	"s3": func(r syncRig) syncPlace {
		bucket := testcluster.NewBucket(r)
		return syncPlace{bucket.URL + "/new/dir", func() map[string]string {
			files := map[string]string{}
			for _, key := range bucket.Keys("") {
				if !strings.HasSuffix(key, "/") {
					files[strings.TrimPrefix(key, "new/dir/")] = hashOf(bucket.Get(key))
				}
			}
			for _, key := range bucket.Uploads() {
				files[".mountfs upload to "+key] = ""
			}
			return files
		}}
	},
}

// walkFiles leaves out what it cannot read, which a comparison then misses.
func walkFiles(root string, walk func(string, filepath.WalkFunc) error, read func(string) ([]byte, error)) map[string]string {
	files := map[string]string{}
	_ = walk(root, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			data, _ := read(path)
			files[path[len(root)+1:]] = hashOf(data)
		}
		return nil
	})
	return files
}

const mixedFiles = 18

// mixedTree returns a local tree with a file of that size, and odd names, modes and times.
func (r syncRig) mixedTree(large int64) string {
	root := r.TempDir() + "/tree"
	files := map[string]int64{"empty": 0, "large": large, "a.txt": 1, "a/b c+d%20é": 2, "a/[x]*?": 3, "a0": 4, "job/_SUCCESS": 0, ".hidden": 5}
	for i := range mixedFiles - len(files) {
		files[fmt.Sprint("job/deep/part-", i)] = int64(1000 * i)
	}
	r.check(os.MkdirAll(root+"/hollow/inside", 0o755))
	for i, name := range slices.Sorted(maps.Keys(files)) {
		r.check(os.MkdirAll(filepath.Dir(root+"/"+name), 0o750))
		r.check(os.WriteFile(root+"/"+name, storetest.Random(byte(i), files[name]), []fs.FileMode{0o644, 0o600, 0o755, 0o444}[i%4]))
	}
	r.check(os.Chmod(root+"/hollow", fs.ModeSticky|0o777))
	if os.Geteuid() == 0 {
		r.check(os.Chown(root+"/a.txt", 4321, 8765))
		r.check(os.Chown(root+"/a", 1, 1))
	}
	r.check(filepath.WalkDir(root, func(path string, _ fs.DirEntry, _ error) error {
		return os.Chtimes(path, time.Time{}, time.UnixMilli(1_600_000_000_123+int64(len(path))*1000))
	}))
	return root
}

func localFiles(root string) map[string]string { return walkFiles(root, filepath.Walk, os.ReadFile) }

func (r syncRig) holds(p syncPlace, want map[string]string) {
	r.Helper()
	if got := p.files(); !maps.Equal(got, want) {
		r.Fatalf("%s holds\n%q, want\n%q", p.url, got, want)
	}
}

// sameTree compares two local trees in names, bytes and attributes.
func (r syncRig) sameTree(a, b string) {
	r.Helper()
	r.host.Sh(fmt.Sprintf(`
		list() { (cd "$1" && find . -mindepth 1 -printf '%%p %%y %%m %%U %%G %%T@ %%l\n' | sort); }
		list %[1]q > a; list %[2]q > b; diff a b; diff -r --no-dereference %[1]q %[2]q`, a, b))
}
