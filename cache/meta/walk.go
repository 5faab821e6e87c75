package meta

import (
	"strings"
	"time"

	"github.com/mountfs/mountfs/backend"
)

const (
	walkGap = stamp(10 * time.Second) // a List within this of its parent's is a descent

	// On a flat store a walk is served by one deep scan.
	maxLead     = 32 // pages ahead of their use
	pagesPerDir = 2  // that each directory visited pays for
	maxUnused   = 24 // pages in a row, after which the scan starts again nearer the walker
	maxStrikes  = 3  // scans in a row that go unused, after which there are no more

	// On others it is served by listing many directories at once.
	firstDirs   = 32
	dirsPerUse  = 4
	dirsAtOnce  = 64
	dirsAhead   = 256
	itemsAhead  = 32 << 10
	maxAllowed  = 256
	dirsPerMiss = 2
)

// A walk is the state of guessing for a program that descends through the tree beneath a directory. The program
// never waits for a guess, so a bad one costs requests but no time.
type walk struct {
	at string // the directory last listed

	scan    *flight
	start   string // of scan
	lead    int
	lastUse int // how many pages scan had fetched then
	strikes int

	allowed int // directories that may yet be listed on a guess
	running int
}

// WalkRoot returns the highest directory from which a program has lately listed its way down to dir, or else dir.
func (c *Cache) WalkRoot(dir string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if d, now := c.tree.dirs[dir], c.now(); d != nil && d.visitedLately(now) {
		return d.walkRoot(now).path
	}
	return dir
}

func (d *directory) walkRoot(now stamp) *directory {
	for d.parent != nil && d.parent.flat == d.flat && d.parent.visitedLately(now) {
		d = d.parent
	}
	return d
}

func (d *directory) visitedLately(now stamp) bool { return d.visited != 0 && now-d.visited < walkGap }

// entered notes a List of d, and lists ahead if it is part of a walk.
func (c *Cache) entered(q *call, d *directory) {
	if !q.cached {
		return
	}
	root := d.walkRoot(q.began)
	if !d.visitedLately(q.began) {
		d.walk = nil
	}
	for above := d; above != root.parent; above = above.parent {
		above.visited = q.began
	}
	if root == d {
		return
	}
	miss := !d.knownFrom("", q.oldest)
	if root.walk == nil {
		if !miss {
			return
		}
		root.walk = &walk{allowed: firstDirs}
	}
	w := root.walk
	w.at = d.path
	switch {
	case !d.flat:
		if miss && w.strikes < firstDirs {
			w.allowed, w.strikes = min(w.allowed+dirsPerMiss, maxAllowed), w.strikes+1
		}
		c.listAhead(root, w)
	case miss:
		c.scanAhead(root, d)
	}
}

// guessUsed notes that a List reached p.
func (c *Cache) guessUsed(q *call, p *page) {
	index := int(p.guess)
	p.guess = 0
	w := p.dir.walkRoot(q.began).walk
	if index == 0 || w == nil {
		return
	}
	w.strikes = 0
	w.allowed = min(w.allowed+dirsPerUse, maxAllowed)
	if f := w.scan; f != nil {
		w.lastUse = f.pages
		f.allow(min(index+w.lead, f.allowed+pagesPerDir))
	}
}

// scanAhead steers the deep scan of root after a miss at d.
func (c *Cache) scanAhead(root, d *directory) {
	w, key := root.walk, deepKey(root, d)
	f, start := w.scan, key
	switch {
	case f == nil:
		start = ""
	case key < w.start: // the walker is not going in order
		start = deepKey(root, d.parent)
	case !f.ended && (f.lo <= key || strings.HasPrefix(f.lo, key)) && f.pages-w.lastUse < maxUnused:
		w.lead = min(w.lead+pagesPerDir, maxLead)
		f.allow(min(f.allowed+pagesPerDir, f.pages+maxLead))
		return
	}
	if f != nil {
		c.endScan(f)
	}
	if w.strikes < maxStrikes {
		if f = c.scan(root, start, endOfKeys, true, 1); f != nil {
			w.scan, w.start, w.lead, w.lastUse = f, start, pagesPerDir, 0
			w.strikes++
		}
	}
}

// deepKey returns what the keys beneath d start with, in a deep listing of root.
func deepKey(root, d *directory) (key string) {
	for ; d != root; d = d.parent {
		_, name := backend.Split(d.path)
		key = d.parent.dirKey(name) + key
	}
	return key
}

// listAhead lists the directories that a walker of a store that is not flat should reach next.
func (c *Cache) listAhead(root *directory, w *walk) {
	from := c.tree.dirs[w.at]
	if from == nil || w.allowed == 0 || w.running >= dirsAtOnce {
		return
	}
	t := tour{tree: c.tree, oldest: c.now() - c.ttl, dirsOnly: true, steps: dirsAhead, items: itemsAhead}
	t.visit = func(parent *directory, key string, _ fact) bool {
		path := parent.pathOf(key, backend.Dir)
		d := c.tree.open(path)
		if d.flat || IsStaging(path) && !IsCommitted(path) || len(d.flights) > 0 || d.spanAt("", t.oldest) != nil {
			c.tree.prune(d)
			return true
		}
		w.allowed--
		w.running++
		c.launch(d, "", endOfKeys, func(f *flight) error {
			err := c.runFetch(f, 0, func(p *page) { p.guess = 1 })
			c.mu.Lock()
			defer c.mu.Unlock()
			if w.running--; err == nil {
				c.listAhead(root, w)
			}
			return err
		})
		return w.allowed > 0 && w.running < dirsAtOnce
	}
	t.run(root, from, "")
}

// A placedPage is a page and the path of its directory.
type placedPage struct {
	path string
	*page
}

// divide appends a page for dir and for each directory beneath it that the keys from lo to hi of a deep listing
// bear on. The first skip bytes of the items' keys are dir's own.
func divide(pages []placedPage, dir string, items []backend.Item, skip int, lo, hi string, at stamp) []placedPage {
	// within returns the part of a bound that lies inside the subdirectory with this key, or else outside.
	within := func(bound, key, outside string) string {
		if rest, ok := strings.CutPrefix(bound, key); ok {
			return rest
		}
		return outside
	}
	descend := func(key string, items []backend.Item) {
		child := backend.Join(dir, backend.Name(key[:len(key)-1]))
		pages = divide(pages, child, items, skip+len(key), within(lo, key, ""), within(hi, key, endOfKeys), at)
	}
	ownLo, ownHi := lo, hi
	if key := firstDirKey(lo); key != "" {
		if ownLo = key; len(items) == 0 || !strings.HasPrefix(items[0].Key[skip:], key) {
			ownLo = successor(key) // this page cannot tell whether that directory exists
			descend(key, nil)
		}
	}
	if key := firstDirKey(hi); key != "" {
		ownHi = successor(key)
	}
	var own []backend.Item
	for len(items) > 0 {
		item, n := items[0], 1
		if key := firstDirKey(item.Key[skip:]); key != "" {
			for n < len(items) && strings.HasPrefix(items[n].Key[skip:], key) {
				n++
			}
			descend(key, items[:n])
			item = backend.Item{Key: item.Key[:skip+len(key)], Kind: backend.Dir}
		}
		own, items = append(own, item), items[n:]
	}
	return append(pages, placedPage{dir, newPage(ownLo, ownHi, at, listed, own, skip)})
}

// firstDirKey returns key up to and with its first slash, or "" if it has none.
func firstDirKey(key string) string { return key[:strings.IndexByte(key, '/')+1] }
