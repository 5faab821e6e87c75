package testcluster

import (
	"bytes"
	"context"
	"encoding/xml"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// Faults says what a Proxy does to requests. The zero value passes them on unchanged.
type Faults struct {
	Seed uint64
	// The share of requests that each fault strikes, at most one a request.
	Error    float64 // 500, not passed on
	SlowDown float64 // 503, not passed on
	Reset    float64 // the connection is dropped, and the request is not passed on
	Lost     float64 // the server does the work, and then the connection is dropped
	Cut      float64 // the connection is dropped half way through the reply's body
	Stall    float64 // the reply stops half way, until the client gives up or the faults are set again

	Outage    bool          // every connection is dropped
	Latency   time.Duration // before each request
	Bandwidth int64         // bytes a second for each body; 0 for no limit
	Refuse    []string      // changes to keys with these prefixes get 403

	// Only, if set, limits all of the above to the requests for which it is true.
	Only func(Request) bool
	// Intercept, if set, gets the requests that no fault has stopped, and may pass them on to server.
	Intercept func(w http.ResponseWriter, r *http.Request, info Request, server http.Handler)
}

// Request is one that a Proxy has received.
type Request struct {
	Op     string // as S3 names it, such as PutObject, UploadPartCopy or ListObjects
	Key    string // or the prefix of a listing
	Header http.Header
	Query  url.Values
	Size   int64 // of its body

	// These are set once the reply starts, and as it is sent.
	Status int
	Sent   int64
}

// Changes reports whether r asks to change something.
func (r Request) Changes() bool {
	return !strings.HasPrefix(r.Op, "Get") && !strings.HasPrefix(r.Op, "Head") && !strings.HasPrefix(r.Op, "List")
}

// Proxy stands between a client and the S3 server. It alters nothing that is signed.
type Proxy struct {
	URL string // the endpoint to give to the client

	server http.Handler

	mu       sync.Mutex // guards the fields below, and the requests in log
	faults   Faults
	random   *rand.Rand
	replaced chan struct{} // closed when faults is
	log      []*Request
}

// NewProxy starts a proxy to endpoint on loopback, for as long as the test runs.
func NewProxy(t testing.TB, endpoint string) *Proxy {
	t.Helper()
	target, err := url.Parse(endpoint)
	if err != nil {
		t.Fatal(err)
	}
	transport := &http.Transport{MaxIdleConnsPerHost: 512, DisableCompression: true}
	p := &Proxy{replaced: make(chan struct{}), server: &httputil.ReverseProxy{
		Transport: transport,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = target.Scheme, target.Host
			r.Out.Header.Del("Expect")
		},
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { drop() },
	}}
	p.Set(Faults{})
	front := httptest.NewServer(p)
	p.URL = front.URL
	t.Cleanup(func() {
		p.Set(Faults{})
		front.CloseClientConnections()
		front.Close()
		transport.CloseIdleConnections()
	})
	return p
}

// Set replaces the faults.
func (p *Proxy) Set(f Faults) {
	p.mu.Lock()
	defer p.mu.Unlock()
	close(p.replaced)
	p.faults, p.random, p.replaced = f, rand.New(rand.NewPCG(f.Seed, 0)), make(chan struct{})
}

// Requests returns those of the given kinds, or all, that have come since Forget.
func (p *Proxy) Requests(ops ...string) []Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	var requests []Request
	for _, r := range p.log {
		if len(ops) == 0 || slices.Contains(ops, r.Op) {
			requests = append(requests, *r)
		}
	}
	return requests
}

// Count returns how many Requests there are.
func (p *Proxy) Count(ops ...string) int { return len(p.Requests(ops...)) }

// Forget empties the log of requests.
func (p *Proxy) Forget() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.log = nil
}

// admit logs info, and returns the faults for it, with the share of the one that strikes set to 1 and the others to 0.
func (p *Proxy) admit(info Request) (*Request, Faults, <-chan struct{}) {
	p.mu.Lock()
	p.log = append(p.log, &info)
	f, draw, replaced, seen := p.faults, p.random.Float64(), p.replaced, info
	p.mu.Unlock()
	if f.Only != nil && !f.Only(seen) {
		f = Faults{}
	}
	for _, share := range []*float64{&f.Error, &f.SlowDown, &f.Reset, &f.Lost, &f.Cut, &f.Stall} {
		strikes := draw >= 0 && draw < *share
		if draw, *share = draw-*share, 0; strikes {
			*share = 1
		}
	}
	return &info, f, replaced
}

func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	info := describe(r)
	logged, f, replaced := p.admit(info)
	sleep(r.Context(), f.Latency)
	r.Body = &pacedBody{r.Body, pacer{ctx: r.Context(), rate: f.Bandwidth, start: time.Now()}}
	reply := &reply{ResponseWriter: w, proxy: p, logged: logged, faults: f, replaced: replaced, pacer: pacer{ctx: r.Context(), rate: f.Bandwidth}}
	switch {
	case f.Outage, f.Reset > 0:
		drop()
	case f.Error > 0:
		Fail(reply, r, http.StatusInternalServerError, "InternalError")
	case f.SlowDown > 0:
		Fail(reply, r, http.StatusServiceUnavailable, "SlowDown")
	case refuses(f.Refuse, info, r):
		Fail(reply, r, http.StatusForbidden, "AccessDenied")
	case f.Intercept != nil:
		f.Intercept(reply, r, info, p.server)
	default:
		p.server.ServeHTTP(reply, r)
	}
}

// Fail answers r with an error of S3.
func Fail(w http.ResponseWriter, r *http.Request, status int, code string) {
	_, _ = io.Copy(io.Discard, r.Body) // or the client may see a broken connection instead
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", code)
}

func drop() { panic(http.ErrAbortHandler) }

func describe(r *http.Request) Request {
	_, key, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	info := Request{Key: key, Header: r.Header.Clone(), Query: r.URL.Query(), Size: r.ContentLength}
	verb := r.Method[:1] + strings.ToLower(r.Method[1:])
	copies := r.Header.Get("X-Amz-Copy-Source") != ""
	switch q := info.Query; {
	case q.Has("delete"):
		info.Op = "DeleteObjects"
	case key == "" && verb == "Get":
		info.Op, info.Key = "ListObjects", q.Get("prefix")
	case key == "":
		info.Op = verb + "Bucket"
	case q.Has("uploads"):
		info.Op = "CreateMultipartUpload"
	case q.Has("uploadId") && copies:
		info.Op = "UploadPartCopy"
	case q.Has("uploadId"):
		info.Op = map[string]string{"Put": "UploadPart", "Post": "CompleteMultipartUpload", "Delete": "AbortMultipartUpload", "Get": "ListParts"}[verb]
	case q.Has("tagging"):
		info.Op = verb + "ObjectTagging"
	case copies:
		info.Op = "CopyObject"
	default:
		info.Op = verb + "Object"
	}
	return info
}

// refuses reports whether r would change a key under one of the prefixes. One such key condemns a whole batch.
func refuses(prefixes []string, info Request, r *http.Request) bool {
	if len(prefixes) == 0 || !info.Changes() {
		return false
	}
	batch := struct {
		Keys []string `xml:"Object>Key"`
	}{}
	if info.Op == "DeleteObjects" {
		body, _ := io.ReadAll(r.Body) // the server refuses a body that is cut or broken
		r.Body = io.NopCloser(bytes.NewReader(body))
		_ = xml.Unmarshal(body, &batch)
	} else {
		batch.Keys = []string{info.Key}
	}
	return slices.ContainsFunc(batch.Keys, func(key string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
	})
}

// A reply is on its way to the client.
type reply struct {
	http.ResponseWriter
	proxy    *Proxy
	logged   *Request
	faults   Faults
	replaced <-chan struct{}
	pacer    pacer
	breakAt  int64 // how much of the body gets through a cut or a stall
}

func (r *reply) WriteHeader(status int) {
	r.proxy.mu.Lock()
	r.logged.Status = status
	r.proxy.mu.Unlock()
	_, _ = fmt.Sscan(r.Header().Get("Content-Length"), &r.breakAt) // a body of unknown length breaks at its start
	r.breakAt /= 2
	if r.faults.Lost > 0 || r.breaks() && (r.breakAt == 0 || r.logged.Op == "HeadObject") {
		r.breakOff()
	}
	r.pacer.start = time.Now()
	r.ResponseWriter.WriteHeader(status)
}

func (r *reply) breaks() bool { return r.faults.Cut > 0 || r.faults.Stall > 0 }

func (r *reply) Write(p []byte) (int, error) {
	if r.pacer.start.IsZero() {
		r.WriteHeader(http.StatusOK)
	}
	breaks := r.breaks() && r.pacer.passed+int64(len(p)) >= r.breakAt
	if breaks {
		p = p[:r.breakAt-r.pacer.passed]
	}
	r.pacer.pass(len(p))
	r.proxy.mu.Lock()
	r.logged.Sent += int64(len(p))
	r.proxy.mu.Unlock()
	n, err := r.ResponseWriter.Write(p)
	if breaks || r.pacer.rate > 0 {
		_ = http.NewResponseController(r.ResponseWriter).Flush() // if the client has gone, the next write says so
	}
	if breaks {
		r.breakOff()
	}
	return n, err
}

func (r *reply) breakOff() {
	if r.faults.Stall > 0 {
		select {
		case <-r.pacer.ctx.Done():
		case <-r.replaced:
		}
	}
	drop()
}

// A pacer holds one body to a rate.
type pacer struct {
	ctx          context.Context
	rate, passed int64
	start        time.Time
}

func (p *pacer) pass(n int) {
	if p.passed += int64(n); p.rate > 0 {
		sleep(p.ctx, time.Until(p.start.Add(time.Duration(float64(p.passed)/float64(p.rate)*float64(time.Second)))))
	}
}

type pacedBody struct {
	io.ReadCloser
	pacer pacer
}

func (b *pacedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.pacer.pass(n)
	return n, err
}

func sleep(ctx context.Context, d time.Duration) {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
}
