package block

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/mountfs/mountfs/backend"
)

// Reader reads one version of one file, and learns from the reads what to fetch next.
// It is safe for concurrent use.
type Reader struct {
	cache   *Cache
	file    file
	warming bool // its caller writes to the disk, so the filler need not

	// Guarded by Cache.mu.
	closed  bool
	local   bool      // the last block that it fetched came from the disk
	fetches []*fetch  // that it started, and that still run
	streams []*stream // the most recently read comes last
	runs    []*stream // the latest few that began with a large read
	visit   *visit    // nil until it has read a large file
}

// Open returns a reader of e. It sends nothing.
func (c *Cache) Open(e backend.Entry) *Reader { return &Reader{cache: c, file: c.fileOf(e)} }

// Read calls use once with the n bytes at off, or as many as the file has there. They are valid only during the
// call, and must not be changed. On an error, such as backend.ErrChanged, use is not called.
func (r *Reader) Read(ctx context.Context, off int64, n int, use func([]byte)) error {
	if off < 0 || n < 0 {
		return fmt.Errorf("read %d bytes of %q at %d: %w", n, r.file.Path, off, fs.ErrInvalid)
	}
	if off >= r.file.Size || n == 0 {
		use(nil)
		return nil
	}
	x := extent{off, off + min(int64(n), r.file.Size-off)}
	if err := r.begin(x); err != nil {
		return err
	}
	defer r.cache.users.Done()

	var joined []byte
	for rest := x; rest.len() > 0; {
		b, err := r.acquire(ctx, rest)
		if err != nil {
			return err
		}
		piece := b.buf[rest.off-b.off : min(rest.end, b.end)-b.off]
		if int64(len(piece)) == x.len() {
			defer r.cache.release(b)
			use(piece)
			return nil
		}
		if joined == nil {
			joined = make([]byte, 0, x.len())
		}
		joined = append(joined, piece...)
		r.cache.release(b)
		rest.off += int64(len(piece))
	}
	use(joined)
	return nil
}

// begin counts the caller among the users of the arena, and starts to fetch x and what is likely to follow.
func (r *Reader) begin(x extent) error {
	c := r.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return fs.ErrClosed
	}
	if c.users.Add(1); r.closed {
		return nil
	}
	missed := c.table.gap(r.file.key, x).len() > 0
	if missed {
		c.stats.Misses++
	} else {
		c.stats.Hits++
	}
	if r.file.Size > SmallFile {
		r.followLocked(x, missed)
	} else if missed {
		c.loadLocked(r.file, r, extent{0, r.file.Size}, r.file.Size, demanded)
	}
	return nil
}

// acquire returns the block in which x starts, pinned, once its share of x has arrived.
func (r *Reader) acquire(ctx context.Context, x extent) (*block, error) {
	for {
		b, err := r.pin(ctx, x)
		if err != nil {
			return nil, err
		}
		if err = b.await(ctx, int(min(x.end, b.end)-b.off)); err == nil {
			return b, nil
		}
		r.cache.release(b)
		if !errors.Is(err, errAbandoned) {
			return nil, err
		}
	}
}

// pin returns the block in which x starts. If there is none it starts a fetch, and waits for memory if it must.
func (r *Reader) pin(ctx context.Context, x extent) (*block, error) {
	c, t := r.cache, &r.cache.table
	c.mu.Lock()
	defer c.mu.Unlock()
	for !c.closed {
		b := t.at(r.file.key, x.off)
		if b == nil {
			pages := x.paged(r.file.Size)
			c.loadLocked(r.file, r, pages, pages.end, demanded)
			b = t.at(r.file.key, x.off)
		}
		if b != nil {
			t.pin(b)
			t.use(b, x.end)
			return b, nil
		}
		if t.released == nil {
			t.released = make(chan struct{})
		}
		released := t.released
		t.starved++
		c.mu.Unlock()
		select {
		case <-released:
		case <-ctx.Done():
		case <-c.ctx.Done():
		}
		c.mu.Lock()
		t.starved--
		if err := ctx.Err(); err != nil {
			return nil, err
		}
	}
	return nil, fs.ErrClosed
}

func (c *Cache) release(b *block) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.table.unpin(b)
}

// Close cancels the read-ahead. It does not wait, and a read that comes late still gets its bytes.
func (r *Reader) Close() {
	c := r.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	if r.closed {
		return
	}
	r.closed = true
	for _, f := range r.fetches {
		f.abandonLocked()
	}
	for _, s := range r.streams {
		r.retireLocked(s)
	}
	if r.visit != nil {
		r.leaveLocked()
	}
}

// settleLocked lets the guesses in x be evicted like any other block.
func (r *Reader) settleLocked(x extent) {
	for _, b := range r.cache.table.within(r.file.key, x) {
		r.cache.table.settle(b)
	}
}
