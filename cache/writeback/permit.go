package writeback

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"time"

	"github.com/mountfs/mountfs/backend"
)

const (
	maxGrants = 1 << 14
	// verdictWait is how long a write waits for a check of rights that a grant higher up makes a formality.
	verdictWait = 2 * time.Second
)

// grant is a right that the store has confirmed.
type grant struct {
	dir    string
	access backend.Access
}

// Intent is a change that a caller is about to make.
type Intent struct {
	Path    string
	Access  backend.Access
	UID     uint32
	DirMode uint32 // that the directory of Path shows, which it keeps if it has to be marked
}

// Permit allows a change. Getting it takes all the waiting, so the change itself takes none.
type Permit struct {
	uid  uint32
	mark *backend.Attrs // for the directory that is written to, if it needs marking
	keep bool           // the directory that is deleted from may have no object of its own
}

// Admit returns the reason, if there is one, why the store would refuse a change.
func (q *Queue) Admit(ctx context.Context, in Intent) (Permit, error) {
	p := Permit{uid: in.UID}
	dir, caps := backend.Parent(in.Path), q.store.Caps(in.Path)
	if caps.ReadOnly || q.store.Caps(dir).ReadOnly && in.Access == backend.Delete {
		return p, syscall.EROFS
	}
	if in.Path == caps.Root {
		dir = in.Path
	}
	if err := q.journal.Err(); err != nil {
		return p, err
	}
	if err := q.waitForOps(ctx, 1); err != nil {
		return p, err
	}
	q.mu.Lock()
	err := q.refusalLocked(in)
	isNew, marked := q.isNew(dir), q.markingLocked(dir)
	q.mu.Unlock()
	if err == nil {
		err = q.checkRight(ctx, in, dir, caps, isNew)
	}
	if err != nil || !caps.Flat {
		return p, err
	}
	if in.Access == backend.Delete {
		v, err := q.Lookup(ctx, dir)
		p.keep = dir != caps.Root && !v.Keyed
		return p, err
	}
	if !marked && !isNew {
		if marked, err = q.meta.Marked(ctx, dir); backend.Transient(err) {
			err = nil // the mark looks for itself
		}
	}
	if !marked {
		p.mark = &backend.Attrs{Has: backend.FieldMode, Mode: in.DirMode, Since: since(caps)}
	}
	return p, err
}

// since returns the store's time, for the mark of a directory.
func since(caps backend.Caps) time.Time { return time.Now().Add(caps.ClockSkew).Truncate(time.Second) }

// markingLocked reports whether the queue is going to leave dir marked.
func (q *Queue) markingLocked(dir string) (marks bool) {
	for _, o := range q.at(dir) {
		hasMode := (o.action == mark || o.action == mkdir) && o.rev.attrs != nil && o.rev.attrs.Has&backend.FieldMode != 0
		marks = hasMode || marks && o.action != rmdir
	}
	return marks
}

// refusalLocked fails a change that would only queue up behind one that the store has refused.
func (q *Queue) refusalLocked(in Intent) error {
	for o := range q.refusals {
		nearby := backend.Parent(o.path) == backend.Parent(in.Path) || backend.Within(in.Path, o.path)
		held := backend.IsMarker(in.Path) || in.Access == backend.Delete && o.is(write) || o.is(markerRemoval)
		cancels := in.Access == backend.Delete && o.path == in.Path && o.action == put && o == q.last(o.path) && q.foldable(o)
		if cancels {
			return nil
		}
		if held || nearby && o.is(deletion) == (in.Access == backend.Delete) {
			if last := q.last(in.Path); in.Access == backend.Write || last == nil || !last.refused() || !q.foldable(last) {
				return fmt.Errorf("an earlier change to %q was refused (see `mountfs status`): %w", o.path, o.failure)
			}
		}
	}
	return nil
}

// checkRight asks the store, unless it has allowed the like before. On a flat store a write covers all beneath
// its directory. A delete covers the whole store, since one that is refused later loses nothing.
func (q *Queue) checkRight(ctx context.Context, in Intent, dir string, caps backend.Caps, isNew bool) error {
	wanted := grant{dir, in.Access}
	if caps.Flat && in.Access == backend.Delete {
		wanted.dir = caps.Root
	}
	if q.granted.Contains(wanted) || isNew && !caps.Flat {
		return nil
	}
	for above := range ancestors(dir) {
		if !caps.Flat || !backend.Within(above, caps.Root) || !q.granted.Contains(grant{above, in.Access}) {
			continue
		}
		if above != caps.Root {
			return nil
		}
		// Policies often set apart the prefixes just below the root, so these are worth a question each.
		bounded, cancel := context.WithTimeout(ctx, verdictWait)
		err := q.store.Check(bounded, in.Path, in.Access)
		cancel()
		if err == nil || ctx.Err() == nil && (bounded.Err() != nil && errors.Is(err, context.DeadlineExceeded) || backend.Transient(err)) {
			q.granted.Add(wanted, struct{}{})
			return nil
		}
		return err
	}
	err := q.store.Check(ctx, in.Path, in.Access)
	if err == nil {
		q.granted.Add(wanted, struct{}{})
	}
	if errors.Is(err, fs.ErrNotExist) && in.Access == backend.Delete {
		return nil // it is still in the queue
	}
	return err
}

// markFor queues the mark that p asks for, on the directory of path.
func (c *change) markFor(p Permit, path string) {
	if dir := backend.Parent(path); p.mark != nil && c.q.store.Caps(dir).Flat && !c.q.markingLocked(dir) {
		c.queue(&op{action: mark, path: dir, rev: c.layer(Info{Kind: backend.Dir, Attrs: p.mark}, &form{})}, nil)
	}
}

// keepFor queues the keep that p asks for, on the directory of path.
func (c *change) keepFor(p Permit, path string) {
	if dir := backend.Parent(path); p.keep {
		c.dropIncidental(dir, keep)
		c.queue(&op{action: keep, path: dir}, nil)
	}
}

func (c *change) dropIncidental(dir string, a action) {
	for _, o := range c.q.at(dir) {
		if o.action == a && !o.started && !o.urgent {
			c.drop = append(c.drop, o)
		}
	}
}
