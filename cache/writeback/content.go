package writeback

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/transfer"
	"github.com/mountfs/mountfs/cache/writeback/stage"
)

var (
	errShed = errors.New("these bytes have left for the store to free the state folder's disk: close the file first")
	errVoid = fmt.Errorf("its change failed or was discarded, or the file was %w", backend.ErrChanged)
)

// content is a range of a file with its layers flattened.
type content struct {
	lo, hi  int64
	extents extents
	limit   int64          // other bytes below it are base's, and from there on zeros
	base    *backend.Entry // nil if no byte needs it, or if it is lost
	lost    bool           // some byte needs a base that is void, or a draft that is spoiled
}

// flatten returns the bytes from lo to hi of a layer whose extents lie within that range.
func flatten(top extents, base *rev, limit, lo, hi int64) content {
	c := content{lo: lo, hi: hi, extents: top, limit: min(limit, hi)}
	for base != nil && len(c.gaps()) > 0 {
		f := base.form.Load()
		if !f.isLayer() {
			c.base, c.lost = f.stored, f.void
			return c
		}
		c.extents = c.extents.over(f.extents, lo, c.limit)
		base, c.limit = f.base, min(c.limit, f.limit)
	}
	c.limit = 0
	return c
}

func (r *rev) content() content { return flatten(nil, r, r.size, 0, r.size) }

// gaps returns the ranges whose bytes are the base's.
func (c content) gaps() []transfer.Range {
	var gaps []transfer.Range
	at := c.lo
	for _, e := range c.extents {
		if end := min(e.off, c.limit); end > at {
			gaps = append(gaps, transfer.Range{Off: at, Len: end - at})
		}
		at = e.end
	}
	if c.limit > at {
		gaps = append(gaps, transfer.Range{Off: at, Len: c.limit - at})
	}
	return gaps
}

// patches returns the ranges whose bytes are not the base's.
func (c content) patches() []transfer.Range {
	var patches []transfer.Range
	at := c.lo
	for _, gap := range append(c.gaps(), transfer.Range{Off: c.hi}) {
		if gap.Off > at {
			patches = append(patches, transfer.Range{Off: at, Len: gap.Off - at})
		}
		at = gap.End()
	}
	return patches
}

// ReadStored calls use once with n bytes of e from off.
type ReadStored func(ctx context.Context, e *backend.Entry, off int64, n int, use func([]byte)) error

// readDirect is a ReadStored with no cache.
func (q *Queue) readDirect(ctx context.Context, e *backend.Entry, off int64, n int, use func([]byte)) error {
	body, err := q.store.Read(ctx, e.Ref, off, int64(n))
	if err != nil {
		return err
	}
	defer body.Close()
	p := make([]byte, n)
	if _, err := io.ReadFull(body, p); err != nil {
		return err
	}
	use(p)
	return nil
}

// read calls use once with all of c, unless it fails.
func (c content) read(ctx context.Context, stored ReadStored, use func([]byte)) error {
	if c.lost {
		return errVoid
	}
	if c.base != nil && len(c.extents) == 0 && c.limit == c.hi {
		return stored(ctx, c.base, c.lo, int(c.hi-c.lo), use)
	}
	p := make([]byte, c.hi-c.lo)
	if _, err := (&stagedReader{extents: c.extents}).ReadAt(p, c.lo); err != nil {
		return err
	}
	for _, gap := range c.gaps() {
		err := stored(ctx, c.base, gap.Off, int(gap.Len), func(data []byte) { copy(p[gap.Off-c.lo:], data) })
		if err != nil {
			return err
		}
	}
	use(p)
	return nil
}

var chunkBuffers = sync.Pool{New: func() any { return new([stage.MaxChunk]byte) }}

// stagedReader reads extents at their file's offsets, and zeros between them.
type stagedReader struct {
	extents extents
	// partly keeps each extent of which a reader has had only the start: a chunk is checked whole on every
	// read, and HTTP asks for a fraction of one at a time.
	partly sync.Map // offset to *[stage.MaxChunk]byte
}

func (r *stagedReader) ReadAt(p []byte, off int64) (int, error) {
	at, end := off, off+int64(len(p))
	for _, e := range r.extents.from(off) {
		if e.off >= end {
			break
		}
		want := e.clip(off, end)
		clear(p[at-off : want.off-off])
		if err := r.readExtent(p[want.off-off:want.end-off], e, want); err != nil {
			return 0, err
		}
		at = want.end
	}
	clear(p[at-off:])
	return len(p), nil
}

func (r *stagedReader) readExtent(p []byte, e, want extent) error {
	if e.shed() {
		return errShed
	}
	kept, found := r.partly.LoadAndDelete(e.off)
	if !found && want.end == e.end {
		return e.chunk.Read(p, want.skip)
	}
	if !found {
		kept = chunkBuffers.Get()
	}
	buf, _ := kept.(*[stage.MaxChunk]byte)
	if !found {
		if err := e.chunk.Read(buf[:e.len()], e.skip); err != nil {
			return err
		}
	}
	copy(p, buf[want.off-e.off:])
	if want.end == e.end {
		chunkBuffers.Put(buf)
	} else {
		r.partly.Store(e.off, buf)
	}
	return nil
}
