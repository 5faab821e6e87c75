package meta

import (
	"math"
	"sort"
	"strings"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/listing"
)

// anyAge is the oldest stamp of a caller that wants a hint, not an answer.
const anyAge stamp = math.MinInt64

// A directory is what is known of one directory's keys. It exists while it has spans, flights or children.
type directory struct {
	path     string
	parent   *directory
	children map[*directory]struct{}
	spans    []*span // sorted and disjoint
	flights  []*flight

	changed    stamp // the last own change
	floor      stamp // pages no newer than this are refused
	childFloor stamp // the floor of a child that is made anew

	flat   bool
	bucket bool // the root of a bucket, which cannot have an object of its own
	large  bool // it does not fit in the page of a lookup

	visited stamp // the last List of it, or of a walk beneath it
	misses  burst
	stats   burst
	sweep   *flight
	walk    *walk
}

// seek returns the index of the first span that ends after key.
func (d *directory) seek(key string) int {
	return sort.Search(len(d.spans), func(i int) bool { return d.spans[i].hi > key })
}

// spanAt returns the span that holds key, if it is newer than oldest. d may be nil.
func (d *directory) spanAt(key string, oldest stamp) *span {
	if d == nil {
		return nil
	}
	if i := d.seek(key); i < len(d.spans) && d.spans[i].lo <= key && d.spans[i].page.newerThan(oldest) {
		return d.spans[i]
	}
	return nil
}

// fact returns what is known of the key name+suffix, if it is newer than oldest. d may be nil.
func (d *directory) fact(name, suffix string, oldest stamp) fact {
	if d == nil {
		return fact{}
	}
	key := append(append(make([]byte, 0, 128), name...), suffix...) // on the stack, unlike a long string
	i := sort.Search(len(d.spans), func(i int) bool { return d.spans[i].hi > string(key) })
	if i == len(d.spans) || d.spans[i].lo > string(key) || !d.spans[i].page.newerThan(oldest) {
		return fact{}
	}
	p := d.spans[i].page
	if at := p.search(key); at < p.len() && string(p.key(at)) == string(key) {
		return fact{p, at}
	}
	return fact{p, -1}
}

// next returns the first item at or after key. If there is none before a range that is not known, it returns
// where that range starts, which is endOfKeys at the end of the directory.
func (d *directory) next(key string, oldest stamp) (item fact, gap string) {
	for key != endOfKeys {
		s := d.spanAt(key, oldest)
		if s == nil {
			break
		}
		if i := s.page.search([]byte(key)); i < s.page.len() && string(s.page.key(i)) < s.hi {
			return fact{s.page, i}, ""
		}
		key = s.hi
	}
	return fact{}, key
}

// knownFrom reports whether everything from key on is known.
func (d *directory) knownFrom(key string, oldest stamp) bool {
	for _, s := range d.spans[d.seek(key):] {
		if s.lo > key || !s.page.newerThan(oldest) {
			return false
		}
		key = s.hi
	}
	return key == endOfKeys
}

// gapStart returns the end of the last fresh listing before key.
func (d *directory) gapStart(key string, oldest stamp) string {
	for i := d.seek(key) - 1; i >= 0; i-- {
		if p := d.spans[i].page; p.source == listed && p.stamp > oldest {
			return d.spans[i].hi
		}
	}
	return ""
}

// stem returns the start of the keys that name can have.
func (d *directory) stem(name string) string {
	if d.flat {
		return backend.Component(name)
	}
	return name
}

// dirKey returns the key of the subdirectory with that name.
func (d *directory) dirKey(name string) string {
	if d.flat {
		return backend.Component(name) + "/"
	}
	return name
}

// pathOf returns the path of the item with this key, taking no account of clashes.
func (d *directory) pathOf(key string, kind backend.Kind) string {
	if !d.flat {
		return backend.Join(d.path, key)
	}
	if kind == backend.Dir {
		var cut bool
		if key, cut = strings.CutSuffix(key, "/"); !cut {
			key = strings.TrimSuffix(key, listing.FolderSuffix)
		}
	}
	return backend.Join(d.path, backend.Name(key))
}

// directoryAt returns the fact that makes stem a directory of a flat store, if there is one. Failing that, it
// returns the key that must be fetched to tell, if there is one.
func (d *directory) directoryAt(q *call, stem string) (dir fact, missing string) {
	for _, suffix := range [...]string{"/", listing.FolderSuffix} {
		f := d.fact(stem, suffix, q.oldest)
		if f.known() {
			q.rely(f.page.stamp)
		} else if missing == "" {
			missing = stem + suffix
		}
		if f.isDir() {
			return f, ""
		}
	}
	return fact{}, missing
}
