package writeback

import (
	"time"

	"github.com/mountfs/mountfs/backend"
)

// Sealing says which drafts File.Seal accepts.
type Sealing uint8

const (
	// IfWritten is for the close of a descriptor, which may be one of several duplicates.
	IfWritten Sealing = iota
	// IfChanged also seals a file that was only created, emptied at open, or given attributes.
	IfChanged
	// Exclusively claims a new name: if another writer has it, Wait fails with fs.ErrExist and nothing is saved.
	Exclusively
)

// Seal accepts the draft as it stands. Its op is held back until Firm or CloseWrite, or until something waits for
// it, since the writer may well go on. It reports whether the caller must Wait: a file that has shed bytes is not
// safe before it is stored.
func (f *File) Seal(when Sealing) (mustWait bool, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.sealLocked(when)
}

func (f *File) sealLocked(when Sealing) (mustWait bool, err error) {
	d := f.draft
	switch {
	case d == nil:
		return false, nil
	case d.failure != nil:
		return false, d.failure
	case !d.dirty, when == IfWritten && !d.written, f.unlinked:
		return false, nil
	}
	q := f.q
	q.mu.Lock()
	defer q.mu.Unlock()
	c := q.beginLocked(d.permit.uid)
	c.markFor(d.permit, f.path)
	layer := f.layerLocked()
	if d.limit == 0 && f.info.Size > 0 && (!d.edits || !q.store.Caps(f.path).Flat) {
		layer.base = nil
	}
	o := c.put(f.path, f.rev, f.info, layer)
	o.shed, o.exclusive, o.held = d.hasShed, when == Exclusively, true
	if err := c.commit(); err != nil {
		return false, err
	}
	q.releaseLocked(f.held)
	f.rev, f.held, f.last = o.rev, o, o
	d.permit.mark, d.sealed = nil, f.info
	d.dirty, d.written, d.unsaved, d.hasShed = false, false, 0, false
	// A small draft that is whole stays, so that a database need not fetch itself after each fsync.
	if d.limit > 0 || f.info.Size > q.sizes.Small || o.shed {
		d.extents.cut(0, maxOffset)
		d.limit = f.info.Size
	}
	if o.shed {
		f.firmLocked()
	}
	return o.shed, nil
}

// layerLocked returns the draft as a layer over the rev.
func (f *File) layerLocked() *form {
	return &form{extents: f.draft.extents.between(0, f.info.Size), base: f.rev, limit: f.draft.limit}
}

// put queues a layer for path, which now shows current.
func (c *change) put(path string, current *rev, info Info, layer *form) *op {
	prior, folded := c.displace(path, current)
	if folded != nil {
		layer.absorb(folded.rev)
	} else {
		layer.absorb(nil)
	}
	return c.queue(&op{action: put, path: path, rev: c.layer(info, layer), prior: prior}, folded)
}

// Firm lets the last seal of f go to the store.
func (f *File) Firm() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.q.mu.Lock()
	defer f.q.mu.Unlock()
	f.firmLocked()
}

func (f *File) firmLocked() {
	o, d := f.held, f.draft
	if f.unlinked || d != nil && d.dirty && f.rev == nil {
		return // what it holds is a delete
	}
	if o != nil && d != nil && d.stream != nil && !d.dirty && o.rev == f.rev && o.phase != finished && !o.started {
		o.stream, o.token, d.stream = d.stream, d.stream.target.Token, nil
		f.q.amendedLocked(o)
		f.q.chargeLocked(o, max(o.bytes-o.stream.handOver(), 0))
		f.q.hurryLocked(o, false)
	}
	f.q.releaseLocked(o)
	f.held = nil
}

// CloseWrite ends a writer, and seals what it left. It reports whether the draft was spoiled and is now dropped,
// so that f is back to its last seal, or if it had none is gone.
func (f *File) CloseWrite() (dropped bool, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	d := f.draft
	if d.writers--; d.writers == 0 || d.written {
		_, err = f.sealLocked(IfChanged)
	}
	f.q.mu.Lock()
	f.firmLocked()
	if d.writers == 0 {
		delete(f.q.drafts, f)
		f.q.progressLocked()
		if !f.unlinked {
			f.q.releaseLocked(f.held)
		}
	}
	if d.writers == 0 && f.unlinked && f.opens > 1 && d.failure == nil {
		// Its readers go on with what was written.
		layer := newLayer(0, f.info, f.layerLocked())
		layer.retain()
		f.rev.release()
		f.rev = layer
	}
	f.q.mu.Unlock()
	if d.writers == 0 {
		if dropped = err != nil; dropped {
			f.info = d.sealed
		}
		d.endStream()
		d.extents.cut(0, maxOffset)
		f.draft = nil
	}
	f.closeLocked()
	return dropped, err
}

// amend returns attrs with the fields that change has, and its Xattrs unless they are nil.
func amend(attrs *backend.Attrs, change backend.Attrs) *backend.Attrs {
	if attrs == nil {
		return &change
	}
	amended := change.Over(*attrs)
	if amended.Since = attrs.Since; change.Xattrs == nil {
		amended.Xattrs = attrs.Xattrs
	}
	return &amended
}

// SetAttrs changes the attributes that change has, and the Xattrs unless they are nil. If f has unsaved
// changes, this one is accepted with them.
func (f *File) SetAttrs(p Permit, change backend.Attrs) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	q, caps, info := f.q, f.q.store.Caps(f.path), f.info
	if err := f.checkRestoredLocked(); err != nil {
		return err
	}
	change.Mtime = change.Mtime.Truncate(caps.TimeGrain)
	info.Attrs = amend(info.pinned(caps).Attrs, change)
	if err := q.validate(info, f.path, change.Has); err != nil {
		return err
	}
	// Other stores move a directory's mtime when an entry is stored in it.
	if info.Attrs.Equal(f.info.Attrs) && (caps.Flat || info.Kind != backend.Dir || change.Has&backend.FieldMtime == 0) {
		return nil
	}
	if d := f.draft; d != nil || f.unlinked {
		f.info = info
		if d == nil || d.dirty {
			return nil
		}
		d.dirty = true
		_, err := f.sealLocked(IfChanged)
		return err
	}

	q.mu.Lock()
	defer q.mu.Unlock()
	c := q.beginLocked(p.uid)
	if f.path != caps.Root {
		c.markFor(p, f.path)
	}
	var o *op
	if info.Kind == backend.Dir {
		o = c.dirAttrs(f.path, info, caps)
	} else {
		o = c.put(f.path, f.rev, info, &form{base: f.rev, limit: info.Size})
	}
	if err := c.commit(); err != nil {
		return err
	}
	f.rev, f.info, f.last = o.rev, info, o
	return nil
}

// pinned returns i with the mtime that it shows, which a copy on a flat store would otherwise move.
func (i Info) pinned(caps backend.Caps) Info {
	if (i.Attrs == nil || i.Attrs.Has&backend.FieldMtime == 0) && !i.Modified.IsZero() {
		i.Attrs = amend(i.Attrs, backend.Attrs{Has: backend.FieldMtime, Mtime: i.Modified.Truncate(caps.TimeGrain)})
	}
	return i
}

func (c *change) dirAttrs(path string, info Info, caps backend.Caps) *op {
	o, folded := &op{action: dirAttrs, path: path}, c.q.last(path)
	if folded != nil && folded.rev != nil && folded.rev.attrs != nil && c.q.foldable(folded) {
		o.action = folded.action
	} else {
		folded = nil
	}
	if attrs := *info.Attrs; o.action == dirAttrs && caps.Flat && attrs.Since.Equal(time.Time{}) {
		attrs.Since = since(caps) // counts only if this is what marks it
		info.Attrs = &attrs
	}
	o.rev = c.layer(info, &form{})
	return c.queue(o, folded)
}
