package s3

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"

	"github.com/mountfs/mountfs/backend"
)

// Put implements backend.Store.
func (s *Store) Put(ctx context.Context, t backend.Target, body *io.SectionReader) (backend.Entry, error) {
	if err := s.validateTarget(t, body.Size()); err != nil {
		return backend.Entry{}, err
	}
	h, model, err := s.headerFor(ctx, t)
	if err != nil {
		return backend.Entry{}, s.failed("put", t.Path, err)
	}
	w := write{key: s.key(t.Path), cond: t.If}
	if model != nil && t.Like.Address == s.Locate(t.Path) {
		w.seen = model
	}
	v, err := s.put(ctx, w, h, body)
	if err != nil {
		return backend.Entry{}, s.failed("put", t.Path, pinned(err))
	}
	return s.written(t.Path, t.Kind, h, v, body.Size()), nil
}

func (s *Store) validateTarget(t backend.Target, size int64) error {
	return s.Validate(backend.Entry{Path: t.Path, Kind: t.Kind, Size: size, Attrs: t.Attrs})
}

// put sends w, which lacks only what is the same for every PUT.
func (s *Store) put(ctx context.Context, w write, h http.Header, body *io.SectionReader) (v backend.Version, err error) {
	r := &request{method: http.MethodPut, key: w.key}
	w.guard, w.cheap, w.repeatable = &s.puts, body.Size() <= smallBody, true
	w.send = func(cond backend.Cond) error {
		r.header = withCondition(h, cond)
		sent, err := s.sendPayload(ctx, r, body)
		if err == nil {
			v = sent
		}
		return err
	}
	err = s.apply(ctx, w)
	return v, err
}

// needVersion returns the version that r made. A reply without one is no proof that it made any.
func needVersion(r *request, etag string) (backend.Version, error) {
	if v := versionOf(etag); v != "" {
		return v, nil
	}
	return "", malformed(r, "it has no ETag")
}

// written returns the entry of an object that has just been stored with header h.
func (s *Store) written(path string, kind backend.Kind, h http.Header, v backend.Version, size int64) backend.Entry {
	e := describe(path, kind, h)
	e.Version, e.Size, e.Modified = v, size, s.client.now()
	return e
}

// Mkdir implements backend.Store. The root of a bucket can have no object, so it keeps no attributes.
func (s *Store) Mkdir(ctx context.Context, path string, attrs *backend.Attrs) (backend.Entry, error) {
	key := s.dirKey(path)
	if key == "" {
		return backend.Entry{Kind: backend.Dir, Attrs: attrs}, nil
	}
	if err := s.validateTarget(backend.Target{Path: path, Kind: backend.Dir, Attrs: attrs}, 0); err != nil {
		return backend.Entry{}, err
	}
	h := s.freshHeader(directory)
	h.Del(headerClass) // colder classes bill a minimum size
	setAttrs(h, backend.Dir, attrs, "")
	w := write{key: key, cond: backend.Any()}
	if attrs == nil {
		w.cond = backend.Absent()
	}
	v, err := s.put(ctx, w, h, io.NewSectionReader(nil, 0, 0))
	if errors.Is(err, backend.ErrChanged) {
		e, err := s.Stat(ctx, path, backend.Dir)
		if errors.Is(err, fs.ErrNotExist) { // another writer has made and removed it meanwhile
			err = s.failed("mkdir", path, backend.ErrUnavailable)
		}
		return e, err
	}
	if err != nil {
		return backend.Entry{}, s.failed("mkdir", path, err)
	}
	return s.written(path, backend.Dir, h, v, 0), nil
}
