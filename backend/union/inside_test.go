package union_test

import (
	"context"
	"io"
	"iter"
	"strings"

	"github.com/mountfs/mountfs/backend"
)

// inside is one directory of a store as a store, for the conformance suite, which writes at the root.
type inside struct {
	backend.Store
	dir string
}

func (s inside) in(path string) string { return backend.Join(s.dir, path) }

func (s inside) out(path string) string {
	if rest, ok := strings.CutPrefix(path, s.dir); ok {
		return strings.TrimPrefix(rest, "/")
	}
	return "outside: " + path
}

func (s inside) entry(e backend.Entry, err error) (backend.Entry, error) {
	e.Path = s.out(e.Path)
	return e, err
}

func (s inside) ref(r backend.Ref) backend.Ref          { r.Path = s.in(r.Path); return r }
func (s inside) target(t backend.Target) backend.Target { t.Path = s.in(t.Path); return t }
func (s inside) base(e backend.Entry) backend.Entry     { e.Ref = s.ref(e.Ref); return e }

func (s inside) Caps(path string) backend.Caps      { return s.Store.Caps(s.in(path)) }
func (s inside) Locate(path string) backend.Address { return s.Store.Locate(s.in(path)) }
func (s inside) Validate(e backend.Entry) error     { return s.Store.Validate(s.base(e)) }

func (s inside) Check(ctx context.Context, path string, access backend.Access) error {
	return s.Store.Check(ctx, s.in(path), access)
}

func (s inside) Stat(ctx context.Context, path string, kind backend.Kind) (backend.Entry, error) {
	return s.entry(s.Store.Stat(ctx, s.in(path), kind))
}

func (s inside) Xattrs(ctx context.Context, path string) (map[string][]byte, error) {
	return s.Store.Xattrs(ctx, s.in(path))
}

func (s inside) List(ctx context.Context, q backend.Query) iter.Seq2[backend.Page, error] {
	q.Dir = s.in(q.Dir)
	return func(yield func(backend.Page, error) bool) {
		s.Store.List(ctx, q)(func(page backend.Page, err error) bool {
			for i, item := range page.Items {
				page.Items[i].Path = s.out(item.Path)
			}
			return yield(page, err)
		})
	}
}

func (s inside) Read(ctx context.Context, r backend.Ref, off, n int64) (io.ReadCloser, error) {
	return s.Store.Read(ctx, s.ref(r), off, n)
}

func (s inside) Put(ctx context.Context, t backend.Target, body *io.SectionReader) (backend.Entry, error) {
	return s.entry(s.Store.Put(ctx, s.target(t), body))
}

func (s inside) Append(ctx context.Context, e backend.Entry, body *io.SectionReader, attrs *backend.Attrs) (backend.Entry, error) {
	return s.entry(s.Store.Append(ctx, s.base(e), body, attrs))
}

func (s inside) Copy(ctx context.Context, src backend.Origin, t backend.Target) (backend.Entry, error) {
	return s.entry(s.Store.Copy(ctx, src, s.target(t)))
}

func (s inside) Rename(ctx context.Context, src backend.Ref, t backend.Target) (backend.Entry, error) {
	return s.entry(s.Store.Rename(ctx, s.ref(src), s.target(t)))
}

func (s inside) SetAttrs(ctx context.Context, e backend.Entry, attrs *backend.Attrs) (backend.Entry, error) {
	return s.entry(s.Store.SetAttrs(ctx, s.base(e), attrs))
}

func (s inside) Mkdir(ctx context.Context, path string, attrs *backend.Attrs) (backend.Entry, error) {
	return s.entry(s.Store.Mkdir(ctx, s.in(path), attrs))
}

func (s inside) Remove(ctx context.Context, r backend.Ref, kind backend.Kind) error {
	return s.Store.Remove(ctx, s.ref(r), kind)
}

func (s inside) Abort(ctx context.Context, id backend.UploadID) error {
	id.Path = s.in(id.Path)
	return s.Store.Abort(ctx, id)
}

func (s inside) Begin(ctx context.Context, t backend.Target) (backend.Upload, error) {
	u, err := s.Store.Begin(ctx, s.target(t))
	return insideUpload{u, s}, err
}

type insideUpload struct {
	backend.Upload
	store inside
}

func (u insideUpload) ID() backend.UploadID {
	id := u.Upload.ID()
	id.Path = u.store.out(id.Path)
	return id
}

func (u insideUpload) Commit(ctx context.Context, parts int, cond backend.Cond) (backend.Entry, error) {
	return u.store.entry(u.Upload.Commit(ctx, parts, cond))
}
