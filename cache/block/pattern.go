package block

import (
	"cmp"
	"context"
	"slices"

	"github.com/mountfs/mountfs/backend"
)

const maxPatterns = 256

// pattern is how the last large file of a directory was read. The files of a table are alike, and so are the
// reads of one query: the footer, and then the same columns.
type pattern struct {
	size    int64
	ranges  []extent // in the order in which they were begun
	whole   bool     // from start to end
	scaled  bool     // offsets have followed the file's size better than they have stayed put
	trusted bool
}

// place returns where one of p's ranges lies in a file of that size.
func (p pattern) place(x extent, size int64) extent {
	switch ratio := float64(size) / float64(p.size); {
	case x.end == p.size:
		return extent{size - x.len(), size}
	case p.scaled:
		return extent{int64(float64(x.off) * ratio), int64(float64(x.end) * ratio)}
	}
	return x
}

// project returns where p expects a file of that size to be read, with margins, up to budget bytes.
func (p pattern) project(size, budget int64) []extent {
	var ranges []extent
	for _, x := range p.ranges {
		var margin int64
		if x.end < p.size {
			margin = min(x.len()/8, max(size-p.size, p.size-size))
		}
		x = p.place(x, size)
		x = extent{x.off - margin, x.end + margin}.paged(size)
		x.end = min(x.end, x.off+budget/pageSize*pageSize)
		if x.len() > 0 {
			ranges, budget = append(ranges, x), budget-x.len()
		}
	}
	return ranges
}

// accuracy returns the share of the bytes that p expected which next did read.
func (p pattern) accuracy(next pattern) float64 {
	var expected, read int64
	for _, x := range p.ranges {
		x = p.place(x, next.size)
		expected += x.len()
		for _, y := range next.ranges {
			read += x.overlap(y)
		}
	}
	return float64(read) / float64(max(1, expected))
}

// learnLocked makes the way in which f was read its directory's pattern.
func (c *Cache) learnLocked(f file, t trace) {
	dir := backend.Parent(f.Path)
	next := pattern{size: f.Size, ranges: t.ranges}
	if !t.random {
		opening := next.ranges[0]
		next.whole = opening.off == 0 && opening.end == next.size
		next.trusted = opening.off == 0 && len(next.ranges) == 1 || opening.end == next.size
	}
	if last, ok := c.patterns.Get(dir); ok && !next.whole && !last.whole {
		last.scaled = false
		fixed := last.accuracy(next)
		last.scaled = true
		scaled := last.accuracy(next)
		next.scaled, next.trusted = scaled > fixed, max(fixed, scaled) >= 0.5
	}
	c.patterns.Add(dir, next)
}

// guessBudget is the most that is fetched of one file because of a pattern.
func (c *Cache) guessBudget() int64 { return c.memory / 8 }

// expectLocked returns where f will be read, if its first read agrees with its directory's pattern.
func (c *Cache) expectLocked(f file, first extent) []extent {
	p, ok := c.patterns.Get(backend.Parent(f.Path))
	if !ok || !p.trusted || p.whole || f.Tier != backend.Hot {
		return nil
	}
	ranges := p.project(f.Size, c.guessBudget())
	if !slices.ContainsFunc(ranges, func(x extent) bool { return x.overlap(first) > 0 }) || len(ranges) == 1 && ranges[0].off == 0 {
		return nil // a file's head alone is no reason to doubt that it will be read whole
	}
	return ranges
}

// Guess is what is worth fetching of a file that has not been opened.
type Guess struct {
	// Bytes and Requests are the most that it costs. They are 0 if it is all in memory, or must not be guessed.
	Bytes, Requests int64

	file   file
	ranges []extent
}

// Predict says what a program that has just read the file last would read first of e: all of a small file, and of
// a large one what was read of its neighbours. It returns false if it cannot tell yet. It sends nothing.
func (c *Cache) Predict(e, last backend.Entry) (Guess, bool) {
	if e.Tier != backend.Hot || e.Size == 0 {
		return Guess{}, true
	}
	g := Guess{file: c.fileOf(e), ranges: []extent{{0, min(e.Size, SmallFile)}}}
	c.mu.Lock()
	defer c.mu.Unlock()
	if e.Size > SmallFile {
		p, known := c.patterns.Get(backend.Parent(e.Path))
		if !known {
			p, known = c.patterns.Get(backend.Parent(last.Path))
		}
		switch {
		case p.whole:
			g.ranges = []extent{extent{0, min(maxRequest, c.guessBudget())}.paged(e.Size)}
		case p.trusted:
			g.ranges = p.project(e.Size, c.guessBudget())
		case known || last.Size > SmallFile:
			return Guess{}, false
		}
	}
	g.ranges = slices.DeleteFunc(g.ranges, func(x extent) bool { return c.table.gap(g.file.key, x).len() == 0 })
	for _, x := range g.ranges {
		g.Bytes += x.len()
		g.Requests += (x.len() + maxRequest - 1) / maxRequest
	}
	return g, true
}

// Prefetch fetches as much of g as there is memory to spare for, and returns when that has arrived or failed.
// If ctx ends first, the fetching goes on.
func (c *Cache) Prefetch(ctx context.Context, g Guess) error {
	var blocks []*block
	c.mu.Lock()
	for _, x := range g.ranges {
		if !c.closed {
			c.loadLocked(g.file, nil, x, 0, unopened)
			blocks = append(blocks, c.table.within(g.file.key, x)...)
		}
	}
	c.mu.Unlock()
	var err error
	for _, b := range blocks {
		err = cmp.Or(err, b.await(ctx, int(b.len())))
	}
	return err
}
