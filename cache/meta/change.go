package meta

import (
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/listing"
)

// Stored records that the store now holds e: a file that was written, or a directory whose attributes were set.
// Nil Attrs mean that they are not known. Like the other changes, it wins over every request now in flight.
func (c *Cache) Stored(e backend.Entry) {
	var outdated *record
	c.change(func(now stamp) {
		outdated = c.records.get(object{e.Path, e.Kind == backend.Dir})
		c.stored(e, now)
	})
	// Some servers keep the time of an object, like its version, when only its attributes change.
	if c.disk != nil && outdated != nil && outdated.settled && outdated.version == e.Version {
		e.Modified = time.Unix(outdated.modified, 0)
		c.disk.drop(identify(c.store.Locate(e.Path), e.Kind == backend.Dir, &e))
	}
}

// Created is Stored for a directory that was just made. It is taken to have been empty when it was last seen to be
// absent, since another writer may have made and filled it after that.
func (c *Cache) Created(dir backend.Entry) {
	c.change(func(now stamp) {
		dir.Kind, dir.Keyed = backend.Dir, c.store.Caps(dir.Path).Flat
		if !c.isRoot(dir.Path) {
			_, name := backend.Split(dir.Path)
			d := c.tree.open(dir.Path)
			if f := d.parent.fact(d.parent.dirKey(name), "", anyAge); f.known() && !f.present() {
				// Just after, as its removal may have set the floor.
				c.tree.install(d, newPage("", endOfKeys, f.page.stamp+1, listed, nil, 0))
			}
			if !d.flat {
				d.floor = now // an older request may yet answer that it does not exist
			}
			c.tree.prune(d)
		}
		c.stored(dir, now)
	})
}

// Removed records that the file or directory at path is gone, with all that was beneath it.
func (c *Cache) Removed(path string) {
	c.change(func(now stamp) {
		kind, found := c.lastKind(path)
		if !found || kind == backend.Dir {
			c.tree.clear(path, now)
		}
		if path == "" {
			return
		}
		dir, name := backend.Split(path)
		d := c.tree.open(dir)
		switch stem := d.stem(name); {
		case !d.flat || found && kind != backend.Dir:
			c.tree.install(d, pointPage(stem, nil, now, changed))
		case found: // a file that the directory shadowed stays
			c.tree.install(d, pointPage(stem+"/", nil, now, changed))
			c.tree.install(d, pointPage(stem+listing.FolderSuffix, nil, now, changed))
		default:
			c.forgetName(path, now)
		}
	})
}

// Forget drops all that is known at and beneath path, and whether its directory holds it.
func (c *Cache) Forget(path string) {
	c.change(func(now stamp) {
		c.tree.clear(path, now)
		c.forgetName(path, now)
	})
}

func (c *Cache) change(apply func(now stamp)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	apply(c.now())
	c.tree.trim()
}

func (c *Cache) stored(e backend.Entry, now stamp) {
	if !c.store.Caps(e.Path).Flat {
		d, key := c.home(e.Path)
		if e.Attrs == nil {
			c.tree.install(d, pointPage(key, nil, now, dropped))
		} else {
			c.tree.install(d, pointPage(key, &e, now, changed))
		}
		return
	}
	o := object{e.Path, e.Kind == backend.Dir}
	d, key := c.place(o)
	if !o.dir || e.Keyed || e.Attrs != nil {
		c.records.put(o, record{
			version: e.Version, attrs: e.Attrs, kind: e.Kind, stamp: now, own: true, blank: e.Attrs == nil,
		})
		e.Attrs = nil
		c.tree.install(d, pointPage(key, &e, now, changed))
	}
	// A key implies the directories above it.
	for above := d; !above.isFlatRoot(); above = above.parent {
		_, name := backend.Split(above.path)
		key := above.parent.dirKey(name)
		c.tree.install(above.parent, pointPage(key, &backend.Entry{Kind: backend.Dir}, now, changed))
	}
	c.tree.prune(d)
}

func (c *Cache) forgetName(path string, now stamp) {
	d, name := c.home(path)
	stem := d.stem(name)
	c.tree.install(d, pointPage(stem, nil, now, dropped))
	if d.flat {
		c.tree.install(d, pointPage(stem+"/", nil, now, dropped))
		c.tree.install(d, pointPage(stem+listing.FolderSuffix, nil, now, dropped))
		c.records.put(object{path: path}, record{stamp: now, blank: true})
	}
}

// lastKind returns what path was when last seen, however long ago.
func (c *Cache) lastKind(path string) (kind backend.Kind, found bool) {
	dir, name := backend.Split(path)
	d := c.tree.dirs[dir]
	if d == nil || path == "" {
		return 0, false
	}
	stem := d.stem(name)
	if d.flat && name != backend.Name(stem) {
		return backend.File, true // only a file is shadowed
	}
	if d.flat {
		if f, _ := d.directoryAt(&call{oldest: anyAge}, stem); f.present() {
			return backend.Dir, true
		}
	}
	if f := d.fact(stem, "", anyAge); f.present() && (!d.flat || d.fact(stem, "/", anyAge).known()) {
		return f.page.kind(f.index), true
	}
	return 0, false
}
