package block

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/mountfs/mountfs/backend"
)

// maxRequest is large enough that the bill for requests is small, and small enough that many fit in memory at once.
const maxRequest = 8 << 20

// errAbandoned fails the blocks of a cancelled fetch. Whoever still wants them starts another.
var errAbandoned = errors.New("fetch abandoned")

// fetch fills adjacent blocks, from the disk where it can and otherwise with one request.
// It holds a pin on each until that is full.
type fetch struct {
	cache  *Cache
	file   file
	owner  *Reader // may be nil
	blocks []*block
	cancel context.CancelFunc
}

// loadLocked starts to fetch what is missing of x, whose bytes before demandEnd are demanded and the rest wanted
// for that reason. It returns how far memory let it get.
func (c *Cache) loadLocked(f file, owner *Reader, x extent, demandEnd int64, rest need) int64 {
	var run []*block
	defer func() { c.startLocked(f, owner, run) }()
	for {
		gap := c.table.gap(f.key, x)
		if gap.len() == 0 {
			return x.end
		}
		gap.end = min(gap.end, gap.off-gap.off%maxBuffer+maxBuffer)
		why := rest
		if gap.off < demandEnd {
			why, gap.end = demanded, min(gap.end, demandEnd)
		}
		b := c.table.add(f.key, gap, why)
		if b == nil {
			return gap.off
		}
		if len(run) > 0 && (run[len(run)-1].end != b.off || b.end-run[0].off > maxRequest) {
			c.startLocked(f, owner, run)
			run = nil
		}
		run, x.off = append(run, b), b.end
	}
}

func (c *Cache) startLocked(f file, owner *Reader, blocks []*block) {
	if len(blocks) == 0 {
		return
	}
	ctx, cancel := context.WithCancel(c.ctx)
	job := &fetch{cache: c, file: f, owner: owner, blocks: blocks, cancel: cancel}
	for _, b := range blocks {
		b.fetch = job
	}
	if owner != nil {
		owner.fetches = append(owner.fetches, job)
	}
	c.users.Go(func() {
		defer cancel()
		err := job.run(ctx)
		if err != nil && ctx.Err() != nil {
			err = errAbandoned
		}
		job.finish(err)
	})
}

func (f *fetch) run(ctx context.Context) error {
	var missing []*block // adjacent, and all but the first are empty
	for rest := f.blocks; len(rest) > 0; {
		if err := ctx.Err(); err != nil {
			return err
		}
		full, found := f.fromDisk(rest)
		if found {
			if err := f.download(ctx, missing); err != nil {
				return err
			}
			missing = nil
		}
		if rest = rest[full:]; full == 0 || len(rest) > 0 && rest[0].progress() > 0 {
			missing, rest = append(missing, rest[0]), rest[1:]
		}
	}
	return f.download(ctx, missing)
}

// fromDisk fills as much of the start of blocks as one read of the disk gives. It returns how many are full, and
// whether it found any bytes.
func (f *fetch) fromDisk(blocks []*block) (full int, found bool) {
	c := f.cache
	if c.disk == nil {
		return 0, false
	}
	n := c.disk.Read(f.file.key, blocks[0].off, buffersOf(blocks)...)
	if n == 0 {
		return 0, false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stats.DiskReadBytes += int64(n)
	for _, b := range blocks {
		if b.publish(min(n, len(b.buf)), nil); n < len(b.buf) {
			break
		}
		f.filledLocked(b, true)
		full, n = full+1, n-len(b.buf)
	}
	return full, true
}

// download fills blocks from the store, straight from the connection.
func (f *fetch) download(ctx context.Context, blocks []*block) error {
	if len(blocks) == 0 {
		return nil
	}
	c := f.cache
	x := extent{blocks[0].off + int64(blocks[0].progress()), blocks[len(blocks)-1].end}
	body := c.hedger.open(ctx, c.store, f.file.Ref, x)
	defer body.close()
	for i, b := range blocks {
		if err := f.receive(b, body); err != nil {
			f.queueFill(blocks[:i])
			return fmt.Errorf("read %q at %d: %w", f.file.Path, b.off, err)
		}
	}
	f.queueFill(blocks)
	return nil
}

func (f *fetch) receive(b *block, body io.Reader) error {
	start := b.progress()
	have := start
	for {
		n, err := body.Read(b.buf[have:])
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if have += n; have == len(b.buf) {
			break
		}
		if err != nil {
			return fmt.Errorf("%w: the body ended early", backend.ErrUnavailable)
		}
		b.publish(have, nil)
	}
	c := f.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stats.FetchedBytes += int64(have - start)
	b.dirty = f.fills()
	b.publish(have, nil)
	f.filledLocked(b, false)
	return nil
}

func (f *fetch) filledLocked(b *block, local bool) {
	if b.fetch = nil; f.owner != nil {
		f.owner.local = local
	}
	f.cache.table.unpin(b)
}

// fills reports whether what f downloads is for the filler to write.
func (f *fetch) fills() bool { return f.cache.disk != nil && (f.owner == nil || !f.owner.warming) }

func (f *fetch) queueFill(blocks []*block) {
	if len(blocks) > 0 && f.fills() {
		f.cache.fills.add(blocks)
	}
}

// finish fails the blocks that are not full.
func (f *fetch) finish(err error) {
	c := f.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, b := range f.blocks {
		if b.fetch != nil {
			b.fetch = nil
			c.table.drop(b)
			b.publish(b.progress(), err)
			c.table.unpin(b)
		}
	}
	if f.owner != nil {
		f.owner.fetches = slices.DeleteFunc(f.owner.fetches, func(other *fetch) bool { return other == f })
	}
}

// abandonLocked cancels f, unless a read waits for it.
func (f *fetch) abandonLocked() {
	if !slices.ContainsFunc(f.blocks, func(b *block) bool { return b.fetch != nil && b.pins > 1 }) {
		f.cancel()
	}
}
