package meta

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/listing"
)

const (
	// lookupPage is the size of a page fetched for one name. It holds most directories whole, and a full page
	// takes a server several times as long.
	lookupPage = 250
	probePage  = 4
	scanMemory = 8 << 20 // what the pages that a scan reads ahead may take
	minLinger  = time.Second
)

// A flight is a request, or for a scan a series of them, that any number of calls may wait for.
type flight struct {
	dir      *directory
	stamp    stamp         // no later than when the last page to arrive, or else the first, was asked for
	progress chan struct{} // closed, and replaced, when something arrives; closed for good at the end
	err      error
	ended    bool
	guessed  bool // a stat that no call had asked for

	lo, hi string // the keys that it may yet bring
	deep   bool   // its keys are those of the whole tree

	// A scan pauses when it has fetched as many pages as it is allowed, and ends if it stays paused.
	pages, allowed int
	resume         chan struct{}
	stop           context.CancelFunc
}

// launch runs request for d, outside the lock.
func (c *Cache) launch(d *directory, lo, hi string, request func(*flight) error) *flight {
	f := &flight{dir: d, stamp: c.now(), progress: make(chan struct{}), lo: lo, hi: hi}
	if c.ctx.Err() != nil {
		return f
	}
	d.flights = append(d.flights, f)
	c.tasks.Go(func() {
		err := request(f)
		c.mu.Lock()
		defer c.mu.Unlock()
		f.err, f.ended = err, true
		close(f.progress)
		if d.flights = remove(d.flights, f); len(d.flights) == 0 {
			d.flights = nil
		}
		c.tree.prune(d)
		c.tree.trim()
	})
	return f
}

func remove(flights []*flight, f *flight) []*flight {
	return slices.DeleteFunc(flights, func(other *flight) bool { return other == f })
}

// join returns a flight that should bring key, and lets it go on. With exact set it must start at key.
func (d *directory) join(key string, oldest stamp, exact bool) *flight {
	from := key
	if !exact && len(d.flights) > 0 {
		from = d.gapStart(key, oldest)
	}
	for _, f := range slices.Backward(d.flights) {
		if !f.deep && f.stamp > max(oldest, d.floor) && from <= f.lo && f.lo <= key && key < f.hi {
			f.allow(f.pages + 1)
			return f
		}
	}
	return nil
}

// allow lets a scan go on until it has fetched that many pages.
func (f *flight) allow(pages int) {
	if pages > f.allowed {
		f.allowed = pages
		select {
		case f.resume <- struct{}{}:
		default:
		}
	}
}

// after returns the Query.After for the keys from lo on, and the start of the range that it yields.
func after(lo string) (after, start string) {
	after, exact := strings.CutSuffix(lo, "\x00")
	if !exact {
		after = listing.Before(lo)
	}
	if after == "" {
		return "", ""
	}
	return after, successor(after)
}

func spanEnd(s listing.Span) string {
	if s.More {
		return successor(s.Last())
	}
	return endOfKeys
}

// fetch asks for the page of d from lo on, which is expected to end by hi. It calls landed, unless nil, with it.
func (c *Cache) fetch(d *directory, lo, hi string, limit int, landed func(*page)) *flight {
	return c.launch(d, lo, hi, func(f *flight) error { return c.runFetch(f, limit, landed) })
}

func (c *Cache) runFetch(f *flight, limit int, landed func(*page)) error {
	from := listed
	if limit == probePage {
		from = probed
	}
	// The first page falls short of lo only where After cannot name the key just before it.
	for at := f.lo; ; limit = 0 {
		q := backend.Query{Dir: f.dir.path, Limit: limit}
		q.After, at = after(at)
		s, err := listing.First(c.ctx, c.store, q)
		if err != nil {
			return err
		}
		p := newPage(at, spanEnd(s), f.stamp, from, s.Items, 0)
		c.mu.Lock()
		if p.lo == "" && from == listed {
			f.dir.large = s.More || len(s.Items) > lookupPage
		}
		c.tree.install(f.dir, p)
		if landed != nil {
			landed(p)
		}
		c.mu.Unlock()
		if at = p.hi; at > f.lo {
			return nil
		}
	}
}

// scan lists d from lo to hi at full speed, as far as it is allowed. It returns nil if too many scans are busy.
func (c *Cache) scan(d *directory, lo, hi string, deep bool, allowed int) *flight {
	if len(c.scans) >= c.maxScans {
		i := slices.IndexFunc(c.scans, func(f *flight) bool { return f.pages >= f.allowed })
		if i < 0 {
			return nil
		}
		c.endScan(c.scans[i])
	}
	ctx, stop := context.WithCancel(c.ctx)
	f := c.launch(d, lo, hi, func(f *flight) error {
		err := c.runScan(ctx, f)
		c.mu.Lock()
		defer c.mu.Unlock()
		if ctx.Err() != nil {
			err = nil // those who waited for it start another
		}
		c.endScan(f)
		return err
	})
	f.deep, f.allowed, f.resume, f.stop = deep, allowed, make(chan struct{}, 1), stop
	c.scans = append(c.scans, f)
	c.tree.used += c.scanCost
	return f
}

func (c *Cache) endScan(f *flight) {
	if slices.Contains(c.scans, f) {
		c.scans = remove(c.scans, f)
		c.tree.used -= c.scanCost
		f.hi, f.ended = "", true
		f.stop()
	}
}

func (c *Cache) runScan(ctx context.Context, f *flight) error {
	c.mu.Lock()
	q, began := backend.Query{Dir: f.dir.path, Deep: f.deep}, f.stamp
	var lo string
	q.After, lo = after(f.lo)
	c.mu.Unlock()
	for s, err := range listing.Pages(ctx, c.store, q) {
		if err != nil {
			return err
		}
		hi, at := spanEnd(s), max(began, stamp(s.Sent.Sub(c.epoch)))
		var pages []placedPage
		if q.Deep {
			pages = divide(nil, q.Dir, s.Items, 0, lo, hi, at)
		} else {
			pages = []placedPage{{q.Dir, newPage(lo, hi, at, listed, s.Items, 0)}}
		}
		c.mu.Lock()
		more := c.advance(f, pages, hi, at)
		c.mu.Unlock()
		if lo = hi; !more || !c.runPause(ctx, f) {
			break
		}
	}
	return nil
}

// advance installs what one page of a scan brought, and reports whether anything is left to fetch.
func (c *Cache) advance(f *flight, pages []placedPage, hi string, at stamp) bool {
	f.pages++
	for _, p := range pages {
		if f.deep {
			p.guess = int32(f.pages)
		}
		c.tree.install(c.tree.open(p.path), p.page)
	}
	c.tree.trim()
	f.lo, f.stamp = max(f.lo, hi), at
	more := hi < f.hi && (f.deep || !f.dir.knownFrom(hi, f.stamp))
	if more {
		close(f.progress)
		f.progress = make(chan struct{})
	} else {
		c.endScan(f)
	}
	return more
}

// runPause waits until f may fetch another page, and reports whether it may.
func (c *Cache) runPause(ctx context.Context, f *flight) bool {
	for idle := false; ; {
		c.mu.Lock()
		allowed := f.pages < f.allowed
		if !allowed && idle {
			c.endScan(f)
		}
		c.mu.Unlock()
		if allowed {
			return true
		}
		select {
		case <-f.resume:
		case <-time.After(min(max(time.Duration(c.ttl), minLinger), time.Minute)):
			idle = true
		case <-ctx.Done():
			return false
		}
	}
}
