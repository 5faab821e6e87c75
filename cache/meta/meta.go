// Package meta caches what a store holds: listings, attributes, and which names are absent.
//
// A directory is held as disjoint ranges of keys, each stamped with when it was true: when its request was sent,
// or when the mount reported a change of its own. The invariants are:
//
//   - For each key the newest stamp wins, whatever the order of arrival. So a slow reply never undoes a change.
//   - Eviction keeps that: a directory refuses replies older than a change that it no longer remembers.
//   - A call uses only what was true less than a TTL before the call began.
//   - Requests belong to the cache, not to a caller, and each traces back to a call: there is no timer that sends one.
//   - Guesses are paid for by calls, and most of their allowance by earlier guesses that were used.
package meta

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"sync"
	"time"

	"github.com/mountfs/mountfs/backend"
)

const defaultMemory = 100 << 20

// Options configure a Cache.
type Options struct {
	TTL    time.Duration // how old an answer may be
	Memory int64         // in bytes; 0 means 100 MiB
	Dir    string        // where attributes are kept across restarts; "" keeps none
	Log    *slog.Logger
}

// A stamp is a moment, in nanoseconds since the cache was made.
type stamp int64

// Cache answers lookups and listings for one store. It is safe for concurrent use.
type Cache struct {
	store  backend.Store
	ttl    stamp
	epoch  time.Time
	disk   *attrFile // nil without Options.Dir
	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	// mu guards the fields below and all that they lead to. It is never held across I/O. Unexported methods
	// need it held, except settle and those named run, which are the bodies of requests.
	mu       sync.Mutex
	clock    stamp
	tree     *tree
	records  *records
	stats    map[object]*flight
	scans    []*flight
	maxScans int
	scanCost int64
	ahead    allowance // for guessing at attributes
}

// New returns an empty cache of s. It sends no request.
func New(s backend.Store, o Options) (*Cache, error) {
	if o.TTL < 0 || o.Memory < 0 {
		return nil, fmt.Errorf("metadata cache: TTL (%v) and memory (%d) must not be negative", o.TTL, o.Memory)
	}
	memory := cmp.Or(o.Memory, defaultMemory)
	c := &Cache{
		store:    s,
		ttl:      stamp(o.TTL - o.TTL/1000), // stamps can run a little ahead of a coarse clock
		epoch:    time.Now(),
		tree:     newTree(s, memory-memory/5),
		records:  newRecords(memory / 5),
		stats:    map[object]*flight{},
		maxScans: int(max(2, memory/(3*scanMemory))),
		scanCost: min(scanMemory, memory/5),
	}
	if o.Dir != "" {
		var err error
		if c.disk, err = openAttrFile(o.Dir, cmp.Or(o.Log, slog.Default())); err != nil {
			return nil, err
		}
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c, nil
}

// Close ends the requests in flight and waits for them. It leaves the store open.
func (c *Cache) Close() error {
	c.mu.Lock()
	again := c.ctx.Err() != nil
	c.cancel()
	c.mu.Unlock()
	c.tasks.Wait()
	if c.disk == nil || again {
		return nil
	}
	return c.disk.close()
}

// now returns a stamp later than all before it.
func (c *Cache) now() stamp {
	c.clock = max(c.clock+1, stamp(time.Since(c.epoch)))
	return c.clock
}

// A call is the state of one Lookup, List or Marked.
type call struct {
	began  stamp
	oldest stamp // only what is newer may be used
	asOf   stamp // of the oldest fact that the answer rests on
	cached bool  // false if nothing can be kept for later, so guesses are of no use
	waits  int   // for pages, since the last answer
	noted  bool  // it has been counted towards guessing at attributes
}

func (c *Cache) begin(path string) call {
	now := c.now()
	if c.ttl == 0 || IsStaging(path) && !isJobDir(path) && !IsCommitted(path) {
		return call{began: now, oldest: now}
	}
	return call{began: now, oldest: now - c.ttl, cached: true}
}

func (q *call) rely(on stamp) { q.asOf = min(q.asOf, on) }

// settle runs step under the lock until it has no flight to wait for. It begins q if that is new.
func (c *Cache) settle(ctx context.Context, q *call, path string, step func() *flight) error {
	c.mu.Lock()
	if q.began == 0 {
		*q = c.begin(path)
	}
	for {
		q.asOf = q.began
		f := step()
		if f == nil {
			c.mu.Unlock()
			return nil
		}
		progress := f.progress
		c.mu.Unlock()
		select {
		case <-progress:
		case <-ctx.Done():
			return ctx.Err()
		case <-c.ctx.Done():
		}
		if c.ctx.Err() != nil {
			return fmt.Errorf("metadata cache: %w", fs.ErrClosed)
		}
		c.mu.Lock()
		if err := f.err; err != nil {
			c.mu.Unlock()
			return err
		}
	}
}
