package resilient

import (
	"container/list"
	"context"
	"errors"
	"sync"

	"github.com/mountfs/mountfs/backend"
)

// A lane is a class of calls with a limit of its own, so that no amount of one class holds up another.
type lane uint8

const (
	lookups lane = iota
	reads
	writes
	removals
	lanes
)

const (
	leastLimit = 2
	// slowestGrowth is the most successes that it takes to raise a limit by one.
	slowestGrowth = 16
)

// A gate bounds the calls in flight. Its limit halves when the store asks to slow down, and grows with success.
type gate struct {
	ceiling int

	mu       sync.Mutex // guards the fields below
	limit    int
	inFlight int
	streak   int       // successes since the limit last changed
	era      pass      // counts the cuts
	waiting  list.List // of chan pass; empty while inFlight < limit
}

// A pass is the era in which a call set out. Only those sent at the present limit can tell that it is too high.
type pass uint64

func (g *gate) enter(ctx context.Context) (pass, error) {
	g.mu.Lock()
	if g.inFlight < g.limit {
		g.inFlight++
		defer g.mu.Unlock()
		return g.era, nil
	}
	admitted := make(chan pass, 1)
	place := g.waiting.PushBack(admitted)
	g.mu.Unlock()

	select {
	case p := <-admitted:
		return p, nil
	case <-ctx.Done():
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(admitted) > 0 {
		g.releaseLocked()
	} else {
		g.waiting.Remove(place)
	}
	return 0, ctx.Err()
}

func (g *gate) leave(p pass, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case p == g.era && errors.Is(err, backend.ErrSlowDown):
		g.limit, g.streak = max(min(g.limit, g.inFlight)/2, leastLimit), 0
		g.era++
	case g.limit < g.ceiling && !faulty(err):
		if g.streak++; g.streak >= min(g.limit, slowestGrowth) {
			g.limit, g.streak = g.limit+1, 0
		}
	}
	g.releaseLocked()
}

func (g *gate) releaseLocked() {
	for g.inFlight--; g.inFlight < g.limit && g.waiting.Len() > 0; g.inFlight++ {
		g.waiting.Remove(g.waiting.Front()).(chan pass) <- g.era
	}
}
