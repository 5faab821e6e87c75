package s3

import (
	"context"
	"crypto/rand"
	"errors"
	"syscall"
	"time"

	"github.com/mountfs/mountfs/backend"
)

// The bounds on clearing up after a check.
const (
	abortTimeout  = 5 * time.Second
	abortAttempts = 4
)

// Check implements backend.Store. Neither check makes an object, a version or an event on AWS.
func (s *Store) Check(ctx context.Context, path string, access backend.Access) error {
	if access == backend.Delete {
		return s.failed("check the right to delete", path, s.checkDelete(ctx, path))
	}
	if _, ok := s.objectKey(path, backend.File); !ok {
		path = scratchBeside(path)
	}
	u, err := s.Begin(ctx, backend.Target{Path: path})
	if errors.Is(err, syscall.EISDIR) || errors.Is(err, syscall.ENOTDIR) { // the rights were good enough to get that far
		return nil
	}
	if err != nil {
		return err
	}
	// The answer is in, so the caller need not wait for this. Aborting is a right of its own, and may be refused:
	// an upload without parts costs nothing.
	s.errands.Go(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
		defer cancel()
		for range abortAttempts {
			if !backend.Transient(s.Abort(ctx, u.ID())) {
				return
			}
		}
	})
	return nil
}

// checkDelete deletes a key that does not exist, on a condition that keeps a delete marker from being made.
func (s *Store) checkDelete(ctx context.Context, path string) error {
	key := s.key(scratchBeside(path))
	if !legal(key) { // there is no room for a name that nobody has
		return nil
	}
	err := s.deleteAlone(ctx, key, backend.Is(noSuchVersion))
	if rejectsCondition(err) {
		err = s.deleteAlone(ctx, key, backend.Any())
	}
	if conditionFailed(err) {
		return nil
	}
	return err
}

// scratchBeside returns a path in the directory of path that nothing has.
func scratchBeside(path string) string {
	return backend.Join(backend.Parent(path), ".mountfs-check-"+rand.Text())
}
