package meta

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/memory"
	"github.com/mountfs/mountfs/backend/union"
)

func TestFileAndDirectoryOfOneName(t *testing.T) {
	for _, pageSize := range []int{1, 2, 1000} {
		for _, dirKey := range []string{"d/x/", "d/x/y", "d/x_$folder$"} {
			run(t, memory.Options{Flat: true, PageSize: pageSize}, func(r *rig) {
				for _, key := range []string{"d/.", "d/./", "d/x", "d/x.1", "d/x.2", "d/x.3", dirKey} {
					r.store.Seed(key, []byte(key), nil)
				}
				second := "d/" + backend.Shadowed("x")
				if r.stat("d/x").Kind != backend.Dir || r.stat(second).Size != 3 || r.stat("d/"+backend.Shadowed(".")).Size != 3 {
					t.Errorf("%s: the directory must have the name, and the file a second", dirKey)
				}
				r.remount(Options{TTL: ttl})
				if got, want := r.names("d"), "%mountfs%%2E %mountfs%. %mountfs%x x.1 x.2 x.3 x"; got != want {
					t.Errorf("%s, pages of %d: listed %s, want %s", dirKey, pageSize, got, want)
				}
				r.cache.Removed("d/x")
				if r.stat("d/x").Kind != backend.File {
					t.Errorf("%s: the file must get its name back", dirKey)
				}
			})
		}
	}
}

func TestTwoMarkersAreOneDirectory(t *testing.T) {
	onFlat(t, func(r *rig) {
		for _, key := range []string{"a/", "a0", "a_$folder$", "b_$folder$"} {
			r.store.Seed(key, nil, nil)
		}
		if got := r.names(""); got != "a a0 b" || !r.stat("b").Keyed || r.names("b") != "" {
			t.Errorf("listed %s", got)
		}
	})
}

func TestListAfter(t *testing.T) {
	onFlat(t, func(r *rig) {
		for _, key := range []string{"d/a", "d/b.txt", "d/b/c", "d/e"} {
			r.store.Seed(key, nil, nil)
		}
		all := r.list("d")
		for i, from := range all {
			r.remount(Options{TTL: ttl})
			for e, err := range r.cache.ListAfter(r.Context(), from) {
				if i++; err != nil || e.Path != all[i].Path {
					t.Fatalf("after %s: %s, %v", from.Path, e.Path, err)
				}
			}
			if i != len(all)-1 {
				t.Errorf("after %s: ended at %s", from.Path, all[i].Path)
			}
		}
	})
}

func TestOnlyMarkedDirectoriesShowAttributes(t *testing.T) {
	onFlat(t, func(r *rig) {
		r.mkdir("marked", mode(0o700))
		r.mkdir("bare", nil)
		for _, dir := range []string{"marked", "bare", "implied", "late"} {
			r.put(dir+"/old", "target", backend.Symlink, mode(0o777))
		}
		time.Sleep(time.Minute)
		r.mkdir("late", &backend.Attrs{Has: backend.FieldMode, Mode: 0o755, Since: time.Now()})
		r.put("late/new", "target", backend.Symlink, mode(0o777))

		for path, shown := range map[string]bool{
			"marked/old": true, "bare/old": false, "implied/old": false, "late/old": false, "late/new": true,
		} {
			for _, listFirst := range []bool{false, true} {
				r.remount(Options{TTL: ttl})
				if listFirst {
					for _, e := range r.list(backend.Parent(path)) {
						if e.Path == path && shown && r.cache.KindKnown(e) {
							t.Errorf("%s is listed as certainly a file", path)
						}
					}
				}
				if e := r.stat(path); (e.Attrs != nil) != shown || (e.Kind == backend.Symlink) != shown {
					t.Errorf("%s, listed first %t: %+v", path, listFirst, e)
				}
			}
		}
		for dir, want := range map[string]bool{"marked": true, "late": true, "bare": false, "implied": false, "": false} {
			if got, err := r.cache.Marked(r.Context(), dir); got != want || err != nil {
				t.Errorf("Marked(%q) = %t, %v", dir, got, err)
			}
		}
	})
}

func TestRightToListIsEnough(t *testing.T) {
	onFlat(t, func(r *rig) {
		for _, key := range []string{"f", "keyed/", "keyed/f", "implied/f"} {
			r.store.Seed(key, nil, mode(0o700))
		}
		r.store.SetHooks(memory.Hooks{Before: func(_ context.Context, c memory.Call) error {
			if c.Op == memory.Stat {
				return fs.ErrPermission
			}
			return nil
		}})
		for _, s := range []backend.Store{r.store, prefixed{r.store}} {
			r.mount(s, Options{TTL: ttl})
			if r.resolve("keyed/f").Attrs != nil || r.find("") != 3 {
				t.Error("every file must be found, with the mount's defaults")
			}
		}
	})
}

func TestRootOfABucketIsMarked(t *testing.T) {
	onFlat(t, func(r *rig) {
		r.put("f", "", backend.File, mode(0o600))
		r.mount(r.store, Options{TTL: ttl})
		if marked, err := r.cache.Marked(r.Context(), ""); !marked || err != nil || r.stat("f").Attrs.Mode != 0o600 {
			t.Errorf("marked %t, %v; f has %+v", marked, err, r.stat("f").Attrs)
		}
	})
}

func TestAttributesOutliveTheMount(t *testing.T) {
	options := Options{TTL: ttl, Dir: filepath.Join(t.TempDir(), "cache")}
	onFlat(t, func(r *rig) {
		r.seedMarked(100, numbered("d/%d"))
		cold := func(stats int, want uint32) {
			r.Helper()
			r.remount(options)
			r.find("d")
			if got, sent := r.stat("d/7").Attrs.Mode, r.store.Calls()[memory.Stat]; got != want || sent != stats {
				r.Errorf("mode %o after %d stats, want %o after %d", got, sent, want, stats)
			}
		}
		cold(101, 0o600)
		cold(0, 0o600)

		// Two changes in one second leave the same version and time in a listing.
		r.put("d/7", "x", backend.File, mode(0o640))
		cold(1, 0o640)
		r.put("d/7", "x", backend.File, mode(0o644))
		time.Sleep(time.Minute)
		cold(1, 0o644)
		cold(0, 0o644)

		path := filepath.Join(options.Dir, attrFileName)
		data, err := os.ReadFile(path)
		r.must(err)
		for at := bucketHeader + 20; at < len(data); at += bucketSize {
			data[at]++
		}
		r.must(os.WriteFile(path, data, 0o600))
		cold(101, 0o644)
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("the file is not private: %v, %v", info, err)
		}
	})
}

func TestFailedListingIsAnErrorAndIsNotKept(t *testing.T) {
	for _, flat := range []bool{true, false} {
		run(t, memory.Options{Flat: flat, PageSize: 10, Latency: latency}, func(r *rig) {
			r.seed(100, numbered("d/%02d"))
			var calls atomic.Int64
			r.store.SetHooks(memory.Hooks{Before: func(context.Context, memory.Call) error {
				if calls.Add(1) > 3 {
					return fs.ErrPermission
				}
				return nil
			}})
			var last error
			for _, last = range r.cache.List(r.Context(), "d") {
			}
			if _, _, err := r.cache.Lookup(r.Context(), "d/99"); !errors.Is(last, fs.ErrPermission) || !errors.Is(err, fs.ErrPermission) {
				t.Errorf("List ended with %v, and Lookup with %v", last, err)
			}
			time.Sleep(time.Second)
			r.store.SetHooks(memory.Hooks{})
			if n := len(r.list("d")); n != 100 {
				t.Errorf("then listed %d", n)
			}
		})
	}
}

func TestDirectoryThatAnotherWriterMadeFirst(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.lookup("d")
		r.store.Seed("d/theirs", nil, nil)
		time.Sleep(ttl - time.Second)
		r.cache.Created(r.mkdir("d", mode(0o755)))
		time.Sleep(time.Second)
		if got := r.names("d"); got != "theirs" {
			t.Errorf("a TTL after their write, listed %q", got)
		}
	})
}

func TestUnionOfBothKindsOfStore(t *testing.T) {
	onFlat(t, func(r *rig) {
		tree := memory.New(memory.Options{})
		r.store.Seed("d/f", nil, mode(0o600))
		tree.Seed("d/f", nil, mode(0o640))
		both := union.New(map[string]backend.Store{"lake": r.store, "lake-2": prefixed{r.store}, "cluster": tree})
		r.mount(both, Options{TTL: ttl})
		if _, found := r.lookup("other"); found || r.find("") != 3 || r.resolve("cluster/d/f").Attrs.Mode != 0o640 {
			t.Errorf("the root has %s", r.names(""))
		}
		for _, root := range []string{"lake", "cluster"} {
			dir, err := both.Mkdir(r.Context(), root+"/new", mode(0o700))
			r.must(err)
			r.cache.Created(dir)
			r.cache.Forget(root + "/d")
			if got := r.names(root); got != "d new" || r.resolve(root+"/new").Attrs.Mode != 0o700 {
				t.Errorf("%s has %s", root, got)
			}
		}
		r.cache.Forget("")
		if got := r.names(""); got != "cluster lake lake-2" {
			t.Errorf("the root has %s", got)
		}
		r.audit()
	})
}

func TestSlowReplyDoesNotBringBackARemovedTree(t *testing.T) {
	onBoth(t, func(r *rig) {
		f := r.store.Seed("a/b/f", nil, nil)
		time.AfterFunc(latency*3/4, func() { // the reply is on its way back
			r.cache.Removed("a")
			r.must(r.store.Remove(r.Context(), f.Ref, backend.File))
		})
		if _, found := r.lookup(f.Path); found {
			r.Error("the file is still there")
		}
		time.Sleep(latency) // for the removal's own reply
	})
}

func TestWhatAnotherHostStagesIsNeverMissed(t *testing.T) {
	onBoth(t, func(r *rig) {
		const dir = "out/_temporary/0"
		r.store.Seed(dir+"/a", nil, nil)
		r.list(dir)
		r.lookup(dir + "/c")
		r.store.Seed(dir+"/b", nil, nil)
		if got := r.names(dir); got != "a b" {
			t.Errorf("listed %s", got)
		}
		r.store.Seed(dir+"/c", nil, nil)
		if _, until, err := r.cache.Lookup(r.Context(), dir+"/c"); err != nil || until.After(time.Now()) {
			t.Errorf("%v, until %v", err, until)
		}
	})
}

func TestListingAJobShowsWhatItsTasksCommittedSince(t *testing.T) {
	onBoth(t, func(r *rig) {
		const job, task = "out/_temporary/0", "out/_temporary/0/task_1"
		r.store.Seed(task+"/a", nil, nil)
		r.list(task)
		r.lookup(task + "/b")
		r.store.Seed(task+"/b", nil, nil)
		r.list(job)
		if _, found := r.lookup(task + "/b"); !found || r.names(task) != "a b" {
			t.Errorf("found %t, listed %s", found, r.names(task))
		}
	})
}

func TestCallerMayLeaveAStalledStore(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.store.SetHooks(memory.Hooks{Before: func(ctx context.Context, _ memory.Call) error {
			<-ctx.Done()
			return ctx.Err()
		}})
		ctx, cancel := context.WithTimeout(r.Context(), time.Second)
		defer cancel()
		if _, _, err := r.cache.Lookup(ctx, "f"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		time.AfterFunc(time.Second, func() { r.cache.Close() })
		if _, _, err := r.cache.Lookup(r.Context(), "f"); !errors.Is(err, fs.ErrClosed) {
			t.Errorf("at Close got %v", err)
		}
	})
}
