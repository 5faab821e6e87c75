package block

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/memory"
)

const (
	kib = 1 << 10
	mib = 1 << 20

	latency   = 25 * time.Millisecond
	bandwidth = 85e6 // bytes a second, of one request
)

// noise is what the files hold, each from a different offset.
var noise = sync.OnceValue(func() []byte {
	data := make([]byte, 257*mib)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data[:mib+1])
	for n := mib + 1; n < len(data); n *= 2 {
		copy(data[n:], data[:n])
	}
	return data
})

// A remote is a store whose replies take time, and can be spoilt.
type remote struct {
	backend.Store
	requests, bytes atomic.Int64

	mu    sync.Mutex // guards the rest
	files map[backend.Ref][]byte
	fault func(ctx context.Context) error // is called for each request, and for each piece of its body
}

func (s *remote) Locate(path string) backend.Address {
	return backend.Address{Site: "test", Path: path}
}

func (s *remote) Read(ctx context.Context, r backend.Ref, off, n int64) (io.ReadCloser, error) {
	s.requests.Add(1)
	if err := s.delay(ctx, latency); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	data, ok := s.files[r]
	if !ok {
		return nil, backend.ErrChanged
	}
	s.bytes.Add(n)
	return io.NopCloser(&body{s, ctx, data[off : off+n : len(data)]}), nil
}

func (s *remote) delay(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
		return ctx.Err()
	}
	s.mu.Lock()
	fault := s.fault
	s.mu.Unlock()
	if fault == nil {
		return nil
	}
	return fault(ctx)
}

func (s *remote) setFault(fault func(context.Context) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = fault
}

type body struct {
	store *remote
	ctx   context.Context
	rest  []byte
}

func (b *body) Read(p []byte) (int, error) {
	if len(b.rest) == 0 {
		return 0, io.EOF
	}
	n := min(len(p), len(b.rest), 300_000)
	if err := b.store.delay(b.ctx, time.Duration(float64(n)/bandwidth*1e9)); err != nil {
		return 0, err
	}
	copy(p, b.rest[:n])
	b.rest = b.rest[n:]
	return n, nil
}

// A rig is a cache of a remote, on a fake clock.
type rig struct {
	*testing.T
	store *remote
	cache *Cache
	since time.Time
}

func run(t *testing.T, o Options, test func(r *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, store: &remote{Store: memory.New(memory.Options{Flat: true}), files: map[backend.Ref][]byte{}}}
		r.restart(o)
		defer r.stop()
		test(r)
	})
}

func (r *rig) restart(o Options) {
	if r.cache != nil {
		r.stop()
	}
	var err error
	r.cache, err = New(r.store, o)
	r.must(err)
	r.since = time.Now()
}

// stop closes the cache, and checks that no memory has leaked.
func (r *rig) stop() {
	r.must(r.cache.Close())
	t := &r.cache.table
	var held, ahead int64
	for _, blocks := range t.files {
		for i, b := range blocks {
			if b.pins != 0 || i > 0 && blocks[i-1].end > b.off {
				r.Errorf("block %v has %d pins, or overlaps another", b.extent, b.pins)
			}
			if held += int64(b.slot.size()); b.ahead {
				ahead += int64(b.slot.size())
			}
		}
	}
	if held != t.arena.used || ahead != t.aheadBytes {
		r.Errorf("blocks hold %d bytes, %d of them ahead; counted %d and %d", held, ahead, t.arena.used, t.aheadBytes)
	}
}

func (r *rig) must(err error) {
	if r.Helper(); err != nil {
		r.Fatal(err)
	}
}

// A sample is a file and its bytes.
type sample struct {
	backend.Entry
	data []byte
}

func (r *rig) file(path string, size int) sample {
	r.store.mu.Lock()
	defer r.store.mu.Unlock()
	n := len(r.store.files)
	f := sample{data: noise()[n*1021:][:size]}
	f.Path, f.Version, f.Size = path, backend.Version(fmt.Sprint(n)), int64(size)
	r.store.files[f.Ref] = f.data
	return f
}

// read reads a range in pieces as the kernel does, and checks the bytes.
func (r *rig) read(ctx context.Context, reader *Reader, f sample, off, n int) error {
	for end := off + n; off < end; off += largeRead {
		n := min(largeRead, end-off)
		want := f.data[min(off, len(f.data)):min(off+n, len(f.data))]
		if err := reader.Read(ctx, int64(off), n, func(got []byte) {
			if !bytes.Equal(got, want) {
				r.Errorf("%s: wrong bytes at %d", f.Path, off)
			}
		}); err != nil {
			return err
		}
	}
	return nil
}

// visit opens f, reads ranges given as offset and length or else all of it, and closes it.
func (r *rig) visit(f sample, ranges ...[2]int) {
	if ranges == nil {
		ranges = [][2]int{{0, len(f.data)}}
	}
	reader := r.cache.Open(f.Entry)
	defer reader.Close()
	for _, x := range ranges {
		if err := r.read(r.Context(), reader, f, x[0], x[1]); err != nil {
			r.Error(err)
		}
	}
}

// expect checks the fake time, the requests and the bytes that have been spent since it was last called.
func (r *rig) expect(took time.Duration, requests, bytes int64) {
	r.Helper()
	waited := time.Since(r.since)
	time.Sleep(time.Minute)
	sent, moved := r.store.requests.Swap(0), r.store.bytes.Swap(0)
	r.since = time.Now()
	r.Logf("%v, %d requests, %d KiB", waited, sent, moved/kib)
	if waited > took || sent > requests || moved > bytes {
		r.Errorf("%v, %d requests and %d bytes; want at most %v, %d and %d", waited, sent, moved, took, requests, bytes)
	}
}
