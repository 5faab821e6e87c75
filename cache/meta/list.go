package meta

import (
	"context"
	"iter"
	"slices"
	"strings"

	"github.com/mountfs/mountfs/backend"
)

// clashPages is how many pages List reads on, to see whether a directory has a file's name, before it asks.
const clashPages = 2

// List yields the children of dir in the order of their keys, one for each name. On a flat store they have no
// Attrs: see KindKnown. Each step sees the changes reported so far, so an entry removed ahead of it is left out
// and one stored ahead of it is yielded; one stored behind it is not.
func (c *Cache) List(ctx context.Context, dir string) iter.Seq2[backend.Entry, error] {
	return c.list(ctx, dir, "")
}

// ListAfter is List for the siblings that follow e.
func (c *Cache) ListAfter(ctx context.Context, e backend.Entry) iter.Seq2[backend.Entry, error] {
	dir, name := backend.Split(e.Path)
	d := directory{flat: c.store.Caps(dir).Flat}
	if e.Kind == backend.Dir {
		return c.list(ctx, dir, successor(d.dirKey(name)))
	}
	return c.list(ctx, dir, successor(d.stem(name)))
}

func (c *Cache) list(ctx context.Context, dir, from string) iter.Seq2[backend.Entry, error] {
	return func(yield func(backend.Entry, error) bool) {
		if isJobDir(dir) {
			c.change(func(now stamp) { c.tree.clear(dir, now) })
		}
		cur := cursor{dir: dir, key: from}
		for {
			var e backend.Entry
			err := c.settle(ctx, &cur.call, dir, func() (f *flight) {
				e, f = c.step(&cur)
				return f
			})
			if err != nil {
				yield(backend.Entry{}, err)
				return
			}
			if e.Path == "" || !yield(e, nil) {
				return
			}
		}
	}
}

// A cursor is the position of a List. It points at nothing that can be evicted.
type cursor struct {
	call
	dir     string
	key     string   // the least key not yet passed
	dirs    []string // stems of yielded directories whose FolderSuffix key may be yet to come
	page    stamp    // of the last page used
	started bool
	yielded bool
}

// step returns the next entry, or one with no path at the end.
func (c *Cache) step(cur *cursor) (e backend.Entry, wait *flight) {
	d := c.tree.open(cur.dir)
	defer c.tree.prune(d)
	if !cur.started {
		cur.started = true
		defer c.entered(&cur.call, d) // after the caller's own request, which matters more than a guess
	}
	for e.Path == "" {
		item, gap := d.next(cur.key, cur.oldest)
		if !item.present() {
			if cur.key = gap; gap != endOfKeys {
				wait = c.fetchOn(cur, d, gap)
			}
			return e, wait
		}
		if item.page.stamp != cur.page || item.page.guess != 0 {
			cur.page = item.page.stamp
			c.tree.touch(item.page)
			c.guessUsed(&cur.call, item.page)
		}
		key := string(item.page.key(item.index))
		if e, wait = c.child(cur, d, key, item); wait != nil {
			return e, wait
		}
		cur.key, cur.waits = successor(key), 0
	}
	cur.yielded = true
	return e, nil
}

// child returns the entry to yield for an item, or one with no path if there is none.
func (c *Cache) child(cur *cursor, d *directory, key string, item fact) (backend.Entry, *flight) {
	if key == "" {
		return backend.Entry{}, nil
	}
	e := item.entry()
	e.Path = d.pathOf(key, e.Kind)
	if !d.flat {
		return e, nil
	}
	for len(cur.dirs) > 0 && !strings.HasPrefix(key, cur.dirs[len(cur.dirs)-1]) {
		cur.dirs = cur.dirs[:len(cur.dirs)-1]
	}
	_, name := backend.Split(e.Path)
	if e.Kind == backend.Dir {
		stem := backend.Component(name)
		if slices.Contains(cur.dirs, stem) {
			return backend.Entry{}, nil
		}
		cur.dirs = append(cur.dirs, stem)
		return e, nil
	}
	dir, missing := d.directoryAt(&cur.call, key)
	if missing != "" {
		return backend.Entry{}, c.fetchClash(cur, d, key, missing)
	}
	if dir.present() {
		e.Path = backend.Join(d.path, backend.Shadowed(name))
	}
	return e, nil
}

// fetchOn returns a flight for the keys from lo on.
func (c *Cache) fetchOn(cur *cursor, d *directory, lo string) *flight {
	cur.waits++
	if f := d.join(lo, cur.oldest, false); f != nil {
		f.allow(f.pages + 2) // one page ahead of the caller
		return f
	}
	if lo != "" || !d.flat && d.large {
		if f := c.scan(d, lo, endOfKeys, false, 2); f != nil {
			return f
		}
	}
	return c.fetch(d, lo, endOfKeys, 0, nil)
}

// fetchClash returns a flight that brings nearer, or brings, the key that would shadow the file at key.
func (c *Cache) fetchClash(cur *cursor, d *directory, key, missing string) *flight {
	if cur.yielded && cur.waits < clashPages {
		return c.fetchOn(cur, d, min(max(key, d.gapStart(missing, cur.oldest)), missing))
	}
	if f := d.join(missing, cur.oldest, true); f != nil {
		return f
	}
	return c.fetch(d, missing, successor(missing), probePage, nil)
}
