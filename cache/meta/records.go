package meta

import (
	"math"
	"strings"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/mountfs/mountfs/backend"
)

// An object is a file, or with dir set the object of a directory, in a flat store.
type object struct {
	path string
	dir  bool
}

// A record holds what a listing of a flat store leaves out.
type record struct {
	version  backend.Version
	modified int64 // in seconds, which is all that a HEAD tells
	attrs    *backend.Attrs
	stamp    stamp
	kind     backend.Kind
	// settled means that the record was fetched well after the object's last change. Another change would then
	// show in a listing, so it holds for as long as listings agree with it. Any other holds for a TTL.
	settled bool
	own     bool
	blank   bool // it says nothing, but keeps older records out
	guessed bool // and not used yet
}

func (r *record) describes(e *backend.Entry, oldest stamp) bool {
	if r == nil || r.blank || r.version != e.Version {
		return false
	}
	if r.settled {
		return r.modified == e.Modified.Unix()
	}
	return r.stamp > oldest
}

// settleTime covers the second in which an object changed, and the error in what is known of the store's clock.
const settleTime = 3 * time.Second

// records holds records within a budget.
type records struct {
	lru          *simplelru.LRU[object, *record]
	used, budget int64
}

func newRecords(budget int64) *records {
	rs := &records{budget: budget}
	rs.lru, _ = simplelru.NewLRU(math.MaxInt, func(o object, r *record) { rs.used -= recordSize(o, r) })
	return rs
}

func recordSize(o object, r *record) int64 {
	size := 340 + len(o.path) + len(r.version)
	if r.attrs != nil && r.attrs.Xattrs != nil {
		size += 48
		for name, value := range r.attrs.Xattrs {
			size += 400 + len(name) + len(value)
		}
	}
	return int64(size)
}

func (rs *records) get(o object) *record {
	r, _ := rs.lru.Get(o)
	return r
}

// put keeps r, unless a newer record is held.
func (rs *records) put(o object, r record) {
	if old := rs.get(o); old != nil && old.stamp > r.stamp {
		return
	}
	rs.lru.Remove(o)
	o.path, r.version = strings.Clone(o.path), backend.Version(strings.Clone(string(r.version)))
	rs.lru.Add(o, &r)
	for rs.used += recordSize(o, &r); rs.used > rs.budget && rs.lru.Len() > 8; {
		rs.lru.RemoveOldest()
	}
}
