package block

import (
	"context"
	"sync"
	"time"

	"github.com/mountfs/mountfs/cache/block/disk"
)

const pageSize = disk.PageSize

// extent is the bytes from off up to end.
type extent struct{ off, end int64 }

func (x extent) len() int64 { return x.end - x.off }

// paged returns x widened to whole pages, and cut to a file of that size.
func (x extent) paged(size int64) extent {
	return extent{max(0, x.off) / pageSize * pageSize, min(size, (x.end+pageSize-1)/pageSize*pageSize)}
}

func (x extent) overlap(y extent) int64 { return max(0, min(x.end, y.end)-max(x.off, y.off)) }

// block is a run of pages of one file in one buffer. It never crosses a multiple of maxBuffer.
// Its bytes arrive in order, and those that have arrived never change.
type block struct {
	key disk.Key
	extent
	slot slot
	buf  []byte // may be touched only under a pin

	// Guarded by Cache.mu.
	pins    int
	fetch   *fetch    // nil once that has finished with it
	born    time.Time // set on a guess
	guessed bool      // fetched before anyone asked, and not read so far
	ahead   bool      // guessed, and its reader has yet to reach its end
	passed  bool      // a long stream has left it behind
	dirty   bool      // awaits the disk
	dropped bool      // out of the table; its buffer goes with the last pin

	mu      sync.Mutex // guards the rest
	have    int
	err     error
	wanted  int           // the least that a waiter needs
	arrived chan struct{} // closed when it has that; nil if nobody waits
}

func buffersOf(blocks []*block) [][]byte {
	bufs := make([][]byte, len(blocks))
	for i, b := range blocks {
		bufs[i] = b.buf
	}
	return bufs
}

// publish announces that n bytes have arrived, or with an error that no more will.
func (b *block) publish(n int, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.have, b.err = n, err
	if b.arrived != nil && (n >= b.wanted || err != nil) {
		close(b.arrived)
		b.arrived = nil
	}
}

// progress returns how many bytes have arrived.
func (b *block) progress() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.have
}

// await returns once the first n bytes have arrived.
func (b *block) await(ctx context.Context, n int) error {
	for {
		b.mu.Lock()
		if have, err := b.have, b.err; have >= n || err != nil {
			b.mu.Unlock()
			if have >= n {
				return nil
			}
			return err
		}
		if b.arrived == nil {
			b.arrived, b.wanted = make(chan struct{}), n
		}
		b.wanted = min(b.wanted, n)
		arrived := b.arrived
		b.mu.Unlock()
		select {
		case <-arrived:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
