package writeback

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/transfer"
)

// Conflict is a change that met another writer's. Theirs has kept the name.
type Conflict struct {
	Path    string
	SavedAs string // where our bytes are; empty if the change had none, as with a delete
	UID     uint32
	At      time.Time
}

func (c Conflict) Error() string {
	if c.SavedAs == "" {
		return fmt.Sprintf("%q was %v, and is left as they made it", c.Path, backend.ErrChanged)
	}
	return fmt.Sprintf("%q was %v: ours is saved as %q", c.Path, backend.ErrChanged, c.SavedAs)
}

func (Conflict) Unwrap() error { return backend.ErrChanged }

// rangesSuffix ends the name of the file that says where the pieces of a saved patch belong.
const rangesSuffix = ".ranges"

func (q *Queue) conflictName(path string) string {
	const nameMax = 255
	dir, name := backend.Split(path)
	suffix := fmt.Sprintf(".conflict-%s-%s", q.host, time.Now().UTC().Format("20060102T150405.000000Z"))
	room := nameMax - len(".") - len(suffix) - len(rangesSuffix)
	for {
		if len(name) > room {
			name = strings.ToValidUTF8(name[:room], "")
		}
		saved := backend.Join(dir, "."+name+suffix)
		if q.store.Validate(backend.Entry{Path: saved + rangesSuffix}) == nil || dir == q.store.Caps(path).Root {
			return saved
		}
		dir = backend.Parent(dir) // the key would be too long
	}
}

// divert decides what becomes of o, which could not be stored at t. Unless that ends it, it has a new target.
func (q *Queue) divert(ctx context.Context, o *op, c content, t backend.Target, cause error) (out outcome, ended bool, err error) {
	q.meta.Forget(t.Path)
	if o.from != "" {
		q.meta.Forget(o.from)
	}
	if o.unsure {
		// A power cut can lose the record of a later change that has landed.
		e, err := q.store.Stat(ctx, t.Path, backend.File)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return out, false, err
		}
		if o.supersededBy(e.Token) {
			return outcome{stored: &e}, true, nil
		}
	}
	inPlace := c.base != nil && c.base.Path == t.Path
	switch {
	case o.exclusive:
		return outcome{void: true, lost: fs.ErrExist}, true, nil
	case o.shed:
		return outcome{void: true, lost: cause}, true, nil
	case len(c.extents) == 0 && (inPlace || errors.Is(cause, transfer.ErrSourceChanged)):
		return outcome{void: true, conflict: true}, true, nil
	}
	q.mu.Lock()
	o.divert = q.conflictName(t.Path)
	q.amendedLocked(o)
	q.mu.Unlock()
	return out, false, q.journal.Sync()
}

// supersededBy reports whether the process that accepted o wrote token, for a later change.
func (o *op) supersededBy(token backend.Token) bool {
	run, digits, _ := strings.Cut(string(token), "-")
	seq, _ := strconv.ParseUint(digits, 10, 64) // another tool's token counts as 0
	return strings.HasPrefix(string(o.token), run+"-") && seq > o.seq
}

// storeDiverted stores the rev of o beside the other writer's file.
func (q *Queue) storeDiverted(ctx context.Context, o *op, c content) (outcome, error) {
	out := outcome{conflict: true, savedAs: o.divert}
	e, err := q.send(ctx, o, c, backend.Target{Path: o.divert, If: backend.Absent()})
	if !errors.Is(err, transfer.ErrSourceChanged) && !errors.Is(err, backend.ErrChanged) {
		out.stored = &e
		return out, err
	}
	if out.void = true; len(c.extents) == 0 {
		out.savedAs = ""
		return out, nil
	}
	return out, q.savePatches(ctx, o, c)
}

// savePatches stores the edited ranges of a file whose other bytes are gone, end to end, and a list of them.
func (q *Queue) savePatches(ctx context.Context, o *op, c content) error {
	var joined extents
	var size int64
	var list bytes.Buffer
	for _, e := range c.extents {
		joined = append(joined, extent{off: size, end: size + e.len(), skip: e.skip, chunk: e.chunk})
		size += e.len()
	}
	fmt.Fprintf(&list, "mountfs ranges 1\nsize %d\n", c.hi)
	for i := 0; i < len(c.extents); i++ {
		off := c.extents[i].off
		for i+1 < len(c.extents) && c.extents[i+1].off == c.extents[i].end {
			i++
		}
		fmt.Fprintf(&list, "%d %d\n", off, c.extents[i].end-off)
	}
	for _, job := range []transfer.Job{
		{Target: backend.Target{Path: o.divert}, Source: transfer.Local(&stagedReader{extents: joined}, size)},
		{Target: backend.Target{Path: o.divert + rangesSuffix}, Source: transfer.Local(bytes.NewReader(list.Bytes()), int64(list.Len()))},
	} {
		job.To, job.Unsure = q.store, o.unsure
		job.Target.If, job.Target.Attrs, job.Target.Token = backend.Absent(), withoutEmptyXattrs(o.rev.attrs), o.token
		err := q.withParents(ctx, job.Target.Path, func() error {
			_, err := q.upload(ctx, o, job)
			return err
		})
		// The name is ours alone, so what holds it is this file from an earlier attempt.
		if err != nil && !errors.Is(err, backend.ErrChanged) {
			return err
		}
		q.meta.Forget(job.Target.Path)
	}
	return nil
}

func (q *Queue) hasConflict(match func(Conflict) bool) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.ContainsFunc(q.conflicts, match)
}

func (q *Queue) hasConflictAt(savedAs string) bool {
	return q.hasConflict(func(c Conflict) bool { return c.SavedAs == savedAs })
}

func (q *Queue) hasConflictBeneath(dir string) bool {
	return q.hasConflict(func(c Conflict) bool { return backend.Within(c.Path, dir) })
}

// reportLocked returns the conflicts that match, which are then forgotten.
func (q *Queue) reportLocked(match func(Conflict) bool) (reported []Conflict) {
	var rec record
	q.conflicts = slices.DeleteFunc(q.conflicts, func(c Conflict) bool {
		if match(c) {
			reported, rec.Reported = append(reported, c), append(rec.Reported, recordConflict(c))
		}
		return match(c)
	})
	if reported != nil {
		q.journal.Note(rec.encode())
	}
	return reported
}
