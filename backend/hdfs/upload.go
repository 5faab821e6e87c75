package hdfs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"

	"github.com/mountfs/mountfs/backend"
)

// upload is a hidden file. Until it is closed it has a client to itself.
type upload struct {
	store  *Store
	target backend.Target
	name   string
	abort  context.CancelFunc // interrupts the writer

	mu     sync.Mutex // guards the fields below
	writer *writer    // nil once the file is closed or abandoned
	closed bool
	parts  int
	size   int64
}

// Begin implements backend.Store.
func (s *Store) Begin(ctx context.Context, t backend.Target) (backend.Upload, error) {
	u := &upload{store: s, target: t, name: hiddenName(t.Path, "")}
	c, err := s.pool.hold(ctx, func(c *client) (err error) {
		u.writer, err = s.create(c, u.hidden(), t)
		return err
	})
	if err != nil {
		return nil, s.failed("begin", t.Path, err)
	}
	u.abort = c.abort
	s.mu.Lock()
	defer s.mu.Unlock()
	s.uploads[u.hidden()] = u
	return u, nil
}

// Abort implements backend.Store.
func (s *Store) Abort(ctx context.Context, id backend.UploadID) error {
	if !isHidden(id.Handle) {
		return nil
	}
	hidden := s.beside(id.Path, id.Handle)
	if u := s.forget(hidden); u != nil {
		u.end()
	}
	err := s.do(ctx, "abort", id.Path, func(c *client) error { return c.remove(hidden) })
	s.setLitter(hidden, backend.Transient(err))
	return err
}

func (s *Store) forget(hidden string) *upload {
	s.mu.Lock()
	defer s.mu.Unlock()
	u := s.uploads[hidden]
	delete(s.uploads, hidden)
	return u
}

func (u *upload) hidden() string { return u.store.beside(u.target.Path, u.name) }

func (u *upload) ID() backend.UploadID { return backend.UploadID{Path: u.target.Path, Handle: u.name} }

func (u *upload) WritePart(ctx context.Context, n int, body *io.SectionReader) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.store.failed("write", u.target.Path, u.stepLocked(ctx, func(*client) error {
		if n != u.parts {
			return refuse(fs.ErrInvalid, "part %d follows %d parts", n, u.parts)
		}
		u.parts, u.size = u.parts+1, u.size+body.Size()
		return u.writer.copy(body)
	}))
}

func (u *upload) CopyPart(context.Context, int, backend.Origin, int64, int64) error {
	return errors.ErrUnsupported
}

func (u *upload) Commit(ctx context.Context, parts int, cond backend.Cond) (backend.Entry, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	s, t := u.store, u.target
	if !u.closed {
		if err := u.stepLocked(ctx, func(*client) error { return u.writer.close() }); err != nil {
			return backend.Entry{}, s.failed("commit", t.Path, err)
		}
		s.forget(u.hidden())
		u.writer.client.close() // not released: an Abort that has just found u may yet interrupt it
		u.writer, u.closed = nil, true
	}
	t.If = cond
	return s.describe(ctx, "commit", t.Path, func(c *client) (*status, error) {
		if parts != u.parts {
			return nil, refuse(fs.ErrInvalid, "cannot commit %d of %d parts", parts, u.parts)
		}
		return s.publish(c, u.hidden(), u.size, t)
	})
}

// stepLocked uses the writer. Its failure is the end of the upload.
func (u *upload) stepLocked(ctx context.Context, step func(*client) error) error {
	if u.writer == nil {
		return backend.ErrUploadGone
	}
	err := u.writer.client.run(ctx, step)
	if err != nil {
		u.abandonLocked()
	}
	if backend.Transient(err) {
		return fmt.Errorf("%w: %s", backend.ErrUploadGone, err.Error())
	}
	return err
}

// end stops the writing, even in the middle of a part.
func (u *upload) end() {
	u.abort()
	u.mu.Lock()
	defer u.mu.Unlock()
	u.abandonLocked()
}

func (u *upload) abandonLocked() {
	if u.writer != nil {
		u.writer.abandon()
		u.writer.client.close()
		u.writer = nil
	}
}
