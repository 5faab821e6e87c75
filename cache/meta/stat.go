package meta

import (
	"errors"
	"io/fs"
	"syscall"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/listing"
)

// stat returns a flight that describes o, which is at key in d. listed is what a listing said of it, or nil.
func (c *Cache) stat(q *call, d *directory, key string, o object, listed *backend.Entry) *flight {
	if f := c.stats[o]; f != nil && f.stamp > q.oldest {
		return f
	}
	f := c.launch(d, "", "", func(f *flight) error {
		r, err := c.runStat(o, f.stamp, listed)
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.stats[o] == f {
			delete(c.stats, o)
		}
		switch {
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
			c.tree.install(d, pointPage(key, nil, f.stamp, probed))
		case err != nil:
			return err
		case d.flat:
			c.keep(f, key, o, r)
		default:
			c.tree.install(d, pointPage(key, &r.Entry, f.stamp, probed))
		}
		return nil
	})
	c.stats[o] = f
	return f
}

// A reply is the result of a stat.
type reply struct {
	backend.Entry
	settled bool // see record
	kept    bool // it did not come from the store, so it says nothing of what the store holds now
}

func (c *Cache) runStat(o object, sent stamp, listed *backend.Entry) (reply, error) {
	if c.disk != nil && listed != nil {
		if e, ok := c.disk.get(identify(c.store.Locate(o.path), o.dir, listed)); ok {
			e.Version, e.Modified = listed.Version, listed.Modified
			return reply{Entry: e, settled: true, kept: true}, nil
		}
	}
	kind := backend.File
	if o.dir {
		kind = backend.Dir
	}
	e, err := c.store.Stat(c.ctx, o.path, kind)
	caps := c.store.Caps(o.path)
	if caps.Flat && errors.Is(err, fs.ErrPermission) {
		return c.runDenied(o, listed)
	}
	if err != nil {
		return reply{}, err
	}
	settled := !e.Modified.IsZero() && c.epoch.Add(time.Duration(sent)+caps.ClockSkew).Sub(e.Modified) > settleTime
	if c.disk != nil && settled && caps.Flat {
		c.disk.put(identify(c.store.Locate(o.path), o.dir, &e), backend.Entry{Kind: e.Kind, Attrs: e.Attrs})
	}
	return reply{Entry: e, settled: settled}, nil
}

// runDenied makes do with a listing when a stat is refused, as it is to those who may list but not read.
func (c *Cache) runDenied(o object, listed *backend.Entry) (reply, error) {
	if listed != nil {
		return reply{Entry: *listed, kept: true}, nil
	}
	s, err := listing.First(c.ctx, c.store, backend.Query{Dir: o.path, Limit: probePage})
	if err != nil {
		return reply{}, err
	}
	if len(s.Items) == 0 || s.Items[0].Key != "" {
		return reply{}, fs.ErrNotExist
	}
	return reply{Entry: s.Items[0].Entry}, nil
}

// keep records what f fetched for key, and corrects the listing if that disagrees.
func (c *Cache) keep(f *flight, key string, o object, r reply) {
	c.records.put(o, record{
		version: r.Version, modified: r.Modified.Unix(), attrs: r.Attrs, kind: r.Kind,
		stamp: f.stamp, settled: r.settled, guessed: f.guessed,
	})
	if r.kept {
		return
	}
	if item := f.dir.fact(key, "", anyAge); item.present() && !o.dir {
		if listed := item.entry(); listed.Version == r.Version && listed.Modified.Unix() == r.Modified.Unix() {
			return
		}
	}
	if r.Attrs = nil; !o.dir {
		r.Kind = backend.File // as a listing has it
	}
	c.tree.install(f.dir, pointPage(key, &r.Entry, f.stamp, probed))
}

const (
	statsPerMiss   = 4
	statsPerListed = 32 // for a miss in a directory that was just listed, as by ls -l
	statsPerUse    = 3
	statsAtOnce    = 192
	statsAhead     = 512
	usesPerTour    = 32
	// statsRisked is how many guesses may lie unused beyond one for each lookup, and after how many lookups that
	// used none the guessing stops.
	statsRisked = 256
)

// An allowance is how many attributes may yet be fetched on a guess.
type allowance struct {
	uses   burst
	left   int
	unused int // guesses of this burst
	dry    int // lookups since a guess was used
}

// statted notes that a lookup wanted the attributes of o, at key in d, and fetches those of the entries that
// follow if it is one of a series.
func (c *Cache) statted(q *call, d *directory, key string, o object, miss bool) {
	r := c.records.get(o)
	used := !miss && r != nil && r.guessed
	if used {
		r.guessed = false
		c.ahead.unused, c.ahead.dry = max(0, c.ahead.unused-1), 0
	}
	if q.noted || !q.cached || !miss && !used {
		return
	}
	q.noted = true
	a, root := &c.ahead, d.walkRoot(q.began)
	uses := a.uses.add(q.began)
	if uses == 1 {
		*a = allowance{uses: a.uses}
	}
	if a.dry++; a.dry > statsRisked {
		return
	}
	descended := root != d && d.visitedLately(q.began)
	if d.stats.add(q.began) == 1 && !used && (!descended || uses == 1) {
		return
	}
	switch {
	case used || c.stats[o] != nil && c.stats[o].guessed:
		a.left += statsPerUse
	case d.visitedLately(q.began):
		a.left += statsPerListed
	default:
		a.left += statsPerMiss
	}
	if a.left = min(a.left, statsAhead, statsRisked+uses-a.unused); a.left > 0 && (miss || uses%usesPerTour == 0) {
		if !descended {
			root = d
		}
		c.statAhead(q, root, d, key, descended)
	}
}

func (c *Cache) statAhead(q *call, root, from *directory, key string, deep bool) {
	atOnce := min(statsAtOnce, max(c.store.Caps(from.path).Concurrency, 1))
	if len(c.stats) > atOnce*3/4 {
		return // a tour is worth its cost only when it can send several
	}
	t := tour{tree: c.tree, oldest: q.oldest, shallow: !deep, items: itemsAhead}
	t.steps = int(min(statsAhead, c.records.budget/2048)) // so few that they are not evicted before their use
	var marked *directory
	var m backend.Mark
	t.visit = func(d *directory, key string, item fact) bool {
		if d != marked {
			var known bool
			if m, known = c.lastMark(d); !known {
				m.Set = true // it has an object, in a tree where objects have been marks
			}
			marked = d
		}
		if m.Set {
			c.guessStat(q, d, key, item, m)
		}
		return c.ahead.left > 0 && len(c.stats) < atOnce
	}
	t.run(root, from, key)
}

// guessStat fetches the attributes of an item, if a lookup would have to.
func (c *Cache) guessStat(q *call, d *directory, key string, item fact, m backend.Mark) {
	o := object{dir: item.isDir()}
	if o.path = d.pathOf(key, item.page.kind(item.index)); c.stats[o] != nil {
		return
	}
	if o.dir {
		if item = c.tree.dirs[o.path].fact("", "", q.oldest); item.known() && !item.present() {
			return
		}
	}
	var listed *backend.Entry
	if item.present() {
		e := item.entry()
		if !o.dir && !m.Covers(&e) || c.records.get(o).describes(&e, q.oldest) {
			return
		}
		listed = &e
	}
	d, key = c.place(o)
	c.stat(q, d, key, o, listed).guessed = true
	c.ahead.left--
	c.ahead.unused++
}
