package writeback

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"syscall"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/transfer"
)

var errUploadLost = errors.New("the upload of a file that does not fit the state folder has failed")

// storeFile carries out a put or a move.
func (q *Queue) storeFile(ctx context.Context, o *op) (outcome, error) {
	c := o.rev.content()
	if o.divert == "" {
		t := backend.Target{Path: o.path, If: backend.Absent()}
		if prior := o.prior.effective().entry(); prior != nil {
			// After a conflict the prior rev is at another path, and this one follows it there.
			t.Path, t.If = prior.Path, backend.Is(prior.Version)
		}
		e, err := q.send(ctx, o, c, t)
		if errors.Is(err, errUploadLost) {
			return outcome{void: true, lost: err}, nil
		}
		if !errors.Is(err, backend.ErrChanged) && !errors.Is(err, transfer.ErrSourceChanged) && !errors.Is(err, syscall.EISDIR) {
			out := outcome{stored: &e, conflict: t.Path != o.path && !q.hasConflictAt(t.Path), savedAs: t.Path}
			return out, err
		}
		if out, ended, err := q.divert(ctx, o, c, t, err); ended || err != nil {
			return out, err
		}
	}
	return q.storeDiverted(ctx, o, c)
}

// send stores the rev of o, whose bytes are c, at t.
func (q *Queue) send(ctx context.Context, o *op, c content, t backend.Target) (e backend.Entry, err error) {
	source := transfer.Local(&stagedReader{extents: c.extents}, c.hi)
	origin := o.rev.origin()
	if len(c.extents) == 0 && origin != nil && origin.Size == c.hi && c.hi == 0 {
		c.base = origin // an empty file is copied or moved like any other
	}
	if c.lost || o.action == move && origin == nil {
		return e, transfer.ErrSourceChanged
	}
	if c.base != nil {
		source.From, source.Base, source.Patches = q.store, *c.base, c.patches()
	} else if o.flat && origin != nil && c.hi > 0 {
		t.Like = new(backend.OriginOf(q.store, *origin)) // see draft.edits
	}
	t.Kind, t.Token = o.rev.kind, o.token
	if t.Attrs, err = q.fileAttrs(ctx, o, source, t); err != nil {
		return e, err
	}
	err = q.withParents(ctx, t.Path, func() (err error) {
		if o.action == move {
			e, err = q.mover.Move(ctx, q.store, *origin, t, o.unsure)
		} else {
			e, err = q.upload(ctx, o, transfer.Job{To: q.store, Target: t, Source: source, Unsure: o.unsure})
		}
		return err
	})
	if err != nil {
		return e, err
	}
	if o.action == move {
		q.meta.Removed(origin.Path)
	}
	if backend.IsMarker(t.Path) {
		q.meta.Forget(backend.Parent(t.Path)) // other hosts wrote parts of what it commits
	}
	q.meta.Stored(e)
	return e, nil
}

// upload sends a job, through the stream that o's file began if that is still of use.
func (q *Queue) upload(ctx context.Context, o *op, job transfer.Job) (e backend.Entry, err error) {
	job.Progress = func(n int64) { q.sent(o, n) }
	if s := o.stream; s != nil {
		e, err = s.finish(ctx, job)
		if !errors.Is(err, backend.ErrUploadGone) {
			return e, err
		}
		if o.shed {
			return e, fmt.Errorf("%w: write it again (%s)", errUploadLost, err.Error())
		}
	}
	var begun []backend.UploadID
	job.Begun = func(id backend.UploadID) error {
		begun = append(begun, id)
		return q.uploadBegun(id)
	}
	e, err = q.mover.Send(ctx, job)
	for i, id := range begun {
		q.uploadEnded(id, err == nil && i == len(begun)-1)
	}
	return e, err
}

// fileAttrs returns the attributes to write for o. Nil keeps those of the source.
func (q *Queue) fileAttrs(ctx context.Context, o *op, source transfer.Source, t backend.Target) (*backend.Attrs, error) {
	ours, base := o.rev.attrs, source.Base
	if t.If.Absent {
		ours = withoutEmptyXattrs(ours)
	}
	sameBytes := source.From != nil && len(source.Patches) == 0 && source.Size == base.Size
	// An edit keeps the attributes that a listing did not show.
	if origin := o.rev.origin(); !sameBytes && o.flat && origin != nil && origin.Attrs == nil && ours != nil {
		base = *origin
	} else if !sameBytes {
		return ours, nil
	}
	if q.store.Caps(base.Path).Root != q.store.Caps(t.Path).Root {
		return ours, nil
	}
	if ours == nil || transfer.Carries(q.store.Caps(base.Path), base, ours) && base.Path != t.Path {
		return nil, nil
	}
	if !o.flat {
		return ours, nil
	}
	// A change of attributes keeps the version, so no condition would notice another writer's.
	fresh, err := q.store.Stat(ctx, base.Path, backend.File)
	if errors.Is(err, fs.ErrNotExist) || err == nil && (fresh.Version != base.Version || fresh.Attrs == nil) {
		return ours, nil
	}
	if err != nil {
		return nil, err
	}
	return mergeAttrs(base, ours, fresh.Attrs), nil
}

// CheckXattrs says why the object that f is made from has no room for these user attributes, if so.
func (f *File) CheckXattrs(ctx context.Context, xattrs map[string][]byte) error {
	f.mu.Lock()
	origin, store := f.rev.origin(), f.q.store
	f.mu.Unlock()
	if origin == nil || origin.Kind == backend.Dir || !store.Caps(origin.Path).Flat {
		return nil
	}
	e, err := store.Stat(ctx, origin.Path, backend.File)
	if errors.Is(err, fs.ErrNotExist) { // it has moved meanwhile, or its write will find the conflict
		return nil
	}
	if err != nil {
		return err
	}
	e.Attrs = mergeAttrs(*origin, &backend.Attrs{Xattrs: xattrs}, new(e.Attrs.Over(backend.Attrs{})))
	return store.Validate(e)
}

// mergeAttrs returns theirs, with the changes that ours makes to what was seen of an entry.
func mergeAttrs(e backend.Entry, ours, theirs *backend.Attrs) *backend.Attrs {
	seen := e.Attrs.Over(backend.Attrs{Has: backend.FieldMtime, Mtime: e.Modified})
	changed := *ours
	for field, same := range map[backend.Field]bool{
		backend.FieldMode: ours.Mode == seen.Mode, backend.FieldUID: ours.UID == seen.UID,
		backend.FieldGID: ours.GID == seen.GID, backend.FieldMtime: ours.Mtime.Equal(seen.Mtime),
	} {
		if same && seen.Has&theirs.Has&field != 0 {
			changed.Has &^= field
		}
	}
	merged := changed.Over(*theirs)
	merged.Xattrs = map[string][]byte{}
	maps.Copy(merged.Xattrs, theirs.Xattrs)
	for name := range seen.Xattrs {
		if _, kept := ours.Xattrs[name]; !kept {
			delete(merged.Xattrs, name)
		}
	}
	for name, value := range ours.Xattrs {
		if before, had := seen.Xattrs[name]; !had || string(before) != string(value) {
			merged.Xattrs[name] = value
		}
	}
	return &merged
}
