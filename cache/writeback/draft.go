package writeback

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/cache/writeback/stage"
)

// draft is what the writers of a file have done since its last seal: a layer over File.rev.
type draft struct {
	extents extentMap
	limit   int64 // bytes outside extents are the rev's below it, and zeros from there on
	writers int
	permit  Permit
	sealed  Info // File.info as of the rev

	dirty   bool  // it differs from the rev
	written bool  // through a descriptor, so a close seals it
	unsaved int64 // bytes written since the last seal
	head    int64 // where the last write ended
	hasShed bool
	edits   bool // it was made whole from the rev, whose object lends it its content type, tags and encryption
	stream  *stream
	failure error // a write failed, so it is never sealed
}

// Create returns a new file, open for writing. Nothing is queued until it is sealed.
func (q *Queue) Create(p Permit, path string, attrs *backend.Attrs) *File {
	f := &File{q: q, path: path, info: Info{Attrs: attrs, Modified: time.Now()}}
	f.OpenWrite(p)
	f.draft.dirty = true
	q.mu.Lock()
	defer q.mu.Unlock()
	// If the name has just been unlinked, the old file stays in the store until this one replaces it.
	if last := q.last(path); last != nil && last.action == remove && last.needs == 0 && !last.is(markerRemoval) && q.holdLocked(last) {
		f.held = last
	}
	return f
}

// OpenWrite adds a writer, who ends with CloseWrite.
func (f *File) OpenWrite(p Permit) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.draft == nil {
		f.draft = &draft{limit: f.info.Size, permit: p, sealed: f.info}
		f.q.mu.Lock()
		f.q.drafts[f] = struct{}{}
		f.q.mu.Unlock()
	}
	f.opens++
	f.draft.writers++
}

// Write puts p at off in the draft. After a failure other than ctx's the draft is never sealed.
func (f *File) Write(ctx context.Context, p []byte, off int64) error {
	end := off + int64(len(p))
	if err := f.q.waitForBacklog(ctx); err != nil {
		return f.fail(ctx, err)
	}
	return f.edit(ctx, end, true, func(d *draft) error {
		if err := d.stream.rewrite(off, end); err != nil {
			return err
		}
		if err := d.write(f.q.area, p, off); err != nil {
			return err
		}
		f.info.Size = max(f.info.Size, end)
		d.written, d.head = true, end
		d.unsaved += int64(len(p))
		f.streamLocked(false)
		return nil
	})
}

// Truncate sets the size of the draft. A close seals that only if it came through a descriptor: the truncation
// of an open does not, and must not empty the stored file before its writer has written.
func (f *File) Truncate(ctx context.Context, size int64, byDescriptor bool) error {
	return f.edit(ctx, size, size > 0, func(d *draft) error {
		if size == 0 {
			d.endStream()
			d.hasShed, d.edits = false, false
		} else if err := d.stream.rewrite(size, f.info.Size); err != nil {
			return err
		}
		d.extents.cut(min(size, f.info.Size), maxOffset) // a write that was given up can have left bytes past the end
		f.info.Size, d.limit, d.head = size, min(d.limit, size), min(d.head, size)
		d.written = d.written || byDescriptor
		return nil
	})
}

// edit applies a change to the draft, which may reach as far as end, making room for it if it must.
func (f *File) edit(ctx context.Context, end int64, keepsBytes bool, apply func(*draft) error) error {
	for {
		freed := f.q.freed.Load()
		var err error
		if keepsBytes {
			err = f.localise(ctx)
		}
		if err == nil {
			err = f.tryEdit(end, apply)
		}
		if !errors.Is(err, syscall.ENOSPC) || errors.Is(err, errSpoiled) {
			return f.fail(ctx, err)
		}
		if err := f.q.makeRoom(ctx, freed, err); err != nil {
			return f.fail(ctx, err)
		}
	}
}

var errSpoiled = errors.New("an earlier write failed")

func (f *File) tryEdit(end int64, apply func(*draft) error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	d, caps := f.draft, f.q.store.Caps(f.path)
	if d.failure != nil {
		return d.failure
	}
	if caps.MaxSize > 0 && end > caps.MaxSize {
		return fmt.Errorf("the store takes files of up to %d bytes: %w", caps.MaxSize, syscall.EFBIG)
	}
	if err := f.checkRestoredLocked(); err != nil && end > 0 {
		return err
	}
	if err := apply(d); err != nil {
		return err
	}
	d.dirty = true
	// An upload takes its attributes when it begins, and a later change costs a copy of the whole file.
	if d.stream == nil {
		f.info.Modified = time.Now()
		f.info.Attrs = amend(f.info.Attrs, backend.Attrs{Has: backend.FieldMtime, Mtime: f.info.Modified.Truncate(caps.TimeGrain)})
	}
	return nil
}

// fail spoils the draft with err, unless it is nil, the caller has left, or the draft is as it was.
func (f *File) fail(ctx context.Context, err error) error {
	if err == nil || ctx.Err() != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if d := f.draft; d.failure == nil && !errors.Is(err, syscall.EFBIG) && !errors.Is(err, backend.ErrArchived) {
		d.failure = fmt.Errorf("%w: %w", errSpoiled, err)
		d.endStream()
		d.extents.cut(0, maxOffset)
	}
	return err
}

// Abandon spoils the draft of a file whose writer is cut off, if no seal has accepted all of it.
func (f *File) Abandon() {
	if f.Unsaved() {
		_ = f.fail(context.Background(), errClosed) // CloseWrite returns it
	}
}

// checkRestoredLocked refuses a change that needs bytes which the store can neither read nor copy.
func (f *File) checkRestoredLocked() error {
	e := f.rev.origin()
	if e == nil || e.Tier != backend.Archived || f.draft != nil && f.draft.limit == 0 || e.Size > 0 && f.rev.content().base == nil {
		return nil
	}
	return fmt.Errorf("%q: %w", e.Path, backend.ErrArchived)
}

const maxOffset = 1<<63 - 1

// localise makes the draft of a small file whole, so that a conflict can save all of it.
func (f *File) localise(ctx context.Context) error {
	f.mu.Lock()
	d := f.draft
	limit := d.limit
	if limit == 0 || limit > f.q.sizes.Small || d.extents.bytes > 0 || d.failure != nil || f.shareLocked() {
		f.mu.Unlock()
		return nil
	}
	base, path := f.rev, f.path
	f.mu.Unlock()

	if err := f.q.fetching.Acquire(ctx, limit); err != nil {
		return err
	}
	defer f.q.fetching.Release(limit)
	var staged error
	err := f.Read(ctx, f.q.readDirect, 0, int(limit), func(p []byte) {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.rev != base || d.limit != limit || d.extents.bytes > 0 {
			return // another writer has been here
		}
		if staged = d.write(f.q.area, p, 0); staged == nil {
			d.limit, d.edits = 0, true
		} else {
			d.extents.cut(0, maxOffset)
		}
	})
	if errors.Is(err, backend.ErrChanged) {
		f.q.meta.Forget(path) // so that opening it again helps
	}
	return cmp.Or(err, staged)
}

// shareLocked is localise for a rev whose bytes are all staged.
func (f *File) shareLocked() bool {
	f.q.mu.Lock()
	defer f.q.mu.Unlock()
	d := f.draft
	c := flatten(nil, f.rev, d.limit, 0, d.limit)
	if c.limit > 0 {
		return false
	}
	c.extents.retain()
	for _, e := range c.extents {
		d.extents.add(e)
	}
	d.limit, d.edits = 0, true
	return true
}

// write stages p. Short writes in a row share chunks, which double in size. Old bytes give way only to new ones
// that are staged: the draft can be read or sealed while a write that found the disk full is waiting.
func (d *draft) write(area *stage.Area, p []byte, off int64) error {
	room := 0
	if e, ok := d.extents.take(off); ok {
		var n int
		var err error
		if !e.shed() && e.skip+int(e.len()) == e.chunk.Size() {
			e.chunk, n, err = e.chunk.Grow(p)
			e.end += int64(n)
			d.extents.cut(off, e.end)
		}
		if d.extents.add(e); err != nil {
			return err
		}
		p, off, room = p[n:], e.end, 2*e.chunk.Size()
	}
	for len(p) > 0 {
		n := min(len(p), stage.MaxChunk)
		chunk, err := area.Write(p[:n], room)
		if err != nil {
			return err
		}
		d.extents.cut(off, off+int64(n))
		d.extents.add(extent{off: off, end: off + int64(n), chunk: chunk})
		p, off = p[n:], off+int64(n)
	}
	return nil
}
