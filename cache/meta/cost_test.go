package meta

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/memory"
)

// seedMarked fills the store as a mount would have, long ago.
func (r *rig) seedMarked(n int, name func(i int) string) {
	marked := map[string]bool{}
	for i := range n {
		r.store.Seed(name(i), []byte("x"), mode(0o600))
		for dir := backend.Parent(name(i)); !marked[dir]; dir = backend.Parent(dir) {
			r.store.Seed(strings.TrimPrefix(dir+"/", "/"), nil, mode(0o700))
			marked[dir] = true
		}
	}
	r.expect(0, 0)
}

func (r *rig) seed(n int, name func(i int) string) {
	for i := range n {
		r.store.Seed(name(i), []byte("x"), nil)
	}
}

func numbered(format string) func(int) string {
	return func(i int) string { return fmt.Sprintf(format, i) }
}

func partition(i int) string {
	return fmt.Sprintf("logs/month=%02d/day=%02d/hour=%02d/part-%d", i/10/24/28, i/10/24%28, i/10%24, i%10)
}

func TestColdPathCostsTwoRequestsForEachName(t *testing.T) {
	for _, marked := range []bool{false, true} {
		onFlat(t, func(r *rig) {
			if marked {
				r.seedMarked(5000, partition)
			} else {
				r.seed(5000, partition)
			}
			r.resolve(partition(1234))
			r.expect(7, 4+2*4)
			r.remount(Options{TTL: ttl})
			dir := backend.Parent(partition(1234))
			r.resolve(dir)
			r.list(dir)
			r.expect(7, 5+2*3)
		})
	}
}

func TestOneNameInAHugeDirectory(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.seed(20000, numbered("d/%05d"))
		r.resolve("d/12345")
		r.expect(4, 4)
	})
}

func TestFreshListingAnswersLookups(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.seed(10, numbered("d/%d"))
		r.list("d")
		r.cache.Created(backend.Entry{Path: "d/new", Attrs: mode(0o700)})
		r.stat("d/3")
		for _, path := range []string{"d/absent", "d/new/absent"} {
			if _, found := r.lookup(path); found {
				t.Errorf("found %s", path)
			}
		}
		r.expect(1, 1)
	})
}

func TestCallersShareARequest(t *testing.T) {
	onFlat(t, func(r *rig) {
		r.seed(100, numbered("d/%d"))
		var callers sync.WaitGroup
		for i := range 100 {
			callers.Go(func() { r.stat(fmt.Sprint("d/", i)) })
		}
		callers.Wait()
		r.expect(1, 1)
	})
}

func TestLongListingOfAnotherToolsFiles(t *testing.T) {
	onFlat(t, func(r *rig) {
		const files = 20_000
		random := rand.New(rand.NewPCG(1, 2))
		r.seed(files, func(int) string { return fmt.Sprintf("d/%016x.log", random.Uint64()) })
		r.find("d")
		r.expect(files*20/25_000+8, 40)

		r.mkdir("d", &backend.Attrs{Has: backend.FieldMode, Mode: 0o755, Since: time.Now()})
		r.put("d/touched", "", backend.File, mode(0o600))
		r.remount(Options{TTL: ttl})
		if n := r.find("d"); n != files+1 || r.stat("d/touched").Attrs.Mode != 0o600 {
			t.Errorf("%d files, and the new one has %+v", n, r.stat("d/touched").Attrs)
		}
		r.expect(files*20/25_000+10, 42)
	})
}

func TestWalkIsListedAhead(t *testing.T) {
	const files, pauses = 20_000, 18
	onFlat(t, func(r *rig) {
		r.seed(files, partition)
		if n := r.find("logs"); n != files {
			t.Errorf("found %d files", n)
		}
		r.expect(pauses+12, 70)
	})
	run(t, memory.Options{Latency: latency}, func(r *rig) {
		r.seed(files, partition)
		r.find("logs")
		r.expect(pauses+50, 2100)
	})
}

func TestSlowWalkerIsNotOutrun(t *testing.T) {
	const files, pause = 30_000, 400 * time.Microsecond
	for name, path := range map[string]func(int) string{"deep": partition, "wide": numbered("logs/%06d")} {
		t.Run(name, func(t *testing.T) {
			onFlat(t, func(r *rig) {
				r.seed(files, path)
				r.pause = pause
				r.find("logs")
				r.expect(int(files*pause/latency)*6/5, 4*files/1000)
			})
		})
	}
}

func TestShallowLookAtAHugeTreeStaysCheap(t *testing.T) {
	onFlat(t, func(r *rig) {
		r.seed(60_000, func(i int) string { return fmt.Sprintf("t/%02d/%d/%d", i%20, i%3, i) })
		for _, e := range r.list("t") {
			r.list(e.Path)
		}
		r.expect(22, 6*21)
	})
}

func TestAttributesAreFetchedAhead(t *testing.T) {
	for name, path := range map[string]func(int) string{
		"one directory": numbered("t/%04d"),
		"tree":          func(i int) string { return fmt.Sprintf("t/d%d/e%d/%d", i%50/10, i%50, i) },
		"small folders": func(i int) string { return fmt.Sprintf("t/d%d/e%d/%d", i%500/20, i%500, i) },
	} {
		t.Run(name, func(t *testing.T) {
			onFlat(t, func(r *rig) {
				r.seedMarked(2000, path)
				r.find("t")
				r.expect(30, 2600)
			})
		})
	}
}

func TestScatteredStatsGuessLittle(t *testing.T) {
	onFlat(t, func(r *rig) {
		r.seedMarked(50_000, numbered("d/%05d"))
		random := rand.New(rand.NewPCG(1, 2))
		for range 500 {
			r.stat(fmt.Sprintf("d/%05d", random.IntN(50_000)))
		}
		r.expect(1000, 2*2*500) // each needs a page and a stat
	})
}

func TestManyMissesListTheDirectory(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.seed(10_000, numbered("d/%05d"))
		random := rand.New(rand.NewPCG(1, 2))
		for range 5000 {
			r.lookup(fmt.Sprintf("d/%05d.new", random.IntN(10_000)))
		}
		r.expect(170, 180)
	})
}

func TestBusyDirectoryIsRefreshedBeforeItExpires(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.seed(10, numbered("d/%d"))
		r.list("d")
		for range 600 {
			time.Sleep(100 * time.Millisecond)
			r.since = r.since.Add(100 * time.Millisecond)
			r.stat("d/3")
		}
		r.expect(1, 24)
	})
}

func TestHugeTreeIsWalkedWithinTheBudget(t *testing.T) {
	for name, path := range map[string]func(int) string{"deep": partition, "wide": numbered("logs/%06d")} {
		t.Run(name, func(t *testing.T) {
			onFlat(t, func(r *rig) {
				const files, budget = 30_000, 2 << 20
				r.seed(files, path)
				r.remount(Options{TTL: ttl, Memory: budget})
				if n := r.find("logs"); n != files {
					t.Errorf("found %d files", n)
				}
				r.expect(200, 400)
				if r.audit(); r.cache.tree.used > budget {
					t.Errorf("holds %d bytes", r.cache.tree.used)
				}
			})
		})
	}
}
