package meta

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/listing"
	"github.com/mountfs/mountfs/backend/memory"
)

var histories = flag.Uint64("histories", 100, "how many histories the model test tries")

// A state is what one path holds. The zero value is nothing.
type state struct {
	exists  bool
	kind    backend.Kind
	version backend.Version
	mode    uint32
}

func stateOf(e backend.Entry) state {
	s := state{exists: true, kind: e.Kind}
	if e.Kind != backend.Dir {
		s.version, s.mode = e.Version, e.Attrs.Over(backend.Attrs{}).Mode
	}
	return s
}

// An era is a state of the whole store.
type era struct {
	began time.Time
	paths map[string]state
	own   string // the path of the mount's own change that began it
	made  bool   // that made something, and so says nothing of what is beneath
}

// A history is one writer, who is now the mount and now somebody else, and readers whose replies are slow.
type history struct {
	*rig
	flat bool
	ttl  time.Duration

	mu   sync.Mutex // guards eras
	eras []era
}

// direct marks a call that takes effect at once and never fails.
type direct struct{}

var (
	dirNames  = []string{"a", "a.d", "b"}
	fileNames = []string{"a!", "a.txt", "a0", "aZ", "b0", "c", "d", "e", "é"}
)

func randomDir(r *rand.Rand) (dir string) {
	for range r.IntN(3) {
		dir = backend.Join(dir, dirNames[r.IntN(len(dirNames))])
	}
	return dir
}

func randomFile(r *rand.Rand) string {
	return backend.Join(randomDir(r), fileNames[r.IntN(len(fileNames))])
}

// record starts an era, and returns its index.
func (h *history) record() int {
	snap, paths := h.store.Snapshot(), map[string]state{"": {exists: true, kind: backend.Dir}}
	for _, objects := range []map[string]memory.Object{snap.Files, snap.Dirs} {
		for path, o := range objects {
			paths[path] = stateOf(o.Entry)
			for dir := backend.Parent(path); dir != ""; dir = backend.Parent(dir) {
				paths[dir] = paths[""]
			}
		}
	}
	h.eras = append(h.eras, era{began: time.Now(), paths: paths})
	return len(h.eras) - 1
}

// change makes one change, and returns its path and how to report it.
func (h *history) change(r *rand.Rand) (path string, report func()) {
	ctx, now := context.WithValue(h.Context(), direct{}, true), h.eras[len(h.eras)-1].paths
	attrs := mode(r.Uint32N(0o777))
	var e backend.Entry
	var err error
	switch r.IntN(8) {
	case 0, 1:
		if path = randomDir(r); path == "" || !now[backend.Parent(path)].exists {
			return "", nil
		}
		e, err = h.store.Mkdir(ctx, path, attrs)
		report = func() { h.cache.Created(e) }
	case 2:
		if path = randomFile(r); !now[path].exists {
			return "", nil
		}
		err = h.store.Remove(ctx, backend.Ref{Path: path}, backend.File)
		report = func() { h.cache.Removed(path) }
	case 3:
		if path = randomDir(r); path == "" || !now[path].exists || r.IntN(3) > 0 {
			return "", nil
		}
		for _, beneath := range slices.Backward(slices.Sorted(maps.Keys(now))) {
			if backend.Within(beneath, path) {
				err = errors.Join(err, h.store.Remove(ctx, backend.Ref{Path: beneath}, now[beneath].kind))
			}
		}
		report = func() { h.cache.Removed(path) }
	default:
		if path = randomFile(r); !now[backend.Parent(path)].exists {
			return "", nil
		}
		e = h.store.Seed(path, []byte{byte(r.IntN(3))}, attrs)
		report = func() { h.cache.Stored(e) }
	}
	h.must(err)
	return path, report
}

func (h *history) write(r *rand.Rand, foreign bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	path, report := h.change(r)
	if report == nil {
		return
	}
	switch i := h.record(); {
	case foreign && r.IntN(2) == 0:
	case r.IntN(8) == 0:
		h.cache.Forget(path)
		h.eras[i].own = path
	default:
		report()
		h.eras[i].own, h.eras[i].made = path, h.eras[i].paths[path].exists
	}
}

// allows reports whether path has been in a state that fits, since both the TTL before era now and the last own
// change of it.
func (h *history) allows(path string, now int, began time.Time, fits func(state) bool) bool {
	for i, era := range slices.Backward(h.eras) {
		if fits(era.paths[path]) {
			return true
		}
		own := era.own != "" && (path == era.own || !era.made && backend.Within(path, era.own))
		if i <= now && (own || era.began.Before(began.Add(-h.ttl))) {
			break
		}
	}
	return false
}

func (h *history) moment() (int, time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.eras) - 1, time.Now()
}

func (h *history) checkLookup(path string) {
	now, began := h.moment()
	e, until, err := h.cache.Lookup(h.Context(), path)
	var got state
	if err == nil {
		got = stateOf(e)
	} else if !errors.Is(err, fs.ErrNotExist) {
		h.checkError(err)
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	// A directory's mark may be a TTL old too, and a file in an unmarked one shows no mode.
	fits := func(s state) bool {
		return s == got || e.Attrs == nil && h.flat && state{s.exists, s.kind, s.version, 0} == got
	}
	if !h.allows(path, now, began, fits) || until.After(began.Add(h.ttl+time.Millisecond)) {
		h.Errorf("Lookup(%q) in eras %d to %d: %+v until %v; it is %+v", path, now, len(h.eras)-1, got, until.Sub(began), h.eras[now].paths[path])
	}
}

func (h *history) checkList(dir string) {
	now, began := h.moment()
	got := map[string]state{}
	var last backend.Entry
	for e, err := range h.cache.List(h.Context(), dir) {
		if errors.Is(err, fs.ErrNotExist) {
			break
		} else if err != nil {
			h.checkError(err)
			return
		}
		if backend.Parent(e.Path) != dir || h.flat && listing.Compare(last, e) >= 0 || got[e.Path].exists {
			h.Errorf("List(%q): %q after %q", dir, e.Path, last.Path)
		}
		got[e.Path], last = stateOf(e), e
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, name := range slices.Concat(dirNames, fileNames) {
		path := backend.Join(dir, name)
		fits := func(s state) bool { s.mode = got[path].mode; return s == got[path] }
		if !h.allows(path, now, began, fits) {
			h.Errorf("List(%q) in eras %d to %d: %q is %+v; it is %+v", dir, now, len(h.eras)-1, name, got[path], h.eras[now].paths[path])
		}
	}
}

func (h *history) checkError(err error) {
	if !errors.Is(err, backend.ErrUnavailable) {
		h.Error(err)
	}
}

// slowDown delays requests and replies, a few of them by more than a TTL, and fails some.
func (h *history) slowDown(r *rand.Rand) {
	var mu sync.Mutex
	hook := func(ctx context.Context, _ memory.Call) error {
		if ctx.Value(direct{}) != nil {
			return nil
		}
		mu.Lock()
		delay, luck := time.Duration(r.Int64N(int64(ttl/10))), r.IntN(100)
		mu.Unlock()
		switch luck {
		case 0:
			return backend.ErrUnavailable
		case 1:
			delay += ttl
		}
		time.Sleep(delay)
		return nil
	}
	h.store.SetHooks(memory.Hooks{Before: hook, After: hook})
}

func (h *history) read(r *rand.Rand) {
	for range 60 {
		time.Sleep(time.Duration(r.Int64N(int64(ttl / 20))))
		switch r.IntN(5) {
		case 0:
			h.checkLookup(randomDir(r))
		case 1:
			dir := ""
			for name := range strings.SplitSeq("/"+randomDir(r), "/") {
				dir = backend.Join(dir, name)
				h.checkList(dir)
			}
		default:
			h.checkLookup(randomFile(r))
		}
	}
}

func TestHistoriesAgainstModel(t *testing.T) {
	for seed := range *histories {
		r := rand.New(rand.NewPCG(seed, 0))
		o := memory.Options{Flat: r.IntN(3) > 0, PageSize: []int{1, 2, 5, 1000}[r.IntN(4)]}
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			run(t, o, func(rig *rig) {
				h := &history{rig: rig, flat: o.Flat, ttl: []time.Duration{0, ttl, ttl, time.Hour}[r.IntN(4)]}
				options := Options{TTL: h.ttl, Memory: []int64{1, 20 << 10, 0}[r.IntN(3)]}
				foreign := r.IntN(2) == 0
				h.Logf("%+v, %+v, foreign %t", o, options, foreign)
				h.record()
				for range 60 {
					h.write(r, false)
				}
				h.eras = h.eras[len(h.eras)-1:]
				h.mount(h.store, options)
				h.slowDown(rand.New(rand.NewPCG(seed, 1)))
				var readers sync.WaitGroup
				for i := range uint64(3) {
					readers.Go(func() { h.read(rand.New(rand.NewPCG(seed, 2+i))) })
				}
				for range 150 {
					time.Sleep(time.Duration(r.Int64N(int64(ttl / 10))))
					h.write(r, foreign)
					h.audit()
				}
				readers.Wait()
			})
		})
	}
}
