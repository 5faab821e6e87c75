// Package transfer moves one file into a store by the cheapest right way, and settles what became of a write
// whose reply was lost.
//
// A file arrives whole or not at all, but for a native append, which shows as it grows. The errors tell the
// caller what to do next:
//
//   - backend.ErrChanged: the target's condition failed, and what the path holds is not our write.
//   - ErrSourceChanged: the stored version that the bytes were to come from is gone.
//   - backend.Transient: try again later, with Job.Unsure set.
//
// Waiting for a store to come back is left to package resilient.
package transfer

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/mountfs/mountfs/backend"
)

// ErrSourceChanged means that Source.Base, or the source of a move, was replaced or removed.
// It is not a backend.ErrChanged, which is about the target.
var ErrSourceChanged = errors.New("source changed or vanished")

const (
	defaultMemory = 256 << 20
	// partsInFlight fills a link of 40 Gbit/s with connections that carry 85 MB/s each.
	partsInFlight = 64
	// copiesInFlight is higher, as a part that the server copies takes none of the link.
	copiesInFlight = 192
)

// Options configure a Mover.
type Options struct {
	// Memory bounds the bytes held on their way from one store to another. A part that is larger is held alone.
	Memory int64
}

// Mover sends files. Its limits hold across all the calls in progress.
type Mover struct {
	slots   *semaphore.Weighted // parts in flight
	copies  *semaphore.Weighted // parts that the server is copying
	memory  *semaphore.Weighted
	budget  int64
	buffers sync.Pool // of *[usualPart]byte
}

// New returns a Mover.
func New(o Options) *Mover {
	budget := cmp.Or(o.Memory, defaultMemory)
	return &Mover{
		slots:   semaphore.NewWeighted(partsInFlight),
		copies:  semaphore.NewWeighted(copiesInFlight),
		memory:  semaphore.NewWeighted(budget),
		budget:  budget,
		buffers: sync.Pool{New: func() any { return new([usualPart]byte) }},
	}
}

// Job is a file to send.
type Job struct {
	To     backend.Store
	Target backend.Target
	Source Source
	// Unsure says that an earlier attempt may have landed.
	Unsure bool
	// Begun, unless nil, is told of each upload before any part of it is sent. Its error ends the job.
	Begun func(backend.UploadID) error
	// Progress, unless nil, is told of more bytes done, from several goroutines. On success they add up to the size.
	Progress func(n int64)
}

// reserve waits until n more bytes fit the budget. Callers are served in order.
func (m *Mover) reserve(ctx context.Context, n int64) (release func(), err error) {
	n = min(n, m.budget)
	if n == 0 {
		return func() {}, nil
	}
	if err := m.memory.Acquire(ctx, n); err != nil {
		return nil, err
	}
	return func() { m.memory.Release(n) }, nil
}

// withBuffer lends use n bytes, which the caller has reserved.
func (m *Mover) withBuffer(n int64, use func([]byte) error) error {
	if n <= usualPart/2 || n > usualPart {
		return use(make([]byte, n))
	}
	buffer, _ := m.buffers.Get().(*[usualPart]byte)
	if err := use(buffer[:n]); err != nil {
		return err // the buffer is not reused: an abandoned request may still be reading it
	}
	m.buffers.Put(buffer)
	return nil
}
