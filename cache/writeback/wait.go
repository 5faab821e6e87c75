package writeback

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/mountfs/mountfs/backend"
)

// patience is how long a caller without a deadline of its own waits for a store that keeps failing.
const patience = time.Minute

// Wait returns once the last accepted change of f is stored. It does not cancel the change.
func (f *File) Wait(ctx context.Context) error {
	q := f.q
	f.mu.Lock()
	r, path, unlinked := f.rev, f.path, f.unlinked
	f.mu.Unlock()
	err := q.waitFor(ctx, func() []*op {
		ops := []*op{f.last}
		if f.last == nil || f.last.phase == finished && f.last.failure == nil {
			ops = nil
		}
		if !unlinked {
			ops = append(ops, q.at(path)...)
		}
		if f.last != nil && f.last.from != "" {
			ops = append(ops, q.at(f.last.from)...)
		}
		return ops
	}, true)
	if err == nil && r != nil && !unlinked && r.form.Load().void {
		return errVoid
	}
	return err
}

// WaitBeneath returns once all that was accepted at and beneath path is stored.
func (q *Queue) WaitBeneath(ctx context.Context, path string) error {
	return q.waitFor(ctx, func() []*op { return q.within(path) }, true)
}

// waitFor waits for the ops that pick returns under q.mu, and returns the first reason why one is not stored.
func (q *Queue) waitFor(ctx context.Context, pick func() []*op, conflictFails bool) error {
	ops, err := q.drive(ctx, pick)
	if err != nil {
		return err
	}
	q.mu.Lock()
	for _, o := range ops {
		if stuck := o.stuck(); stuck != nil {
			err = fmt.Errorf("%s %q: %w", actionNames[stuck.action], stuck.path, stuck.failure)
			break
		}
		if conflictFails && o.failure != nil && err == nil {
			err = o.failure
		}
	}
	q.mu.Unlock()
	return errors.Join(err, q.settle())
}

// drive hurries ops, and waits until each has ended or is stuck.
func (q *Queue) drive(ctx context.Context, pick func() []*op) ([]*op, error) {
	_, hasDeadline := ctx.Deadline()
	q.mu.Lock()
	ops := pick()
	for _, o := range ops {
		q.hurryLocked(o, true)
		q.retryNowLocked(o.head())
	}
	q.mu.Unlock()

	left := ops
	return ops, q.waitUntil(ctx, func() (bool, error) {
		for ; len(left) > 0; left = left[1:] {
			head := left[0].head()
			givenUp := head.refused() || head.failure != nil && !hasDeadline && time.Since(head.failing) >= patience
			if head.phase != finished && (!givenUp || head.retrying) {
				return false, nil
			}
		}
		return true, nil
	})
}

// head returns the op that o is waiting for in the end, which may be o.
func (o *op) head() *op {
	for o.phase == blocked {
		o = o.blocker
	}
	return o
}

// stuck returns the op whose failure keeps o from being stored, if any.
func (o *op) stuck() *op {
	if head := o.head(); head.phase != finished && head.failure != nil {
		return head
	}
	return nil
}

// settle makes sure that no power cut undoes what a caller is about to be told is stored.
func (q *Queue) settle() error {
	q.mu.Lock()
	idle := q.len() == 0
	q.mu.Unlock()
	if idle {
		return q.journal.Sync()
	}
	return q.syncCycle() // recovery would cut the journal at another file's unsynced data
}

// Report is what a flush leaves to be desired.
type Report struct {
	Unstored  []Change
	Hidden    int // other users' changes that are not stored
	Conflicts []Conflict
	Open      []OpenFile
}

// Flush waits until all that was accepted at and beneath path is stored, or stuck, or ctx ends. By is the user who
// asks. The conflicts that it reports are then forgotten.
func (q *Queue) Flush(ctx context.Context, path string, by uint32) Report {
	ops, _ := q.drive(ctx, func() []*op { return q.within(path) }) // the report says what an error would
	if err := q.abortOrphans(ctx, path); err != nil {
		q.log.Warn("an unfinished upload is not aborted yet", "error", err)
	}
	var r Report
	q.mu.Lock()
	for _, o := range slices.DeleteFunc(ops, func(o *op) bool { return o.phase == finished }) {
		if q.sees(by, o.uid) {
			r.Unstored = append(r.Unstored, o.change())
		} else {
			r.Hidden++
		}
	}
	r.Conflicts = q.reportLocked(func(c Conflict) bool { return backend.Within(c.Path, path) && q.sees(by, c.UID) })
	q.mu.Unlock()
	r.Open = q.openFiles(path, by)
	if err := q.settle(); err != nil {
		q.log.Error("cannot sync the state folder", "error", err)
	}
	return r
}

// Idle reports whether every accepted change is stored, and no file is open for writing.
func (q *Queue) Idle() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.len()+len(q.drafts) == 0
}

// WaitIdle returns once Idle is true. Unlike a flush it hurries nothing.
func (q *Queue) WaitIdle(ctx context.Context) error {
	return q.waitUntil(ctx, func() (bool, error) { return q.len()+len(q.drafts) == 0, nil })
}
