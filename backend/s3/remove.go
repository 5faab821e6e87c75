package s3

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net/http"
	"syscall"

	"github.com/mountfs/mountfs/backend"
)

// Remove implements backend.Store. Concurrent calls share requests.
func (s *Store) Remove(ctx context.Context, r backend.Ref, kind backend.Kind) error {
	key, ok := s.objectKey(r.Path, kind)
	switch {
	case !ok:
		return nil
	case kind == backend.Dir:
		return s.failed("remove", r.Path, s.removeMarkers(ctx, r.Path))
	}
	return s.failed("remove", r.Path, s.remove(ctx, key, r.Version))
}

func (s *Store) removeMarkers(ctx context.Context, path string) error {
	old := make(chan error, 1)
	go func() { old <- s.removeFolderMarker(ctx, path) }()
	err := s.remove(ctx, s.dirKey(path), "")
	if errors.Is(err, syscall.ENOTEMPTY) { // from a server on which the marker is a real directory
		err = nil
	}
	return cmp.Or(err, <-old)
}

// removeFolderMarker looks first: in a bucket with versions, deleting a key that never was leaves a delete marker.
func (s *Store) removeFolderMarker(ctx context.Context, path string) error {
	key := s.key(path) + folderSuffix
	if path == "" || !legal(key) { // the root's lies outside the prefix
		return nil
	}
	_, err := s.head(ctx, key)
	switch {
	case err == nil:
		return s.remove(ctx, key, "")
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENAMETOOLONG):
		return nil
	}
	return err
}

// remove deletes key if it is at version v, or v is empty.
func (s *Store) remove(ctx context.Context, key string, v backend.Version) error {
	w := write{key: key, cond: backend.Cond{Version: v, Any: v == ""}, cheap: true, removes: true}
	err := errNoBatches
	// Where only a lone delete honours its condition, that is both safer and fewer requests than a look and a batch.
	saferAlone := v != "" && s.batchDeletes.weak() && !s.deletes.weak()
	if !s.refusesBatches.Load() && fitsXML(key) && !saferAlone {
		w.guard = &s.batchDeletes
		w.send = func(cond backend.Cond) error { return s.deleteInBatch(ctx, key, cond.Version) }
		err = s.apply(ctx, w)
	}
	if errors.Is(err, errNoBatches) {
		w.guard = &s.deletes
		w.send = func(cond backend.Cond) error { return s.deleteAlone(ctx, key, cond) }
		err = s.apply(ctx, w)
	}
	if errors.Is(refusalIn(err), backend.ErrChanged) { // which is also what some servers say of a key that is gone
		if _, headErr := s.head(ctx, key); headErr != nil {
			err = headErr
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (s *Store) deleteAlone(ctx context.Context, key string, cond backend.Cond) error {
	_, _, err := s.client.fetch(ctx, &request{method: http.MethodDelete, key: key, header: withCondition(http.Header{}, cond)})
	return err
}
