package block

import "slices"

const maxTrace = 128 // a file that is read in more places than this is read at random

// visit is the reading of a large file by all who have it open: a query engine opens it once for each thread.
// Cache.mu guards it.
type visit struct {
	readers  int
	trace    trace
	expected []extent // where the directory's pattern says that it will be read
}

// expectedEnd returns the end of the expected range that x touches, or 0.
func (v *visit) expectedEnd(x extent) int64 {
	if i := slices.IndexFunc(v.expected, func(y extent) bool { return y.overlap(x) > 0 }); i >= 0 {
		return v.expected[i].end
	}
	return 0
}

// joinLocked reports whether x, the first read of r, begins a visit.
func (r *Reader) joinLocked(x extent) bool {
	c := r.cache
	if r.visit = c.visits[r.file.key]; r.visit == nil {
		r.visit = &visit{expected: c.expectLocked(r.file, x)}
		c.visits[r.file.key] = r.visit
	}
	r.visit.readers++
	return r.visit.readers == 1
}

func (r *Reader) leaveLocked() {
	if r.visit.readers--; r.visit.readers > 0 {
		return
	}
	delete(r.cache.visits, r.file.key)
	for _, x := range r.visit.expected {
		r.settleLocked(x)
	}
	if !r.warming {
		r.cache.learnLocked(r.file, r.visit.trace)
	}
}

// trace is the disjoint ranges of a file that have been read, in the order in which they were begun.
type trace struct {
	ranges []extent
	random bool // there were too many to keep
}

func (t *trace) add(x extent) {
	if t.random {
		return
	}
	near := func(y extent) bool { return x.off <= y.end+pageSize && y.off <= x.end+pageSize }
	i := slices.IndexFunc(t.ranges, near)
	if i < 0 {
		if t.ranges = append(t.ranges, x); len(t.ranges) > maxTrace {
			*t = trace{random: true}
		}
		return
	}
	whole := x
	for _, y := range t.ranges[i:] {
		if near(y) {
			whole = extent{min(whole.off, y.off), max(whole.end, y.end)}
		}
	}
	t.ranges = slices.Insert(slices.DeleteFunc(t.ranges, near), i, whole)
}
