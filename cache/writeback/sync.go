package writeback

import (
	"iter"
	"time"

	"github.com/mountfs/mountfs/cache/writeback/stage"
)

// syncEvery leaves half of the promised second to the cycle before.
const syncEvery = 500 * time.Millisecond

// summaryBatch is how many ops go into one record of a summary.
const summaryBatch = 1000

// syncLoop runs a cycle soon after each change, and sleeps while there are none.
func (q *Queue) syncLoop() {
	for q.await(q.upkeep) && q.sleep(syncEvery) {
		if err := q.syncCycle(); err != nil {
			q.log.Error("cannot sync the state folder", "error", err)
			if q.journal.Err() == nil {
				wake(q.upkeep)
			}
		}
	}
}

func (q *Queue) await(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	case <-q.ctx.Done():
		return false
	}
}

func (q *Queue) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-q.ctx.Done():
		return false
	}
}

// syncCycle makes every change so far outlive a power cut, and then frees the data that none needs.
func (q *Queue) syncCycle() error {
	q.syncing.Lock()
	defer q.syncing.Unlock()
	q.mu.Lock()
	garbage, unsynced, upTo := q.area.Unheld(), q.unsyncedLocked(), q.lastSeq
	q.mu.Unlock()

	if err := q.area.Sync(chunksOf(unsynced)); err != nil {
		q.journal.Break(err) // the kernel may have dropped any page that it failed to write
		return err
	}
	q.mu.Lock()
	if upTo > q.dataSeq {
		q.dataSeq = upTo
		q.journal.Note((&record{DataSeq: upTo}).encode())
	}
	// Records that are folded into a summary can no longer be cut, so all of them must have their data synced.
	var summary [][]byte
	if q.journal.Size() > q.sizes.Journal+2*q.summarySize {
		summary = q.summaryLocked()
		unsynced = q.unsyncedLocked()
		q.journal.Cut()
	}
	q.mu.Unlock()

	if err := q.journal.Sync(); err != nil {
		return err
	}
	if err := q.area.Delete(garbage); err != nil {
		return err
	}
	if !garbage.Empty() {
		q.mu.Lock()
		q.freed.Add(1)
		q.progressLocked()
		q.mu.Unlock()
	}
	if summary == nil {
		return nil
	}
	if err := q.area.Sync(chunksOf(unsynced)); err != nil {
		q.journal.Break(err)
		return err
	}
	err := q.journal.Rewrite(summary)
	q.summarySize = q.journal.Size()
	return err
}

// sealed is the staged data of an op.
type sealed struct {
	rev    *rev
	layers []extents
}

func sealedBy(o *op) sealed {
	s := sealed{rev: o.rev}
	for r := o.rev; r != nil && (r == o.rev || r.op == nil); r = r.form.Load().base {
		s.layers = append(s.layers, r.form.Load().extents)
	}
	return s
}

func (q *Queue) unsyncedLocked() (all []sealed) {
	for o := range q.after(write, q.dataSeq) {
		all = append(all, sealedBy(o))
	}
	return all
}

// chunksOf yields the chunks of each op until it is stored, which often comes sooner than the disk.
func chunksOf(all []sealed) iter.Seq[stage.Chunk] {
	return func(yield func(stage.Chunk) bool) {
		for _, s := range all {
			for _, layer := range s.layers {
				for _, e := range layer {
					if s.rev.entry() == nil && !e.shed() && !yield(e.chunk) {
						return
					}
				}
			}
		}
	}
}

// summaryLocked returns records that add up to the present state, and claim that all its data is synced.
func (q *Queue) summaryLocked() [][]byte {
	head := record{Stores: q.stores, DataSeq: q.lastSeq}
	for id := range q.uploads {
		head.Begun = append(head.Begun, recordUpload(id))
	}
	for _, c := range q.conflicts {
		head.Conflicts = append(head.Conflicts, recordConflict(c))
	}
	records := [][]byte{head.encode()}

	var rec record
	defined := map[*rev]bool{}
	var define func(*rev)
	define = func(r *rev) {
		if r != nil && !defined[r] && r.form.Load().isLayer() {
			defined[r] = true
			define(r.form.Load().base)
			rec.addRev(r)
		}
	}
	for o := range q.after(anyOp, 0) {
		define(o.rev)
		if rec.addOp(o); len(rec.Add) == summaryBatch {
			records, rec = append(records, rec.encode()), record{}
		}
	}
	return append(records, rec.encode())
}
