package meta

import (
	"math"
	"slices"
	"strings"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/mountfs/mountfs/backend"
)

// What the structures cost, with their places in maps and slices.
const (
	spanSize      = 64
	directorySize = 512
)

// A tree holds directories within a budget, by evicting the pages that were used longest ago.
type tree struct {
	store backend.Store
	dirs  map[string]*directory
	// roots is no real directory: it holds the roots of stores that are not flat, with their paths as keys.
	roots        *directory
	pages        *simplelru.LRU[*page, struct{}]
	used, budget int64
}

func newTree(s backend.Store, budget int64) *tree {
	pages, _ := simplelru.NewLRU[*page, struct{}](math.MaxInt, nil) // fails only for a size below 1
	t := &tree{store: s, dirs: map[string]*directory{}, roots: &directory{}, pages: pages, budget: budget}
	t.open("")
	return t
}

// open returns the directory at path. The caller must give a new one a page or a flight, or prune it.
func (t *tree) open(path string) *directory {
	if d := t.dirs[path]; d != nil {
		return d
	}
	d := &directory{path: strings.Clone(path), flat: t.store.Caps(path).Flat}
	if path != "" {
		d.parent = t.open(backend.Parent(path))
		if d.parent.children == nil {
			d.parent.children = map[*directory]struct{}{}
		}
		d.parent.children[d] = struct{}{}
		d.floor, d.childFloor = d.parent.childFloor, d.parent.childFloor
	}
	d.bucket = d.isFlatRoot() && !strings.Contains(t.store.Locate(path).Path, "/")
	t.dirs[d.path] = d
	t.used += directorySize + int64(len(path))
	return d
}

func (d *directory) isFlatRoot() bool { return d.flat && (d.parent == nil || !d.parent.flat) }

// prune frees d, and then its ancestors, if they hold nothing.
func (t *tree) prune(d *directory) {
	for ; d.parent != nil && len(d.spans)+len(d.flights)+len(d.children) == 0 && t.dirs[d.path] == d; d = d.parent {
		d.parent.childFloor = max(d.parent.childFloor, d.floor, d.childFloor)
		if delete(d.parent.children, d); len(d.parent.children) == 0 {
			d.parent.children = nil // a map never shrinks
		}
		delete(t.dirs, d.path)
		t.used -= directorySize + int64(len(d.path))
	}
}

// install shows p in d wherever nothing as new is known. It evicts nothing: see trim.
func (t *tree) install(d *directory, p *page) {
	if p.stamp <= d.floor || p.lo >= p.hi {
		t.prune(d)
		return
	}
	if p.dir = d; p.source >= changed {
		d.changed = p.stamp
	}
	var spans []*span
	show := func(lo, hi string, of *page) {
		if n := len(spans); lo < hi && n > 0 && spans[n-1].page == of {
			spans[n-1].hi = hi
		} else if lo < hi {
			spans = append(spans, t.newSpan(lo, hi, of))
		}
	}
	first, at := d.seek(p.lo), p.lo
	last := first
	for ; last < len(d.spans) && d.spans[last].lo < p.hi; last++ {
		old := d.spans[last]
		if old.page.stamp >= p.stamp {
			show(at, old.lo, p)
			show(old.lo, old.hi, old.page)
			at = old.hi
		} else {
			show(old.lo, p.lo, old.page)
			show(at, min(old.hi, p.hi), p)
			show(p.hi, old.hi, old.page)
			at = old.hi
		}
		t.release(old)
	}
	show(at, p.hi, p)
	d.spans = slices.Replace(d.spans, first, last, spans...)
	d.compact()
}

func (d *directory) compact() {
	if cap(d.spans) > 4*len(d.spans)+8 {
		d.spans = slices.Clone(d.spans)
	}
}

func (t *tree) newSpan(lo, hi string, p *page) *span {
	if p.spans++; p.spans == 1 {
		t.pages.Add(p, struct{}{})
		t.used += p.size()
	}
	t.used += spanSize
	return &span{lo, hi, p}
}

func (t *tree) release(s *span) {
	if s.page.spans--; s.page.spans == 0 {
		t.pages.Remove(s.page)
		t.used -= s.page.size()
	}
	t.used -= spanSize
}

func (t *tree) touch(p *page) { t.pages.Get(p) }

// trim evicts pages until the budget is kept. It spares the newest few, which one answer may need together.
func (t *tree) trim() {
	for t.used > t.budget && t.pages.Len() > 8 {
		p, _, _ := t.pages.GetOldest()
		d := p.dir
		first := d.seek(p.lo)
		last, kept := first, first
		for ; p.spans > 0; last++ {
			if s := d.spans[last]; s.page == p {
				t.release(s)
			} else {
				d.spans[kept] = s
				kept++
			}
		}
		d.spans = slices.Delete(d.spans, kept, last)
		d.compact()
		d.floor = max(d.floor, min(p.stamp, d.changed))
		t.prune(d)
	}
}

// clear drops all that is known at and beneath path, and refuses what was asked for before now.
func (t *tree) clear(path string, now stamp) {
	d := t.open(path)
	// The page keeps d alive for a while. Without it the floor would pass to d's siblings at once.
	t.install(d, newPage("", endOfKeys, now, dropped, nil, 0))
	t.clearBeneath(d, now)
}

func (t *tree) clearBeneath(d *directory, now stamp) {
	d.floor, d.childFloor = now, now
	for child := range d.children {
		for _, s := range child.spans {
			t.release(s)
		}
		child.spans = nil
		t.clearBeneath(child, now)
		t.prune(child)
	}
}
