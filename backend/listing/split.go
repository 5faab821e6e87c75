package listing

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/mountfs/mountfs/backend"
)

const (
	maxWindow = 32 // pages ahead of the caller within which requests are sent
	slack     = 4  // times the pages that the caller gets through while one is fetched
	maxPieces = 48 // pages held or in flight; the furthest give way to nearer ones
	headStart = 2  // requests that may be wasted before any guess has paid off
)

// A piece is one request, for the page that follows a key.
type piece struct {
	after  string
	cancel context.CancelFunc
	done   bool // the fields below have been handed to the splitter
	took   time.Duration
	span   Span
	err    error
}

// A splitter lists a flat store by guessing where the coming pages start. A request cannot say where to stop,
// so pieces overlap or leave gaps: overlaps are trimmed and gaps get pieces of their own. The guesses decide
// only the speed. Only the caller's goroutine uses it.
type splitter struct {
	ctx      context.Context
	store    backend.Store
	query    backend.Query // After is the last key given to the caller
	arrived  chan *piece
	closed   chan struct{}
	requests sync.WaitGroup

	pieces []*piece // in order of after
	keys   sample
	latest Span    // the furthest full page seen, whose width is the guess for those beyond it
	sent   int     // requests
	taken  float64 // pages' worth of keys given to the caller

	// Moving averages of how long a request takes, and how long the caller is away with a page.
	latency, away time.Duration
	left          time.Time
}

func newSplitter(ctx context.Context, s backend.Store, q backend.Query) *splitter {
	return &splitter{ctx: ctx, store: s, query: q, arrived: make(chan *piece, maxPieces), closed: make(chan struct{})}
}

func (sp *splitter) close() {
	close(sp.closed)
	sp.drop(0, len(sp.pieces))
	sp.requests.Wait()
}

// next returns the span that follows the one before.
func (sp *splitter) next() (Span, error) {
	if !sp.left.IsZero() {
		sp.away += (time.Since(sp.left) - sp.away) / 4
	}
	for {
		for len(sp.arrived) > 0 {
			sp.receive(<-sp.arrived)
		}
		if span, ok, err := sp.take(); ok {
			if err == nil && span.More && sp.sent > 1 {
				sp.plan() // to run while the caller works
			}
			sp.left = time.Now()
			return span, err
		}
		sp.plan()
		sp.receive(<-sp.arrived)
	}
}

func (sp *splitter) receive(p *piece) {
	p.done = true
	if p.err != nil || !p.span.More {
		return
	}
	sp.latency += (p.took - sp.latency) / 2
	sp.keys.add(p.span.Items)
	if !sp.latest.More || p.span.Last() > sp.latest.Last() || sp.latest.Last() <= sp.query.After {
		sp.latest = p.span
	}
}

// take returns the next span, if a piece that has arrived holds it.
func (sp *splitter) take() (span Span, ok bool, err error) {
	at := sp.query.After
	for i := 0; i < len(sp.pieces) && sp.pieces[i].after <= at; i++ {
		p := sp.pieces[i]
		switch {
		case !p.done:
		case p.err != nil:
			return Span{}, true, p.err
		case !p.span.More || p.span.Last() > at:
			span = p.span
			if span.Items = itemsAfter(span.Items, at); span.More {
				sp.query.After = span.Last()
				sp.taken += float64(len(span.Items)) / float64(len(p.span.Items))
			}
			sp.drop(0, i+1)
			return span, true, nil
		default:
			sp.drop(0, i+1) // it ends behind the caller, as must those before it
			i = -1
		}
	}
	return Span{}, false, nil
}

func (sp *splitter) drop(from, to int) {
	for _, p := range sp.pieces[from:to] {
		p.cancel()
	}
	sp.pieces = slices.Delete(sp.pieces, from, to)
}

// spare returns how many more requests keep the total within twice the pages that have been of use.
func (sp *splitter) spare() int {
	useful, reach := sp.taken, sp.query.After
	for _, p := range sp.pieces {
		if p.done && p.err == nil && p.span.More && p.span.Last() > reach {
			useful += float64(len(itemsAfter(p.span.Items, reach))) / float64(len(p.span.Items))
			reach = p.span.Last()
		}
	}
	return int(2*useful) + headStart - sp.sent
}

// window returns how many pages ahead to work. Pages fetched long before a slow caller wants them would be stale.
func (sp *splitter) window() int {
	return int(min(maxWindow, 1+slack*(sp.latency+1)/(sp.away+1)))
}

// plan sends requests for the gaps that are known, nearest first, and then for what lies past the last piece.
func (sp *splitter) plan() {
	spare := sp.spare()
	reach, model, open := sp.query.After, sp.latest, true // open: nothing in flight may extend reach
	for i := 0; i < sp.window(); i++ {
		last := i == len(sp.pieces)
		if open && (last || sp.pieces[i].after > reach) {
			sp.send(i, reach)
			spare--
			i, spare = sp.guess(i, spare, model)
			open = false
			continue
		}
		if last {
			sp.guess(i-1, spare, sp.latest)
			break
		}
		switch p := sp.pieces[i]; {
		case !p.done:
			open = false
		case p.err != nil:
			return
		case !p.span.More:
			sp.drop(i+1, len(sp.pieces))
			return
		case p.span.Last() > reach:
			reach, model, open = p.span.Last(), p.span, true
		}
	}
	if len(sp.pieces) > maxPieces {
		sp.drop(maxPieces, len(sp.pieces))
	}
}

// guess adds pieces as wide as model between piece i and the next. It returns the last one's index, and what is
// left of spare.
func (sp *splitter) guess(i, spare int, model Span) (int, int) {
	if spare <= 0 || i+1 >= sp.window() || !model.More {
		return i, spare
	}
	for after := range sp.keys.strides(model.Items, sp.pieces[i].after) {
		if spare == 0 || i+1 == sp.window() || i+1 < len(sp.pieces) && after >= sp.pieces[i+1].after {
			break
		}
		i, spare = i+1, spare-1
		sp.send(i, after)
	}
	return i, spare
}

func (sp *splitter) send(i int, after string) {
	ctx, cancel := context.WithCancel(sp.ctx)
	p, q := &piece{after: after, cancel: cancel}, sp.query
	q.After = after
	sp.pieces = slices.Insert(sp.pieces, i, p)
	sp.sent++
	sp.requests.Go(func() {
		began := time.Now()
		p.span, p.err = First(ctx, sp.store, q)
		p.took = time.Since(began)
		select {
		case sp.arrived <- p:
		case <-sp.closed:
		}
	})
}
