package s3

import (
	"context"
	"errors"
	"net/http"

	"github.com/aws/smithy-go/encoding/httpbinding"

	"github.com/mountfs/mountfs/backend"
)

// cheapCopy is the size up to which a copy or a commit is worth sending twice, to learn about conditions.
const cheapCopy = 64 << 20

// copyResult is the reply to a copy of an object or of a part, or to a commit.
type copyResult struct{ ETag string }

// Copy implements backend.Store. The copy has the properties of src, so t.Like adds nothing.
func (s *Store) Copy(ctx context.Context, src backend.Origin, t backend.Target) (backend.Entry, error) {
	if src.Site != s.client.site || src.Size > maxCopy {
		return backend.Entry{}, s.failed("copy to", t.Path, errors.ErrUnsupported)
	}
	if err := s.validateTarget(t, src.Size); err != nil {
		return backend.Entry{}, err
	}
	if t.Kind == backend.Dir {
		src.Path += "/"
	}
	e, err := s.copy(ctx, src, nil, t)
	return e, s.failed("copy to", t.Path, err)
}

// SetAttrs implements backend.Store. S3 changes metadata only by copying an object onto itself.
func (s *Store) SetAttrs(ctx context.Context, e backend.Entry, attrs *backend.Attrs) (backend.Entry, error) {
	if e.Size > maxCopy {
		return backend.Entry{}, s.failed("set attributes of", e.Path, errors.ErrUnsupported)
	}
	t := backend.Target{Path: e.Path, Attrs: new(attrs.Over(backend.Attrs{}))}
	if err := s.validateTarget(t, e.Size); err != nil {
		return backend.Entry{}, err
	}
	model, err := s.headOrigin(ctx, backend.OriginOf(s, e))
	if err == nil {
		e = describe(e.Path, backend.File, model)
		t.Kind, t.Token, t.If = e.Kind, e.Token, backend.Is(e.Version)
		e, err = s.copy(ctx, backend.OriginOf(s, e), model, t)
	}
	return e, s.failed("set attributes of", t.Path, err)
}

// copy copies src, whose header is model if the caller has just fetched it.
func (s *Store) copy(ctx context.Context, src backend.Origin, model http.Header, t backend.Target) (backend.Entry, error) {
	key, _ := s.objectKey(t.Path, t.Kind)
	r := &request{method: http.MethodPut, key: key, work: src.Size}
	w := write{guard: &s.copies, key: r.key, cond: t.If, cheap: src.Size <= cheapCopy}
	if src.Address == s.Locate(t.Path) {
		w.seen = model
	}
	var v backend.Version
	w.send = func(cond backend.Cond) (err error) {
		if model == nil && (t.Attrs != nil || s.mayBeEncrypted()) {
			if model, err = s.headOrigin(ctx, src); err != nil {
				return err
			}
			s.sawSource.Store(true)
		}
		r.header = withCondition(s.copyHeader(src, model, t), cond)
		result, _, err := call[copyResult](ctx, s.client, r)
		if err == nil {
			v, err = needVersion(r, result.ETag)
		}
		return err
	}
	if err := s.apply(ctx, w); err != nil {
		return backend.Entry{}, pinned(err)
	}
	e := s.written(t.Path, t.Kind, r.header, v, src.Size)
	switch {
	case t.Attrs != nil:
	case model != nil:
		e.Kind, e.Attrs, e.Token = parseAttrs(model, t.Kind)
	default:
		e.Kind, e.Attrs = t.Kind, nil
	}
	return e, nil
}

// mayBeEncrypted reports whether the source of a copy must be looked at, because a copy keeps only the encryption
// that it names. On AWS every object is encrypted. The look is saved on servers that have never shown any.
func (s *Store) mayBeEncrypted() bool {
	return s.client.vendor == amazon || s.client.sawEncryption.Load() || !s.sawSource.Load()
}

func (s *Store) copyHeader(src backend.Origin, model http.Header, t backend.Target) http.Header {
	h := http.Header{}
	if t.Attrs == nil {
		s.place(h, src, model)
	} else {
		h = s.headerLike(src, model)
		h.Set("X-Amz-Metadata-Directive", "REPLACE")
		setAttrs(h, t.Kind, t.Attrs, t.Token)
	}
	return withSource(h, src)
}

func withSource(h http.Header, src backend.Origin) http.Header {
	h.Set("X-Amz-Copy-Source", httpbinding.EscapePath(src.Path, false))
	if src.Version != "" {
		h.Set("X-Amz-Copy-Source-If-Match", etagOf(src.Version))
	}
	return h
}
