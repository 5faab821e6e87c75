package slows3

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"time"
)

const timeFormat = "2006-01-02T15:04:05.000Z"

// A failure is an error of S3.
type failure struct {
	status int
	code   string
}

var (
	errAbsent      = &failure{http.StatusNotFound, "NoSuchKey"}
	errNoBucket    = &failure{http.StatusNotFound, "NoSuchBucket"}
	errNoUpload    = &failure{http.StatusNotFound, "NoSuchUpload"}
	errChanged     = &failure{http.StatusPreconditionFailed, "PreconditionFailed"}
	errRange       = &failure{http.StatusRequestedRangeNotSatisfiable, "InvalidRange"}
	errInvalid     = &failure{http.StatusBadRequest, "InvalidRequest"}
	errUnsupported = &failure{http.StatusNotImplemented, "NotImplemented"}
)

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.Requests.Add(1)
	time.Sleep(s.link.Latency)
	if f := s.serve(w, r); f != nil {
		w.WriteHeader(f.status)
		answer(w, "Error", "<Code>%s</Code><Message>%[1]s</Message>", f.code)
	}
}

func answer(w io.Writer, element, format string, args ...any) {
	fmt.Fprintf(w, "%s<%s>%s</%[2]s>", xml.Header, element, fmt.Sprintf(format, args...))
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) *failure {
	bucket, key, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	query, reading := r.URL.Query(), r.Method == http.MethodGet || r.Method == http.MethodHead
	id := query.Get("uploadId")
	switch {
	case bucket != Bucket:
		return errNoBucket
	case reading && query.Has("tagging"):
		answer(w, "Tagging", "<TagSet/>")
	case reading && query.Has("location"):
		answer(w, "LocationConstraint", "")
	case reading && query.Has("uploads"):
		answer(w, "ListMultipartUploadsResult", "<IsTruncated>false</IsTruncated>")
	case query.Has("tagging"), query.Has("acl"), query.Has("renameObject"), reading && id != "":
		return errUnsupported
	case key == "" && r.Method == http.MethodHead:
		w.Header().Set("X-Amz-Bucket-Region", "us-east-1")
	case key == "" && reading:
		s.list(w, query)
	case query.Has("delete"):
		return s.deleteMany(w, r)
	case key == "":
		return errUnsupported
	case reading:
		return s.get(w, r, key)
	case query.Has("uploads"):
		id = fmt.Sprint(s.serial.Add(1))
		s.mu.Lock()
		s.uploads[id] = &upload{header: metadata(r), parts: map[string]*object{}}
		s.mu.Unlock()
		answer(w, "InitiateMultipartUploadResult", "<UploadId>%s</UploadId>", id)
	case r.Method == http.MethodPut:
		return s.put(w, r, key, id, query.Get("partNumber"))
	case r.Method == http.MethodPost:
		return s.complete(w, r, key, id)
	case r.Method != http.MethodDelete:
		return errUnsupported
	default:
		if id != "" {
			s.endUpload(id)
		} else if f := s.swap(key, nil, r.Header.Get("If-Match"), ""); f != nil {
			return f
		}
		w.WriteHeader(http.StatusNoContent)
	}
	return nil
}

// check returns the failure, if any, of the conditions on o, which is nil if absent.
func check(o *object, ifMatch, ifNoneMatch string) *failure {
	switch {
	case o == nil && ifMatch != "":
		return errAbsent
	case o != nil && ifNoneMatch == "*", ifMatch != "" && ifMatch != "*" && strings.Trim(ifMatch, `"`) != strings.Trim(o.etag, `"`):
		return errChanged
	}
	return nil
}

func metadata(r *http.Request) http.Header {
	header := http.Header{}
	for name, values := range r.Header {
		if name == "Content-Type" || strings.HasPrefix(name, "X-Amz-Meta-") {
			header[strings.ToLower(name)] = values // as S3 spells them
		}
	}
	return header
}

// bounds returns the bytes that a range header selects. Without one, that is all of them.
func bounds(header string, size int64) (off, n int64, f *failure) {
	if header == "" {
		return 0, size, nil
	}
	last := size - 1
	_, _ = fmt.Sscanf(header, "bytes=%d-%d", &off, &last) // either end may be missing
	if off < 0 {
		off = max(size+off, 0)
	}
	if n = min(last+1, size) - off; n <= 0 {
		f = errRange
	}
	return off, n, f
}

func (s *Server) get(w http.ResponseWriter, r *http.Request, key string) *failure {
	o := s.find(key)
	if f := check(o, cmp.Or(r.Header.Get("If-Match"), "*"), ""); f != nil {
		return f
	}
	off, n, f := bounds(r.Header.Get("Range"), o.size)
	if f != nil {
		return f
	}
	header := w.Header()
	header.Set("Content-Type", "binary/octet-stream")
	for name, values := range o.header {
		header.Del(name)
		header[name] = values
	}
	header["ETag"] = []string{o.etag}
	header.Set("Last-Modified", o.modified.UTC().Format(http.TimeFormat))
	header.Set("Content-Length", fmt.Sprint(n))
	if r.Header.Get("Range") != "" {
		header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", off, off+n-1, o.size))
		w.WriteHeader(http.StatusPartialContent)
	}
	if r.Method == http.MethodGet {
		_ = s.carry(o.span(off, n), w.Write) // the client may hang up
	}
	return nil
}

// put stores an object or a part, from the request's body or from another object.
func (s *Server) put(w http.ResponseWriter, r *http.Request, key, id, part string) *failure {
	fetch, copying := s.receive, r.Header.Get("X-Amz-Copy-Source") != ""
	if copying {
		fetch = s.duplicate
	}
	o, f := fetch(r)
	if f != nil {
		return f
	}
	element := "CopyObjectResult"
	if id == "" {
		f = s.swap(key, o, r.Header.Get("If-Match"), r.Header.Get("If-None-Match"))
	} else {
		element, f = "CopyPartResult", s.addPart(id, part, o)
	}
	if f == nil && copying {
		answer(w, element, "<ETag>%s</ETag><LastModified>%s</LastModified>", o.etag, o.modified.UTC().Format(timeFormat))
	} else if f == nil {
		w.Header()["ETag"] = []string{o.etag}
	}
	return f
}

func (s *Server) receive(r *http.Request) (*object, *failure) {
	body, size := io.Reader(r.Body), r.ContentLength
	if decoded, err := strconv.ParseInt(r.Header.Get("X-Amz-Decoded-Content-Length"), 10, 64); err == nil {
		body, size = httputil.NewChunkedReader(body), decoded
	}
	if size < 0 {
		return nil, errInvalid
	}
	pieces := [][]byte{s.allocate(size)}
	if s.carry(pieces, func(chunk []byte) (int, error) { return io.ReadFull(body, chunk) }) != nil {
		return nil, errInvalid
	}
	return s.newObject(pieces, metadata(r)), nil
}

func (s *Server) duplicate(r *http.Request) (*object, *failure) {
	path, _ := url.PathUnescape(r.Header.Get("X-Amz-Copy-Source")) // a bad one is absent
	source := s.find(strings.TrimPrefix(strings.TrimPrefix(path, "/"), Bucket+"/"))
	if f := check(source, cmp.Or(r.Header.Get("X-Amz-Copy-Source-If-Match"), "*"), ""); f != nil {
		return nil, f
	}
	off, n, f := bounds(r.Header.Get("X-Amz-Copy-Source-Range"), source.size)
	if f != nil {
		return nil, f
	}
	time.Sleep(s.timeFor(n))
	o := &object{pieces: source.span(off, n), size: n, etag: source.etag, header: source.header, modified: time.Now()}
	if r.Header.Get("X-Amz-Metadata-Directive") == "REPLACE" {
		o.header = metadata(r)
	}
	return o, nil
}

func (s *Server) addPart(id, number string, part *object) *failure {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.uploads[id] == nil {
		return errNoUpload
	}
	s.uploads[id].parts[number] = part
	return nil
}

func (s *Server) endUpload(id string) *upload {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer delete(s.uploads, id)
	return s.uploads[id]
}

func (s *Server) complete(w http.ResponseWriter, r *http.Request, key, id string) *failure {
	var request struct{ Part []struct{ PartNumber string } }
	if xml.NewDecoder(r.Body).Decode(&request) != nil {
		return errInvalid
	}
	// An upload outlives a condition that fails.
	ifMatch, ifNoneMatch := r.Header.Get("If-Match"), r.Header.Get("If-None-Match")
	if f := check(s.find(key), ifMatch, ifNoneMatch); f != nil {
		return f
	}
	u := s.endUpload(id)
	if u == nil {
		return errNoUpload
	}
	var pieces [][]byte
	for _, part := range request.Part {
		if u.parts[part.PartNumber] == nil {
			return errInvalid
		}
		pieces = append(pieces, u.parts[part.PartNumber].pieces...)
	}
	o := s.newObject(pieces, u.header)
	f := s.swap(key, o, ifMatch, ifNoneMatch)
	if f == nil {
		answer(w, "CompleteMultipartUploadResult", "<ETag>%s</ETag>", o.etag)
	}
	return f
}
