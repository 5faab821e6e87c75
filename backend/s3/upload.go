package s3

import (
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strconv"
	"sync"

	"github.com/mountfs/mountfs/backend"
)

// An upload is a multipart upload. Each part that is sent has a checksum, but the upload declares none for the
// whole: MinIO would then refuse to copy parts into it.
type upload struct {
	store  *Store
	id     backend.UploadID
	key    string
	header http.Header // of the object to come

	mu    sync.Mutex // guards parts
	parts map[int]part
}

// A part is one that the server has, as a commit names it.
type part struct {
	PartNumber int
	ETag       string
	size       int64
}

// Begin implements backend.Store.
func (s *Store) Begin(ctx context.Context, t backend.Target) (backend.Upload, error) {
	if err := s.validateTarget(t, 0); err != nil {
		return nil, err
	}
	h, _, err := s.headerFor(ctx, t)
	if err != nil {
		return nil, s.failed("begin upload to", t.Path, err)
	}
	r := &request{method: http.MethodPost, key: s.key(t.Path), query: url.Values{"uploads": {""}}, header: h}
	result, _, err := call[struct {
		ID string `xml:"UploadId"`
	}](ctx, s.client, r)
	if err == nil && result.ID == "" {
		err = malformed(r, "it names no upload")
	}
	if err != nil {
		return nil, s.failed("begin upload to", t.Path, err)
	}
	return &upload{store: s, id: backend.UploadID{Path: t.Path, Handle: result.ID}, key: r.key, header: h, parts: map[int]part{}}, nil
}

// Abort implements backend.Store.
func (s *Store) Abort(ctx context.Context, id backend.UploadID) error {
	if id.Handle == "" { // some servers would take the request for a delete
		return nil
	}
	_, _, err := s.client.fetch(ctx, &request{method: http.MethodDelete, key: s.key(id.Path), query: url.Values{"uploadId": {id.Handle}}})
	if errors.Is(err, backend.ErrUploadGone) || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return s.failed("abort upload to", id.Path, err)
}

func (u *upload) ID() backend.UploadID { return u.id }

func (u *upload) partRequest(n int) *request {
	return &request{method: http.MethodPut, key: u.key, query: url.Values{"uploadId": {u.id.Handle}, "partNumber": {strconv.Itoa(n + 1)}}}
}

func (u *upload) record(n int, v backend.Version, size int64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.parts[n] = part{PartNumber: n + 1, ETag: etagOf(v), size: size}
}

func (u *upload) WritePart(ctx context.Context, n int, body *io.SectionReader) error {
	v, err := u.store.sendPayload(ctx, u.partRequest(n), body)
	if err == nil {
		u.record(n, v, body.Size())
	}
	return u.store.failed("send a part of", u.id.Path, err)
}

func (u *upload) CopyPart(ctx context.Context, n int, src backend.Origin, off, size int64) error {
	s := u.store
	if src.Site != s.client.site || s.client.vendor == google {
		return s.failed("copy a part of", u.id.Path, errors.ErrUnsupported)
	}
	r := u.partRequest(n)
	r.header, r.work = withSource(http.Header{}, src), size
	if off != 0 || size != src.Size { // S3 takes no range of a small source
		r.header.Set("X-Amz-Copy-Source-Range", fmt.Sprintf("bytes=%d-%d", off, off+size-1))
	}
	result, _, err := call[copyResult](ctx, s.client, r)
	var v backend.Version
	if err == nil {
		v, err = needVersion(r, result.ETag)
	}
	if err != nil {
		return s.failed("copy a part of", u.id.Path, pinned(err))
	}
	u.record(n, v, size)
	return nil
}

func (u *upload) Commit(ctx context.Context, parts int, cond backend.Cond) (backend.Entry, error) {
	s := u.store
	r := &request{method: http.MethodPost, key: u.key, query: url.Values{"uploadId": {u.id.Handle}}}
	var err error
	if r.document, r.work, err = u.manifest(parts); err != nil {
		return backend.Entry{}, s.failed("commit", u.id.Path, err)
	}
	var v backend.Version
	err = s.apply(ctx, write{guard: &s.commits, key: u.key, cond: cond, cheap: r.work <= cheapCopy, send: func(cond backend.Cond) error {
		r.header = withCondition(http.Header{"Content-Type": {"application/xml"}}, cond)
		result, _, err := call[copyResult](ctx, s.client, r)
		if err == nil {
			v, err = needVersion(r, result.ETag)
		}
		return err
	}})
	if refusalIn(err).Code == "ConditionalRequestConflict" { // S3 then wants every part again
		err = fmt.Errorf("%w: it lost a race with another writer", backend.ErrUploadGone)
	}
	if err != nil {
		return backend.Entry{}, s.failed("commit", u.id.Path, pinned(err))
	}
	return s.written(u.id.Path, backend.File, u.header, v, r.work), nil
}

// manifest returns the body of a commit of the first parts, and their size.
func (u *upload) manifest(parts int) (document []byte, size int64, err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	var list struct {
		XMLName xml.Name `xml:"http://s3.amazonaws.com/doc/2006-03-01/ CompleteMultipartUpload"`
		Part    []part
	}
	for n := range max(parts, 1) {
		p, ok := u.parts[n]
		if !ok || parts == 0 {
			return nil, 0, fmt.Errorf("part %d is missing: %w", n, fs.ErrInvalid)
		}
		list.Part, size = append(list.Part, p), size+p.size
	}
	document, err = xml.Marshal(list)
	return document, size, err
}
