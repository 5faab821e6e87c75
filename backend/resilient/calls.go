package resilient

import (
	"context"
	"io"

	"github.com/mountfs/mountfs/backend"
)

// Caps implements backend.Store.
func (s *Store) Caps(path string) backend.Caps { return s.inner.Caps(path) }

// Locate implements backend.Store.
func (s *Store) Locate(path string) backend.Address { return s.inner.Locate(path) }

// Validate implements backend.Store.
func (s *Store) Validate(e backend.Entry) error { return s.inner.Validate(e) }

// Close implements backend.Store.
func (s *Store) Close() error { return s.inner.Close() }

// Check implements backend.Store.
func (s *Store) Check(ctx context.Context, path string, access backend.Access) error {
	return s.do(ctx, check, always, func() error { return s.inner.Check(ctx, path, access) })
}

// Space implements backend.Store.
func (s *Store) Space(ctx context.Context, path string) (backend.Space, error) {
	return fetch(ctx, s, space, always, func() (backend.Space, error) { return s.inner.Space(ctx, path) })
}

// Stat implements backend.Store.
func (s *Store) Stat(ctx context.Context, path string, kind backend.Kind) (backend.Entry, error) {
	return fetch(ctx, s, stat, always, func() (backend.Entry, error) { return s.inner.Stat(ctx, path, kind) })
}

// Xattrs implements backend.Store.
func (s *Store) Xattrs(ctx context.Context, path string) (map[string][]byte, error) {
	return fetch(ctx, s, xattrs, always, func() (map[string][]byte, error) { return s.inner.Xattrs(ctx, path) })
}

// send is do for a call with a body. The body is paid for beforehand: a store may read it more than once, and
// a server drops a request that trickles.
func (s *Store) send(ctx context.Context, k kind, p policy, body *io.SectionReader, call func(*io.SectionReader) error) error {
	if err := s.bandwidth.pay(ctx, up, body.Size()); err != nil {
		return err
	}
	// Each attempt has an offset of its own, as an abandoned one may still be reading.
	err := s.do(ctx, k, p, func() error { return call(io.NewSectionReader(body, 0, body.Size())) })
	if err == nil {
		s.meter.bytes[up].Add(body.Size())
	}
	return err
}

// Put implements backend.Store.
func (s *Store) Put(ctx context.Context, t backend.Target, body *io.SectionReader) (e backend.Entry, err error) {
	p := ifUnapplied
	if t.If.Any {
		p = always
	}
	err = s.send(ctx, put, p, body, func(body *io.SectionReader) (err error) {
		e, err = s.inner.Put(ctx, t, body)
		return err
	})
	return e, err
}

// Append implements backend.Store.
func (s *Store) Append(ctx context.Context, base backend.Entry, body *io.SectionReader, attrs *backend.Attrs) (backend.Entry, error) {
	e, err := fetch(ctx, s, appendTo, always, func() (backend.Entry, error) {
		return s.inner.Append(ctx, base, io.NewSectionReader(pacedBody{ctx, s.bandwidth, body}, 0, body.Size()), attrs)
	})
	if err == nil {
		s.meter.bytes[up].Add(body.Size())
	}
	return e, err
}

// Copy implements backend.Store.
func (s *Store) Copy(ctx context.Context, src backend.Origin, t backend.Target) (backend.Entry, error) {
	return fetch(ctx, s, copyFile, ifUnapplied, func() (backend.Entry, error) { return s.inner.Copy(ctx, src, t) })
}

// Rename implements backend.Store.
func (s *Store) Rename(ctx context.Context, src backend.Ref, t backend.Target) (backend.Entry, error) {
	return fetch(ctx, s, rename, ifUnapplied, func() (backend.Entry, error) { return s.inner.Rename(ctx, src, t) })
}

// SetAttrs implements backend.Store.
func (s *Store) SetAttrs(ctx context.Context, e backend.Entry, attrs *backend.Attrs) (backend.Entry, error) {
	return fetch(ctx, s, setAttrs, ifUnapplied, func() (backend.Entry, error) { return s.inner.SetAttrs(ctx, e, attrs) })
}

// Mkdir implements backend.Store.
func (s *Store) Mkdir(ctx context.Context, path string, attrs *backend.Attrs) (backend.Entry, error) {
	return fetch(ctx, s, mkdir, always, func() (backend.Entry, error) { return s.inner.Mkdir(ctx, path, attrs) })
}

// Remove implements backend.Store.
func (s *Store) Remove(ctx context.Context, r backend.Ref, kind backend.Kind) error {
	return s.do(ctx, remove, always, func() error { return s.inner.Remove(ctx, r, kind) })
}

// Abort implements backend.Store.
func (s *Store) Abort(ctx context.Context, id backend.UploadID) error {
	return s.do(ctx, abort, always, func() error { return s.inner.Abort(ctx, id) })
}

// Begin implements backend.Store. A lost reply leaves an empty upload behind, whether or not it is repeated.
func (s *Store) Begin(ctx context.Context, t backend.Target) (backend.Upload, error) {
	inner, err := fetch(ctx, s, begin, always, func() (backend.Upload, error) { return s.inner.Begin(ctx, t) })
	if err != nil {
		return nil, err
	}
	u := &upload{store: s, inner: inner, parts: always}
	if s.Caps(t.Path).OrderedParts {
		u.parts = never
	}
	return u, nil
}

type upload struct {
	store *Store
	inner backend.Upload
	parts policy
}

func (u *upload) ID() backend.UploadID { return u.inner.ID() }

func (u *upload) WritePart(ctx context.Context, n int, body *io.SectionReader) error {
	return u.store.send(ctx, writePart, u.parts, body, func(body *io.SectionReader) error { return u.inner.WritePart(ctx, n, body) })
}

func (u *upload) CopyPart(ctx context.Context, n int, src backend.Origin, off, size int64) error {
	return u.store.do(ctx, copyPart, u.parts, func() error { return u.inner.CopyPart(ctx, n, src, off, size) })
}

func (u *upload) Commit(ctx context.Context, parts int, cond backend.Cond) (backend.Entry, error) {
	return fetch(ctx, u.store, commit, ifUnapplied, func() (backend.Entry, error) { return u.inner.Commit(ctx, parts, cond) })
}
