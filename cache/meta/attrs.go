package meta

import (
	"context"

	"github.com/mountfs/mountfs/backend"
)

// maxLink is the longest target that the kernel accepts for a symlink.
const maxLink = 4096

// Marked reports whether what is written into dir will show its attributes. If not, dir needs its mark first.
func (c *Cache) Marked(ctx context.Context, dir string) (marked bool, err error) {
	if !c.store.Caps(dir).Flat {
		return true, nil
	}
	var q call
	err = c.settle(ctx, &q, "", func() *flight {
		d := c.tree.open(dir)
		defer c.tree.prune(d)
		m, wait := c.markOf(&q, d)
		marked = m.Set
		return wait
	})
	return marked && err == nil, err
}

// KindKnown reports whether a Lookup would agree with the Kind of e, which List yielded. If not, e may yet
// turn out to be a symlink. It sends no request.
func (c *Cache) KindKnown(e backend.Entry) bool {
	if e.Kind != backend.File || e.Attrs != nil || e.Size > maxLink || !c.store.Caps(e.Path).Flat {
		return true
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	d := c.tree.dirs[backend.Parent(e.Path)]
	if d == nil {
		return false
	}
	if r := c.records.get(object{path: e.Path}); r.describes(&e, c.clock-c.ttl) {
		return r.kind == backend.File
	}
	m, known := c.lastMark(d)
	return known && !m.Covers(&e)
}

func (c *Cache) markOf(q *call, d *directory) (backend.Mark, *flight) {
	if d.bucket {
		return backend.Mark{Set: true}, nil
	}
	// Other hosts' tasks hand over files, not marks, so a staging directory's mark is cached like any other.
	usual := call{began: q.began, oldest: q.began - c.ttl, asOf: q.asOf}
	e, wait := c.ownObject(&usual, d.path)
	q.asOf = usual.asOf
	return backend.MarkOf(e.Attrs), wait
}

// lastMark returns the mark that d had when last seen, however long ago.
func (c *Cache) lastMark(d *directory) (m backend.Mark, known bool) {
	f := d.fact("", "", anyAge)
	if d.bucket || !f.present() {
		return backend.Mark{Set: d.bucket}, d.bucket || f.known()
	}
	e := f.entry()
	if r := c.records.get(object{d.path, true}); r.describes(&e, anyAge) {
		return backend.MarkOf(r.attrs), true
	}
	return backend.Mark{}, false
}

// ownObject describes the directory at path by its own object, if it has one.
func (c *Cache) ownObject(q *call, path string) (backend.Entry, *flight) {
	e, o, d := backend.Entry{Kind: backend.Dir}, object{path, true}, c.tree.open(path)
	f := d.fact("", "", q.oldest)
	switch {
	case d.bucket:
		c.tree.prune(d)
		return e, nil
	case !f.known():
		return e, c.stat(q, d, "", o, nil)
	}
	q.rely(f.page.stamp)
	c.tree.touch(f.page)
	if !f.present() {
		return e, nil
	}
	e = f.entry()
	e.Kind, e.Keyed = backend.Dir, true
	wait := c.complete(q, d, "", o, &e)
	return e, wait
}

// complete gives e, the listed item at key, its attributes.
func (c *Cache) complete(q *call, d *directory, key string, o object, e *backend.Entry) *flight {
	r := c.records.get(o)
	if !r.describes(e, max(q.oldest, d.floor)) {
		listed := *e
		return c.stat(q, d, key, o, &listed)
	}
	if e.Attrs = r.attrs; !o.dir {
		e.Kind = r.kind
	}
	if !r.settled {
		q.rely(r.stamp)
	}
	return nil
}

// describeFile gives e its attributes, if it should have any.
func (c *Cache) describeFile(q *call, d *directory, key string, e *backend.Entry) *flight {
	o := object{path: e.Path}
	if r := c.records.get(o); r == nil || !r.own || !r.describes(e, max(q.oldest, d.floor)) {
		if m, wait := c.markOf(q, d); wait != nil || !m.Covers(e) {
			return wait
		}
	}
	wait := c.complete(q, d, key, o, e)
	c.statted(q, d, key, o, wait != nil)
	return wait
}

// describeDir describes the subdirectory of d at path.
func (c *Cache) describeDir(q *call, d *directory, stem, path string) (backend.Entry, *flight) {
	o := object{path, true}
	if r := c.records.get(o); r == nil || !r.own || r.stamp <= q.oldest {
		if m, wait := c.markOf(q, d); wait != nil || !m.Set {
			return backend.Entry{Kind: backend.Dir, Keyed: c.tree.dirs[path].fact("", "", q.oldest).present()}, wait
		}
	}
	e, wait := c.ownObject(q, path)
	// Unless it is one stat of many, the next call is for something inside, which can be fetched meanwhile.
	if wait != nil && q.cached && !q.noted && !d.visitedLately(q.began) && !d.stats.active(q.began) {
		if child := wait.dir; !child.large && child.spanAt(successor(""), q.oldest) == nil && child.join("", q.oldest, true) == nil {
			c.fetch(child, "", endOfKeys, lookupPage, nil)
		}
	}
	c.statted(q, d, stem+"/", o, wait != nil)
	return e, wait
}

// place returns the directory that lists o, and its key there.
func (c *Cache) place(o object) (*directory, string) {
	if o.dir {
		return c.tree.open(o.path), ""
	}
	dir, name := backend.Split(o.path)
	return c.tree.open(dir), backend.Component(name)
}
