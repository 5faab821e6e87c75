package transfer_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/memory"
	"github.com/mountfs/mountfs/backend/storetest"
	"github.com/mountfs/mountfs/backend/transfer"
)

type calls = map[memory.Op]int

func TestCost(t *testing.T) {
	const mib = 1 << 20
	for _, test := range []struct {
		flat     bool
		scenario string
		size     int64
		want     calls
	}{
		{true, "create", 100, calls{memory.Put: 1}},
		{true, "create", 20 * mib, calls{memory.Begin: 1, memory.WritePart: 3, memory.Commit: 1}},
		{true, "copy", 100, calls{memory.Copy: 1}},
		{true, "chmod", 100, calls{memory.SetAttrs: 1}},
		{true, "patch", 100, calls{memory.Read: 1, memory.Put: 1}},
		{true, "append", 20 * mib, calls{memory.Begin: 1, memory.CopyPart: 4, memory.WritePart: 1, memory.Commit: 1}},
		{false, "append", 100, calls{memory.Append: 1}},
	} {
		s := memory.New(memory.Options{Flat: test.flat})
		job, want := scenarios[test.scenario](s, test.size)
		e, err := transfer.New(transfer.Options{}).Send(t.Context(), job)
		holds(t, test.scenario, s, e, err, want, job.Target.Attrs)
		if got := s.Calls(); !maps.Equal(got, test.want) {
			t.Errorf("%s of %d bytes took %v, want %v", test.scenario, test.size, got, test.want)
		}
	}
}

func TestAReplacedSourceIsNotAConflict(t *testing.T) {
	for shape, options := range shapes {
		for _, size := range []int64{20, 200} {
			s := memory.New(options)
			job, _ := scenarios["copy"](s, size)
			s.Seed("src", storetest.Random(5, size), nil)
			_, err := transfer.New(transfer.Options{}).Send(t.Context(), job)
			if snap := s.Snapshot(); !errors.Is(err, transfer.ErrSourceChanged) || errors.Is(err, backend.ErrChanged) || len(snap.Files) != 1 || len(snap.Uploads) > 0 {
				t.Errorf("%s, %d bytes: got %v, with %d files and %d uploads", shape, size, err, len(snap.Files), len(snap.Uploads))
			}
		}
	}
}

func TestACopyFallsBackOnReading(t *testing.T) {
	for _, size := range []int64{20, 200} {
		s := memory.New(shapes["flat"])
		s.SetHooks(memory.Hooks{Before: func(_ context.Context, c memory.Call) error {
			return map[memory.Op]error{memory.Copy: errors.ErrUnsupported, memory.CopyPart: errors.ErrUnsupported}[c.Op]
		}})
		job, want := scenarios["copy"](s, size)
		e, err := transfer.New(transfer.Options{}).Send(t.Context(), job)
		holds(t, fmt.Sprint(size, " bytes"), s, e, err, want, job.Target.Attrs)
	}
}

// A listing of a flat store shows a symlink as a file, and a rename copies it as it finds it.
func TestACopyKeepsWhatTheCallerDoesNotKnow(t *testing.T) {
	for _, refused := range []error{nil, errors.ErrUnsupported} {
		everyFault(func(what string, hooks memory.Hooks, _ *atomic.Int64) {
			s := memory.New(shapes["flat"])
			link := backend.Target{Path: "src", Kind: backend.Symlink, If: backend.Any(), Attrs: attrsAt(1)}
			e, _ := s.Put(t.Context(), link, storetest.Body([]byte("target")))
			e.Kind, e.Attrs = backend.File, nil
			refuse := hooks.Before
			hooks.Before = func(ctx context.Context, c memory.Call) error {
				return errors.Join(map[memory.Op]error{memory.Copy: refused}[c.Op], refuse(ctx, c))
			}
			s.SetHooks(hooks)
			job := job(s, backend.Absent(), transfer.Stored(s, e))
			job.Target.Attrs = nil
			e, err := send(t.Context(), transfer.New(transfer.Options{}), job)
			holds(t, what, s, e, err, []byte("target"), link.Attrs)
			if kind := s.Snapshot().Files["f"].Kind; kind != backend.Symlink {
				t.Fatalf("%s: the copy has kind %v", what, kind)
			}
		})
	}
}

type unreadable struct{}

func (unreadable) ReadAt([]byte, int64) (int, error) { return 0, syscall.EIO }

func TestFailuresLeaveNothing(t *testing.T) {
	for name, test := range map[string]struct {
		spoil func(*transfer.Job, context.CancelFunc)
		want  error
	}{
		"unreadable source":  {func(j *transfer.Job, _ context.CancelFunc) { j.Source.Local = unreadable{} }, syscall.EIO},
		"bytes from nowhere": {func(j *transfer.Job, _ context.CancelFunc) { j.Source.Patches = nil }, fs.ErrInvalid},
		"upload not recorded": {func(j *transfer.Job, _ context.CancelFunc) {
			j.Begun = func(backend.UploadID) error { return syscall.ENOSPC }
		}, syscall.ENOSPC},
		"cancelled": {func(j *transfer.Job, cancel context.CancelFunc) { j.Progress = func(int64) { cancel() } }, context.Canceled},
	} {
		for shape, options := range shapes {
			s := memory.New(options)
			ctx, cancel := context.WithCancel(t.Context())
			job, _ := scenarios["create"](s, 200)
			test.spoil(&job, cancel)
			_, err := transfer.New(transfer.Options{}).Send(ctx, job)
			cancel()
			if snap := s.Snapshot(); !errors.Is(err, test.want) || len(snap.Files)+len(snap.Uploads) > 0 {
				t.Errorf("%s, %s: got %v, and left %+v", name, shape, err, snap)
			}
		}
	}
}

func TestMemoryBoundsAllJobsTogether(t *testing.T) {
	for shape, options := range shapes {
		synctest.Test(t, func(t *testing.T) {
			from, to := memory.New(memory.Options{Latency: time.Millisecond}), memory.New(options)
			var held atomic.Int64
			from.SetHooks(memory.Hooks{Before: func(_ context.Context, c memory.Call) error {
				if n := held.Add(c.Len); n > 100 {
					t.Errorf("%s: %d bytes are held", shape, n)
				}
				return nil
			}})
			to.SetHooks(memory.Hooks{After: func(_ context.Context, c memory.Call) error { held.Add(-c.Len); return nil }})
			m, e := transfer.New(transfer.Options{Memory: 100}), from.Seed("f", make([]byte, 500), nil)
			var jobs sync.WaitGroup
			for i := range 10 {
				jobs.Go(func() {
					job := job(to, backend.Absent(), transfer.Stored(from, e))
					job.Target.Path = fmt.Sprint(i)
					if _, err := m.Send(t.Context(), job); err != nil {
						t.Error(err)
					}
				})
			}
			jobs.Wait()
		})
	}
}

func TestEqual(t *testing.T) {
	s, data := memory.New(memory.Options{}), storetest.Random(1, 9<<20)
	e, m := s.Seed("f", data, nil), transfer.New(transfer.Options{})
	for _, want := range []bool{true, false} {
		if got, err := m.Equal(t.Context(), local(data), s, e); got != want || err != nil {
			t.Errorf("got %v, %v; want %v", got, err, want)
		}
		data[len(data)-1]++
	}
}

func TestMoveOutlastsFaults(t *testing.T) {
	for _, path := range []string{"d/f", "d"} {
		for _, attrs := range []*backend.Attrs{nil, attrsAt(2)} {
			everyFault(func(what string, hooks memory.Hooks, _ *atomic.Int64) {
				s := memory.New(shapes["tree"])
				s.Seed("d/f", []byte("data"), attrsAt(1))
				src, _ := s.Stat(t.Context(), path, backend.File)
				s.SetHooks(hooks)
				to := backend.Target{Path: "new", If: backend.Absent(), Attrs: attrs}
				for _, crashed := range []bool{false, true} {
					e, err := persist(func(unsure bool) (backend.Entry, error) {
						return transfer.New(transfer.Options{}).Move(t.Context(), s, src, to, unsure || crashed)
					})
					files := s.Snapshot().Files
					if want := attrs.Over(*src.Attrs); err != nil || !e.Attrs.Equal(&want) || len(files) != 1 ||
						string(files[backend.Rebase("d/f", path, "new")].Data) != "data" {
						t.Fatalf("%s, moving %q: got %+v, %v", what, path, e, err)
					}
				}
			})
		}
	}
}

func TestMoveTellsItsTwoConflictsApart(t *testing.T) {
	for taken, want := range map[string]error{"old": transfer.ErrSourceChanged, "new": backend.ErrChanged} {
		for _, unsure := range []bool{false, true} {
			s := memory.New(shapes["tree"])
			src := s.Seed("old", []byte("ours"), nil)
			s.Seed(taken, []byte("mine"), nil)
			_, err := transfer.New(transfer.Options{}).Move(t.Context(), s, src, backend.Target{Path: "new", If: backend.Absent()}, unsure)
			if !errors.Is(err, want) || string(s.Snapshot().Files[taken].Data) != "mine" {
				t.Errorf("with %q replaced: got %v", taken, err)
			}
		}
	}
}
