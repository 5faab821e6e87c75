package mirror

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/memory"
	"github.com/mountfs/mountfs/backend/transfer"
)

// A rig is two stores in memory, and the settings of the runs between them. The destination is dst's "out".
type rig struct {
	*testing.T
	Config
	src, dst *memory.Store
	events   []Event // of the last run
}

func newStore(flat bool) *memory.Store {
	return memory.New(memory.Options{Flat: flat, PageSize: 5, MinPart: 16, MaxPart: 4096})
}

func newRig(t *testing.T, srcFlat, dstFlat bool) *rig {
	r := &rig{T: t, src: newStore(srcFlat), dst: newStore(dstFlat)}
	r.Config = Config{Source: r.src, Dest: r.dst, Dir: "out", Cache: t.TempDir(), Jobs: 4}
	return r
}

// eachPair runs test, on a fake clock, for each kind of store on either side.
func eachPair(t *testing.T, test func(*rig)) {
	kinds := map[string]bool{"flat": true, "tree": false}
	for from, srcFlat := range kinds {
		for to, dstFlat := range kinds {
			t.Run(from+" to "+to, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) { test(newRig(t, srcFlat, dstFlat)) })
			})
		}
	}
}

func (r *rig) must(_ backend.Entry, err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func attrsNow(mode uint32) *backend.Attrs {
	return &backend.Attrs{Has: backend.AllFields, Mode: mode, UID: 7, GID: 8, Mtime: time.Now()}
}

// write stores a file as a mount would, with attributes and in marked directories.
func (r *rig) write(s *memory.Store, path, data string) {
	r.Helper()
	r.mkdir(s, backend.Parent(path))
	r.must(transfer.New(transfer.Options{}).Send(r.Context(), transfer.Job{
		To: s, Target: backend.Target{Path: path, If: backend.Any(), Attrs: attrsNow(0o640)},
		Source: transfer.Local(strings.NewReader(data), int64(len(data))),
	}))
}

func (r *rig) mkdir(s *memory.Store, path string) {
	r.Helper()
	if _, exists := s.Snapshot().Dirs[path]; path != "" && !exists {
		r.mkdir(s, backend.Parent(path))
		r.must(s.Mkdir(r.Context(), path, attrsNow(0o750)))
	}
}

// fill writes files that hold their own names. A name that ends in a slash is a directory.
func (r *rig) fill(s *memory.Store, paths ...string) {
	r.Helper()
	for _, path := range paths {
		if dir, isDir := strings.CutSuffix(path, "/"); isDir {
			r.mkdir(s, dir)
		} else {
			r.write(s, path, path)
		}
	}
}

// try makes one run, a minute after whatever came before.
func (r *rig) try() (Counts, error) {
	time.Sleep(time.Minute)
	defer time.Sleep(time.Minute)
	r.src.ResetCalls()
	r.dst.ResetCalls()
	r.events = nil
	r.Report = func(e Event) { r.events = append(r.events, e) }
	m, err := New(r.Context(), r.Config)
	if err != nil {
		return Counts{}, err
	}
	err = m.Run(r.Context())
	return m.Counts(), err
}

// run makes a run that must succeed, and copy so many files unless that is negative.
func (r *rig) run(copied int64) Counts {
	r.Helper()
	c, err := r.try()
	if err != nil || c.Failed > 0 || copied >= 0 && c.Copied != copied {
		r.Fatalf("want %d copies; got %+v, %v, with %+v", copied, c, err, r.events)
	}
	if c.DoneFiles != c.Files || c.DoneBytes != c.Bytes {
		r.Errorf("progress ended at %+v", c)
	}
	return c
}

// contents returns the files and directories beneath dir, the latter with a slash.
func contents(s *memory.Store, dir string) map[string]memory.Object {
	snap, found := s.Snapshot(), map[string]memory.Object{}
	for suffix, objects := range map[string]map[string]memory.Object{"": snap.Files, "/": snap.Dirs} {
		for path, o := range objects {
			if path != dir && backend.Within(path, dir) {
				found[backend.Rebase(path, dir, "")+suffix] = o
			}
		}
	}
	return found
}

func (r *rig) holds(want ...string) {
	r.Helper()
	slices.Sort(want)
	if got := slices.Sorted(maps.Keys(contents(r.dst, r.Dir))); !slices.Equal(got, want) {
		r.Fatalf("the destination holds %q, want %q", got, want)
	}
}

func (r *rig) data(path string) string { return string(contents(r.dst, r.Dir)[path].Data) }

// matches checks that the destination is the source in every name, byte and attribute.
func (r *rig) matches() {
	r.Helper()
	want, got := contents(r.src, ""), contents(r.dst, r.Dir)
	r.holds(slices.Collect(maps.Keys(want))...)
	for path, o := range want {
		if twin := got[path]; string(twin.Data) != string(o.Data) || twin.Kind != o.Kind || !twin.Attrs.Equal(o.Attrs) {
			r.Fatalf("%q is %q with %+v, want %q with %+v", path, twin.Data, twin.Attrs, o.Data, o.Attrs)
		}
	}
}

// changedNothing checks the calls of the last run.
func (r *rig) changedNothing() {
	r.Helper()
	for _, s := range []*memory.Store{r.src, r.dst} {
		for op := range s.Calls() {
			if op.Mutates() {
				r.Fatalf("the run made these calls: %v", s.Calls())
			}
		}
	}
}
