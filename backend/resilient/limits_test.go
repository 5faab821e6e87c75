package resilient_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/memory"
	"github.com/mountfs/mountfs/backend/resilient"
	"github.com/mountfs/mountfs/backend/storetest"
)

// stalled starts n calls that the store never answers, and returns how many reached it and a way to end them.
func stalled(t *testing.T, inner *memory.Store, op memory.Op, n int, call func(context.Context, string) error) (int, func()) {
	inner.ResetCalls()
	inner.SetHooks(memory.Hooks{Before: func(ctx context.Context, c memory.Call) error {
		if c.Op != op {
			return nil
		}
		<-ctx.Done()
		return ctx.Err()
	}})
	ctx, cancel := context.WithCancel(t.Context())
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() {
			if err := call(ctx, fmt.Sprint(i)); !errors.Is(err, context.Canceled) {
				t.Errorf("a stalled call ended in %v", err)
			}
		})
	}
	synctest.Wait()
	return inner.Calls()[op], func() { cancel(); calls.Wait() }
}

func TestUploadsDoNotHoldUpLookupsOrReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner, s := wrapFlat(resilient.Options{})
		inner.Seed("f", []byte("data"), nil)
		for range 2 { // the cancelled calls must give back their places
			sent, end := stalled(t, inner, memory.Put, 1000, func(ctx context.Context, path string) error {
				return put(ctx, s, path, backend.Any(), 1)
			})
			if sent != s.Caps("").Concurrency {
				t.Errorf("%d writes are in flight", sent)
			}
			storetest.Content(t, s, "f")
			end()
		}
	})
}

func TestRemovalsReachAFlatStoreTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner, s := wrapFlat(resilient.Options{})
		sent, end := stalled(t, inner, memory.Remove, 3000, func(ctx context.Context, path string) error {
			return s.Remove(ctx, backend.Ref{Path: path}, backend.File)
		})
		defer end()
		if sent != 3000 {
			t.Errorf("%d removals are in flight", sent)
		}
	})
}

func TestLimitFollowsTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner, s := wrapFlat(resilient.Options{})
		var capacity, inFlight, refusals, full atomic.Int64
		inner.SetHooks(memory.Hooks{Before: func(context.Context, memory.Call) error {
			n := inFlight.Add(1)
			defer inFlight.Add(-1)
			time.Sleep(25 * time.Millisecond)
			if n > capacity.Load() {
				refusals.Add(1)
				return backend.ErrSlowDown
			}
			if n == 200 {
				full.Add(1)
			}
			return nil
		}})
		load := func() {
			var writers sync.WaitGroup
			for i := range 200 {
				writers.Go(func() {
					for range 25 {
						if err := put(t.Context(), s, fmt.Sprint(i), backend.Any(), 1); err != nil {
							t.Error(err)
						}
					}
				})
			}
			writers.Wait()
		}
		capacity.Store(20)
		load()
		if n := refusals.Load(); n > 1000 {
			t.Errorf("5000 writes were refused %d times", n)
		}
		capacity.Store(1000)
		load()
		if full.Load() == 0 {
			t.Error("the limit did not grow back")
		}
	})
}

func TestBandwidthIsSharedAndPerDirection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		options := resilient.Options{Bandwidth: resilient.NewBandwidth(1000)}
		start := time.Now()
		var calls sync.WaitGroup
		for range 2 {
			inner, s := wrapFlat(options)
			inner.Seed("old", make([]byte, 5000), nil)
			calls.Go(func() { storetest.Content(t, s, "old") })
			calls.Go(func() {
				if err := put(t.Context(), s, "new", backend.Any(), 5000); err != nil || s.Stats().BytesWritten != 5000 {
					t.Error(err, s.Stats())
				}
			})
		}
		calls.Wait()
		if took := time.Since(start); took.Round(time.Second) != 10*time.Second {
			t.Errorf("10,000 bytes each way took %v", took)
		}

		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		inner, s := wrapFlat(options)
		if err := put(ctx, s, "big", backend.Any(), 1<<20); !errors.Is(err, context.Canceled) || len(inner.Calls()) > 0 {
			t.Errorf("a cancelled wait ended in %v", err)
		}
	})
}
