package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mountfs/mountfs/internal/mirror"
	"github.com/mountfs/mountfs/internal/testcluster"
)

// overOneRequest is a size that is sent in parts.
const overOneRequest = 17 << 20

func TestSyncAllNinePairs(t *testing.T) {
	for from, newSource := range syncPlaces {
		t.Run(from, func(t *testing.T) {
			r := newSyncRig(t)
			tree, src := r.mixedTree(overOneRequest), newSource(r)
			r.sync(mixedFiles, tree, src.url)
			for to, newDest := range syncPlaces {
				t.Run(to, func(t *testing.T) {
					r := newSyncRig(t)
					dst, back := newDest(r), t.TempDir()
					r.sync(mixedFiles, src.url+"/", dst.url)
					r.holds(dst, localFiles(tree))
					for _, rerun := range []syncRig{r, newSyncRig(t)} { // with its cache, and on another host
						if got := rerun.sync(0, src.url, dst.url+"/", "--delete"); got.Unchanged != mixedFiles || got.Deleted > 0 {
							t.Errorf("the rerun: %+v", got)
						}
					}
					r.sync(mixedFiles, dst.url, back)
					r.sameTree(tree, back)
				})
			}
		})
	}
}

func TestSyncKeepsPermissionsFromHDFSToS3AndBack(t *testing.T) {
	r, dir, bucket := newSyncRig(t), testcluster.NewHDFSDir(t), testcluster.NewBucket(t)
	r.sync(mixedFiles, r.mixedTree(1), dir.URL+"/from")
	r.check(dir.Client.Chown(dir.Join("from/a0"), "daemon", "bin"))
	r.sync(mixedFiles, dir.URL+"/from", bucket.URL)
	r.sync(mixedFiles, bucket.URL, dir.URL+"/to")
	describe := func(root string) (lines []string) {
		r.check(dir.Client.Walk(root, func(path string, info fs.FileInfo, err error) error {
			if owned, ok := info.(interface {
				Owner() string
				OwnerGroup() string
			}); ok && path != root {
				lines = append(lines, fmt.Sprintln(path[len(root):], info.Mode(), owned.Owner(), owned.OwnerGroup(), info.ModTime()))
			}
			return err
		}))
		return lines
	}
	if from, to := describe(dir.Join("from")), describe(dir.Join("to")); len(from) < mixedFiles || !slices.Equal(from, to) {
		t.Errorf("from\n%s\ncame\n%s", from, to)
	}
}

func TestSyncAgreesWithTheMount(t *testing.T) {
	r, bucket := newSyncRig(t), testcluster.NewBucket(t)
	tree, back := r.mixedTree(1), t.TempDir()
	r.check(os.Symlink("../nowhere", tree+"/link"))
	bucket.Put("synced/theirs", nil) // so the prefix starts out as another tool's
	r.sync(mixedFiles+1, "--delete", tree, bucket.URL+"/synced")
	r.host.Start(bucket.URL)
	r.sameTree(tree, r.host.Dir+"/synced")

	r.host.Sh(fmt.Sprintf(`cp -a %q $M/copied`, tree))
	r.host.Unmount()
	r.sync(0, tree, bucket.URL+"/copied")
	r.sync(mixedFiles+1, bucket.URL+"/copied", back)
	r.sameTree(tree, back)
}

func TestSyncAfterAKillLeavesNoLitter(t *testing.T) {
	for name, newDest := range syncPlaces {
		t.Run(name, func(t *testing.T) {
			r := newSyncRig(t)
			tree, dst := r.mixedTree(overOneRequest), newDest(r)
			want := localFiles(tree)
			run := exec.CommandContext(t.Context(), testcluster.Binary(t), r.args("--bandwidth", "300KB", tree, dst.url)...)
			r.check(run.Start())
			r.host.Sh(`until grep -qs large cache/sync/*.uploads; do sleep 0.05; done`)
			r.check(run.Process.Kill())
			_ = run.Wait() // it says that it was killed
			litter := 0
			for path, hash := range dst.files() {
				if strings.Contains(path, ".mountfs") {
					litter++
				} else if hash != want[path] || path == "job/_SUCCESS" {
					t.Errorf("%q is there too soon, or is not whole", path)
				}
			}
			if litter == 0 {
				t.Fatal("the kill cut no write short")
			}
			r.sync(-1, tree, dst.url)
			r.holds(dst, want)
		})
	}
}

func TestSyncUnderFaults(t *testing.T) {
	r, src := newSyncRig(t), syncPlaces["s3"](newSyncRig(t))
	tree, proxy := r.mixedTree(overOneRequest), testcluster.NewProxy(t, os.Getenv("MOUNTFS_TEST_S3"))
	back := t.TempDir()
	proxy.Set(testcluster.Faults{Error: 0.1, Cut: 0.1, Lost: 0.1, Only: func(r testcluster.Request) bool { return r.Query.Get("max-keys") != "1" }})
	r.sync(mixedFiles, "--endpoint", proxy.URL, tree, src.url)
	r.sync(mixedFiles, "--endpoint", proxy.URL, src.url, back)
	r.sameTree(tree, back)

	// The listing is cut off for good after the checks, until the user gives up.
	r.check(os.WriteFile(back+"/0extra", nil, 0o644))
	want, listings := localFiles(back), make(chan bool, 1000)
	run := exec.CommandContext(t.Context(), testcluster.Binary(t), r.args("--delete", "--endpoint", proxy.URL, src.url, back)...)
	proxy.Set(testcluster.Faults{Outage: true, Only: func(r testcluster.Request) bool {
		deep := r.Op == "ListObjects" && r.Query.Get("delimiter") == "" && r.Query.Get("max-keys") != "1"
		if deep {
			listings <- true
		}
		return deep && len(listings) > 1
	}})
	r.check(run.Start())
	for deadline := time.Now().Add(time.Minute); len(listings) < 4 && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	r.check(run.Process.Signal(os.Interrupt))
	if err := run.Wait(); err == nil || !maps.Equal(localFiles(back), want) {
		t.Errorf("the run ended with %v, and left %q", err, localFiles(back))
	}
}

func TestSyncShardsUnderParallel(t *testing.T) {
	for name, newDest := range syncPlaces {
		t.Run(name, func(t *testing.T) {
			r := newSyncRig(t)
			tree, dst, back := r.mixedTree(1), newDest(r), t.TempDir()
			r.sync(mixedFiles, tree, dst.url+"/old")
			r.host.Sh(fmt.Sprintf(`parallel --will-cite -j3 mountfs sync --cache-dir cache --delete --shard {}/3 %q %q ::: 1 2 3`, tree, dst.url))
			want := localFiles(tree)
			delete(want, "job/_SUCCESS")
			r.holds(dst, want)
			if got := r.sync(1, "--delete", tree, dst.url); got.Deleted > 0 {
				t.Errorf("the last run: %+v", got)
			}
			r.sync(mixedFiles, dst.url, back)
			r.sameTree(tree, back)
		})
	}
}

func TestSyncDeletesIntoTheTrash(t *testing.T) {
	r, dir := newSyncRig(t), testcluster.NewHDFSDir(t)
	tree := r.mixedTree(1)
	r.sync(1, tree+"/a0", dir.URL+"/old")
	r.sync(mixedFiles, "--delete", tree, dir.URL)
	if data, err := dir.Client.ReadFile("/user/" + dir.Client.User() + "/.Trash/Current" + dir.Join("old/a0")); len(data) != 4 {
		t.Errorf("the trash has %q, %v", data, err)
	}
}

func TestSyncTakesAFileAGlobOrAList(t *testing.T) {
	for name, newSource := range syncPlaces {
		t.Run(name, func(t *testing.T) {
			r := newSyncRig(t)
			src, list := newSource(r), t.TempDir()+"/list"
			r.sync(mixedFiles, r.mixedTree(1), src.url)
			r.check(os.WriteFile(list, []byte("\ufeffa0\r\n\r\n"+src.url+"/a/\r\n"), 0o644))
			for want, args := range map[string][]string{
				"[x]*?":                    {src.url + "/a/[x]*?"},
				"deep/part-1, deep/part-2": {src.url + "/job/*/part-[12]"},
				"a/[x]*?, a/b c+d%20é, a0": {src.url, "--files-from", list},
			} {
				dst := t.TempDir()
				r.sync(-1, append(args, dst)...)
				if got := strings.Join(slices.Sorted(maps.Keys(localFiles(dst))), ", "); got != want {
					t.Errorf("%q gave %q", args, got)
				}
			}
		})
	}
}

func TestSyncFromHTTP(t *testing.T) {
	data := bytes.Repeat([]byte("0123456789"), overOneRequest/10)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Unix(1e9, 0), bytes.NewReader(data))
	}))
	defer server.Close()
	r, manifest := newSyncRig(t), t.TempDir()+"/manifest"
	dst := syncPlaces["s3"](r)
	r.sync(1, server.URL+"/set/a%20b.csv?signature=secret", dst.url, "--manifest", manifest)
	r.sync(0, server.URL+"/set/a%20b.csv?signature=another", dst.url)
	r.holds(dst, map[string]string{"a b.csv": hashOf(data)})
	text, _ := os.ReadFile(manifest)
	want, _ := json.Marshal(manifestLine{1, "a b.csv", int64(len(data)), []string{server.URL + "/set/a b.csv"}, dst.url + "/a b.csv"})
	if string(text) != string(want)+"\n" {
		t.Errorf("the manifest has %s", text)
	}
}

func TestSyncNamesWhatTheDestinationCannotHold(t *testing.T) {
	r, dir := newSyncRig(t), testcluster.NewHDFSDir(t)
	got := r.host.Try(`mkdir in; cd in; touch f setuid $'a:\e[31m'; chmod u+s setuid; ln -s f link; mkfifo pipe; mountfs sync --cache-dir ../cache . ` + dir.URL)
	for _, want := range []string{"link: ", "no symbolic links", `"a:\x1b[31m": `, "mode (1 path, such as setuid)", "such as pipe"} {
		if !strings.Contains(got.Stderr, want) {
			t.Errorf("no %q in %s", want, got.Stderr)
		}
	}
	if got.Code != 1 || !strings.HasPrefix(got.Stdout, "copied 2 files (0 B), 2 failed in ") || strings.Count(got.Stdout, "\n") != 1 {
		t.Errorf("got %+v", got)
	}
}

func TestSyncRefusals(t *testing.T) {
	r, bucket, dir := newSyncRig(t), testcluster.NewBucket(t), testcluster.NewHDFSDir(t)
	tree, dst := r.mixedTree(1), t.TempDir()
	bucket.Put("in/f", nil)
	r.check(os.WriteFile(dst+"/list", []byte("a0\n../secret\n"), 0o644))
	for _, test := range []struct {
		want string
		args []string
	}{
		{"does not exist", []string{tree + "/none", dst + "/new"}},
		{"does not exist", []string{tree + "/no/ne", dst + "/new"}},
		{"does not exist", []string{bucket.URL + "/none", dst, "--delete"}},
		{"does not exist", []string{dir.URL + "/none", bucket.URL + "/in", "--delete"}},
		{"matches nothing", []string{bucket.URL + "/in/*.gz", dst + "/new"}},
		{"no such bucket", []string{bucket.URL + "-not/in", dst}},
		{"inside the source", []string{tree, tree + "/a/new"}},
		{"inside the source", []string{bucket.URL, bucket.URL + "/in/new"}},
		{"inside the source", []string{dir.URL, dir.URL + "/new"}},
		{"inside the destination", []string{tree + "/a", tree, "--delete"}},
		{"source is empty", []string{dir.URL, dst, "--delete"}},
		{"destination is a file", []string{tree, dst + "/list"}},
		{"bad pattern", []string{tree, dst, "--exclude", "[a"}},
		{"bad pattern", []string{tree + "/{a", dst}},
		{"bad pattern", []string{tree, dst, "--group-by", "(a"}},
		{"line 2", []string{tree, dst, "--files-from", dst + "/list"}},
		{"--files-from is empty", []string{tree, dst, "--move", "--files-from", ""}},
		{"--move cannot", []string{tree, dst, "--move", "--delete"}},
		{"--move cannot", []string{tree, dst, "--move", "--group-by", "(a)"}},
		{"write I/N", []string{tree, dst, "--shard", "4/3"}},
		{"bad URL", []string{tree, "s3:/bucket"}},
		{"--manifest", []string{tree, dst, "--manifest", dst + "/no/such"}},
	} {
		got := r.host.Run(r.args(test.args...)...)
		if got.Code == 0 || !strings.Contains(got.Stderr, test.want) || strings.Count(got.Stderr, "\n") != 1 {
			t.Errorf("%q: got %+v, want %q", test.args, got, test.want)
		}
	}
	r.host.Sh(fmt.Sprintf(`test "$(ls -A %q)" = list`, dst))
	r.sameTree(tree, r.mixedTree(1))
	if keys := bucket.Keys(""); !slices.Equal(keys, []string{"in/f"}) {
		t.Errorf("the bucket holds %q", keys)
	}
}

func TestSyncProgress(t *testing.T) {
	counts := mirror.Counts{Files: 2000, DoneFiles: 500, Bytes: 4 << 30, DoneBytes: 1 << 30, Listed: true}
	if got := syncProgress(counts, 16*time.Second); !strings.HasSuffix(got, "25%  500/2,000 files  1.0 GiB/4.0 GiB  64 MiB/s  48s left") {
		t.Errorf("got %q", got)
	}
}
