package writeback

import (
	"sync/atomic"

	"github.com/mountfs/mountfs/backend"
)

// rev is one state of a file or directory. Its bytes never change, but where they are does: it starts as a
// layer of staged bytes over another rev, and collapses into the store's entry when its op ends.
type rev struct {
	id    uint64 // in the journal; 0 if it was in the store from the start
	kind  backend.Kind
	size  int64
	attrs *backend.Attrs // nil: whatever the entry at the bottom has, and its kind too
	form  atomic.Pointer[form]

	holds int // by ops, the layers above it and unlinked files; a layer without any is void
	op    *op // that is to store it
}

// form is where a rev's bytes are. It is replaced whole, so readers need no lock.
type form struct {
	stored *backend.Entry

	// A layer: bytes outside extents are base's below limit, and zeros from there on.
	extents extents
	base    *rev
	limit   int64

	// A void rev will never be stored, so its path still holds prior.
	void  bool
	prior *rev
}

func (f *form) isLayer() bool { return f.stored == nil && !f.void }

func storedRev(e backend.Entry) *rev {
	r := &rev{kind: e.Kind, size: e.Size, attrs: e.Attrs}
	r.form.Store(&form{stored: &e})
	return r
}

// newLayer returns a rev that holds what f refers to.
func newLayer(id uint64, info Info, f *form) *rev {
	r := &rev{id: id, kind: info.Kind, size: info.Size, attrs: info.Attrs}
	f.extents.retain()
	f.base.retain()
	r.form.Store(f)
	return r
}

func (r *rev) retain() {
	if r != nil {
		r.holds++
	}
}

func (r *rev) release() {
	if r == nil {
		return
	}
	if r.holds--; r.holds == 0 {
		r.collapse(&form{void: true})
	}
}

// collapse replaces a layer with f.
func (r *rev) collapse(f *form) {
	if old := r.form.Load(); old.isLayer() {
		r.form.Store(f)
		old.extents.release()
		old.base.release()
	}
}

// effective returns what a path holds, or will hold, that was given r. Nil is nothing.
func (r *rev) effective() *rev {
	for r != nil && r.form.Load().void {
		r = r.form.Load().prior
	}
	return r
}

// entry returns r as the store has it, or nil.
func (r *rev) entry() *backend.Entry {
	if r == nil {
		return nil
	}
	return r.form.Load().stored
}

// origin returns the stored entry at the bottom of r's layers, or nil.
func (r *rev) origin() *backend.Entry {
	for r != nil && r.entry() == nil {
		r = r.form.Load().base
	}
	return r.entry()
}

// absorb merges into f the layers beneath it that no op will store, while they are not much larger. That keeps
// a file that is sealed n times to log n layers, at n log n cost. The rev about to lose its op is leaving.
func (f *form) absorb(leaving *rev) {
	for f.base != nil && (f.base.op == nil || f.base == leaving) {
		below := f.base.form.Load()
		if !below.isLayer() || len(below.extents) > 2*len(f.extents)+8 {
			break
		}
		f.extents = f.extents.over(below.extents, 0, f.limit)
		f.base, f.limit = below.base, min(f.limit, below.limit)
	}
}
