package demo

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"sync"

	"github.com/johannesboyne/gofakes3"
)

// capacity keeps a large copy into the demo from using up the host's memory.
const capacity = 2 << 30

// A failure is an error of S3.
type failure struct {
	XMLName xml.Name `xml:"Error"`
	Key     string   `xml:",omitempty"`
	Code    string
	Message string `xml:",omitempty"`
	status  int
}

var (
	errKey         = &failure{status: http.StatusForbidden, Code: "InvalidAccessKeyId"}
	errFull        = &failure{status: http.StatusForbidden, Code: "QuotaExceeded", Message: "The demo bucket holds at most 2 GiB."}
	errNoBucket    = &failure{status: http.StatusNotFound, Code: "NoSuchBucket"}
	errAbsent      = &failure{status: http.StatusNotFound, Code: "NoSuchKey"}
	errChanged     = &failure{status: http.StatusPreconditionFailed, Code: "PreconditionFailed"}
	errBody        = &failure{status: http.StatusBadRequest, Code: "IncompleteBody"}
	errInvalid     = &failure{status: http.StatusBadRequest, Code: "InvalidArgument"}
	errUnsupported = &failure{status: http.StatusNotImplemented, Code: "NotImplemented"}
)

// A handler stands in front of gofakes3, and serves what that would get wrong.
type handler struct {
	bucket       *bucket
	fake         http.Handler
	encodingFake http.Handler // the same, on an encodingBucket
	accessKey    string

	// mu is held through each change, which makes its condition atomic. It also guards pending.
	mu      sync.Mutex
	pending map[string]int64 // bytes in the parts of each upload
}

func newHandler(b *bucket, accessKey string) *handler {
	fake := gofakes3.New(b, gofakes3.WithoutVersioning(), gofakes3.WithMetadataSizeLimit(8<<10))
	return &handler{
		bucket: b, fake: fake.Server(), encodingFake: gofakes3.New(encodingBucket{b}).Server(),
		accessKey: accessKey, pending: map[string]int64{},
	}
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if f := h.serve(w, r); f != nil {
		w.WriteHeader(f.status)
		_ = xml.NewEncoder(w).Encode(f) // the client may have gone
	}
}

func (h *handler) serve(w http.ResponseWriter, r *http.Request) *failure {
	name, key, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	query := r.URL.Query()
	switch {
	case !strings.Contains(r.Header.Get("Authorization"), "Credential="+h.accessKey+"/"):
		return errKey
	case name != bucketName && name != "":
		return errNoBucket
	// gofakes3 would store the body of such a call, or its framing, as the object.
	case query.Has("tagging"), query.Has("acl"), query.Has("renameObject"), r.Header.Get("X-Amz-Trailer") != "":
		return errUnsupported
	case r.Method == http.MethodGet && query.Has("list-type") && query.Get("encoding-type") == "url":
		h.listEncoded(w, r)
		return nil
	case r.Method == http.MethodGet, r.Method == http.MethodHead:
		if f := check(h.bucket.find(key), r.Header.Get("If-Match"), ""); f != nil {
			return f
		}
		h.fake.ServeHTTP(w, r)
		return nil
	case r.ContentLength > capacity:
		return errFull
	}
	body := make([]byte, max(r.ContentLength, 0)) // read before the lock, which a slow client must not hold
	if _, err := io.ReadFull(r.Body, body); err != nil {
		return errBody
	}
	setBody(r, body)
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.changeLocked(w, r, key, query)
}

func setBody(r *http.Request, body []byte) {
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	r.Header.Set("Content-Length", strconv.Itoa(len(body)))
}

// check returns the failure, if any, of the conditions on o, which is nil if absent.
func check(o *object, ifMatch, ifNoneMatch string) *failure {
	switch {
	case ifMatch != "" && o == nil:
		return errAbsent
	case ifMatch != "" && ifMatch != "*" && strings.Trim(ifMatch, `"`) != strings.Trim(o.etag(), `"`), ifNoneMatch == "*" && o != nil:
		return errChanged
	}
	return nil
}

func (h *handler) changeLocked(w http.ResponseWriter, r *http.Request, key string, query url.Values) *failure {
	if f := check(h.bucket.find(key), r.Header.Get("If-Match"), r.Header.Get("If-None-Match")); f != nil {
		return f
	}
	upload := query.Get("uploadId")
	switch {
	case query.Has("delete"):
		return h.deleteMany(w, r)
	case key == "":
		return errUnsupported
	case r.Method == http.MethodPut && r.Header.Get("X-Amz-Copy-Source") != "":
		return h.copyLocked(w, r, key, upload)
	case r.Method == http.MethodPut:
		if f := h.admitLocked(upload, r.ContentLength); f != nil {
			return f
		}
	case r.Method == http.MethodPost && upload != "":
		// gofakes3 answers with an ETag that the object does not then have.
		if _, ok := h.consult(w, r); ok {
			delete(h.pending, upload)
			answer(w, "CompleteMultipartUploadResult", h.bucket.find(key).etag())
		}
		return nil
	case r.Method == http.MethodDelete:
		delete(h.pending, upload)
	}
	h.fake.ServeHTTP(w, r)
	return nil
}

// admitLocked makes sure of room for n more bytes, in an object or in a part of an upload.
func (h *handler) admitLocked(upload string, n int64) *failure {
	used := h.bucket.used()
	for _, size := range h.pending {
		used += size
	}
	if used+n > capacity {
		return errFull
	}
	if upload != "" {
		h.pending[upload] += n
	}
	return nil
}

// consult returns gofakes3's reply to r if that is a success, and otherwise passes it on.
func (h *handler) consult(w http.ResponseWriter, r *http.Request) (*httptest.ResponseRecorder, bool) {
	reply := httptest.NewRecorder()
	h.fake.ServeHTTP(reply, r)
	if reply.Code != http.StatusOK {
		w.WriteHeader(reply.Code)
		_, _ = reply.Body.WriteTo(w)
	}
	return reply, reply.Code == http.StatusOK
}

func answer(w http.ResponseWriter, element, etag string) {
	fmt.Fprintf(w, "<%s><ETag>%s</ETag></%[1]s>", element, etag)
}

func (h *handler) copyLocked(w http.ResponseWriter, r *http.Request, key, upload string) *failure {
	source, err := url.PathUnescape(r.Header.Get("X-Amz-Copy-Source"))
	source, ok := strings.CutPrefix(strings.TrimPrefix(source, "/"), bucketName+"/")
	if err != nil || !ok {
		return errInvalid
	}
	o := h.bucket.find(source)
	if o == nil {
		return errAbsent
	}
	if f := check(o, r.Header.Get("X-Amz-Copy-Source-If-Match"), ""); f != nil {
		return f
	}
	if upload != "" {
		return h.copyPartLocked(w, r, o.data, upload)
	}
	header := o.header
	if r.Header.Get("X-Amz-Metadata-Directive") == "REPLACE" {
		header = map[string]string{}
		for name := range r.Header {
			header[name] = r.Header.Get(name)
		}
	}
	h.bucket.store(key, o.with(header)) // it shares the bytes, so it needs no room
	answer(w, "CopyObjectResult", o.etag())
	return nil
}

// copyPartLocked turns r into an upload of the part.
func (h *handler) copyPartLocked(w http.ResponseWriter, r *http.Request, data []byte, upload string) *failure {
	if span := r.Header.Get("X-Amz-Copy-Source-Range"); span != "" {
		var first, last int
		if _, err := fmt.Sscanf(span, "bytes=%d-%d", &first, &last); err != nil || first < 0 || first > last || last >= len(data) {
			return errInvalid
		}
		data = data[first : last+1]
	}
	if f := h.admitLocked(upload, int64(len(data))); f != nil {
		return f
	}
	setBody(r, data)
	if reply, ok := h.consult(w, r); ok {
		answer(w, "CopyPartResult", reply.Header().Get("ETag"))
	}
	return nil
}

func (h *handler) deleteMany(w http.ResponseWriter, r *http.Request) *failure {
	var request struct{ Object []struct{ Key, ETag string } }
	if xml.NewDecoder(r.Body).Decode(&request) != nil {
		return errInvalid
	}
	var result struct {
		XMLName xml.Name `xml:"DeleteResult"`
		Deleted []gofakes3.ObjectID
		Error   []failure
	}
	for _, doomed := range request.Object {
		if f := check(h.bucket.find(doomed.Key), doomed.ETag, ""); f != nil {
			result.Error = append(result.Error, failure{Key: doomed.Key, Code: f.Code})
			continue
		}
		h.bucket.store(doomed.Key, nil)
		result.Deleted = append(result.Deleted, gofakes3.ObjectID{Key: doomed.Key})
	}
	_ = xml.NewEncoder(w).Encode(result) // the client may have gone
	return nil
}

// listEncoded serves a listing with its keys percent-encoded. gofakes3 would replace those that XML cannot carry.
func (h *handler) listEncoded(w http.ResponseWriter, r *http.Request) {
	reply := httptest.NewRecorder()
	h.encodingFake.ServeHTTP(reply, r)
	w.WriteHeader(reply.Code)
	const end = "</ListBucketResult>"
	_, _ = io.WriteString(w, strings.Replace(reply.Body.String(), end, "<EncodingType>url</EncodingType>"+end, 1))
}
