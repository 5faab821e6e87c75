package local

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/mountfs/mountfs/backend"
)

// An openDraft belongs to an upload, which Abort may end at any moment.
type openDraft struct {
	mu     sync.Mutex // held while the draft is in use
	*draft            // nil once it has ended
}

type upload struct {
	store *Store
	id    backend.UploadID
	parts int // guarded by the draft's mu
}

// Begin implements backend.Store.
func (s *Store) Begin(ctx context.Context, t backend.Target) (backend.Upload, error) {
	p, err := s.open(ctx, t.Path)
	if err != nil {
		return nil, s.describe("write", t.Path, err)
	}
	d, err := s.newDraft(p, t)
	if err != nil {
		return nil, errors.Join(s.describe("write", t.Path, err), p.dir.Close())
	}
	id := backend.UploadID{Path: t.Path, Handle: d.name}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.uploads[id] = &openDraft{draft: d}
	return &upload{store: s, id: id}, nil
}

// Abort implements backend.Store.
func (s *Store) Abort(ctx context.Context, id backend.UploadID) error {
	if s.end(id) {
		return nil
	}
	err := s.at(ctx, "abort upload to", id.Path, func(p place) error {
		if !isDraft(id.Handle) || strings.Contains(id.Handle, "/") {
			return unix.EINVAL
		}
		return unix.Unlinkat(p.fd, id.Handle, 0)
	})
	if absent(err) {
		return nil
	}
	return err
}

// end closes an upload, and reports whether it was open.
func (s *Store) end(id backend.UploadID) bool {
	s.mu.Lock()
	d := s.uploads[id]
	delete(s.uploads, id)
	s.mu.Unlock()
	if d == nil {
		return false
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.discard()
	_ = d.dir.Close() // it was only read
	d.draft = nil
	return true
}

// use lends out the draft, unless the upload has ended.
func (u *upload) use(call func(*draft) error) error {
	u.store.mu.Lock()
	d := u.store.uploads[u.id]
	u.store.mu.Unlock()
	err := backend.ErrUploadGone
	if d != nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.draft != nil {
			err = call(d.draft)
		}
	}
	return u.store.describe("write", u.id.Path, err)
}

func (u *upload) ID() backend.UploadID { return u.id }

func (u *upload) WritePart(ctx context.Context, n int, body *io.SectionReader) error {
	return u.use(func(d *draft) error {
		if n != u.parts {
			return unix.EINVAL
		}
		if err := write(ctx, d.file, body); err != nil {
			u.parts = -1 // half a part may be there
			return err
		}
		u.parts++
		// The disk starts now, which leaves little for Commit to wait for. Any error shows there.
		_ = unix.SyncFileRange(int(d.file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE)
		return nil
	})
}

func (u *upload) CopyPart(context.Context, int, backend.Origin, int64, int64) error {
	return errors.ErrUnsupported
}

func (u *upload) Commit(ctx context.Context, parts int, cond backend.Cond) (e backend.Entry, err error) {
	err = u.use(func(d *draft) (err error) {
		if parts != u.parts {
			return unix.EINVAL
		}
		// By its path again: the directory may have been renamed since the upload began.
		e, err = u.store.change(ctx, "publish", u.id.Path, func(p place) error { return d.publish(p, cond) })
		return err
	})
	if err == nil {
		u.store.end(u.id)
	}
	return e, err
}
