package writeback

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"syscall"
	"time"
)

// meterWindow is how many seconds of the store's pace the queue may hold beyond Sizes.Backlog.
const meterWindow = 30

var errBehindRefusals = fmt.Errorf("the queue is full of changes that wait on a refused one (see `mountfs status`): %w", syscall.ENOSPC)

// meter counts the bytes that the store has taken.
type meter struct {
	total   int64
	seconds [meterWindow]struct{ at, bytes int64 }
}

func (m *meter) add(n int64) {
	now := time.Now().Unix()
	s := &m.seconds[now%meterWindow]
	if s.at != now {
		s.at, s.bytes = now, 0
	}
	s.bytes += n
	m.total += n
}

func (m *meter) recent() (n int64) {
	now := time.Now().Unix()
	for _, s := range m.seconds {
		if s.at > now-meterWindow {
			n += s.bytes
		}
	}
	return n
}

// sent notes that the store has n more bytes of o. Those that it copied itself do not count.
func (q *Queue) sent(o *op, n int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if n = min(n, o.bytes); n > 0 {
		q.chargeLocked(o, o.bytes-n)
		q.meter.add(n)
		q.progressLocked()
	}
}

func (q *Queue) progressLocked() {
	q.moves++
	if q.progress != nil {
		close(q.progress)
		q.progress = nil
	}
}

// waitUntil calls done, with q.mu held, now and whenever the queue has moved, until it says so or fails.
func (q *Queue) waitUntil(ctx context.Context, done func() (bool, error)) error {
	for {
		q.mu.Lock()
		ok, err := done()
		if ok || err != nil {
			q.mu.Unlock()
			return err
		}
		if q.progress == nil {
			q.progress = make(chan struct{})
		}
		progress := q.progress
		q.mu.Unlock()
		select {
		case <-progress:
		case <-ctx.Done():
			return ctx.Err()
		case <-q.ctx.Done():
			return errClosed
		}
	}
}

// waitWhile has the queue drain for as long as it is full, and fails if draining cannot help.
func (q *Queue) waitWhile(ctx context.Context, full func() bool) error {
	hurried := false
	return q.waitUntil(ctx, func() (bool, error) {
		if !full() {
			return true, nil
		}
		if !hurried {
			hurried = true
			q.releaseAllLocked()
		}
		if !q.drainingLocked() {
			return false, errBehindRefusals
		}
		return false, nil
	})
}

func (q *Queue) releaseAllLocked() {
	for f := range q.drafts {
		q.hurryLocked(f.held, false)
	}
}

// drainingLocked reports whether the queue will shrink with nobody's help.
func (q *Queue) drainingLocked() bool {
	if q.partsInFlight > 0 {
		return true
	}
	for o := range q.after(anyOp, 0) {
		if !o.refused() && o.phase != blocked {
			return true
		}
	}
	return false
}

func (q *Queue) waitForOps(ctx context.Context, n int) error {
	return q.waitWhile(ctx, func() bool { return q.len() > 0 && q.len()+n > q.maxOps })
}

// waitForBacklog slows a writer, so that little is at risk if the host is lost.
func (q *Queue) waitForBacklog(ctx context.Context) error {
	if q.backlog.Load() <= q.sizes.Backlog {
		return nil
	}
	return q.waitWhile(ctx, func() bool { return q.backlog.Load() > max(q.sizes.Backlog, q.meter.recent()) })
}

// makeRoom returns once space on the state folder's disk may have been freed, or with full if none can be.
// Freed is Queue.freed from before the write that failed.
func (q *Queue) makeRoom(ctx context.Context, freed int64, full error) error {
	for {
		q.mu.Lock()
		files := slices.Collect(maps.Keys(q.drafts))
		moved := q.moves
		q.releaseAllLocked()
		q.mu.Unlock()
		for _, f := range files {
			f.shed()
		}
		if err := q.syncCycle(); err != nil {
			return err
		}
		gained := false
		err := q.waitUntil(ctx, func() (bool, error) {
			if gained = q.freed.Load() != freed; gained || moved != q.moves {
				return true, nil
			}
			if !q.drainingLocked() {
				return false, full
			}
			return false, nil
		})
		if gained || err != nil {
			return err
		}
	}
}
