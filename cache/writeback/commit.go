package writeback

import (
	"fmt"
	"slices"
	"time"

	"github.com/mountfs/mountfs/backend"
)

// change is what one call does to the queue. It is built and committed under one hold of Queue.mu.
type change struct {
	q    *Queue
	uid  uint32
	now  time.Time
	add  []*op
	drop []*op
}

func (q *Queue) beginLocked(uid uint32) *change { return &change{q: q, uid: uid, now: time.Now()} }

// queue adds an op. If it takes over the work of another, that one is dropped.
func (c *change) queue(o, folded *op) *op {
	o.seq, o.uid, o.accepted = c.q.nextSeqLocked(), c.uid, c.now
	o.token = c.q.token(o.seq)
	if folded != nil {
		o.accepted = folded.accepted
		c.drop = append(c.drop, folded)
	}
	c.add = append(c.add, o)
	return o
}

func (q *Queue) token(seq uint64) backend.Token {
	return backend.Token(fmt.Sprintf("%s-%d", q.run, seq))
}

func (c *change) layer(info Info, f *form) *rev { return newLayer(c.q.nextSeqLocked(), info, f) }

// displace returns what a new op on path must expect, given that path now shows current, and the op that the
// new one can take the place of, if any.
func (c *change) displace(path string, current *rev, leaving ...*op) (prior *rev, folded *op) {
	last := c.q.last(path)
	if last != nil && (last.action == put || last.action == remove) && last.rev == current && c.q.foldable(last, leaving...) {
		return last.prior.effective(), last
	}
	return current.effective(), nil
}

// commit writes c to the journal and applies it. After an error nothing has changed.
func (c *change) commit() error {
	var rec record
	for _, o := range c.add {
		if o.rev != nil {
			rec.addRev(o.rev)
		}
		rec.addOp(o)
	}
	for _, o := range c.drop {
		rec.Drop = append(rec.Drop, o.seq)
	}
	if len(c.add)+len(c.drop) == 0 {
		return nil
	}
	if err := c.q.journal.Append(rec.encode()); err != nil {
		for _, o := range c.add {
			o.rev.retain()
			o.rev.release()
		}
		return err
	}
	for _, o := range c.drop {
		c.q.dropLocked(o)
	}
	for _, o := range c.add {
		c.q.addLocked(o)
	}
	wake(c.q.upkeep)
	return nil
}

// addLocked, dropLocked and endLocked are all that changes the queue, in a live call and in recovery alike.
func (q *Queue) addLocked(o *op) {
	o.flat = q.store.Caps(o.path).Flat
	o.independent = o.is(newWrite) && !o.is(markerWrite) && o.from == "" && len(q.at(o.path)) == 0
	if o.rev != nil {
		o.rev.retain()
		o.rev.op = o
		q.chargeLocked(o, o.rev.unsent())
	}
	q.insert(o)
	q.delayLocked(o, o.firstDue(time.Now()))
}

func (q *Queue) dropLocked(o *op) {
	q.unscheduleLocked(o)
	o.phase = finished
	q.delete(o)
	delete(q.refusals, o)
	q.chargeLocked(o, 0)
	if o.rev != nil {
		o.rev.op = nil
		o.rev.release()
	}
	if o.stream != nil {
		o.stream.cancel()
	}
	for _, waiter := range o.waiters {
		if waiter.blocker == o {
			q.delayLocked(waiter, time.Time{})
		}
	}
	o.waiters = nil
	q.progressLocked()
}

// endLocked ends an op that was carried out, leaving stored, or that is void. The deletes that need
// a void op go with it.
func (q *Queue) endLocked(o *op, void bool, stored *backend.Entry) {
	if stored != nil && o.rev != nil {
		o.rev.collapse(&form{stored: stored})
	} else if o.rev != nil {
		o.rev.collapse(&form{void: true, prior: o.prior})
	}
	q.dropLocked(o)
	if void && o.from != "" {
		for _, other := range slices.Clone(q.at(o.from)) {
			if other.needs == o.seq {
				q.dropLocked(other)
			}
		}
	}
}

// amendedLocked records a change to the divert or the token of o, which must be synced before the store sees it.
func (q *Queue) amendedLocked(o *op) {
	q.journal.Note((&record{Amended: &amendRecord{Seq: o.seq, Divert: o.divert, Token: o.token}}).encode())
	o.independent = false
}

// unsent returns how many staged bytes r adds to what earlier ops store.
func (r *rev) unsent() (n int64) {
	for top := r; r != nil && (r == top || r.op == nil); r = r.form.Load().base {
		n += r.form.Load().extents.bytes()
	}
	return n
}

func (q *Queue) chargeLocked(o *op, bytes int64) {
	q.backlog.Add(bytes - o.bytes)
	o.bytes = bytes
}
