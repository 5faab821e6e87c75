package meta

import "github.com/mountfs/mountfs/backend"

// A tour visits cached items in the order in which a program that walks a tree is likely to want them: the rest
// of a directory, then what is beneath those, and then the same for each directory above.
type tour struct {
	tree     *tree
	oldest   stamp
	dirsOnly bool
	shallow  bool // it stays in one directory
	steps    int  // items that it may yet visit
	items    int  // items that it may yet pass
	visit    func(d *directory, key string, item fact) (more bool)
}

// run tours from key in d to the end of root, and then what it skipped of d and of the directories above.
func (t *tour) run(root, d *directory, key string) {
	if t.climb(root, d, key, false) {
		t.climb(root, d, key, true)
	}
}

func (t *tour) climb(root, d *directory, key string, skipped bool) bool {
	for {
		lo, hi := key, endOfKeys
		if skipped {
			lo, hi = "", key
		}
		if !t.through(d, lo, hi) {
			return false
		}
		if d == root || d.parent == nil {
			return true
		}
		_, name := backend.Split(d.path)
		if d, key = d.parent, d.parent.dirKey(name); !skipped {
			key = successor(key)
		}
	}
}

// through tours the keys of d from lo to hi, and reports whether the tour goes on.
func (t *tour) through(d *directory, lo, hi string) bool {
	var beneath []*directory
	for _, s := range d.spans[d.seek(lo):] {
		if s.lo >= hi {
			break
		}
		p := s.page
		first, last := p.search([]byte(max(lo, s.lo))), p.search([]byte(min(hi, s.hi)))
		if t.items <= 0 {
			return false
		}
		if t.items -= 1 + last - first; !p.newerThan(t.oldest) || t.dirsOnly && !p.hasDirs {
			continue
		}
		for i := first; i < last; i++ {
			isDir := p.kind(i) == backend.Dir
			if t.dirsOnly && !isDir || len(p.key(i)) == 0 {
				continue
			}
			key := string(p.key(i))
			if t.steps--; t.steps < 0 || !t.visit(d, key, fact{p, i}) {
				return false
			}
			if isDir && !t.shallow {
				if child := t.tree.dirs[d.pathOf(key, backend.Dir)]; child != nil && child.flat == d.flat {
					beneath = append(beneath, child)
				}
			}
		}
	}
	for _, child := range beneath {
		if !t.through(child, "", endOfKeys) {
			return false
		}
	}
	return true
}
