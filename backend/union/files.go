package union

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/mountfs/mountfs/backend"
)

// Read implements backend.Store.
func (u *Store) Read(ctx context.Context, r backend.Ref, off, n int64) (io.ReadCloser, error) {
	p, err := u.existing(r.Path)
	if err != nil {
		return nil, err
	}
	r.Path = p.path
	return p.Read(ctx, r, off, n)
}

// inside is changeable, but it lets the root of a store through, whose attributes can be set.
func (u *Store) inside(path string) (place, error) {
	if p := u.find(path); p.Store != nil {
		return p, nil
	}
	return u.changeable(path)
}

// Validate implements backend.Store.
func (u *Store) Validate(e backend.Entry) error {
	p, err := u.inside(e.Path)
	if err != nil {
		return err
	}
	e.Path = p.path
	return p.Validate(e)
}

// Check implements backend.Store.
func (u *Store) Check(ctx context.Context, path string, access backend.Access) error {
	p, err := u.inside(path)
	if err != nil {
		return err
	}
	return p.Check(ctx, p.path, access)
}

// Mkdir implements backend.Store.
func (u *Store) Mkdir(ctx context.Context, path string, attrs *backend.Attrs) (backend.Entry, error) {
	p, err := u.inside(path)
	if err != nil {
		return backend.Entry{}, err
	}
	return p.outward(p.Mkdir(ctx, p.path, attrs))
}

// change makes a call that changes *path, which it first rewrites to what the store calls it.
func (u *Store) change(path *string, call func(backend.Store) (backend.Entry, error)) (backend.Entry, error) {
	p, err := u.changeable(*path)
	if err != nil {
		return backend.Entry{}, err
	}
	*path = p.path
	return p.outward(call(p.Store))
}

// Put implements backend.Store.
func (u *Store) Put(ctx context.Context, t backend.Target, body *io.SectionReader) (backend.Entry, error) {
	return u.change(&t.Path, func(s backend.Store) (backend.Entry, error) { return s.Put(ctx, t, body) })
}

// Append implements backend.Store.
func (u *Store) Append(ctx context.Context, base backend.Entry, body *io.SectionReader, attrs *backend.Attrs) (backend.Entry, error) {
	return u.change(&base.Path, func(s backend.Store) (backend.Entry, error) { return s.Append(ctx, base, body, attrs) })
}

// Copy implements backend.Store. The source may be in any store of the target's site.
func (u *Store) Copy(ctx context.Context, src backend.Origin, t backend.Target) (backend.Entry, error) {
	return u.change(&t.Path, func(s backend.Store) (backend.Entry, error) { return s.Copy(ctx, src, t) })
}

// SetAttrs implements backend.Store.
func (u *Store) SetAttrs(ctx context.Context, e backend.Entry, attrs *backend.Attrs) (backend.Entry, error) {
	return u.change(&e.Path, func(s backend.Store) (backend.Entry, error) { return s.SetAttrs(ctx, e, attrs) })
}

// Rename implements backend.Store. From one store to another it is errors.ErrUnsupported.
func (u *Store) Rename(ctx context.Context, src backend.Ref, t backend.Target) (backend.Entry, error) {
	from, err := u.changeable(src.Path)
	if err != nil {
		return backend.Entry{}, err
	}
	if to := u.find(t.Path); to.Store != nil && to.name != from.name {
		return backend.Entry{}, fmt.Errorf("rename from store %q to %q: %w", from.name, to.name, errors.ErrUnsupported)
	}
	src.Path = from.path
	return u.change(&t.Path, func(s backend.Store) (backend.Entry, error) { return s.Rename(ctx, src, t) })
}

// Remove implements backend.Store.
func (u *Store) Remove(ctx context.Context, r backend.Ref, kind backend.Kind) error {
	p, err := u.changeable(r.Path)
	if err != nil {
		return err
	}
	r.Path = p.path
	return p.Remove(ctx, r, kind)
}

// Abort implements backend.Store.
func (u *Store) Abort(ctx context.Context, id backend.UploadID) error {
	p, err := u.changeable(id.Path)
	if err != nil {
		return err
	}
	id.Path = p.path
	return p.Abort(ctx, id)
}

// Begin implements backend.Store.
func (u *Store) Begin(ctx context.Context, t backend.Target) (backend.Upload, error) {
	p, err := u.changeable(t.Path)
	if err != nil {
		return nil, err
	}
	t.Path = p.path
	inner, err := p.Begin(ctx, t)
	if err != nil {
		return nil, err
	}
	return upload{inner, p}, nil
}

type upload struct {
	backend.Upload
	at place
}

func (u upload) ID() backend.UploadID {
	id := u.Upload.ID()
	id.Path = backend.Join(u.at.name, id.Path)
	return id
}

func (u upload) Commit(ctx context.Context, parts int, cond backend.Cond) (backend.Entry, error) {
	return u.at.outward(u.Upload.Commit(ctx, parts, cond))
}
