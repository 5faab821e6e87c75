package writeback

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"syscall"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/listing"
	"github.com/mountfs/mountfs/backend/transfer"
)

// execute carries out o and tells the metadata cache. Ops before it on its paths have ended, so the revs that it
// builds on or replaces are stored or void.
func (q *Queue) execute(ctx context.Context, o *op) (outcome, error) {
	switch o.action {
	case put, move:
		return q.storeFile(ctx, o)
	case remove:
		return q.removeFile(ctx, o)
	case rmdir:
		return outcome{}, q.removeDir(ctx, o.path)
	case keep:
		return outcome{}, q.keepDir(ctx, o.path)
	default:
		e, err := q.storeDir(ctx, o)
		return outcome{stored: &e}, err
	}
}

func (q *Queue) removeFile(ctx context.Context, o *op) (outcome, error) {
	e := o.prior.effective().entry()
	if e == nil {
		return outcome{}, nil
	}
	err := q.store.Remove(ctx, e.Ref, backend.File)
	if errors.Is(err, backend.ErrChanged) || errors.Is(err, syscall.EISDIR) {
		q.meta.Forget(e.Path)
		return outcome{void: true, conflict: true}, nil
	}
	if err == nil {
		q.meta.Removed(e.Path)
	}
	return outcome{}, err
}

func (q *Queue) removeDir(ctx context.Context, path string) error {
	if err := q.abortOrphans(ctx, path); err != nil {
		return err
	}
	err := q.store.Remove(ctx, backend.Ref{Path: path}, backend.Dir)
	switch {
	case errors.Is(err, syscall.ENOTEMPTY), errors.Is(err, syscall.ENOTDIR):
		q.log.Warn("a directory stays, since another writer has put something there", "path", path)
		q.meta.Forget(path)
	case err != nil:
		return err
	case q.hasConflictBeneath(path):
		q.meta.Forget(path)
	default:
		q.meta.Removed(path)
	}
	return nil
}

func (q *Queue) keepDir(ctx context.Context, path string) error {
	page, err := listing.First(ctx, q.store, backend.Query{Dir: path, Limit: 1})
	if err != nil || len(page.Items) > 0 {
		return err
	}
	e, err := q.store.Mkdir(ctx, path, nil)
	if err == nil {
		q.meta.Stored(e)
	}
	return err
}

func (q *Queue) storeDir(ctx context.Context, o *op) (e backend.Entry, err error) {
	attrs, own, err := q.dirAttrs(ctx, o)
	if err != nil {
		return e, err
	}
	err = q.withParents(ctx, o.path, func() (err error) {
		e, err = transfer.Mkdir(ctx, q.store, own, o.path, attrs)
		return err
	})
	switch {
	case err != nil:
	case o.action == mkdir && !o.unsure:
		q.meta.Created(e)
	default:
		q.meta.Stored(e)
	}
	return e, err
}

// dirAttrs returns the attributes to write for o. A flat store replaces them all, so it is asked for the
// directory's own object, which is returned too.
func (q *Queue) dirAttrs(ctx context.Context, o *op) (*backend.Attrs, backend.Entry, error) {
	ours, source := o.rev.attrs, o.path
	if origin := o.rev.origin(); o.action == mkdir && ours == nil && origin != nil {
		source = origin.Path
	} else if o.action == mkdir || !o.flat {
		return withoutEmptyXattrs(ours), backend.Entry{}, nil
	}
	e, err := q.store.Stat(ctx, source, backend.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, e, err
	}
	theirs := e.Attrs
	if theirs == nil || o.action == mkdir {
		return cmp.Or(ours, theirs), e, nil
	}
	marked := theirs.Has&backend.FieldMode != 0
	merged := ours.Over(*theirs)
	if o.action == mark && marked {
		return nil, e, nil
	}
	if merged.Xattrs == nil {
		merged.Xattrs = theirs.Xattrs
	}
	if marked {
		merged.Since = theirs.Since
	}
	return &merged, e, nil
}

// withParents calls write again, after making the directories above path, if another client has removed them.
func (q *Queue) withParents(ctx context.Context, path string, write func() error) error {
	err := write()
	if dir := backend.Parent(path); errors.Is(err, fs.ErrNotExist) && dir != path && !q.store.Caps(path).Flat {
		made := q.withParents(ctx, dir, func() error {
			_, err := q.store.Mkdir(ctx, dir, nil)
			return err
		})
		if made != nil {
			return made
		}
		q.meta.Forget(dir)
		return write()
	}
	return err
}

// withoutEmptyXattrs spares a store the work of clearing the attributes of a new entry.
func withoutEmptyXattrs(a *backend.Attrs) *backend.Attrs {
	if a == nil || a.Xattrs == nil || len(a.Xattrs) > 0 {
		return a
	}
	bare := *a
	bare.Xattrs = nil
	return &bare
}
