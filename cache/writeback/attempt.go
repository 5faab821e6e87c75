package writeback

import (
	"math/rand/v2"
	"time"

	"github.com/mountfs/mountfs/backend"
)

const (
	firstBackoff = 250 * time.Millisecond
	lastBackoff  = 30 * time.Second
)

// outcome is how an op ended.
type outcome struct {
	stored   *backend.Entry // its rev, if it has one and is not void
	void     bool
	conflict bool   // another writer got in its way
	lost     error  // why a write that was never accepted cannot be stored
	savedAs  string // where our bytes went, if there were any
}

// attempt runs o once, and then ends it or sets it up for another try.
func (q *Queue) attempt(o *op) {
	out, err := q.execute(q.ctx, o)
	if err != nil && o.action.incidental() && !backend.Transient(err) && q.ctx.Err() == nil {
		q.log.Warn("left a directory as it was", "action", actionNames[o.action], "path", o.path, "error", err)
		out, err = outcome{void: true}, nil
	}

	q.mu.Lock()
	defer q.mu.Unlock()
	q.laneLocked(o).free++
	wake(q.dispatch)
	switch {
	case err == nil:
		q.finishLocked(o, out)
	case q.ctx.Err() == nil:
		q.retryLocked(o, err)
	}
}

func (q *Queue) finishLocked(o *op, out outcome) {
	rec := record{Ended: []endRecord{{Seq: o.seq, Void: out.void, Stored: recordEntry(out.stored)}}}
	if o.failure = out.lost; out.conflict {
		c := Conflict{Path: o.path, SavedAs: out.savedAs, UID: o.uid, At: time.Unix(0, time.Now().UnixNano())}
		q.conflicts, rec.Conflicts = append(q.conflicts, c), []conflictRecord{recordConflict(c)}
		q.log.Warn("another writer got there first", "action", actionNames[o.action], "path", c.Path, "saved_as", c.SavedAs)
		o.failure = c
	}
	q.journal.Note(rec.encode())
	q.endLocked(o, out.void, out.stored)
	wake(q.upkeep)
}

func (q *Queue) retryLocked(o *op, err error) {
	now := time.Now()
	if o.failure == nil || o.failure.Error() != err.Error() {
		q.log.Error("cannot store a change yet", "action", actionNames[o.action], "path", o.path, "error", err)
	}
	if o.failure == nil {
		o.failing = now
	}
	o.failure, o.retrying = err, false
	o.unsure = o.unsure || backend.Transient(err)
	delete(q.refusals, o)
	if o.refused() {
		q.refusals[o] = struct{}{}
	}
	backoff := min(firstBackoff<<min(o.failures, 16), lastBackoff)
	o.failures++
	q.delayLocked(o, now.Add(backoff/2+rand.N(backoff/2)))
	q.progressLocked()
}

// retryNowLocked ends the backoff of an op that has failed.
func (q *Queue) retryNowLocked(o *op) {
	if o.failure != nil && o.phase != finished {
		if o.retrying = true; o.phase == delayed {
			q.delayLocked(o, time.Time{})
		}
	}
}
