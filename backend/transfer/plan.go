package transfer

import (
	"cmp"
	"math"

	"github.com/mountfs/mountfs/backend"
)

const (
	// usualPart takes four times as long to send as a request does to answer.
	usualPart = 8 << 20
	// leastCopy takes twice as long to copy as a request does to answer.
	leastCopy = 4 << 20
	// largestCopy keeps a part copy, during which the server is silent, to a few seconds.
	largestCopy = 256 << 20
	// equalStreamPart lets a stream whose parts cannot grow reach 625 GiB in 10,000 parts.
	equalStreamPart = 64 << 20
	// A stream's parts double in size each time it has used this share of the parts allowed.
	growthSteps = 16
)

// part is a numbered range of a file.
type part struct {
	Range
	n      int
	copied bool // on the server
}

// limits are a store's rules for parts, with none left at zero.
type limits struct {
	least, most int64
	count       int64
	equal       bool
}

func limitsOf(caps backend.Caps) limits {
	const manyParts = 1 << 20 // as good as no limit, and safe to multiply
	return limits{
		least: max(caps.MinPart, 1),
		most:  min(cmp.Or(caps.MaxPart, math.MaxInt64), 1<<40),
		count: int64(min(cmp.Or(caps.MaxParts, manyParts), manyParts)),
		equal: caps.EqualParts,
	}
}

func (l limits) fit(size int64) int64 { return min(max(size, l.least), l.most) }

// single returns the size up to which one request beats the three or more of an upload.
func (l limits) single() int64 { return l.fit(2 * usualPart) }

func ceilDiv(a, b int64) int64 { return (a + b - 1) / b }

// plan cuts a file into parts, of which as many as can be lie inside the copyable ranges.
func (l limits) plan(size int64, copyable []Range) []part {
	sent := l.fit(max(usualPart, ceilDiv(size, l.count)))
	if !l.equal && len(copyable) > 0 {
		if parts := l.fitted(size, sent, copyable); l.allows(parts) {
			return parts
		}
	}
	return cut(size, copyable, func(off int64) Range { return Range{off, sent} })
}

// cut returns the parts that partAt gives, the last one shortened. An empty file has one.
func cut(size int64, copyable []Range, partAt func(off int64) Range) []part {
	var parts []part
	for off := int64(0); off < size || parts == nil; {
		r := between(off, min(partAt(off).End(), size))
		parts = append(parts, part{r, len(parts), covers(copyable, r)})
		off = r.End()
	}
	return parts
}

// fitted puts the ends of parts at the ends of the copyable ranges.
func (l limits) fitted(size, sent int64, copyable []Range) []part {
	copied := l.fit(max(leastCopy, ceilDiv(size, l.count/2+1), min(ceilDiv(size, copiesInFlight), largestCopy)))
	var parts []part
	var pos int64
	for _, r := range copyable {
		if r.Off > pos {
			// A patch that is too short to be a part takes the bytes that follow it along.
			r = between(max(r.Off, pos+l.least), r.End())
		}
		if r.Len >= l.least {
			parts = l.divide(parts, between(pos, r.Off), sent, false)
			parts = l.divide(parts, r, copied, true)
			pos = r.End()
		}
	}
	return l.divide(parts, between(pos, size), sent, false)
}

// divide appends r to parts, in even pieces of about the wanted size.
func (l limits) divide(parts []part, r Range, want int64, copied bool) []part {
	for left := min(ceilDiv(r.Len, want), max(r.Len/l.least, 1)); left > 0; left-- {
		piece := Range{r.Off, r.Len / left}
		parts = append(parts, part{piece, len(parts), copied})
		r = between(piece.End(), r.End())
	}
	return parts
}

func (l limits) allows(parts []part) bool {
	for _, p := range parts {
		if p.Len > l.most {
			return false
		}
	}
	return int64(len(parts)) <= l.count
}

// PartAt returns the part of a stream that holds the byte at off. Parts start small and grow, since the size of
// the file is not known.
func PartAt(caps backend.Caps, off int64) (n int, r Range) {
	return limitsOf(caps).streamPart(func(_, start, size int64) int64 { return (off - start) / size })
}

func partNumbered(caps backend.Caps, n int) Range {
	_, r := limitsOf(caps).streamPart(func(first, _, _ int64) int64 { return int64(n) - first })
	return r
}

// streamPart walks a stream's runs of equal parts. Given the number and offset of a run's first part and their
// size, index says how many parts further on the wanted one would be.
func (l limits) streamPart(index func(first, start, size int64) int64) (int, Range) {
	size, run := l.fit(usualPart), max(l.count/growthSteps, 1)
	if l.equal {
		size = l.fit(equalStreamPart)
	}
	var first, start int64
	for !l.equal && size < l.most && index(first, start, size) >= run {
		first, start, size = first+run, start+run*size, l.fit(2*size)
	}
	i := index(first, start, size)
	return int(first + i), Range{start + i*size, size}
}
