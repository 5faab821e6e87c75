package mirror

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/memory"
	"github.com/mountfs/mountfs/backend/storetest"
)

var sample = []string{"a.txt", "a/b", "a/c/d.gz", "a0", "empty/", "job/_SUCCESS", "job/part-0", "z.gz"}

func failing(op memory.Op, path string, err error) memory.Hooks {
	return memory.Hooks{Before: func(_ context.Context, c memory.Call) error {
		if c.Op == op && c.Path == path {
			return err
		}
		return nil
	}}
}

func TestARerunOnlyLists(t *testing.T) {
	eachPair(t, func(r *rig) {
		r.fill(r.src, sample...)
		r.write(r.src, "large", strings.Repeat("x", 10_000))
		r.must(r.src.Put(r.Context(), backend.Target{Path: "link", Kind: backend.Symlink, If: backend.Any(), Attrs: attrsNow(0o777)}, storetest.Body([]byte("a"))))
		r.run(9)
		r.matches()
		if c := r.run(0); c.Unchanged != 9 {
			r.Errorf("counted %+v", c)
		}
		for _, calls := range []map[memory.Op]int{r.src.Calls(), r.dst.Calls()} {
			if len(calls) != 1 {
				r.Errorf("the rerun made %v", calls)
			}
		}

		memos, _ := filepath.Glob(r.Cache + "/*.memo")
		if err := os.Truncate(memos[0], 100); err != nil {
			r.Fatal(err)
		}
		r.run(0)
		r.changedNothing()
	})
}

func TestEditsThatKeepTheSizeAreFound(t *testing.T) {
	for _, cached := range []bool{true, false} {
		eachPair(t, func(r *rig) {
			if !cached {
				r.Cache = ""
			}
			r.fill(r.src, "d/f", "d/g")
			r.run(2)
			r.write(r.src, "d/f", "one")
			r.run(1)
			r.write(r.dst, "out/d/g", "two")
			r.run(1)
			r.matches()

			for _, s := range []*memory.Store{r.src, r.dst} {
				e, _ := s.Stat(r.Context(), map[bool]string{true: "d/f", false: "out/d/f"}[s == r.src], backend.File)
				r.must(s.SetAttrs(r.Context(), e, new((&backend.Attrs{Has: backend.FieldMode, Mode: e.Attrs.Mode ^ 4}).Over(*e.Attrs))))
				if c := r.run(0); c.Updated != 1 {
					r.Errorf("after a chmod: %+v", c)
				}
				r.matches()
			}

			// With the old time too, it takes the memo or --checksum.
			r.src.Seed("d/f", []byte("six"), contents(r.src, "")["d/f"].Attrs)
			r.Checksum = !cached
			r.run(1)
			r.matches()
			r.Checksum, r.Overwrite = false, true
			r.run(2)
		})
	}
}

func TestAnotherToolsObjectsCostNoLookups(t *testing.T) {
	for _, dstFlat := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, true, dstFlat)
			r.Cache = ""
			for i := range 20 {
				r.src.Seed(fmt.Sprint("d/", i), []byte("data"), nil)
			}
			for _, copies := range []int64{20, 0} {
				r.run(copies)
				if stats := r.src.Calls()[memory.Stat] + r.dst.Calls()[memory.Stat]; stats > 5 {
					t.Errorf("%d copies took %d lookups", copies, stats)
				}
			}
			r.src.Seed("d/7", []byte("DATA"), nil)
			r.run(1)
		})
	}
}

func TestDirectoriesAreMarkedBeforeTheirFiles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, false, true)
		theirs := r.dst.Seed("out/old/theirs", nil, nil)
		r.fill(r.src, "old/f", "new/deep/f")
		r.dst.SetHooks(memory.Hooks{Before: func(_ context.Context, c memory.Call) error {
			if dir, ok := r.dst.Snapshot().Dirs[backend.Parent(c.Path)]; c.Op == memory.Put && (!ok || !backend.MarkOf(dir.Attrs).Set) {
				t.Errorf("%q came before its mark", c.Path)
			}
			return nil
		}})
		r.run(2)
		all := contents(r.dst, "out")
		if mark := backend.MarkOf(all["old/"].Attrs); mark.Covers(&theirs) || !mark.Covers(new(all["old/f"].Entry)) || !all["new/"].Attrs.Since.IsZero() {
			t.Errorf("the marks are %+v and %+v", mark, all["new/"].Attrs)
		}
	})
}

func TestCopiesThenDeletionsThenMarkers(t *testing.T) {
	eachPair(t, func(r *rig) {
		r.fill(r.src, append(sample, "_SUCCESS", "t/_delta_log/1.json", "t/_delta_log/2.json")...)
		r.fill(r.dst, "out/0", "out/job/part-1", "out/old/deep/f", "outside")
		var mu sync.Mutex
		var order []byte
		r.dst.SetHooks(memory.Hooks{After: func(_ context.Context, c memory.Call) error {
			mu.Lock()
			defer mu.Unlock()
			stage, special := map[string]byte{"out/t/_delta_log/1.json": 3, "out/t/_delta_log/2.json": 4, "out/job/_SUCCESS": 5, "out/_SUCCESS": 6}[c.Path]
			if c.Op == memory.Put || c.Op == memory.Remove {
				if !special {
					stage = map[memory.Op]byte{memory.Put: 1, memory.Remove: 2}[c.Op]
				}
				order = append(order, stage)
			}
			return nil
		}})
		r.Delete, r.DryRun = true, true
		planned := r.run(10)
		r.changedNothing()
		r.DryRun = false
		if done := r.run(10); done != planned || done.Deleted != 5 || !slices.IsSorted(order) {
			r.Errorf("planned %+v, and did %+v in the order %v", planned, done, order)
		}
		r.matches()
		storetest.Content(r, r.dst, "outside")
	})
}

func TestAnyFailureStopsDeletionsAndMarkers(t *testing.T) {
	for name, spoil := range map[string]func(*rig){
		"read":  func(r *rig) { r.src.SetHooks(failing(memory.Read, "a/b", fs.ErrPermission)) },
		"write": func(r *rig) { r.dst.SetHooks(failing(memory.Put, "out/a/b", fs.ErrPermission)) },
		"source listing": func(r *rig) {
			var pages atomic.Int64
			r.src.SetHooks(memory.Hooks{Before: func(_ context.Context, c memory.Call) error {
				if c.Op == memory.List && pages.Add(1) > 2 {
					return backend.ErrUnavailable
				}
				return nil
			}})
		},
	} {
		eachPair(t, func(r *rig) {
			r.fill(r.src, sample...)
			r.fill(r.dst, "out/0")
			r.Delete = true
			spoil(r)
			c, err := r.try()
			named := slices.ContainsFunc(r.events, func(e Event) bool { return e.Action == Fail && e.Path == "a/b" })
			if _, marked := contents(r.dst, "out")["job/_SUCCESS"]; err == nil && (!named || c.Copied != 5) || marked || r.data("0") == "" {
				r.Errorf("%s: %+v, %v", name, c, err)
			}
		})
	}
}

func TestAClosedDirectoryHoldsUpOnlyDeletions(t *testing.T) {
	for _, refusal := range []error{fs.ErrPermission, fs.ErrNotExist} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, false, true)
			r.fill(r.src, "a/f", "b/f")
			r.fill(r.dst, "out/a/f")
			r.src.SetHooks(failing(memory.List, "a", refusal))
			r.Delete = true
			if c, err := r.try(); err != nil || c.Failed != 1 {
				t.Errorf("%+v, %v", c, err)
			}
			r.holds("a/", "a/f", "b/", "b/f")
		})
	}
}

func TestASourceWithoutFilesDeletesNothing(t *testing.T) {
	eachPair(t, func(r *rig) {
		r.fill(r.src, "_temporary/0/part", "hollow/")
		r.fill(r.dst, "out/hollow/f")
		r.Delete, r.Exclude = true, []string{"_temporary/"}
		if c, err := r.try(); !errors.Is(err, errEmptySource) || c.Deleted > 0 {
			r.Errorf("%+v, %v", c, err)
		}
	})
}

func TestMoreDeletionsThanAreRemembered(t *testing.T) {
	eachPair(t, func(r *rig) {
		r.fill(r.src, sample...)
		for i := range 12 {
			r.fill(r.dst, fmt.Sprint("out/old/", i/5, "/", i))
		}
		r.Delete, r.Report = true, func(Event) {}
		m, err := New(r.Context(), r.Config)
		if err == nil {
			m.mostExtras = 5
			err = m.Run(r.Context())
		}
		if c := m.Counts(); err != nil || c.Deleted != 16 || c.Copied != 7 {
			r.Errorf("%+v, %v", c, err)
		}
		r.matches()
	})
}

func TestADeadStoreEndsTheRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, true, true)
		for i := range 200 {
			r.src.Seed(fmt.Sprint(i), []byte("x"), nil)
		}
		r.dst.SetHooks(memory.Hooks{Before: func(_ context.Context, c memory.Call) error {
			return map[memory.Op]error{memory.Put: backend.ErrUnavailable}[c.Op]
		}})
		if c, err := r.try(); !errors.Is(err, backend.ErrUnavailable) || c.Failed > 2*mostOutages {
			t.Errorf("%+v, %v", c, err)
		}
	})
}

// Names are drawn from so few that files and directories keep taking each other's places. Each run is first cut
// short at a random call, as a kill would.
func TestRandomHistories(t *testing.T) {
	names := []string{"a", "a.b", "a0", "b", "_SUCCESS"}
	for seed := range uint64(6) {
		eachPair(t, func(r *rig) {
			random := rand.New(rand.NewPCG(seed, 0))
			r.Delete = true
			for range 5 {
				r.src = newStore(r.src.Caps("").Flat)
				r.Source = r.src
				var grow func(dir string, depth int)
				grow = func(dir string, depth int) {
					for _, name := range names {
						switch path := backend.Join(dir, name); random.IntN(4) {
						case 0, 1:
							r.write(r.src, path, strings.Repeat(fmt.Sprint(random.IntN(2)), 1+5000*random.IntN(2)))
						case 2:
							if r.mkdir(r.src, path); depth < 2 {
								grow(path, depth+1)
							}
						}
					}
				}
				r.fill(r.src, "keep")
				grow("", 0)
				var calls atomic.Int64
				last := random.Int64N(60)
				r.dst.SetHooks(memory.Hooks{Before: func(context.Context, memory.Call) error {
					return map[bool]error{true: fs.ErrClosed}[calls.Add(1) > last]
				}})
				_, _ = r.try()
				r.dst.SetHooks(memory.Hooks{})
				r.run(-1)
				r.matches()
				if left := r.dst.Snapshot().Uploads; len(left) > 0 {
					r.Fatalf("seed %d left %v", seed, left)
				}
				r.run(0)
				r.changedNothing()
			}
		})
	}
}

func TestAnObstacleStaysWithoutDelete(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, false, false)
		r.fill(r.src, "d/f", "g")
		r.fill(r.dst, "out/d", "out/g/f")
		if c, err := r.try(); err != nil || c.Failed != 3 || !errors.Is(r.events[0].Err, errInTheWay) {
			t.Errorf("%+v, %v, %+v", c, err, r.events)
		}
		r.holds("d", "g/", "g/f")
	})
}

func TestNamesOutOfOrderAreNotDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, true, false)
		for _, key := range []string{"b", "m", "z", "z/f"} { // z shows under an escaped name, which sorts first on a tree
			r.src.Seed(key, []byte("data"), nil)
		}
		r.Delete = true
		r.run(4)
		r.fill(r.dst, "out/extra")
		r.run(-1)
		r.holds(backend.Shadowed("z"), "b", "m", "z/", "z/f")
	})
}

func TestShardsAddUpToOneRun(t *testing.T) {
	eachPair(t, func(r *rig) {
		r.fill(r.src, sample...)
		for i := range 20 {
			r.fill(r.src, fmt.Sprint("many/", i))
			r.fill(r.dst, fmt.Sprint("out/old/", i))
		}
		r.Delete = true
		done := map[string]int{}
		for _, shard := range []string{"1/3", "2/3", "3/3"} {
			if err := r.Shard.Set(shard); err != nil {
				r.Fatal(err)
			}
			if c := r.run(-1); c.Copied == 0 {
				r.Errorf("shard %s had nothing", shard)
			}
			for _, e := range r.events {
				if e.Action == Copy || e.Action == Delete && e.Path != "old" {
					done[e.Path]++
				}
			}
		}
		r.Shard = Shard{}
		if c := r.run(1); len(done) != 46 || c.Deleted != 0 || r.events[len(r.events)-1].Path != "job/_SUCCESS" {
			r.Errorf("the shards did %v, and left %+v", done, r.events)
		}
		r.matches()
	})
}

func TestMove(t *testing.T) {
	eachPair(t, func(r *rig) {
		r.Cache = ""
		r.fill(r.src, "copied", "forged", "refused")
		r.run(3)
		r.dst.Seed("out/forged", []byte("FORGED"), contents(r.src, "")["forged"].Attrs)
		r.write(r.src, "refused", "newer")
		r.fill(r.src, "edited", "new")
		hooks := failing(memory.Put, "out/refused", fs.ErrPermission)
		var once sync.Once
		hooks.After = func(_ context.Context, c memory.Call) error {
			if c.Op == memory.Put && c.Path == "out/edited" {
				once.Do(func() { r.src.Seed("edited", []byte("late"), nil) })
			}
			return nil
		}
		r.dst.SetHooks(hooks)
		r.Move = true
		c, err := r.try()
		if left := contents(r.src, ""); err != nil || c.Failed != 1 || len(left) != 1 || string(left["refused"].Data) != "newer" ||
			r.data("forged") != "forged" || r.data("edited") != "late" {
			r.Errorf("%+v, %v; the source has %v", c, err, left)
		}
	})
}

// renamed is a store under another name.
type renamed struct{ backend.Store }

func (s renamed) Locate(path string) backend.Address {
	return backend.Address{Site: "alias", Path: path}
}

func TestMoveOntoItselfDeletesNothing(t *testing.T) {
	eachPair(t, func(r *rig) {
		r.fill(r.src, "f")
		r.Dest, r.Dir, r.Move = renamed{r.src}, "", true
		if c, _ := r.try(); c.Failed != 1 || len(r.src.Snapshot().Files) != 1 {
			r.Errorf("%+v", c)
		}
	})
}

func TestSelection(t *testing.T) {
	for _, test := range []struct {
		only    string
		options Options
		want    string
	}{
		{"*.gz", Options{Delete: true}, "x x.log z.gz"},
		{"**/*.gz", Options{}, "a/ a/c/ a/c/d.gz x x.gz x.log z.gz"},
		{"[a-e]*", Options{}, "a.txt a/ a/b a/c/ a/c/d.gz a0 empty/ x x.gz x.log"},
		{"*/part-?", Options{}, "job/ job/part-0 x x.gz x.log"},
		{"a0", Options{}, "a0 x x.gz x.log"},
		{"", Options{Delete: true, Include: []string{"*.gz"}, Exclude: []string{"/z*"}}, "a/ a/c/ a/c/d.gz x x.log"},
		{"", Options{Delete: true, Exclude: []string{"a*/", "*.log", "job/**"}}, "a.txt a0 empty/ x.log z.gz"},
		{"", Options{Files: []string{"a/c", "empty", "job/part-0"}}, "a/ a/c/ a/c/d.gz empty/ job/ job/part-0 x x.gz x.log"},
	} {
		eachPair(t, func(r *rig) {
			r.fill(r.src, sample...)
			r.fill(r.dst, "out/x", "out/x.gz", "out/x.log")
			r.Only, r.Options = test.only, test.options
			r.Jobs = 2
			r.run(-1)
			r.holds(strings.Fields(test.want)...)
			r.run(0)
			r.changedNothing()
		})
	}
}

func TestAnExcludedDirectoryIsNotListed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, false, false)
		r.fill(r.src, "f", "lost+found/")
		r.src.SetHooks(failing(memory.List, "lost+found", fs.ErrPermission))
		r.Exclude = []string{"lost+found"}
		r.run(1)
	})
}

func TestAListedFileThatIsMissingIsNamed(t *testing.T) {
	eachPair(t, func(r *rig) {
		r.fill(r.src, "f")
		r.Files = []string{"f", "gone"}
		if c, err := r.try(); err != nil || c.Copied != 1 || c.Failed != 1 || r.events[0].Path != "gone" {
			r.Errorf("%+v, %v, %+v", c, err, r.events)
		}
	})
}

func TestRefusalsChangeNothing(t *testing.T) {
	for want, spoil := range map[string]func(*rig){
		"inside the source":       func(r *rig) { r.Dest = r.src },
		"one directory":           func(r *rig) { r.Dest, r.Dir = r.src, "" },
		"source is empty":         func(r *rig) { r.Source, r.Delete = newStore(true), true },
		"bad pattern":             func(r *rig) { r.Exclude = []string{"[a"} },
		"no such file":            func(r *rig) { r.Only, r.Delete = "*.none", true },
		"cannot go with":          func(r *rig) { r.Move, r.Delete = true, true },
		"destination is a file":   func(r *rig) { r.Dir = "out/old" },
		"outside the destination": func(r *rig) { r.src.Seed("a/../../evil", nil, nil) },
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, true, false)
			r.fill(r.src, "a/f")
			r.fill(r.dst, "out/old")
			spoil(r)
			if _, err := r.try(); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
			r.changedNothing()
		})
	}
}

func TestListingAndCopyingOverlap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, false, true)
		for i := range 20 {
			r.fill(r.src, fmt.Sprint(i))
		}
		var copiedAtLastPage int
		r.src.SetHooks(memory.Hooks{Before: func(_ context.Context, c memory.Call) error {
			if c.Op == memory.List {
				time.Sleep(time.Second)
				copiedAtLastPage = len(r.dst.Snapshot().Files)
			}
			return nil
		}})
		if r.run(20); copiedAtLastPage == 0 {
			t.Error("copying waited for the end of the listing")
		}
	})
}
