package writeback

import (
	"fmt"
	"syscall"
	"time"

	"github.com/mountfs/mountfs/backend"
)

// Mkdir accepts a new directory.
func (q *Queue) Mkdir(p Permit, path string, attrs *backend.Attrs) (*File, error) {
	f, err := q.make(p, &op{action: mkdir, path: path}, Info{Kind: backend.Dir, Keyed: true, Attrs: attrs}, nil)
	if err == nil {
		q.granted.Add(grant{path, backend.Write}, struct{}{})
		q.granted.Add(grant{path, backend.Delete}, struct{}{})
	}
	return f, err
}

// Symlink accepts a new symlink.
func (q *Queue) Symlink(p Permit, path, target string, attrs *backend.Attrs) (*File, error) {
	chunk, err := q.area.Squeeze([]byte(target)) // the caller holds a lock, so it cannot wait for room
	if err != nil {
		return nil, err
	}
	defer chunk.Release()
	size := int64(len(target))
	return q.make(p, &op{action: put, path: path}, Info{Kind: backend.Symlink, Size: size, Attrs: attrs}, extents{{end: size, chunk: chunk}})
}

func (q *Queue) make(p Permit, o *op, info Info, data extents) (*File, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	c := q.beginLocked(p.uid)
	c.markFor(p, o.path)
	var folded *op
	if o.action == put {
		o.prior, folded = c.displace(o.path, nil)
	}
	info.Modified = time.Now()
	o.rev = c.layer(info, &form{extents: data})
	c.queue(o, folded)
	return &File{q: q, path: o.path, info: info, rev: o.rev, last: o}, c.commit()
}

// Remove accepts the deletion of f: a file, or a directory that the caller has found empty.
func (f *File) Remove(p Permit) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	q := f.q
	q.mu.Lock()
	defer q.mu.Unlock()
	c := q.beginLocked(p.uid)
	var o *op
	if f.info.Kind == backend.Dir {
		o = c.rmdir(f.path)
	} else if f.rev != nil {
		o = c.remove(f.path, f.rev)
	}
	if o != nil {
		c.keepFor(p, f.path)
	}
	if err := f.unlinkLocked(c); err != nil {
		return err
	}
	if o != nil && o.action == remove && f.opens > 0 && !o.is(markerRemoval) && q.holdLocked(o) {
		f.held = o // its readers need the stored file
	}
	if o != nil && o.action == rmdir {
		for _, beneath := range q.within(f.path) {
			q.hurryLocked(beneath, false)
		}
	}
	f.last = o
	return nil
}

// unlinkLocked commits c, which takes f's name away.
func (f *File) unlinkLocked(c *change) error {
	if f.opens > 0 {
		f.rev.retain()
	}
	if err := c.commit(); err != nil {
		if f.opens > 0 {
			f.rev.release()
		}
		return err
	}
	f.unlinked = true
	f.q.releaseLocked(f.held)
	f.held = nil
	if d := f.draft; d != nil && !d.hasShed {
		d.endStream()
	}
	return nil
}

// remove queues the delete of current at path, unless it never left the queue and replaced nothing.
func (c *change) remove(path string, current *rev) *op {
	prior, folded := c.displace(path, current)
	if prior == nil && folded != nil {
		c.drop = append(c.drop, folded)
	}
	if prior == nil {
		return nil
	}
	return c.queue(&op{action: remove, path: path, prior: prior}, folded)
}

func (c *change) rmdir(path string) *op {
	c.dropIncidental(path, keep)
	c.dropIncidental(path, mark)
	last := c.q.last(path)
	if last == nil || last.rev == nil || !c.q.foldable(last) {
		last = nil
	} else if last.action == mkdir && last.rev.attrs != nil {
		c.drop = append(c.drop, last)
		return nil
	}
	return c.queue(&op{action: rmdir, path: path}, last)
}

// Rename accepts the renaming of f, which is not a directory, to path. It replaces over, unless that is nil.
func (f *File) Rename(from, to Permit, path string, over *File) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	q, d := f.q, f.draft
	info, err := q.fit(f.accepted(), f.path, path)
	if err != nil {
		return err
	}
	if err := f.checkRestoredLocked(); err != nil {
		return err
	}
	if d != nil && d.hasShed {
		return fmt.Errorf("%w: %w", errShed, syscall.EBUSY)
	}
	// Else a crash would leave neither file. And a file without writes has been closed, most likely.
	if d != nil && (over != nil || f.rev == nil && !d.written) {
		if _, err := f.sealLocked(IfChanged); err != nil {
			return err
		}
		if info, err = q.fit(f.info, f.path, path); err != nil {
			return err
		}
	}
	var replaced *rev
	if over != nil {
		over.mu.Lock() // the caller runs one such call at a time, so no other takes two
		defer over.mu.Unlock()
		replaced = over.rev
	}

	q.mu.Lock()
	defer q.mu.Unlock()
	c := q.beginLocked(to.uid)
	var o *op
	if f.rev != nil {
		c.markFor(to, path)
		o = c.rename(f.path, f.rev, path, replaced, info)
		if o.from != "" && backend.Parent(path) != backend.Parent(f.path) {
			c.keepFor(from, f.path)
		}
	}
	if over != nil {
		err = over.unlinkLocked(c)
	} else {
		err = c.commit()
	}
	if err != nil {
		return err
	}
	if q.releaseLocked(f.held); o != nil {
		f.rev, f.last, f.held = o.rev, o, nil
	}
	if d == nil || !d.dirty {
		f.info = info
	}
	if d != nil {
		d.permit, d.sealed = to, info
	}
	f.relocateLocked(path)
	return nil
}

// accepted describes the rev of f.
func (f *File) accepted() Info {
	if f.draft != nil && f.rev != nil {
		return f.draft.sealed
	}
	return f.info
}

func (f *File) relocateLocked(path string) {
	f.path = path
	if d := f.draft; d != nil {
		if d.hasShed && d.failure == nil {
			d.failure = fmt.Errorf("%w: its directory was renamed, and %w", errSpoiled, errShed)
		}
		d.endStream()
	}
}

// fit returns info as it is to be stored at to, or the reason why it cannot be.
func (q *Queue) fit(info Info, from, to string) (Info, error) {
	caps := q.store.Caps(to)
	if caps.Root != q.store.Caps(from).Root || caps.Flat {
		info = info.pinned(caps)
	}
	if info.Attrs != nil && caps.Root != q.store.Caps(from).Root {
		attrs := *info.Attrs
		attrs.Mtime = attrs.Mtime.Truncate(caps.TimeGrain)
		info.Attrs = &attrs
		if q.store.Validate(info.entry(to)) != nil {
			attrs.Has &^= backend.FieldUID | backend.FieldGID // as with mv by a user who may not give files away
		}
	}
	return info, q.validate(info, to, 0)
}

// validate checks only those owners that are changing: an entry may keep one that its store would refuse to set.
func (q *Queue) validate(info Info, path string, changing backend.Field) error {
	if info.Attrs != nil && !q.store.Caps(path).Flat {
		attrs := *info.Attrs
		attrs.Has &^= (backend.FieldUID | backend.FieldGID) &^ changing
		info.Attrs = &attrs
	}
	return q.store.Validate(info.entry(path))
}

// rename queues the move of source from one path to another, which now shows replaced.
func (c *change) rename(from string, source *rev, to string, replaced *rev, info Info) *op {
	q := c.q
	sourceOp, targetOp := q.last(from), q.last(to)
	// Each of the two can be folded if only the other waits for it, and is folded too.
	prior, foldedTarget := c.displace(to, replaced, sourceOp)
	left, foldedSource := c.displace(from, source, foldedTarget)
	fromCaps := q.store.Caps(from)
	native := fromCaps.Rename && fromCaps.Root == q.store.Caps(to).Root
	// Folded, a write that replaces something leaves a delete to follow the rename.
	if (native || backend.IsMarker(to)) && foldedSource != nil && left != nil {
		left, foldedSource = source, nil
	}
	if foldedSource == nil && foldedTarget != nil && !q.foldable(targetOp) {
		prior, foldedTarget = replaced.effective(), nil
		left, foldedSource = source.effective(), nil
	}
	if foldedTarget != nil {
		c.drop = append(c.drop, foldedTarget)
	}

	layer, o := &form{base: source, limit: info.Size}, &op{action: put, path: to, prior: prior}
	if foldedSource != nil {
		layer.absorb(source)
	}
	if left != nil || foldedSource == nil {
		o.from = from
	}
	if native && o.from != "" {
		o.action = move
	}
	o.rev = c.layer(info, layer)
	c.queue(o, foldedSource)
	if o.action == put && left != nil {
		c.queue(&op{action: remove, path: from, prior: left, needs: o.seq}, nil)
	}
	return o
}
