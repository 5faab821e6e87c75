package block

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/cache/block/disk"
)

// flaky fails or stalls some requests, and cuts or stalls some bodies.
func flaky(seed uint64) func(context.Context) error {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, 0))
	return func(ctx context.Context) error {
		mu.Lock()
		luck := random.IntN(40)
		mu.Unlock()
		switch luck {
		case 0:
			return backend.ErrUnavailable
		case 1:
			select {
			case <-time.After(3 * time.Second):
			case <-ctx.Done():
			}
		}
		return ctx.Err()
	}
}

// wander reads runs of f at random, and gives up on some.
func (r *rig) wander(random *rand.Rand, f sample) {
	reader := r.cache.Open(f.Entry)
	defer reader.Close()
	for range 1 + random.IntN(4) {
		patience := []time.Duration{10 * ms, time.Hour, time.Hour}[random.IntN(3)]
		ctx, cancel := context.WithTimeout(r.Context(), patience)
		err := r.read(ctx, reader, f, random.IntN(2)*random.IntN(len(f.data)+10), random.IntN(1<<random.IntN(23)))
		cancel()
		if err != nil && !errors.Is(err, backend.ErrUnavailable) && (patience == time.Hour || !errors.Is(err, context.DeadlineExceeded)) {
			r.Error(err)
		}
	}
}

func TestRightBytesUnderFaults(t *testing.T) {
	for seed := range uint64(24) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			o := Options{Memory: minMemory << (seed % 3)}
			if seed%4 == 0 {
				o.Dir, o.DiskSize = t.TempDir(), 8*mib
			}
			run(t, o, func(r *rig) {
				var files []sample
				for _, size := range []int{0, 1, pageSize, 100_001, mib, mib + 1, 5_000_003, 5_000_003, 18 * mib} {
					files = append(files, r.file("d/f", size)) // versions of one path
				}
				r.store.setFault(flaky(seed))
				var readers sync.WaitGroup
				for i := range uint64(8) {
					readers.Go(func() {
						random := rand.New(rand.NewPCG(seed, i))
						for range 12 {
							r.wander(random, files[random.IntN(len(files))])
							g, _ := r.cache.Predict(files[random.IntN(len(files))].Entry, backend.Entry{})
							_ = r.cache.Prefetch(r.Context(), g) // a failed guess must leave nothing behind
						}
					})
				}
				readers.Wait()
				r.store.setFault(nil)
				time.Sleep(time.Minute)
				for _, f := range files {
					r.visit(f)
				}
			})
		})
	}
}

func TestReplacedFileIsErrChanged(t *testing.T) {
	run(t, Options{}, func(r *rig) {
		f := r.file("f", 64*mib)
		reader := r.cache.Open(f.Entry)
		defer reader.Close()
		r.must(r.read(r.Context(), reader, f, 0, mib))
		time.Sleep(time.Second)
		next := r.file("f", 64*mib)
		delete(r.store.files, f.Ref)
		if err := r.read(r.Context(), reader, f, mib, 63*mib); !errors.Is(err, backend.ErrChanged) {
			t.Errorf("got %v", err)
		}
		r.visit(next)
	})
}

func TestCloseFailsWaitingReads(t *testing.T) {
	run(t, Options{Memory: minMemory}, func(r *rig) {
		r.store.setFault(func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		})
		var readers sync.WaitGroup
		for i := range 10 { // some wait for the store, and the rest for memory
			f := r.file(fmt.Sprint(i), mib)
			readers.Go(func() {
				if err := r.read(r.Context(), r.cache.Open(f.Entry), f, 0, 1); !errors.Is(err, fs.ErrClosed) {
					t.Errorf("got %v", err)
				}
			})
		}
		time.Sleep(time.Minute)
		r.must(r.cache.Close())
		readers.Wait()
	})
}

func TestDiskIsReusedAndMended(t *testing.T) {
	for name, spoil := range map[string]func(path string, data []byte) error{
		"intact":    nil,
		"deleted":   func(path string, _ []byte) error { return os.RemoveAll(filepath.Dir(path)) },
		"truncated": func(path string, data []byte) error { return os.Truncate(path, int64(len(data)-1)) },
		"damaged": func(path string, data []byte) error {
			data[len(data)/2]++
			return os.WriteFile(path, data, 0o600)
		},
	} {
		t.Run(name, func(t *testing.T) {
			o := Options{Dir: t.TempDir()}
			run(t, o, func(r *rig) {
				small, large := r.file("a/small", 100_001), r.file("b/large", 20*mib+1)
				pass := func() int64 {
					r.restart(o)
					r.visit(small)
					r.visit(large)
					r.must(r.cache.Close())
					return r.store.requests.Swap(0)
				}
				pass()
				paths, _ := filepath.Glob(filepath.Join(o.Dir, "*", "*", "*"))
				for _, path := range paths {
					if data, err := os.ReadFile(path); err == nil && spoil != nil {
						r.must(spoil(path, data))
					}
				}
				if sent := pass(); len(paths) != 3 || (sent > 0) != (spoil != nil) {
					t.Errorf("%d requests with %d cache files", sent, len(paths))
				}
				if sent := pass(); sent > 0 {
					t.Errorf("%d requests after the mending", sent)
				}
			})
		})
	}
}

func TestWarm(t *testing.T) {
	o := Options{Memory: minMemory, Dir: t.TempDir(), DiskSize: 32 * mib}
	run(t, o, func(r *rig) {
		f := r.file("f", 20*mib+1)
		var done int64
		r.must(r.cache.Warm(r.Context(), f.Entry, func(n int64) { done += n }))
		r.expect(time.Second, 30, f.Size)
		r.restart(o)
		r.visit(f)
		r.expect(0, 0, 0)
		if err := r.cache.Warm(r.Context(), r.file("g", 40*mib).Entry, nil); !errors.Is(err, disk.ErrFull) || done != f.Size {
			t.Errorf("reported %d bytes; a file larger than the cache gave %v", done, err)
		}
	})
}

// A handle changes its reader when its file is stored again, while other reads may be about to use the old one.
func TestAClosedReaderReadsButNotAhead(t *testing.T) {
	run(t, Options{}, func(r *rig) {
		f := r.file("f", 8*mib)
		reader := r.cache.Open(f.Entry)
		reader.Close()
		r.must(r.read(r.Context(), reader, f, 0, largeRead))
		time.Sleep(time.Minute)
		if got := r.cache.Stats().FetchedBytes; got != largeRead {
			r.Errorf("it fetched %d bytes", got)
		}
	})
}
