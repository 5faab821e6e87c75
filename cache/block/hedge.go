package block

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mountfs/mountfs/backend"
)

const (
	firstPatience = time.Second // before any request has been timed
	minPatience   = 200 * time.Millisecond
	patienceRatio = 6 // times the usual wait for a first byte

	// A store that is slow for everyone must not be sent everything twice.
	requestsPerHedge = 20
	hedgeBurst       = 4
)

// hedger decides when a request that has stalled is worth sending again.
type hedger struct {
	mu      sync.Mutex    // guards the rest
	latency time.Duration // a moving average of the wait for a first byte
	debt    int           // requests that must succeed to pay for past hedges
	hedges  int64
}

func (h *hedger) patience() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.latency == 0 {
		return firstPatience
	}
	return max(minPatience, patienceRatio*h.latency)
}

func (h *hedger) observe(latency time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.latency == 0 {
		h.latency = latency
	}
	h.latency += (latency - h.latency) / 8
	h.debt = max(0, h.debt-1)
}

func (h *hedger) allow() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.debt >= hedgeBurst*requestsPerHedge {
		return false
	}
	h.debt += requestsPerHedge
	h.hedges++
	return true
}

func (h *hedger) count() int64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.hedges
}

// hedgedBody reads a range. If its request stalls, a second one asks for the rest, and takes over if it is
// answered first. Only one of them ever writes to the caller's buffers.
type hedgedBody struct {
	hedger  *hedger
	request func(ctx context.Context, off int64) (io.ReadCloser, error)
	pos     atomic.Int64

	body    io.ReadCloser // nil if the first request failed
	err     error
	started time.Time // zero after the first byte

	relief  chan relief // holds at most one, sent before the first request is cancelled
	stop    context.CancelFunc
	watcher sync.WaitGroup
}

// relief is the answer to a second request.
type relief struct {
	body io.ReadCloser
	off  int64
}

func (h *hedger) open(ctx context.Context, s backend.Store, ref backend.Ref, x extent) *hedgedBody {
	b := &hedgedBody{hedger: h, started: time.Now(), relief: make(chan relief, 1)}
	b.request = func(ctx context.Context, off int64) (io.ReadCloser, error) { return s.Read(ctx, ref, off, x.end-off) }
	b.pos.Store(x.off)
	ctx, b.stop = context.WithCancel(ctx)
	first, cancelFirst := context.WithCancel(ctx)
	b.watcher.Go(func() { b.watch(ctx, x.end, cancelFirst) })
	if body, err := b.request(first, x.off); err != nil {
		b.err = err
	} else {
		b.body = body
	}
	return b
}

func (b *hedgedBody) watch(ctx context.Context, end int64, cancelFirst context.CancelFunc) {
	for {
		off := b.pos.Load()
		select {
		case <-ctx.Done():
			return
		case <-time.After(b.hedger.patience()):
		}
		if b.pos.Load() != off || off == end || !b.hedger.allow() {
			continue
		}
		body, err := b.request(ctx, off)
		if err != nil {
			return
		}
		if b.pos.Load() == off {
			b.relief <- relief{body, off}
			cancelFirst()
			return
		}
		_ = body.Close()
	}
}

func (b *hedgedBody) Read(p []byte) (int, error) {
	for b.err == nil || b.takeRelief() {
		n, err := b.body.Read(p)
		if err != nil && !errors.Is(err, io.EOF) {
			b.err = err
			continue
		}
		if !b.started.IsZero() {
			b.hedger.observe(time.Since(b.started))
			b.started = time.Time{}
		}
		b.pos.Add(int64(n))
		return n, err
	}
	return 0, b.err
}

// takeRelief switches to the second request, if that has been answered.
func (b *hedgedBody) takeRelief() bool {
	select {
	case r := <-b.relief:
		b.closeBody()
		b.body = r.body
		_, b.err = io.CopyN(io.Discard, r.body, b.pos.Load()-r.off)
		return b.err == nil
	default:
		return false
	}
}

// closeBody ignores errors: every byte that was handed on had been read without one.
func (b *hedgedBody) closeBody() {
	if b.body != nil {
		_ = b.body.Close()
	}
}

func (b *hedgedBody) close() {
	b.closeBody() // before the context ends, or the connection could not be reused
	b.stop()
	b.watcher.Wait()
	if len(b.relief) > 0 {
		_ = (<-b.relief).body.Close()
	}
}
