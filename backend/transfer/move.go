package transfer

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"github.com/mountfs/mountfs/backend"
)

// Move renames src, a file or a tree in a store with Caps.Rename, and then applies t.Attrs unless they are nil.
// With unsure set, an earlier attempt may have landed. Its errors are those of Send.
func (m *Mover) Move(ctx context.Context, s backend.Store, src backend.Entry, t backend.Target, unsure bool) (e backend.Entry, err error) {
	bare := t
	bare.Attrs = nil
	for range attempts {
		e, err = s.Rename(ctx, src.Ref, bare)
		if errors.Is(err, syscall.EXDEV) && src.Kind != backend.Dir {
			return m.copyAndRemove(ctx, s, src, t, unsure)
		}
		unsure = unsure || doubtful(err)
		if doubtful(err) || errors.Is(err, backend.ErrChanged) || errors.Is(err, fs.ErrNotExist) {
			e, err = resolveMove(ctx, s, src, t, unsure, err)
		}
		if err == nil {
			unsure = true
			e, err = m.applyAttrs(ctx, s, e, t.Attrs)
		}
		if !doubtful(err) || errors.Is(err, backend.ErrUnavailable) {
			break
		}
	}
	if unsure {
		err = unsettled(err)
	}
	return e, err
}

// copyAndRemove moves a file over a border that its store cannot rename across, such as an encryption zone's.
func (m *Mover) copyAndRemove(ctx context.Context, s backend.Store, src backend.Entry, t backend.Target, unsure bool) (e backend.Entry, err error) {
	attrs := t.Attrs.Over(src.Attrs.Over(backend.Attrs{}))
	if t.Attrs = &attrs; attrs.Xattrs == nil {
		if attrs.Xattrs, err = s.Xattrs(ctx, src.Path); err != nil {
			return e, err
		}
	}
	if e, err = m.Send(ctx, Job{To: s, Target: t, Source: Stored(s, src), Unsure: unsure}); err != nil {
		return e, err
	}
	if err = s.Remove(ctx, src.Ref, src.Kind); errors.Is(err, backend.ErrChanged) {
		return e, nil // the old name has another writer's file by now
	}
	return e, unsettled(err)
}

// resolveMove returns the moved entry if a rename that reported failure, or one before it, did land.
func resolveMove(ctx context.Context, s backend.Store, src backend.Entry, t backend.Target, unsure bool, failure error) (backend.Entry, error) {
	isSource := func(e backend.Entry) bool {
		return e.Kind == src.Kind && (src.Kind == backend.Dir || src.Version == "" || e.Version == src.Version)
	}
	e, err := s.Stat(ctx, src.Path, src.Kind)
	if err == nil && isSource(e) {
		return backend.Entry{}, failure
	}
	if unsure && (err == nil || errors.Is(err, fs.ErrNotExist)) {
		e, err = s.Stat(ctx, t.Path, src.Kind)
		if err == nil && (isSource(e) || e.Size == src.Size && t.Attrs != nil && carriesStamp(s.Caps(t.Path), e, t.Attrs)) {
			return e, nil
		}
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return backend.Entry{}, err
	}
	return backend.Entry{}, fmt.Errorf("move %q: %w", src.Path, ErrSourceChanged)
}
