package listing_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/listing"
	"github.com/mountfs/mountfs/backend/memory"
)

// awkwardKey returns a key made of names that sort around each other's slashes and markers.
func awkwardKey(r *rand.Rand, folders bool) string {
	names := []string{"a", "a.txt", "a b", "a0", "a_", "aZ", "ab", "b", "é", "\x01", "", ".", "..", "%25", "~"}
	var key string
	for range 1 + r.IntN(3) {
		key += "/" + names[r.IntN(len(names))]
	}
	switch r.IntN(8) {
	case 0:
		key += "/"
	case 1:
		if folders {
			key += listing.FolderSuffix
		}
	}
	return "top" + key
}

// modelOf returns what keys of a flat store stand for.
func modelOf(keys []string) map[string]backend.Kind {
	model, files := map[string]backend.Kind{}, []string{}
	for _, key := range keys {
		if dir, ok := strings.CutSuffix(key, listing.FolderSuffix); ok {
			key = dir + "/"
		}
		names, path := strings.Split(key, "/"), ""
		for _, name := range names[:len(names)-1] {
			path = backend.Join(path, backend.Name(name))
			model[path] = backend.Dir
		}
		if name := names[len(names)-1]; name != "" {
			files = append(files, backend.Join(path, backend.Name(name)))
		}
	}
	for _, path := range files {
		if model[path] == backend.Dir {
			dir, name := backend.Split(path)
			path = backend.Join(dir, backend.Shadowed(name))
		}
		model[path] = backend.File
	}
	return model
}

func collect(entries iter.Seq2[backend.Entry, error]) (all []backend.Entry, err error) {
	for e, err := range entries {
		if err != nil {
			return all, err
		}
		all = append(all, e)
	}
	return all, nil
}

// jitter makes replies overtake each other.
func jitter(s *memory.Store) {
	var n atomic.Int64
	s.SetHooks(memory.Hooks{After: func(context.Context, memory.Call) error {
		time.Sleep(time.Duration(n.Add(1) * 7919 % 101))
		return nil
	}})
}

func check(t *testing.T, s backend.Store, model map[string]backend.Kind, dir string, deep, ordered bool) {
	t.Helper()
	entries, want := listing.Dir(t.Context(), s, dir), maps.Clone(model)
	if deep {
		entries = listing.Tree(t.Context(), s, dir)
	}
	maps.DeleteFunc(want, func(path string, _ backend.Kind) bool {
		return path == dir || !backend.Within(path, dir) || !deep && backend.Parent(path) != dir
	})
	all, err := collect(entries)
	if err != nil {
		t.Fatal(err)
	}
	for _, e := range all {
		if kind, ok := want[e.Path]; !ok || kind != e.Kind {
			t.Fatalf("%q, deep %t: %q of kind %d is unknown or came twice", dir, deep, e.Path, e.Kind)
		}
		if _, early := want[backend.Parent(e.Path)]; early {
			t.Fatalf("%q came before its directory", e.Path)
		}
		delete(want, e.Path)
	}
	if len(want) > 0 {
		t.Fatalf("%q, deep %t: left out %v", dir, deep, want)
	}
	if ordered && !slices.IsSortedFunc(all, listing.Compare) {
		t.Fatalf("%q, deep %t: out of order: %v", dir, deep, all)
	}
}

func TestKeysAgainstModel(t *testing.T) {
	for seed := range uint64(400) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := rand.New(rand.NewPCG(seed, 0))
				s := memory.New(memory.Options{Flat: true, PageSize: 1 + r.IntN(1+r.IntN(40))})
				jitter(s)
				folders, keys := seed%2 == 0, make([]string, 1+r.IntN(1+r.IntN(200)))
				for i := range keys {
					keys[i] = awkwardKey(r, folders)
					s.Seed(keys[i], nil, nil)
				}
				model := modelOf(keys)
				for _, dir := range []string{"", "top", "top/a", "top/" + backend.Name(""), "none"} {
					check(t, s, model, dir, false, !folders)
					check(t, s, model, dir, true, !folders)
				}
			})
		})
	}
}

func TestDirectoriesAgainstModel(t *testing.T) {
	for seed := range uint64(100) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := rand.New(rand.NewPCG(seed, 1))
				s := memory.New(memory.Options{PageSize: 1 + r.IntN(8)})
				jitter(s)
				dirs, files := []string{"a", "a.d", "a-", "b"}, []string{"a.txt", "a0", "a b", "a!", "c"}
				keys := make([]string, 1+r.IntN(200))
				for i := range keys {
					for range r.IntN(4) {
						keys[i] += dirs[r.IntN(len(dirs))] + "/"
					}
					keys[i] += files[r.IntN(len(files))]
					s.Seed(keys[i], nil, nil)
				}
				check(t, s, modelOf(keys), "", false, true)
				check(t, s, modelOf(keys), "", true, true)
			})
		})
	}
}

func TestFileShadowedFromAfar(t *testing.T) {
	for _, dirKey := range []string{"d/x/y", "d/x" + listing.FolderSuffix, "d/y"} {
		s := memory.New(memory.Options{Flat: true})
		keys := []string{"d/a", "d/x", dirKey}
		for i := range 7000 {
			keys = append(keys, fmt.Sprint("d/x.", i))
		}
		for _, key := range keys {
			s.Seed(key, nil, nil)
		}
		check(t, s, modelOf(keys), "d", false, true)
	}
}

func TestFailureIsNeverAShortListing(t *testing.T) {
	const files = 300
	for _, flat := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			s := memory.New(memory.Options{Flat: flat, PageSize: 7, Latency: time.Millisecond})
			for i := range files {
				s.Seed(fmt.Sprintf("%d/%d", i%10, i), nil, nil)
			}
			failures := 0
			for nth := range int64(80) {
				var calls atomic.Int64
				s.SetHooks(memory.Hooks{Before: func(context.Context, memory.Call) error {
					if calls.Add(1) == nth+1 {
						return fs.ErrPermission
					}
					return nil
				}})
				all, err := collect(listing.Tree(t.Context(), s, ""))
				if errors.Is(err, fs.ErrPermission) {
					failures++
				} else if err != nil || len(all) != files+10 {
					t.Fatalf("flat %t, request %d failed: %d entries and error %v", flat, nth, len(all), err)
				}
			}
			if failures < files/7 {
				t.Errorf("flat %t: only %d listings failed", flat, failures)
			}
		})
	}
}

// scripted is a store whose listings are these pages, whatever is asked.
type scripted struct {
	backend.Store
	pages []backend.Page
}

func (s scripted) List(context.Context, backend.Query) iter.Seq2[backend.Page, error] {
	return func(yield func(backend.Page, error) bool) {
		for _, page := range s.pages {
			if !yield(page, nil) {
				return
			}
		}
	}
}

func TestBrokenServerIsAnError(t *testing.T) {
	for name, page := range map[string]backend.Page{
		"out of order": {Items: []backend.Item{{Key: "b"}, {Key: "a"}}},
		"stops early":  {Items: []backend.Item{{Key: "a"}}, More: true},
	} {
		for _, flat := range []bool{true, false} {
			s := scripted{memory.New(memory.Options{Flat: flat}), []backend.Page{page}}
			if _, err := collect(listing.Dir(t.Context(), s, "d")); err == nil {
				t.Errorf("%s, flat %t: no error", name, flat)
			}
		}
	}
}

func TestSlowCallerBoundsRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memory.New(memory.Options{Flat: true, PageSize: 10, Latency: time.Millisecond})
		for i := range 20000 {
			s.Seed(fmt.Sprintf("%05d", i), nil, nil)
		}
		for _, c := range []struct{ taken, requests int }{{1, 1}, {2000, 320}} {
			n := 0
			for _, err := range listing.Dir(t.Context(), s, "") {
				if err != nil {
					t.Fatal(err)
				}
				if n++; n == c.taken {
					time.Sleep(time.Hour)
					break
				}
			}
			if sent := s.ResetCalls()[memory.List]; sent > c.requests {
				t.Errorf("%d requests for %d entries", sent, c.taken)
			}
		}
	})
}

func TestLargeDirectoryIsListedInParallel(t *testing.T) {
	const keys, pageSize, pages = 30_000, 300, 100
	var r *rand.Rand
	day := time.Date(2024, 11, 20, 0, 0, 0, 0, time.UTC)
	for name, key := range map[string]func(i int) string{
		"hex":     func(int) string { return fmt.Sprintf("%016x.log", r.Uint64()) },
		"padded":  func(i int) string { return fmt.Sprintf("part-%08d.snappy.parquet", i) },
		"numbers": func(i int) string { return fmt.Sprintf("%d.jpg", i) },
		"long prefix": func(int) string {
			return fmt.Sprintf("%s%016x", strings.Repeat("123456789012_CloudTrail_us-east-1_", 3), r.Uint64())
		},
		"timestamp": func(i int) string {
			return day.Add(time.Duration(i) * 97 * time.Second).Format("events-2006-01-02T15:04:05Z.json")
		},
		"epoch": func(i int) string { return fmt.Sprintf("sensor-%d", day.UnixMilli()+int64(i*1000+r.IntN(1000))) },
		"hosts": func(i int) string {
			host := []string{"api", "batch", "db-primary", "web", "worker"}[i%5]
			return host + day.Add(time.Duration(i)*time.Minute).Format(".20060102-1504.gz")
		},
		"base64": func(int) string {
			const letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
			return strings.Map(func(rune) rune { return rune(letters[r.IntN(64)]) }, "12345678901")
		},
		"partitions": func(i int) string {
			return fmt.Sprintf("%s/part-%d", day.Add(time.Duration(i/10)*time.Hour).Format("year=2006/month=01/day=02/hour=15"), i%10)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := memory.New(memory.Options{Flat: true, PageSize: pageSize, Latency: time.Second})
				r = rand.New(rand.NewPCG(1, 2))
				for i := range keys {
					s.Seed(key(i), nil, nil)
				}
				began, n := time.Now(), 0
				for span, err := range listing.Pages(t.Context(), s, backend.Query{Deep: true}) {
					if n += len(span.Items); err != nil {
						t.Fatal(err)
					}
				}
				trips, sent := int(time.Since(began)/time.Second), s.Calls()[memory.List]
				limit := pages / 3
				if name == "hosts" { // each host's keys must be found anew
					limit = pages * 3 / 4
				}
				if n != keys || trips > limit || sent > 2*pages+10 {
					t.Errorf("%d keys in %d round trips and %d requests", n, trips, sent)
				}
			})
		})
	}
}

func TestTreeOfDirectoriesIsListedInParallel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memory.New(memory.Options{Latency: time.Second})
		for i := range 1000 {
			s.Seed(fmt.Sprintf("%d/%d/%d/f", i/100, i/10%10, i%10), nil, nil)
		}
		began := time.Now()
		all, err := collect(listing.Tree(t.Context(), s, ""))
		trips, sent := int(time.Since(began)/time.Second), s.Calls()[memory.List]
		if err != nil || len(all) != 2110 || trips > 50 || sent != 1111 {
			t.Errorf("%d entries in %d round trips and %d requests: %v", len(all), trips, sent, err)
		}
	})
}

// FuzzKeys lists any keys, one on each line, in small pages.
func FuzzKeys(f *testing.F) {
	f.Add("a\na/\na.b\na_$folder$\n/\n//\n..", uint8(1))
	f.Add("é1\né2\né3\né4\né5\n\U0010ffff\n\xff\xfe", uint8(2))
	f.Fuzz(func(t *testing.T, lines string, pageSize uint8) {
		s := memory.New(memory.Options{Flat: true, PageSize: 1 + int(pageSize%4)})
		keys := slices.DeleteFunc(strings.Split(lines, "\n"), func(key string) bool { return strings.Contains(key, "\x00") })
		for _, key := range keys {
			s.Seed(key, nil, nil)
		}
		check(t, s, modelOf(keys), "", false, false)
		check(t, s, modelOf(keys), "", true, false)
	})
}
