package writeback

import (
	"strings"
	"time"

	"github.com/tidwall/btree"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/cache/meta"
)

// An op waits a little before it starts, so that the calls that follow can fold into it.
const (
	quiet          = 20 * time.Millisecond
	quietDelete    = 100 * time.Millisecond // mv and tar unlink a file just before they make it again
	quietTemporary = 2 * time.Second        // for a name that is about to be renamed
	quietKeep      = time.Second            // rm -r removes the directory next
	longestDelay   = 5 * time.Second        // however often it is folded
	longestHold    = 4 * time.Minute        // by a file that stays open
)

// removesInFlight is high because a store gathers deletes into batches.
const removesInFlight = 2048

// schedule holds the ops that are delayed or ready. A blocked op is among its blocker's waiters.
type schedule struct {
	timers     *btree.BTreeG[*op]
	lanes      map[laneKey]*lane
	refusals   map[*op]struct{}
	journalSeq uint64 // the records of ops up to this one are synced
}

// A lane limits the ops in flight, so that a slow store holds up no other.
type lane struct {
	ready *btree.BTreeG[*op]
	free  int
}

type laneKey struct {
	root    string
	deletes bool
}

func newOpTree(less func(a, b *op) bool) *btree.BTreeG[*op] {
	return btree.NewBTreeGOptions(less, btree.Options{NoLocks: true})
}

func newSchedule() schedule {
	return schedule{
		timers: newOpTree(func(a, b *op) bool { return a.due.Before(b.due) || a.due.Equal(b.due) && a.seq < b.seq }),
		lanes:  map[laneKey]*lane{}, refusals: map[*op]struct{}{},
	}
}

func (q *Queue) laneLocked(o *op) *lane {
	caps := q.store.Caps(o.path)
	key := laneKey{caps.Root, caps.Flat && o.is(deletion)}
	l := q.lanes[key]
	if l == nil {
		l = &lane{free: max(caps.Concurrency, 1)}
		if key.deletes {
			l.free = removesInFlight
		}
		l.ready = newOpTree(func(a, b *op) bool { return a.urgent && !b.urgent || a.urgent == b.urgent && a.seq < b.seq })
		q.lanes[key] = l
	}
	return l
}

// isTemporary reports whether tools give a file such a name only until it is whole.
func isTemporary(path string) bool {
	_, name := backend.Split(path)
	for _, suffix := range [...]string{"._COPYING_", ".tmp", ".lock", ".part", ".partial", "~"} {
		if strings.HasSuffix(name, suffix) {
			return true
		}
	}
	return strings.HasPrefix(name, ".") || strings.HasPrefix(name, "tmp") || strings.HasPrefix(name, "sed") && len(name) == len("sedXXXXXX")
}

func (o *op) firstDue(now time.Time) time.Time {
	wait, latest := quiet, o.accepted.Add(longestDelay)
	switch {
	case o.held:
		return o.accepted.Add(longestHold)
	case o.action == mark:
		return now
	case o.action == keep:
		return now.Add(quietKeep)
	case o.action == remove && o.needs == 0:
		wait = quietDelete
	case o.action == put && o.from == "" && isTemporary(o.path), o.is(write) && meta.IsAttempt(o.path):
		wait = quietTemporary
	}
	if due := now.Add(wait); due.Before(latest) {
		return due
	}
	return latest
}

func (q *Queue) unscheduleLocked(o *op) {
	switch o.phase {
	case delayed:
		q.timers.Delete(o)
	case ready:
		q.laneLocked(o).ready.Delete(o)
	}
	o.phase, o.blocker = unqueued, nil
}

// delayLocked has the dispatcher look at o, which is not running, at due.
func (q *Queue) delayLocked(o *op, due time.Time) {
	q.unscheduleLocked(o)
	o.phase, o.due = delayed, due
	q.timers.Set(o)
	if first, _ := q.timers.Min(); first == o {
		wake(q.dispatch)
	}
}

// holdLocked keeps o from starting while a file is open, unless another op or a caller comes to wait for it.
func (q *Queue) holdLocked(o *op) bool {
	if o.phase != delayed || o.started || o.urgent || len(o.waiters) > 0 {
		return false
	}
	o.held = true
	q.delayLocked(o, o.firstDue(time.Now()))
	return true
}

func (q *Queue) releaseLocked(o *op) {
	if o != nil && o.held {
		if o.held = false; o.phase == delayed {
			q.delayLocked(o, o.firstDue(time.Now()))
		}
	}
}

// hurryLocked cuts short the delay of o. If urgent, o and what it waits for also go first.
func (q *Queue) hurryLocked(o *op, urgent bool) {
	for o != nil && o.phase != finished {
		o.held = false
		if o.phase == delayed && o.failure == nil || o.phase == ready && urgent && !o.urgent {
			q.delayLocked(o, time.Time{})
		}
		if !urgent || o.urgent {
			return
		}
		o.urgent = true
		o = o.blocker
	}
}

// examineLocked moves an op whose time has come behind its blocker, or into its lane.
func (q *Queue) examineLocked(o *op) {
	q.unscheduleLocked(o)
	o.held = false
	blocker := q.blockerOf(o)
	if blocker == nil {
		o.phase = ready
		q.laneLocked(o).ready.Set(o)
		return
	}
	o.phase, o.blocker = blocked, blocker
	blocker.waiters = append(blocker.waiters, o)
	if o.urgent || !o.action.incidental() {
		q.hurryLocked(blocker, o.urgent)
	}
	if o.urgent && blocker.failure != nil {
		q.progressLocked()
	}
}

// nextBatch returns the ops to start now, whether the journal must be synced first, and when to look again.
func (q *Queue) nextBatch() (batch []*op, syncFirst bool, again <-chan time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	for o, ok := q.timers.Min(); ok; o, ok = q.timers.Min() {
		if o.due.After(now) {
			// Ops that fall due close together share one sync.
			again = time.After(max(o.due.Sub(now), 2*time.Millisecond))
			break
		}
		q.examineLocked(o)
	}
	for _, l := range q.lanes {
		for ; l.free > 0 && l.ready.Len() > 0; l.free-- {
			o, _ := l.ready.PopMin()
			o.phase, o.started = running, true
			batch = append(batch, o)
			syncFirst = syncFirst || !o.independent || o.seq > q.journalSeq
		}
	}
	if syncFirst {
		q.journalSeq = q.lastSeq
	}
	return batch, syncFirst, again
}

func (q *Queue) dispatchLoop() {
	for q.ctx.Err() == nil {
		batch, syncFirst, again := q.nextBatch()
		if syncFirst {
			// With a journal that cannot be synced, the store is the safest place there is.
			if err := q.journal.Sync(); err != nil {
				wake(q.upkeep)
			}
		}
		for _, o := range batch {
			q.workers.Go(func() { q.attempt(o) })
		}
		select {
		case <-q.dispatch:
		case <-again:
		case <-q.ctx.Done():
		}
	}
}
