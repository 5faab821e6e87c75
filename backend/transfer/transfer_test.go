package transfer_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/memory"
	"github.com/mountfs/mountfs/backend/storetest"
	"github.com/mountfs/mountfs/backend/transfer"
)

// shapes are stores whose limits are so small that a file of 200 bytes is a large one.
var shapes = map[string]memory.Options{
	"flat":        {Flat: true, MinPart: 8, MaxPart: 32, MaxCopy: 64},
	"equal parts": {Flat: true, MinPart: 8, MaxPart: 32, MaxCopy: 64, EqualParts: true},
	"tree":        {MaxPart: 32},
}

func attrsAt(second int64) *backend.Attrs {
	return &backend.Attrs{Has: backend.AllFields, Mode: 0o640, UID: 1, GID: 2, Mtime: time.Unix(second, 0)}
}

// patched returns base cut or grown to size with new bytes in those ranges, as a source and as it should end up.
func patched(s backend.Store, base backend.Entry, old []byte, size int64, patches ...transfer.Range) (transfer.Source, []byte) {
	local, want := storetest.Random(9, size), make([]byte, size)
	copy(want, old)
	for _, r := range patches {
		copy(want[r.Off:r.End()], local[r.Off:])
	}
	return transfer.Source{Size: size, Local: bytes.NewReader(local), Patches: patches, From: s, Base: base}, want
}

// A scenario fills a store, and returns a job for the path "f" and the bytes that it should leave there.
type scenario func(s *memory.Store, size int64) (transfer.Job, []byte)

func job(s backend.Store, cond backend.Cond, source transfer.Source) transfer.Job {
	return transfer.Job{To: s, Source: source, Target: backend.Target{Path: "f", If: cond, Attrs: attrsAt(2), Token: "ours"}}
}

func local(data []byte) transfer.Source {
	return transfer.Local(bytes.NewReader(data), int64(len(data)))
}

// editing is a scenario that changes the file at path into the one that edit describes.
func editing(path string, edit func(size int64) (int64, []transfer.Range)) scenario {
	return func(s *memory.Store, size int64) (transfer.Job, []byte) {
		old := storetest.Random(1, size)
		base := s.Seed(path, old, attrsAt(1))
		size, patches := edit(size)
		source, want := patched(s, base, old, size, patches...)
		if path == "f" {
			return job(s, backend.Is(base.Version), source), want
		}
		return job(s, backend.Absent(), source), want
	}
}

func unchanged(size int64) (int64, []transfer.Range) { return size, nil }
func holed(size int64) (int64, []transfer.Range) {
	return size, []transfer.Range{{Off: 1, Len: 2}, {Off: size / 2, Len: 4}}
}

var scenarios = map[string]scenario{
	"create": func(s *memory.Store, size int64) (transfer.Job, []byte) {
		data := storetest.Random(2, size)
		return job(s, backend.Absent(), local(data)), data
	},
	"create empty": func(s *memory.Store, _ int64) (transfer.Job, []byte) {
		return job(s, backend.Absent(), local(nil)), nil
	},
	"replace": func(s *memory.Store, size int64) (transfer.Job, []byte) {
		data := storetest.Random(2, size)
		return job(s, backend.Is(s.Seed("f", storetest.Random(1, size), nil).Version), local(data)), data
	},
	"overwrite": func(s *memory.Store, size int64) (transfer.Job, []byte) {
		s.Seed("f", storetest.Random(1, size), nil)
		data := storetest.Random(2, size)
		return job(s, backend.Any(), local(data)), data
	},
	"import": func(s *memory.Store, size int64) (transfer.Job, []byte) {
		other, data := memory.New(memory.Options{}), storetest.Random(2, size)
		return job(s, backend.Absent(), transfer.Stored(other, other.Seed("f", data, nil))), data
	},
	"copy":           editing("src", unchanged),
	"copy and patch": editing("src", holed),
	"chmod":          editing("f", unchanged),
	"patch":          editing("f", holed),
	"truncate":       editing("f", func(size int64) (int64, []transfer.Range) { return size - 5, nil }),
	"append":         editing("f", func(size int64) (int64, []transfer.Range) { return size + 5, []transfer.Range{{Off: size, Len: 5}} }),
}

// eachCase runs test for every shape of store, scenario and class of size.
func eachCase(t *testing.T, test func(t *testing.T, set func() (*memory.Store, transfer.Job, []byte))) {
	for shape, options := range shapes {
		for name, prepare := range scenarios {
			for _, size := range []int64{20, 50, 200} {
				t.Run(fmt.Sprint(shape, "/", name, "/", size), func(t *testing.T) {
					test(t, func() (*memory.Store, transfer.Job, []byte) {
						s := memory.New(options)
						job, want := prepare(s, size)
						return s, job, want
					})
				})
			}
		}
	}
}

// faults returns hooks that ask pick, with the number of each call, whether to refuse it or lose its reply.
func faults(pick func(n int) error) (memory.Hooks, *atomic.Int64) {
	var sent, applied, strays atomic.Int64 // strays counts the faults that can leave an upload behind
	fail := func(counter *atomic.Int64, kind error, stray memory.Op) func(context.Context, memory.Call) error {
		return func(_ context.Context, c memory.Call) error {
			if !errors.Is(pick(int(counter.Add(1))-1), kind) {
				return nil
			}
			if c.Op == stray {
				strays.Add(1)
			}
			return kind
		}
	}
	return memory.Hooks{
		Before: fail(&sent, backend.ErrUnavailable, memory.Abort),
		After:  fail(&applied, backend.ErrUnknownOutcome, memory.Begin),
	}, &strays
}

// everyFault calls test with no fault, with each single fault, and with many at once.
func everyFault(test func(what string, hooks memory.Hooks, strays *atomic.Int64)) {
	const mostCalls = 20
	for _, kind := range []error{backend.ErrUnavailable, backend.ErrUnknownOutcome} {
		for at := -1; at < mostCalls; at++ {
			hooks, strays := faults(func(n int) error { return map[int]error{at: kind}[n] })
			test(fmt.Sprintf("%v at call %d", kind, at), hooks, strays)
		}
	}
	for seed := range uint64(30) {
		hooks, strays := faults(func(n int) error {
			return map[int]error{0: backend.ErrUnavailable, 1: backend.ErrUnknownOutcome}[rand.New(rand.NewPCG(seed, uint64(n))).IntN(7)]
		})
		test(fmt.Sprint("seed ", seed), hooks, strays)
	}
}

// persist repeats a call as the package asks its callers to.
func persist(call func(unsure bool) (backend.Entry, error)) (backend.Entry, error) {
	e, err := call(false)
	for tries := 0; backend.Transient(err) && tries < 5000; tries++ {
		e, err = call(true)
	}
	return e, err
}

func send(ctx context.Context, m *transfer.Mover, job transfer.Job) (backend.Entry, error) {
	return persist(func(unsure bool) (backend.Entry, error) {
		job.Unsure = job.Unsure || unsure
		return m.Send(ctx, job)
	})
}

// holds checks that e is what s has at its path, with those bytes and attributes.
func holds(t *testing.T, what string, s *memory.Store, e backend.Entry, err error, want []byte, attrs *backend.Attrs) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", what, err)
	}
	got, ok := s.Snapshot().Files[e.Path]
	if !ok || !bytes.Equal(got.Data, want) || got.Version != e.Version || e.Size != got.Size || !got.Attrs.Equal(attrs) {
		t.Fatalf("%s: returned %+v; the store has %+v with %+v, right bytes: %v", what, e, got.Entry, got.Attrs, bytes.Equal(got.Data, want))
	}
}

func TestSendOutlastsFaults(t *testing.T) {
	eachCase(t, func(t *testing.T, set func() (*memory.Store, transfer.Job, []byte)) {
		everyFault(func(what string, hooks memory.Hooks, strays *atomic.Int64) {
			s, job, want := set()
			old, existed := s.Snapshot().Files["f"]
			lose := hooks.After
			hooks.After = func(ctx context.Context, c memory.Call) error {
				if now, ok := s.Snapshot().Files["f"]; existed && !ok || ok && !bytes.Equal(now.Data, want) && !bytes.Equal(now.Data, old.Data) {
					t.Errorf("%s: after %+v the file is neither the old nor the new", what, c)
				}
				return lose(ctx, c)
			}
			s.SetHooks(hooks)
			e, err := send(t.Context(), transfer.New(transfer.Options{Memory: 64}), job)
			holds(t, what, s, e, err, want, job.Target.Attrs)
			if left := s.Snapshot().Uploads; len(left) > int(strays.Load()) {
				t.Fatalf("%s: left uploads %v", what, left)
			}
		})
	})
}

func TestSendAgainAfterACrashChangesNothing(t *testing.T) {
	eachCase(t, func(t *testing.T, set func() (*memory.Store, transfer.Job, []byte)) {
		s, job, want := set()
		for range 2 {
			var progress atomic.Int64
			job.Progress = func(n int64) { progress.Add(n) }
			e, err := transfer.New(transfer.Options{}).Send(t.Context(), job)
			holds(t, fmt.Sprint("unsure: ", job.Unsure), s, e, err, want, job.Target.Attrs)
			if progress.Load() != e.Size {
				t.Errorf("reported %d of %d bytes", progress.Load(), e.Size)
			}
			job.Unsure = true
		}
	})
}

// The other writer's file has the size of ours, and comes just before each call in turn.
func TestAnotherWriterIsNeverOverwrittenOrTakenForUs(t *testing.T) {
	eachCase(t, func(t *testing.T, set func() (*memory.Store, transfer.Job, []byte)) {
		for at := range 40 {
			s, job, want := set()
			if job.Target.If.Any {
				return
			}
			theirs := storetest.Random(7, max(int64(len(want)), 1))
			var calls atomic.Int64
			var intruded, landed atomic.Bool
			s.SetHooks(memory.Hooks{
				Before: func(context.Context, memory.Call) error {
					if int(calls.Add(1))-1 != at/2 || landed.Load() {
						return nil
					}
					s.Seed("f", theirs, nil)
					intruded.Store(true)
					return map[int]error{1: backend.ErrUnknownOutcome}[at%2]
				},
				After: func(_ context.Context, c memory.Call) error {
					landed.Store(landed.Load() || c.Op.Mutates())
					return nil
				},
			})
			_, err := send(t.Context(), transfer.New(transfer.Options{}), job)
			if !intruded.Load() {
				continue
			}
			conflict := errors.Is(err, backend.ErrChanged) != errors.Is(err, transfer.ErrSourceChanged)
			if snap := s.Snapshot(); !conflict || !bytes.Equal(snap.Files["f"].Data, theirs) {
				t.Fatalf("writer at call %d, lost request %v: got %v", at/2, at%2 == 1, err)
			}
		}
	})
}

func TestRandomPatches(t *testing.T) {
	for shape, options := range shapes {
		for seed := range uint64(500) {
			random := rand.New(rand.NewPCG(seed, 0))
			s, old, size := memory.New(options), storetest.Random(1, random.Int64N(300)), random.Int64N(300)
			var patches []transfer.Range
			end := min(size, int64(len(old)))
			for off := random.Int64N(100); off < end; off += random.Int64N(100) {
				patches = append(patches, transfer.Range{Off: off, Len: min(1+random.Int64N(40), end-off)})
				off = patches[len(patches)-1].End()
			}
			if end < size {
				patches = append(slices.Clip(patches), transfer.Range{Off: end, Len: size - end})
			}
			base := s.Seed("f", old, nil)
			source, want := patched(s, base, old, size, patches...)
			e, err := transfer.New(transfer.Options{Memory: 40}).Send(t.Context(), job(s, backend.Is(base.Version), source))
			holds(t, fmt.Sprint(shape, ", seed ", seed), s, e, err, want, attrsAt(2))
		}
	}
}
