package daemon

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/mountfs/mountfs/internal/control"
)

const headwayPoll = time.Second

// headway is one look at how the storing goes.
type headway struct {
	pending int
	stored  int64 // grows with every byte that a store takes
	errors  int64
	failing bool
}

func (h headway) with(stores []control.Store) headway {
	for _, s := range stores {
		h.stored += s.BytesWritten
		h.errors += s.Errors
		h.failing = h.failing || s.Problem != ""
	}
	return h
}

// bound returns a context that ends at the limit, with a cause that says so. A store that is only slow never
// stalls: that takes calls that fail.
func bound(parent context.Context, limit control.Limit, look func() headway) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(parent)
	var timeout, poll <-chan time.Time
	if limit.Total > 0 {
		timeout = time.After(limit.Total)
	}
	if limit.Stall > 0 {
		poll = time.Tick(headwayPoll)
	}
	var watching sync.WaitGroup
	watching.Go(func() {
		last, since := look(), time.Now()
		for ctx.Err() == nil {
			select {
			case <-ctx.Done():
			case <-timeout:
				cancel(fmt.Errorf("timed out after %v", limit.Total))
			case <-poll:
				now := look()
				if now.pending < last.pending || now.stored > last.stored {
					last, since = now, time.Now()
				} else if time.Since(since) >= limit.Stall && (now.failing || now.errors > last.errors) {
					cancel(fmt.Errorf("the store has taken nothing for %v", limit.Stall))
				}
				last.pending = now.pending
			}
		}
	})
	return ctx, func() { cancel(nil); watching.Wait() }
}
