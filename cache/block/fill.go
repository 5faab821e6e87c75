package block

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/cache/block/disk"
)

const (
	// A small fill costs a local file's creation, which is as much as the read did. It waits for a lull in the
	// reading, but not for ever.
	smallFill   = 256 << 10
	lull        = 50 * time.Millisecond
	maxDeferral = 2 * time.Second
	// closingGrace is how long Close lets the filling go on.
	closingGrace = 2 * time.Second
)

// fillQueues hold runs of adjacent blocks that the disk lacks. They hold no pins: a block that is evicted first
// is skipped.
type fillQueues struct{ large, small chan fill }

type fill struct {
	blocks []*block
	queued time.Time
}

func newFillQueues(memory int64) fillQueues {
	return fillQueues{large: make(chan fill, memory/smallFill), small: make(chan fill, memory/pageSize)}
}

// add skips the fill if its queue is full.
func (q fillQueues) add(blocks []*block) {
	queue := q.large
	if blocks[len(blocks)-1].end-blocks[0].off < smallFill {
		queue = q.small
	}
	select {
	case queue <- fill{blocks, time.Now()}:
	default:
	}
}

// filler is the state of the one goroutine that writes to the disk.
type filler struct {
	cache   *Cache
	failing bool  // the last write failed, and that has been logged
	reads   int64 // the cache's count, when it was last looked at
}

func (c *Cache) fillDisk() {
	w := filler{cache: c}
	for c.ctx.Err() == nil {
		select {
		case f := <-c.fills.large:
			w.write(f)
		case f := <-c.fills.small:
			w.awaitLull(f.queued.Add(maxDeferral))
			w.write(f)
		case <-c.ctx.Done():
		}
	}
	for deadline := time.Now().Add(closingGrace); time.Now().Before(deadline); {
		select {
		case f := <-c.fills.large:
			w.write(f)
		case f := <-c.fills.small:
			w.write(f)
		default:
			return
		}
	}
}

// awaitLull goes on with large fills while it waits. It gives up when small ones are about to be skipped.
func (w *filler) awaitLull(deadline time.Time) {
	c := w.cache
	for time.Now().Before(deadline) && len(c.fills.small) < cap(c.fills.small)/2 && w.busy() {
		for pause := time.After(lull); pause != nil; {
			select {
			case f := <-c.fills.large:
				w.write(f)
			case <-pause:
				pause = nil
			case <-c.ctx.Done():
				return
			}
		}
	}
}

// busy reports whether anything was read since it was last called.
func (w *filler) busy() bool {
	stats, before := w.cache.Stats(), w.reads
	w.reads = stats.Hits + stats.Misses
	return w.reads != before
}

func (w *filler) write(f fill) {
	c := w.cache
	for rest := f.blocks; len(rest) > 0; {
		var run []*block
		if run, rest = c.pinResident(rest); len(run) == 0 {
			return
		}
		err := c.disk.Write(run[0].key, run[0].off, buffersOf(run)...)
		c.mu.Lock()
		for _, b := range run {
			b.dirty = false
			c.table.unpin(b)
		}
		c.mu.Unlock()
		if err != nil && !w.failing {
			c.log.Warn("disk cache is not being filled", "error", err)
		}
		w.failing = err != nil
	}
}

// pinResident pins the first run of blocks that are still in memory: few enough that no read will wait for them.
func (c *Cache) pinResident(blocks []*block) (run, rest []*block) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(blocks) > 0 && blocks[0].dropped {
		blocks = blocks[1:]
	}
	n := 0
	for ; n < len(blocks) && !blocks[n].dropped && int64(n)*maxBuffer < c.memory/8; n++ {
		c.table.pin(blocks[n])
	}
	return blocks[:n], blocks[n:]
}

// Warm loads all of e into the disk cache, at the disk's pace. It calls progress, unless nil, with the number of
// bytes that each step adds.
func (c *Cache) Warm(ctx context.Context, e backend.Entry, progress func(n int64)) error {
	if c.disk == nil {
		return errors.New("there is no disk cache to warm: mount with a cache folder")
	}
	// Eviction starts at the limit, and goes on for a tenth of it.
	if e.Size > c.disk.Limit()/8*7 {
		return fmt.Errorf("warm %q: %w for %d bytes: raise the cache's size", e.Path, disk.ErrFull, e.Size)
	}
	r := c.Open(e)
	r.warming = true
	defer r.Close()
	held := make([]byte, min(maxBuffer, e.Size))
	for off := int64(0); off < e.Size; off += maxBuffer {
		var failure error
		n := int(min(maxBuffer, e.Size-off))
		err := r.Read(ctx, off, n, func(data []byte) {
			if c.disk.Read(r.file.key, off, held[:n]) < n {
				failure = c.disk.Write(r.file.key, off, data)
			}
		})
		if err := errors.Join(err, failure, ctx.Err()); err != nil {
			return fmt.Errorf("warm %q: %w", e.Path, err)
		}
		if progress != nil {
			progress(int64(n))
		}
	}
	return nil
}
