package meta

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/memory"
)

const (
	ttl     = 5 * time.Second
	latency = 25 * time.Millisecond
)

// prefixed is a store that is mounted below its bucket's root.
type prefixed struct{ *memory.Store }

func (s prefixed) Locate(path string) backend.Address {
	return backend.Address{Site: "test", Path: "bucket/prefix/" + path}
}

// A rig is a cache of a store, on a fake clock.
type rig struct {
	*testing.T
	store *memory.Store
	cache *Cache
	since time.Time
	pause time.Duration // between the stats of find, as for the kernel's round trip
}

func run(t *testing.T, o memory.Options, test func(r *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, store: memory.New(o), pause: 20 * time.Microsecond}
		r.remount(Options{TTL: ttl})
		defer func() { r.cache.Close() }()
		test(r)
	})
}

func onFlat(t *testing.T, test func(r *rig)) {
	run(t, memory.Options{Flat: true, Latency: latency}, test)
}

func onBoth(t *testing.T, test func(r *rig)) {
	t.Run("flat", func(t *testing.T) { onFlat(t, test) })
	t.Run("tree", func(t *testing.T) { run(t, memory.Options{Latency: latency}, test) })
}

func (r *rig) remount(o Options) { r.mount(prefixed{r.store}, o) }

func (r *rig) mount(s backend.Store, o Options) {
	if r.cache != nil {
		r.must(r.cache.Close())
	}
	var err error
	r.cache, err = New(s, o)
	r.must(err)
	r.store.ResetCalls()
	r.since = time.Now()
}

func (r *rig) must(err error) {
	if r.Helper(); err != nil {
		r.Fatal(err)
	}
}

func mode(bits uint32) *backend.Attrs { return &backend.Attrs{Has: backend.FieldMode, Mode: bits} }

// put writes a file as the mount does, but does not report it.
func (r *rig) put(path, data string, kind backend.Kind, attrs *backend.Attrs) backend.Entry {
	target := backend.Target{Path: path, Kind: kind, If: backend.Any(), Attrs: attrs}
	e, err := r.store.Put(context.Background(), target, io.NewSectionReader(strings.NewReader(data), 0, int64(len(data))))
	r.must(err)
	return e
}

func (r *rig) mkdir(path string, attrs *backend.Attrs) backend.Entry {
	e, err := r.store.Mkdir(r.Context(), path, attrs)
	r.must(err)
	return e
}

func (r *rig) lookup(path string) (backend.Entry, bool) {
	r.Helper()
	e, _, err := r.cache.Lookup(r.Context(), path)
	if !errors.Is(err, fs.ErrNotExist) {
		r.must(err)
	}
	return e, err == nil
}

func (r *rig) stat(path string) backend.Entry {
	r.Helper()
	e, found := r.lookup(path)
	if !found {
		r.Fatalf("%q is absent", path)
	}
	return e
}

// resolve looks up each name in path, as the kernel does.
func (r *rig) resolve(path string) backend.Entry {
	if r.Helper(); path != "" {
		r.resolve(backend.Parent(path))
	}
	return r.stat(path)
}

func (r *rig) list(dir string) (entries []backend.Entry) {
	r.Helper()
	for e, err := range r.cache.List(r.Context(), dir) {
		r.must(err)
		entries = append(entries, e)
	}
	return entries
}

func (r *rig) names(dir string) string {
	var names []string
	for _, e := range r.list(dir) {
		_, name := backend.Split(e.Path)
		names = append(names, name)
	}
	return strings.Join(names, " ")
}

// find stats all that is beneath dir, and counts the files.
func (r *rig) find(dir string) (files int) {
	for _, e := range r.list(dir) {
		time.Sleep(r.pause)
		if r.stat(e.Path).Kind == backend.Dir {
			files += r.find(e.Path)
		} else {
			files++
		}
	}
	return files
}

// expect checks the round trips waited for and the requests sent since it was last called. Then it lets all expire.
func (r *rig) expect(trips, requests int) {
	r.Helper()
	waited := int(time.Since(r.since) / latency)
	time.Sleep(time.Hour)
	calls := r.store.ResetCalls()
	r.since = time.Now()
	r.Logf("%d round trips, %v", waited, calls)
	if waited > trips || calls[memory.List]+calls[memory.Stat] > requests {
		r.Errorf("%d round trips and %v; want at most %d and %d requests", waited, calls, trips, requests)
	}
}

// audit checks the tree's invariants, and that its account of the memory is right.
func (r *rig) audit() {
	r.Helper()
	c := r.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	used, shown := int64(len(c.scans))*c.scanCost, map[*page]int32{}
	count := func(d *directory) {
		for i, s := range d.spans {
			if s.lo >= s.hi || s.lo < s.page.lo || s.hi > s.page.hi || i > 0 && d.spans[i-1].hi > s.lo || s.page.dir != d {
				r.Fatalf("%q: bad span from %q to %q", d.path, s.lo, s.hi)
			}
			used += spanSize
			shown[s.page]++
		}
	}
	count(c.tree.roots)
	for path, d := range c.tree.dirs {
		count(d)
		used += directorySize + int64(len(path))
		if path != "" && (d.parent != c.tree.dirs[backend.Parent(path)] || len(d.spans)+len(d.flights)+len(d.children) == 0) {
			r.Fatalf("%q is an orphan, or holds nothing", path)
		}
	}
	for p, spans := range shown {
		if used += p.size(); spans != p.spans {
			r.Fatalf("%q: a page counts %d spans of %d", p.dir.path, p.spans, spans)
		}
	}
	if used != c.tree.used || len(shown) != c.tree.pages.Len() {
		r.Fatalf("%d bytes in %d pages are counted as %d in %d", used, len(shown), c.tree.used, c.tree.pages.Len())
	}
}
