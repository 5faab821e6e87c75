package s3

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strconv"
	"strings"

	"github.com/mountfs/mountfs/backend"
)

// Stat implements backend.Store.
func (s *Store) Stat(ctx context.Context, path string, kind backend.Kind) (backend.Entry, error) {
	key, ok := s.objectKey(path, kind)
	if !ok {
		return backend.Entry{}, s.failed("stat", path, fs.ErrNotExist)
	}
	h, err := s.head(ctx, key)
	if err != nil {
		return backend.Entry{}, s.failed("stat", path, err)
	}
	return describe(path, kind, h), nil
}

// Xattrs implements backend.Store.
func (s *Store) Xattrs(ctx context.Context, path string) (map[string][]byte, error) {
	e, err := s.Stat(ctx, path, backend.File)
	if errors.Is(err, fs.ErrNotExist) {
		e, err = s.Stat(ctx, path, backend.Dir)
	}
	if err != nil {
		return nil, err
	}
	return e.Attrs.Xattrs, nil
}

// head returns the header of an object in the store's own bucket.
func (s *Store) head(ctx context.Context, key string) (http.Header, error) {
	r := &request{method: http.MethodHead, key: key}
	h, _, err := s.client.fetch(ctx, r)
	if err != nil {
		return nil, s.clarify(ctx, key, err)
	}
	if _, err := strconv.ParseUint(h.Get("Content-Length"), 10, 63); err != nil {
		if !strings.HasSuffix(key, "/") {
			return nil, malformed(r, "it gives no size")
		}
		h.Set("Content-Length", "0")
	}
	return h, nil
}

// clarify finds out what a refusal to show key means, by listing it. The reply to a HEAD has no body to tell expired
// credentials from missing rights, and S3 answers 403 for a missing key when the right to list is limited to a prefix.
func (s *Store) clarify(ctx context.Context, key string, err error) error {
	reply := refusalIn(err)
	bare := reply.Code == "" && (reply.status == http.StatusBadRequest || reply.status == http.StatusForbidden)
	if !bare && reply.Code != "AccessDenied" {
		return err
	}
	switch exists, listErr := s.hasKey(ctx, key); {
	case listErr != nil:
		return listErr
	case !exists:
		return fs.ErrNotExist
	case s.client.keys.replaced(reply.signed):
		return fmt.Errorf("%w: the credentials have just been renewed", backend.ErrUnavailable)
	case reply.status == http.StatusBadRequest:
		return fmt.Errorf("%w: it may be encrypted with a key of the writer's own (SSE-C)", fs.ErrPermission)
	}
	return err
}

// describe returns the entry of an object with header h. Kind says only whether its key is a directory's.
func describe(path string, kind backend.Kind, h http.Header) backend.Entry {
	e := backend.Entry{Path: path, Version: versionOf(h.Get("Etag")), Keyed: kind == backend.Dir}
	e.Size, _ = strconv.ParseInt(h.Get("Content-Length"), 10, 64)
	e.Modified, _ = http.ParseTime(h.Get("Last-Modified"))
	e.Kind, e.Attrs, e.Token = parseAttrs(h, kind)
	e.Foreign = foreignMetadata(h)
	restored := strings.Contains(h.Get("X-Amz-Restore"), `ongoing-request="false"`)
	e.Class, e.Tier = classOf(h.Get(headerClass), restored)
	if h.Get("X-Amz-Archive-Status") != "" && !restored { // Intelligent-Tiering has put it away
		e.Tier = backend.Archived
	}
	return e
}

// versionOf returns an ETag without its quotes, which servers give in some replies and not in others.
func versionOf(etag string) backend.Version { return backend.Version(strings.Trim(etag, `"`)) }

func etagOf(v backend.Version) string { return `"` + string(v) + `"` }

// classOf returns Entry.Class and Entry.Tier for a storage class of S3 or of Google's.
func classOf(class string, restored bool) (string, backend.Tier) {
	switch class {
	case "STANDARD":
		return "", backend.Hot
	case "GLACIER", "DEEP_ARCHIVE":
		if !restored {
			return class, backend.Archived
		}
		return class, backend.Metered
	case "STANDARD_IA", "ONEZONE_IA", "GLACIER_IR", "NEARLINE", "COLDLINE", "ARCHIVE":
		return class, backend.Metered
	}
	return class, backend.Hot
}

// Read implements backend.Store.
func (s *Store) Read(ctx context.Context, ref backend.Ref, off, n int64) (io.ReadCloser, error) {
	if n == 0 { // no range can say that
		return http.NoBody, nil
	}
	span := fmt.Sprintf("%d-%d", off, off+n-1)
	r := &request{method: http.MethodGet, key: s.key(ref.Path), header: http.Header{"Range": {"bytes=" + span}}}
	if ref.Version != "" {
		r.header.Set("If-Match", etagOf(ref.Version))
	}
	resp, err := s.client.send(ctx, r)
	if err != nil {
		return nil, s.failed("read", ref.Path, pinned(s.clarify(ctx, r.key, err)))
	}
	whole := resp.StatusCode == http.StatusOK && off == 0
	switch {
	case ref.Version != "" && versionOf(resp.Header.Get("Etag")) != ref.Version: // not every server heeds If-Match
		err = backend.ErrChanged
	case !whole && !strings.HasPrefix(resp.Header.Get("Content-Range"), "bytes "+span+"/"):
		err = malformed(r, "it has another range than the one asked for")
	default:
		return &exactBody{resp.Body, n}, nil
	}
	resp.Body.Close()
	return nil, s.failed("read", ref.Path, err)
}

// An exactBody ends in io.EOF only after its last byte, whatever length the server announced.
type exactBody struct {
	io.ReadCloser
	left int64
}

func (b *exactBody) Read(p []byte) (int, error) {
	if b.left == 0 {
		return 0, io.EOF
	}
	n, err := b.ReadCloser.Read(p[:min(int64(len(p)), b.left)])
	b.left -= int64(n)
	switch {
	case b.left == 0:
		return n, nil
	case errors.Is(err, io.EOF):
		return n, fmt.Errorf("%w: the reply ended %d bytes early", backend.ErrUnavailable, b.left)
	}
	return n, err
}
