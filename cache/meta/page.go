package meta

import (
	"slices"
	"sort"
	"strings"

	"github.com/mountfs/mountfs/backend"
)

// Ranges of keys are half open. The key of a directory's own object, "", is the least.
const (
	ff16      = "\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff"
	ff64      = ff16 + ff16 + ff16 + ff16
	endOfKeys = ff64 + ff64 + ff64 + ff64 // not UTF-8, and longer than a name on a disk
)

// successor returns the least key after key.
func successor(key string) string { return key + "\x00" }

// A source says where a page came from.
type source uint8

const (
	listed  source = iota
	probed         // a request about one key
	changed        // a change of the mount's own
	dropped        // Forget: the page says nothing, but keeps older pages out
)

// A page is what one reply or change said about a range of one directory's keys. Its items are packed, which
// takes a quarter of the room and gives the collector nothing to trace.
type page struct {
	dir     *directory
	lo, hi  string
	stamp   stamp
	data    []byte   // each item's key, then its entry
	offsets []uint32 // where each item's key starts and ends
	source  source
	hasDirs bool

	spans    int32 // that show it
	firstHit stamp // of a lookup
	lateHits int32 // since it was half way to expiry
	guess    int32 // until it is first used: which page of a walk's guesses it was, counted from 1
}

// newPage packs items, less the first skip bytes of each key.
func newPage(lo, hi string, at stamp, from source, items []backend.Item, skip int) *page {
	p := &page{lo: strings.Clone(lo), hi: hi, stamp: at, source: from, offsets: make([]uint32, 0, 2*len(items))}
	if hi != endOfKeys {
		p.hi = strings.Clone(hi)
	}
	data := make([]byte, 0, 64*len(items))
	for i := range items {
		key := items[i].Key[skip:]
		p.offsets = append(p.offsets, uint32(len(data)), uint32(len(data)+len(key)))
		data = appendEntry(append(data, key...), &items[i].Entry)
		p.hasDirs = p.hasDirs || items[i].Kind == backend.Dir
	}
	p.data = slices.Clone(data)
	return p
}

// pointPage says that key holds e, or nothing if e is nil.
func pointPage(key string, e *backend.Entry, at stamp, from source) *page {
	var items []backend.Item
	if e != nil {
		items = []backend.Item{{Key: key, Entry: *e}}
	}
	return newPage(key, successor(key), at, from, items, 0)
}

func (p *page) size() int64 {
	const overhead = 320 // the struct, and its place in the LRU
	return overhead + int64(cap(p.data)+4*cap(p.offsets)+2*len(p.lo))
}

func (p *page) len() int { return len(p.offsets) / 2 }

func (p *page) key(i int) []byte { return p.data[p.offsets[2*i]:p.offsets[2*i+1]] }

func (p *page) kind(i int) backend.Kind { return backend.Kind(p.data[p.offsets[2*i+1]] & kindMask) }

func (p *page) entry(i int) backend.Entry {
	d := decoder{rest: p.data[p.offsets[2*i+1]:]}
	return d.entry()
}

// search returns the index of the first item at or after key.
func (p *page) search(key []byte) int {
	return sort.Search(p.len(), func(i int) bool { return string(p.key(i)) >= string(key) })
}

func (p *page) newerThan(oldest stamp) bool { return p.stamp > oldest && p.source != dropped }

// A span is a range of keys for which its page is the newest.
type span struct {
	lo, hi string
	page   *page
}

// A fact is what is known of one key.
type fact struct {
	page  *page // nil if nothing is known
	index int   // of the key's item, or -1 if the key is absent
}

func (f fact) known() bool   { return f.page != nil }
func (f fact) present() bool { return f.page != nil && f.index >= 0 }
func (f fact) isDir() bool   { return f.present() && f.page.kind(f.index) == backend.Dir }
func (f fact) isFile() bool  { return f.present() && f.page.kind(f.index) != backend.Dir }

func (f fact) entry() backend.Entry { return f.page.entry(f.index) }
