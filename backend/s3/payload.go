package s3

import (
	"bytes"
	"context"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"net/http"
	"sync"

	"github.com/mountfs/mountfs/backend"
)

const (
	headerCRC = "X-Amz-Checksum-Crc32c"
	headerMD5 = "Content-Md5"
	// A body up to smallBody is read once, and leaves together with its header.
	smallBody = 128 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A payload is the bytes of an object or a part, with a checksum for the server to verify. The checksum goes in a
// header: some servers would store the framing of a trailer as data.
type payload struct {
	size           int64
	sumHeader, sum string
	small          []byte // all of it, unless it is larger than smallBody
	source         io.ReaderAt
}

// newPayload reads body to take its checksum, a CRC32C or else an MD5.
func newPayload(ctx context.Context, body *io.SectionReader, crc bool) (*payload, error) {
	p := &payload{size: body.Size(), source: body, sumHeader: headerCRC}
	var sum hash.Hash = crc32.New(castagnoli)
	if !crc {
		sum, p.sumHeader = md5.New(), headerMD5
	}
	var chunk []byte
	if p.size <= smallBody {
		p.small = make([]byte, p.size)
		chunk = p.small
	} else {
		buffer := copyBuffers.Get().(*copyBuffer)
		defer copyBuffers.Put(buffer)
		chunk = buffer[:]
	}
	for off := int64(0); off < p.size; off += int64(len(chunk)) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		chunk = chunk[:min(int64(len(chunk)), p.size-off)]
		if err := readAt(body, chunk, off); err != nil {
			return nil, err
		}
		sum.Write(chunk)
	}
	p.sum = base64.StdEncoding.EncodeToString(sum.Sum(nil))
	return p, nil
}

func readAt(source io.ReaderAt, p []byte, off int64) error {
	n, err := source.ReadAt(p, off)
	if n == len(p) {
		return nil
	}
	if err == nil || errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return fmt.Errorf("read what is to be sent: %w", err)
}

// attach makes p, which may be nil, the body of req. If it returns a loan, that must be detached.
func (p *payload) attach(req *http.Request, dog *watchdog) *loan {
	switch {
	case p == nil:
		return nil
	case p.size <= smallBody:
		setBytes(req, p.small)
		return nil
	}
	l := &loan{source: p.source, dog: dog}
	req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(io.NewSectionReader(l, 0, p.size)), nil }
	req.Body, _ = req.GetBody()
	return l
}

func setBytes(req *http.Request, body []byte) {
	if req.ContentLength = int64(len(body)); len(body) > 0 {
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
		req.Body, _ = req.GetBody()
	}
}

// A loan lets the transport read a caller's bytes. The transport may go on after an early reply, when the caller
// is entitled to reuse them, so the loan is ended first.
type loan struct {
	dog *watchdog

	mu      sync.Mutex // guards the fields below, and is held during a read
	source  io.ReaderAt
	failure error
}

func (l *loan) ReadAt(p []byte, off int64) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.source == nil {
		return 0, io.ErrClosedPipe
	}
	l.dog.pause()
	defer l.dog.resume()
	if l.failure = readAt(l.source, p, off); l.failure != nil {
		return 0, l.failure
	}
	return len(p), nil
}

// detach ends the loan, and returns the error of the source if it had one.
func (l *loan) detach() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.source = nil
	return l.failure
}

// sendPayload sends r with body, and returns the ETag that the server gave it. It falls back on MD5 for a server
// that refuses CRC32C.
func (s *Store) sendPayload(ctx context.Context, r *request, body *io.SectionReader) (backend.Version, error) {
	var h http.Header
	send := func(crc bool) (err error) {
		if r.payload, err = newPayload(ctx, body, crc); err == nil {
			h, _, err = s.client.fetch(ctx, r)
		}
		return err
	}
	crc := !s.refusesCRC.Load()
	err := send(crc)
	if crc && refusalIn(err).objectsTo("checksum", "crc32") {
		if err = send(false); err == nil {
			s.refusesCRC.Store(true)
		}
	}
	if err != nil {
		return "", err
	}
	return needVersion(r, h.Get("Etag"))
}
