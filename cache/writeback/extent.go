package writeback

import (
	"sort"

	"github.com/tidwall/btree"

	"github.com/mountfs/mountfs/cache/writeback/stage"
)

// extent is a range of a file whose bytes are staged. Without a chunk it was shed: only an upload has its bytes.
type extent struct {
	off, end int64
	skip     int // of the chunk's bytes, before those of off
	chunk    stage.Chunk
}

func (e extent) len() int64 { return e.end - e.off }
func (e extent) shed() bool { return e.chunk.Size() == 0 }

// clip returns the part of e from lo to hi, which overlap it.
func (e extent) clip(lo, hi int64) extent {
	if lo > e.off {
		e.off, e.skip = lo, e.skip+int(lo-e.off)
	}
	e.end = min(e.end, hi)
	return e
}

func (e extent) retain() {
	if !e.shed() {
		e.chunk.Retain()
	}
}

func (e extent) release() {
	if !e.shed() {
		e.chunk.Release()
	}
}

// extents are sorted and disjoint.
type extents []extent

func (es extents) retain() {
	for _, e := range es {
		e.retain()
	}
}

func (es extents) release() {
	for _, e := range es {
		e.release()
	}
}

func (es extents) bytes() (n int64) {
	for _, e := range es {
		n += e.len()
	}
	return n
}

// from returns the extents that end after off.
func (es extents) from(off int64) extents {
	return es[sort.Search(len(es), func(i int) bool { return es[i].end > off }):]
}

// over returns es, with its gaps between lo and hi filled from lower.
func (es extents) over(lower extents, lo, hi int64) extents {
	var merged extents
	fill := func(lo, hi int64) {
		for _, e := range lower.from(lo) {
			if max(e.off, lo) >= hi {
				break
			}
			merged = append(merged, e.clip(lo, hi))
		}
	}
	for _, e := range es {
		fill(lo, min(e.off, hi))
		merged, lo = append(merged, e), max(lo, e.end)
	}
	fill(lo, hi)
	return merged
}

// extentMap is extents that change. It holds their chunks.
type extentMap struct {
	byEnd btree.Map[int64, extent]
	bytes int64
}

// add takes over the caller's hold on e, which overlaps nothing.
func (m *extentMap) add(e extent) {
	m.byEnd.Set(e.end, e)
	m.bytes += e.len()
}

// take returns the extent that ends at end, with the hold on it.
func (m *extentMap) take(end int64) (extent, bool) {
	e, ok := m.byEnd.Delete(end)
	m.bytes -= e.len()
	return e, ok
}

// overlapping returns the extents that have a byte from lo to hi.
func (m *extentMap) overlapping(lo, hi int64) (es extents) {
	if lo >= hi {
		return nil
	}
	m.byEnd.Ascend(lo+1, func(_ int64, e extent) bool {
		if e.off < hi {
			es = append(es, e)
		}
		return e.end < hi
	})
	return es
}

// between returns the bytes from lo to hi, not held.
func (m *extentMap) between(lo, hi int64) extents {
	es := m.overlapping(lo, hi)
	for i, e := range es {
		es[i] = e.clip(lo, hi)
	}
	return es
}

// cut removes the bytes from lo to hi.
func (m *extentMap) cut(lo, hi int64) {
	for _, e := range m.overlapping(lo, hi) {
		m.take(e.end)
		if e.off < lo {
			e.retain()
			m.add(e.clip(e.off, lo))
		}
		if e.end > hi {
			e.retain()
			m.add(e.clip(hi, e.end))
		}
		e.release()
	}
}
