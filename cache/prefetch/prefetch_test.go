package prefetch_test

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"iter"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/memory"
	"github.com/mountfs/mountfs/cache/block"
	"github.com/mountfs/mountfs/cache/meta"
	"github.com/mountfs/mountfs/cache/prefetch"
)

const latency = 25 * time.Millisecond

// tiered is a store in which files named *.ia are metered, and *.glacier archived.
type tiered struct{ *memory.Store }

func (s tiered) List(ctx context.Context, q backend.Query) iter.Seq2[backend.Page, error] {
	return func(yield func(backend.Page, error) bool) {
		for page, err := range s.Store.List(ctx, q) {
			for i, item := range page.Items {
				if strings.Contains(item.Key, ".ia") {
					page.Items[i].Tier = backend.Metered
				} else if strings.Contains(item.Key, ".glacier") {
					page.Items[i].Tier = backend.Archived
				}
			}
			if !yield(page, err) {
				return
			}
		}
	}
}

// A rig is the read side of a mount, on a fake clock that only the store's latency moves.
type rig struct {
	*testing.T
	store  *memory.Store
	dirs   *meta.Cache
	blocks *block.Cache
	ahead  *prefetch.Prefetcher
	began  time.Time
	files  map[string][]byte
}

func run(t *testing.T, flat bool, test func(r *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, began: time.Now(), files: map[string][]byte{}}
		r.store = memory.New(memory.Options{Flat: flat, Latency: latency})
		var err error
		if r.dirs, err = meta.New(tiered{r.store}, meta.Options{TTL: 5 * time.Second}); err != nil {
			t.Fatal(err)
		}
		defer r.dirs.Close()
		if r.blocks, err = block.New(r.store, block.Options{Memory: 128 << 20}); err != nil {
			t.Fatal(err)
		}
		defer r.blocks.Close()
		r.ahead = prefetch.New(r.blocks, r.dirs)
		defer r.ahead.Close()
		test(r)
	})
}

func onBoth(t *testing.T, test func(r *rig)) {
	t.Run("flat", func(t *testing.T) { run(t, true, test) })
	t.Run("tree", func(t *testing.T) { run(t, false, test) })
}

// seed makes n files of about that size, and returns their paths in the order made.
func (r *rig) seed(n, size int, name func(i int) string) (paths []string) {
	for i := range n {
		path := name(i)
		r.files[path] = bytes.Repeat([]byte(path), size/len(path)+1)
		r.store.Seed(path, r.files[path], nil)
		paths = append(paths, path)
	}
	return paths
}

func numbered(format string) func(int) string {
	return func(i int) string { return fmt.Sprintf(format, i) }
}

// read reads ranges of a file, given as offset and length, or all of it. A negative offset counts from the end.
func (r *rig) read(path string, ranges ...[2]int) {
	e, _, err := r.dirs.Lookup(r.Context(), path)
	if err != nil {
		r.Error(err)
		return
	}
	want := r.files[path]
	if ranges == nil {
		ranges = [][2]int{{0, len(want)}}
	}
	reader := r.blocks.Open(e)
	defer reader.Close()
	r.ahead.Reading(e)
	for _, x := range ranges {
		start := (x[0] + len(want)) % len(want)
		for off := start; off < start+x[1]; off += 128 << 10 {
			n := min(128<<10, start+x[1]-off)
			if err := reader.Read(r.Context(), int64(off), n, func(got []byte) {
				if !bytes.Equal(got, want[off:off+n]) {
					r.Errorf("%s: wrong bytes at %d", path, off)
				}
			}); err != nil {
				r.Error(err)
			}
		}
	}
	synctest.Wait() // the kernel's next call takes longer than a guess
}

func (r *rig) readAll(paths []string) {
	for _, path := range paths {
		r.read(path)
	}
}

// tar reads a tree as it lists it.
func (r *rig) tar(dir string) {
	var entries []backend.Entry
	for e, err := range r.dirs.List(r.Context(), dir) {
		if err != nil {
			r.Fatal(err)
		}
		entries = append(entries, e)
	}
	for _, e := range entries {
		if e.Kind == backend.Dir {
			r.tar(e.Path)
		} else {
			r.read(e.Path)
		}
	}
}

// expect checks the round trips that the program has waited for, and the reads that were sent in the end.
func (r *rig) expect(trips, reads int) {
	r.Helper()
	waited := int(time.Since(r.began) / latency)
	time.Sleep(time.Hour)
	calls := r.store.ResetCalls()
	r.began = time.Now()
	r.Logf("%d round trips, %v", waited, calls)
	if waited > trips || calls[memory.Read] > reads {
		r.Errorf("waited for %d round trips and sent %d reads; want at most %d and %d", waited, calls[memory.Read], trips, reads)
	}
}

func TestOneFileGuessesNothing(t *testing.T) {
	onBoth(t, func(r *rig) {
		paths := r.seed(50, 1000, numbered("d/%03d"))
		for range 10 {
			r.read(paths[3])
		}
		r.expect(2, 1)
		r.read(paths[10]) // long after
		r.expect(2, 1)
	})
}

func TestDirectoryInOrder(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.seed(100, 1000, numbered("d/sub/%03d"))
		r.seed(100, 1000, numbered("e/%03d"))
		r.readAll(r.seed(2000, 8000, numbered("d/%04d")))
		r.expect(40, 2000)
	})
}

func TestTreeDepthFirst(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.seed(2000, 8000, func(i int) string { return fmt.Sprintf("t/d%d/e%d/%d", i%50/10, i%50, i) })
		r.seed(100, 1000, numbered("u/%03d"))
		r.tar("t")
		r.expect(45, 2000)
	})
}

func TestOneFileInEachDirectoryByName(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.readAll(r.seed(600, 1000, func(i int) string { return fmt.Sprintf("t/day=%02d/hour=%02d/part", i/24, i%24) }))
		r.expect(80, 600)
	})
}

func TestOtherOrders(t *testing.T) {
	shuffle := func(paths []string) {
		rand.New(rand.NewPCG(1, 2)).Shuffle(len(paths), func(i, j int) { paths[i], paths[j] = paths[j], paths[i] })
	}
	for name, c := range map[string]struct {
		name  func(int) string
		order func([]string)
		trips int
	}{
		"by number":     {numbered("d/%d"), func([]string) {}, 130},
		"reversed":      {numbered("d/%04d"), slices.Reverse[[]string], 700},
		"shuffled":      {numbered("d/%04d"), shuffle, 250},
		"shuffled tree": {func(i int) string { return fmt.Sprintf("t/%d/%d", i%20, i) }, shuffle, 300},
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(r *rig) {
				paths := r.seed(1000, 8000, c.name)
				c.order(paths)
				r.readAll(paths)
				r.expect(c.trips, 1000)
			})
		})
	}
}

func TestTwoProgramsAtOnce(t *testing.T) {
	run(t, true, func(r *rig) {
		a, b := r.seed(1000, 1000, numbered("data/a/%04d")), r.seed(1000, 1000, numbered("data/b/%04d"))
		for i := range a {
			r.readAll([]string{a[i], b[i]})
		}
		r.expect(70, 2000)
	})
}

func TestSecondPassIsGuessedAgain(t *testing.T) {
	run(t, true, func(r *rig) {
		paths := r.seed(400, 600<<10, numbered("d/%03d")) // more than the memory holds
		r.readAll(paths)
		r.readAll(paths)
		r.expect(50, 800)
	})
}

func TestUnusedGuessesStop(t *testing.T) {
	run(t, true, func(r *rig) {
		paths := r.seed(20000, 100, numbered("d/%05d"))
		for i := 0; i < len(paths); i += 100 {
			r.read(paths[i])
		}
		r.expect(400, 200+6)

		random := rand.New(rand.NewPCG(3, 4))
		for range 200 {
			r.read(paths[random.IntN(len(paths))])
		}
		r.expect(400, 2*200+300)
	})
}

func TestEarlyEndWastesLittle(t *testing.T) {
	for _, n := range []int{2, 5, 20, 100} {
		run(t, true, func(r *rig) {
			const size = 200 << 10
			r.readAll(r.seed(300, size, numbered("d/%03d"))[:n])
			r.expect(10, 2*n+n/3+1)
		})
	}
}

func TestOtherTypesAreLeft(t *testing.T) {
	run(t, true, func(r *rig) {
		r.seed(1000, 1000, numbered("d/%04d.json"))
		r.readAll(r.seed(1000, 1000, numbered("d/%04d.jpg")))
		r.expect(40, 1000+8)
	})
}

func TestFeesAreNeverRisked(t *testing.T) {
	run(t, true, func(r *rig) {
		metered := r.seed(100, 1000, numbered("d/%03d.ia.x"))
		r.seed(100, 1000, numbered("d/%03d.glacier.x"))
		r.readAll(r.seed(100, 1000, numbered("d/%03d.x")))
		r.expect(10, 100)
		r.readAll(metered[:10])
		r.expect(12, 10)
	})
}

func TestColumnsCarryOver(t *testing.T) {
	onBoth(t, func(r *rig) {
		paths := r.seed(24, 6<<20, numbered("table/part-%02d"))
		for _, path := range paths {
			r.read(path, [2]int{-64 << 10, 64 << 10}, [2]int{1 << 20, 512 << 10}, [2]int{4 << 20, 512 << 10})
		}
		r.expect(12, 3*24+2)
		if fetched := r.blocks.Stats().FetchedBytes; fetched > 24*1300<<10 {
			r.Errorf("fetched %d KiB of each file, to read 1088", fetched/24>>10)
		}
	})
}

func TestFailedGuessIsNotTheReadersError(t *testing.T) {
	run(t, true, func(r *rig) {
		paths := r.seed(100, 1000, numbered("d/%03d"))
		var once sync.Once
		r.store.SetHooks(memory.Hooks{Before: func(_ context.Context, c memory.Call) (err error) {
			if c.Op == memory.Read && c.Path == paths[3] {
				once.Do(func() { err = fs.ErrPermission })
			}
			return err
		}})
		r.readAll(paths[:2])
		time.Sleep(time.Second)
		r.readAll(paths[2:])
		r.expect(55, 101)
	})
}
