package writeback

import (
	"context"
	"errors"
	"maps"
	"sync"

	"github.com/mountfs/mountfs/backend"
)

// File is a file, directory or symlink as the mount knows it: its last accepted rev, and the draft of its writers.
// It stays the same File through renames and through the mount's own writes.
type File struct {
	q *Queue

	mu       sync.Mutex // guards the fields below
	path     string
	info     Info   // of the draft, if there is one
	rev      *rev   // nil until it is first accepted
	draft    *draft // while it is open for writing
	opens    int32
	unlinked bool // then it holds rev while it is open

	// Guarded by Queue.mu.
	held *op // that waits until the file is closed
	last *op // the latest that stores it
}

// File returns the File that v shows, which exists.
func (q *Queue) File(v View) *File { return &File{q: q, path: v.Path, info: v.Info, rev: v.rev} }

// Root returns the File of the root, about which nothing is known yet.
func (q *Queue) Root() *File { return q.File(impliedDir("")) }

// Info describes f as it stands.
func (f *File) Info() Info {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.info
}

// Adopt reports whether v, a current view of f's path, shows f and not another writer's version. If so, f takes
// its attributes. A file that is open for writing stays ours whatever the store says: its seal finds the conflict.
func (f *File) Adopt(v View) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.draft != nil {
		return true
	}
	if !f.isLocked(v.rev) {
		return false
	}
	f.rev, f.info = v.rev, v.Info
	return true
}

// isLocked reports whether r is the rev of f, or another name for it. Directories have no versions.
func (f *File) isLocked(r *rev) bool {
	if f.rev == nil || r == nil || r.kind == backend.Dir || f.rev.kind == backend.Dir {
		return f.rev != nil && r != nil && r.kind == f.rev.kind
	}
	ours, theirs := f.rev.entry(), r.entry()
	return f.rev == r || ours != nil && theirs != nil && ours.Ref == theirs.Ref
}

// Stored returns the store's entry for f, if that is all there is to it.
func (f *File) Stored() *backend.Entry {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.draft != nil {
		return nil
	}
	return f.rev.entry()
}

// Unsaved reports whether f has changes that no seal has accepted.
func (f *File) Unsaved() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.draft != nil && f.draft.dirty
}

// Unlinked reports whether the mount has taken f's name away.
func (f *File) Unlinked() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.unlinked
}

// InStore reports whether taking f's name away would have to delete something from the store.
func (f *File) InStore() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.q.mu.Lock()
	defer f.q.mu.Unlock()
	prior, _ := f.q.beginLocked(0).displace(f.path, f.rev)
	return prior != nil
}

// OpenRead keeps f readable until CloseRead, as far as the queue can, even if it is unlinked.
func (f *File) OpenRead() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.opens++
}

// CloseRead ends an OpenRead.
func (f *File) CloseRead() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closeLocked()
}

func (f *File) closeLocked() {
	if f.opens--; f.opens > 0 || !f.unlinked {
		return
	}
	f.q.mu.Lock()
	defer f.q.mu.Unlock()
	f.rev.release()
	f.rev = nil
	f.q.releaseLocked(f.held)
	f.held = nil
}

// Read calls use once with the n bytes at off, or as many as there are. They are valid only during the call.
func (f *File) Read(ctx context.Context, stored ReadStored, off int64, n int, use func([]byte)) error {
	for c, r := f.resolve(off, n); ; {
		if c.lo >= c.hi {
			use(nil)
			return nil
		}
		err := c.read(ctx, stored, use)
		if err == nil || ctx.Err() != nil {
			return err
		}
		// A read holds nothing, so its bytes may have moved under it: into the store, or within it.
		if errors.Is(err, backend.ErrChanged) {
			if err := f.q.waitForMove(ctx, r); err != nil {
				return err
			}
		}
		tried := c
		if c, r = f.resolve(off, n); c.sameAs(tried) {
			return err
		}
	}
}

func (f *File) resolve(off int64, n int) (content, *rev) {
	f.mu.Lock()
	defer f.mu.Unlock()
	end := min(off+int64(n), f.info.Size)
	if d := f.draft; d != nil && off < end {
		c := flatten(d.extents.between(off, end), f.rev, d.limit, off, end)
		c.lost = c.lost || d.failure != nil // a spoiled draft has dropped its bytes
		return c, f.rev
	}
	c := flatten(nil, f.rev, f.info.Size, off, end)
	c.lost = c.lost || f.rev == nil
	return c, f.rev
}

func (c content) sameAs(other content) bool {
	if c.hi != other.hi || c.base != other.base || c.lost != other.lost || len(c.extents) != len(other.extents) {
		return false
	}
	for i, e := range c.extents {
		if e != other.extents[i] {
			return false
		}
	}
	return true
}

// waitForMove waits out the attempts in progress to store r or a rev beneath it.
func (q *Queue) waitForMove(ctx context.Context, r *rev) error {
	return q.waitUntil(ctx, func() (bool, error) {
		for r := r; r != nil; r = r.form.Load().base {
			if o := r.op; o != nil && (o.phase == running || o.unsure && o.failures < 3) {
				return false, nil
			}
		}
		return true, nil
	})
}

// Xattrs returns the user attributes of f, which the caller must not modify.
func (f *File) Xattrs(ctx context.Context) (map[string][]byte, error) {
	for {
		f.mu.Lock()
		attrs, r, path := f.info.Attrs, f.rev, f.path
		f.mu.Unlock()
		if attrs != nil && attrs.Xattrs != nil {
			return attrs.Xattrs, nil
		}
		// A file that is rewritten keeps those of the one that it replaces.
		origin := r.origin()
		f.q.mu.Lock()
		for at := r; origin == nil && at != nil && at.op != nil; at = at.op.prior.effective() {
			origin = at.op.prior.effective().origin()
		}
		f.q.mu.Unlock()
		if origin == nil || f.q.store.Caps(origin.Path).Flat {
			return nil, nil
		}
		xattrs, err := f.q.store.Xattrs(ctx, origin.Path)
		if err == nil || origin.Path == path || f.q.waitForMove(ctx, r) != nil || r.origin() == origin {
			return maps.Clone(xattrs), err
		}
	}
}

// LoadXattrs makes the user attributes of f part of its own, so that they go with it to another store.
func (f *File) LoadXattrs(ctx context.Context) error {
	xattrs, err := f.Xattrs(ctx)
	if len(xattrs) > 0 {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.info.Attrs = amend(f.info.Attrs, backend.Attrs{Xattrs: xattrs})
	}
	return err
}
