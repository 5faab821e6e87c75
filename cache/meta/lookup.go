package meta

import (
	"context"
	"io/fs"
	"time"

	"github.com/mountfs/mountfs/backend"
)

// Lookup describes path, or returns fs.ErrNotExist. Either answer holds until the time returned. Attrs are nil
// where the mount's defaults apply, and Token is never set. It does not check the directories above path.
func (c *Cache) Lookup(ctx context.Context, path string) (e backend.Entry, until time.Time, err error) {
	var q call
	var found bool
	err = c.settle(ctx, &q, "", func() (f *flight) {
		if e, found, f = c.lookup(&q, path); f == nil && !found && q.cached && IsShared(path) && !IsCommitted(backend.Parent(path)) {
			q = call{began: q.began, oldest: q.began, asOf: q.began}
			e, found, f = c.lookup(&q, path)
		}
		return f
	})
	if err != nil {
		return backend.Entry{}, time.Time{}, err
	}
	if until = c.epoch.Add(time.Duration(q.asOf)); q.cached {
		until = until.Add(time.Duration(c.ttl))
	} else {
		until = until.Add(-time.Millisecond) // not ahead of the clock, as a stamp can be
	}
	if !found {
		return backend.Entry{}, until, fs.ErrNotExist
	}
	e.Path = path
	return e, until, nil
}

func (c *Cache) lookup(q *call, path string) (e backend.Entry, found bool, wait *flight) {
	if c.isRoot(path) && c.store.Caps(path).Flat {
		e, wait = c.ownObject(q, path)
		return e, true, wait
	}
	d, name := c.home(path)
	if d.flat {
		e, found, wait = c.lookupKeys(q, d, name, path)
		c.tree.prune(d)
		return e, found, wait
	}
	f := d.fact(name, "", q.oldest)
	if !f.known() {
		wait = c.stat(q, d, name, object{path: path}, nil)
		if q.waits++; q.waits == 1 && d != c.tree.roots {
			c.missed(q, d, name, false)
		}
		return e, false, wait
	}
	c.hit(q, f.page)
	if !f.present() {
		return backend.Entry{Kind: backend.Dir}, path == "", nil
	}
	return f.entry(), true, nil
}

// isRoot reports whether path is the root of the store, or of one of those in a union.
func (c *Cache) isRoot(path string) bool {
	return path == "" || backend.Parent(path) == "" && c.store.Caps(path).Root == path
}

// home returns the directory that knows of path, and its name there.
func (c *Cache) home(path string) (*directory, string) {
	if c.isRoot(path) {
		return c.tree.roots, path
	}
	dir, name := backend.Split(path)
	return c.tree.open(dir), name
}

// lookupKeys looks for name in a directory of a flat store.
func (c *Cache) lookupKeys(q *call, d *directory, name, path string) (e backend.Entry, found bool, wait *flight) {
	stem := backend.Component(name)
	var dir fact
	var missing string
	if name == backend.Name(stem) {
		dir, missing = d.directoryAt(q, stem)
	} else if name != backend.Shadowed(name) {
		return e, false, nil
	}
	if dir.present() {
		c.hit(q, dir.page)
		e, wait = c.describeDir(q, d, stem, path)
		e.Keyed = e.Keyed || dir.entry().Keyed
		return e, true, wait
	}
	file := d.fact(stem, "", q.oldest)
	switch {
	case !file.known():
		return e, false, c.fetchFor(q, d, stem)
	case missing != "":
		return e, false, c.fetchFor(q, d, missing)
	}
	c.hit(q, file.page)
	if !file.isFile() {
		return e, false, nil
	}
	e = file.entry()
	e.Path = path
	return e, true, c.describeFile(q, d, stem, &e)
}

// fetchFor returns a flight that may bring key to a lookup.
func (c *Cache) fetchFor(q *call, d *directory, key string) *flight {
	q.waits++
	f := d.join(key, q.oldest, q.waits > 1)
	if q.waits == 1 && d.large {
		c.missed(q, d, key, f != nil)
	}
	switch {
	case f != nil:
		return f
	case !d.large && q.waits == 1:
		return c.fetch(d, "", endOfKeys, lookupPage, nil)
	default:
		return c.fetch(d, key, endOfKeys, lookupPage, nil)
	}
}
