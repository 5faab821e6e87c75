package memory

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"strconv"

	"github.com/mountfs/mountfs/backend"
)

type upload struct {
	store  *Store
	id     backend.UploadID
	target backend.Target
	parts  map[int][]byte // guarded by store.mu
}

// Begin implements backend.Store.
func (s *Store) Begin(ctx context.Context, t backend.Target) (backend.Upload, error) {
	u := &upload{store: s, target: t, parts: map[int][]byte{}}
	err := s.do(ctx, Call{Op: Begin, Path: t.Path}, func() error {
		if err := s.needDirLocked(backend.Parent(t.Path)); err != nil {
			return err
		}
		u.target = s.inheritLocked(t)
		s.serial++
		u.id = backend.UploadID{Path: t.Path, Handle: strconv.Itoa(s.serial)}
		s.uploads[u.id] = u
		return nil
	})
	if err != nil {
		return nil, err
	}
	return u, nil
}

// Abort implements backend.Store.
func (s *Store) Abort(ctx context.Context, id backend.UploadID) error {
	return s.do(ctx, Call{Op: Abort, Path: id.Path}, func() error {
		delete(s.uploads, id)
		return nil
	})
}

func (u *upload) ID() backend.UploadID { return u.id }

func (u *upload) WritePart(ctx context.Context, n int, body *io.SectionReader) error {
	data, err := readBody(body)
	if err != nil {
		return err
	}
	return u.store.do(ctx, Call{Op: WritePart, Path: u.id.Path, Len: body.Size()}, func() error {
		return u.setLocked(n, data)
	})
}

func (u *upload) CopyPart(ctx context.Context, n int, src backend.Origin, off, size int64) error {
	return u.store.do(ctx, Call{Op: CopyPart, Path: u.id.Path, From: src.Path, Off: off, Len: size}, func() error {
		if _, err := u.store.originLocked(src); err != nil {
			return err
		}
		data, err := u.store.rangeLocked(backend.Ref{Path: src.Path, Version: src.Version}, off, size)
		if err != nil {
			return err
		}
		return u.setLocked(n, data)
	})
}

func (u *upload) setLocked(n int, data []byte) error {
	switch caps := u.store.caps; {
	case u.store.uploads[u.id] == nil:
		return backend.ErrUploadGone
	case n < 0 || n >= caps.MaxParts || int64(len(data)) > caps.MaxPart:
		return fmt.Errorf("part %d of %d bytes is past the limits: %w", n, len(data), fs.ErrInvalid)
	case caps.OrderedParts && n != len(u.parts):
		return fmt.Errorf("part %d follows %d parts: %w", n, len(u.parts), fs.ErrInvalid)
	}
	u.parts[n] = data
	return nil
}

func (u *upload) Commit(ctx context.Context, parts int, cond backend.Cond) (backend.Entry, error) {
	s := u.store
	return s.describe(ctx, Call{Op: Commit, Path: u.id.Path}, func() (backend.Entry, error) {
		if s.uploads[u.id] == nil {
			return backend.Entry{}, backend.ErrUploadGone
		}
		data, err := u.joinLocked(parts)
		if err != nil {
			return backend.Entry{}, err
		}
		t := u.target
		t.If = cond
		e, err := s.publishLocked(t, data, parts)
		if err == nil {
			delete(s.uploads, u.id)
		}
		return e, err
	})
}

// joinLocked returns the first parts as one, if they keep the store's rules.
func (u *upload) joinLocked(parts int) ([]byte, error) {
	caps := u.store.caps
	if caps.Flat && parts == 0 || caps.OrderedParts && parts != len(u.parts) {
		return nil, fmt.Errorf("cannot commit %d of %d parts: %w", parts, len(u.parts), fs.ErrInvalid)
	}
	var data []byte
	for n := range parts {
		part, ok := u.parts[n]
		last := n == parts-1
		switch {
		case !ok:
			return nil, fmt.Errorf("part %d is missing: %w", n, fs.ErrInvalid)
		case !last && int64(len(part)) < caps.MinPart:
			return nil, fmt.Errorf("part %d is too small: %w", n, fs.ErrInvalid)
		case caps.EqualParts && (len(part) > len(u.parts[0]) || !last && len(part) < len(u.parts[0])):
			return nil, fmt.Errorf("part %d differs in size: %w", n, fs.ErrInvalid)
		}
		data = append(data, part...)
	}
	return data, nil
}
