package s3

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/storetest"
	"github.com/mountfs/mountfs/internal/demo"
	"github.com/mountfs/mountfs/internal/testcluster"
)

// keepsConditions tries each condition on each kind of write, while the store finds out about the server and after.
func (r *rig) keepsConditions() {
	serial := 0
	text := func() string { serial++; return fmt.Sprint("text ", serial) }
	for name, write := range map[string]func(string, backend.Cond) (backend.Entry, error){
		"put": func(path string, cond backend.Cond) (backend.Entry, error) { return r.write(path, cond, text()) },
		"copy": func(path string, cond backend.Cond) (backend.Entry, error) {
			return r.copy(r.put("source", text()), path, cond)
		},
		"commit": func(path string, cond backend.Cond) (backend.Entry, error) {
			u, err := r.store.Begin(r.Context(), backend.Target{Path: path})
			r.ok(err)
			defer func() { r.ok(r.store.Abort(r.Context(), u.ID())) }()
			r.ok(u.WritePart(r.Context(), 0, storetest.Body([]byte(text()))))
			return u.Commit(r.Context(), 1, cond)
		},
	} {
		for range 3 {
			first := r.must(write(name, backend.Absent()))
			second := r.must(write(name, backend.Is(first.Version)))
			for _, cond := range []backend.Cond{backend.Absent(), backend.Is(first.Version), {Absent: true, Version: first.Version}, {}} {
				_, err := write(name, cond)
				r.fails(fmt.Sprintf("%s if %+v", name, cond), err, backend.ErrChanged)
			}
			r.fails("remove of an old version", r.store.Remove(r.Context(), first.Ref, backend.File), backend.ErrChanged)
			if now := r.stat(name); now.Version != second.Version {
				r.Fatalf("a refused %s changed the object", name)
			}
			r.ok(r.store.Remove(r.Context(), second.Ref, backend.File))
			_, err := write(name, backend.Is(second.Version))
			r.fails(name+" over what is gone", err, backend.ErrChanged)
		}
	}
}

// newDemoRig returns a rig on the demo server, which honours every condition, takes any key, and checks no
// signature, so that the proxy can alter requests to imitate other servers.
func newDemoRig(t *testing.T) *rig {
	server, err := demo.Start()
	r := &rig{T: t}
	r.ok(err)
	t.Cleanup(func() { server.Close() })
	r.proxy = testcluster.NewProxy(t, server.Endpoint)
	r.config = Config{Bucket: server.Bucket, Prefix: "p", Endpoint: r.proxy.URL, AccessKey: server.AccessKey, SecretKey: server.SecretKey}
	r.open()
	return r
}

func TestHonouredConditionsCostNoLook(t *testing.T) {
	r := newDemoRig(t)
	r.keepsConditions()
	var e backend.Entry
	r.costs(func() { e = r.must(r.write("f", backend.Absent(), "one")) }, "PutObject")
	r.costs(func() { e = r.must(r.write("f", backend.Is(e.Version), "two")) }, "PutObject")
	r.costs(func() { r.must(r.copy(e, "g", backend.Absent())) }, "CopyObject")
	r.costs(func() { r.must(r.upload(backend.Target{Path: "h", If: backend.Absent()}, "three")) },
		"CreateMultipartUpload", "UploadPart", "CompleteMultipartUpload")
	r.costs(func() { r.ok(r.store.Remove(t.Context(), e.Ref, backend.File)) }, "DeleteObjects")
	if r.store.Caps("").WeakConditions {
		t.Error("conditions are reported as weak")
	}
}

func TestFindingOutMakesOneVersion(t *testing.T) {
	r := newRig(t)
	for _, path := range []string{"a", "b"} {
		r.must(r.write(path, backend.Absent(), "data"))
	}
	var stored []string
	for _, request := range r.proxy.Requests("PutObject") {
		if request.Status == http.StatusOK {
			stored = append(stored, request.Key)
		}
	}
	if fmt.Sprint(stored) != "[a b]" || r.proxy.Count("HeadObject") != 1 {
		t.Errorf("stored %q in %+v", stored, r.proxy.Requests())
	}
}

var etagElement = regexp.MustCompile(`<ETag>[^<]*</ETag>`)

// dropCondition removes the conditions from a change, and reports whether it had any.
func dropCondition(req *http.Request, info testcluster.Request) (had bool) {
	if info.Op == "DeleteObjects" {
		body, _ := io.ReadAll(req.Body)
		bare := etagElement.ReplaceAll(body, nil)
		req.Body, req.ContentLength = io.NopCloser(bytes.NewReader(bare)), int64(len(bare))
		return len(bare) < len(body)
	}
	had = info.Changes() && req.Header.Get("If-Match")+req.Header.Get("If-None-Match") != ""
	if had {
		withCondition(req.Header, backend.Any())
	}
	return had
}

func TestConditionsHoldOnServersThatLackThem(t *testing.T) {
	for name, server := range map[string]interceptor{
		"ignored": func(w http.ResponseWriter, req *http.Request, info testcluster.Request, server http.Handler) {
			dropCondition(req, info)
			server.ServeHTTP(w, req)
		},
		"rejected": func(w http.ResponseWriter, req *http.Request, info testcluster.Request, server http.Handler) {
			if dropCondition(req, info) {
				testcluster.Fail(w, req, http.StatusNotImplemented, "NotImplemented")
				return
			}
			server.ServeHTTP(w, req)
		},
		"If-Match ignored on a missing key": func(w http.ResponseWriter, req *http.Request, info testcluster.Request, server http.Handler) {
			head, reply := httptest.NewRequest(http.MethodHead, req.URL.Path, nil), httptest.NewRecorder()
			head.Header.Set("Authorization", req.Header.Get("Authorization"))
			if server.ServeHTTP(reply, head); reply.Code == http.StatusNotFound {
				dropCondition(req, info)
			}
			server.ServeHTTP(w, req)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newDemoRig(t)
			r.intercept(server)
			r.keepsConditions()
			r.ok(r.store.Check(t.Context(), "f", backend.Delete))
			if !r.store.Caps("").WeakConditions {
				t.Error("conditions are not reported as weak")
			}
		})
	}
}

// A copy that fails for its source must not pass for one whose condition was honoured.
func TestChangedSourceTeachesNothing(t *testing.T) {
	r := newRig(t)
	old := r.put("source", "old")
	r.store.sawSource.Store(true)
	current := r.put("source", "new")
	_, err := r.copy(old, "f", backend.Absent())
	r.fails("copy of an old version", err, backend.ErrChanged)
	r.put("taken", "theirs")
	_, err = r.copy(current, "taken", backend.Absent())
	r.fails("copy over a file", err, backend.ErrChanged)
	r.holds("taken", "theirs")
}

func TestConcurrentRemovesShareRequests(t *testing.T) {
	r := newDemoRig(t)
	var files []backend.Entry
	for i := range 250 {
		files = append(files, r.put(fmt.Sprint("f", i), "data"))
	}
	r.put("f7", "changed")
	r.ok(r.store.Remove(t.Context(), files[0].Ref, backend.File))
	r.proxy.Set(testcluster.Faults{Refuse: []string{"p/f249"}, Latency: 10 * time.Millisecond})
	r.fails("refused remove", r.store.Remove(t.Context(), files[249].Ref, backend.File), fs.ErrPermission)
	r.proxy.Forget()

	var group sync.WaitGroup
	for _, e := range files[:249] {
		group.Go(func() {
			var want error
			if e.Path == "f7" {
				want = backend.ErrChanged
			}
			r.fails("remove of "+e.Path, r.store.Remove(t.Context(), e.Ref, backend.File), want)
		})
	}
	group.Wait()
	if n := r.proxy.Count(); n < 3 || n > 125 {
		t.Errorf("249 removes took %d requests", n)
	}
	if left, err := r.list(backend.Query{}); err != nil || len(left) != 2 {
		t.Errorf("left %+v, %v", left, err)
	}
}

func TestRemovesWithoutBatches(t *testing.T) {
	r := newRig(t)
	a, b := r.put("a", "data"), r.put("b", "data")
	r.intercept(func(w http.ResponseWriter, req *http.Request, info testcluster.Request, server http.Handler) {
		if info.Op == "DeleteObjects" {
			testcluster.Fail(w, req, http.StatusBadRequest, "InvalidArgument")
			return
		}
		server.ServeHTTP(w, req)
	})
	r.ok(r.store.Remove(t.Context(), a.Ref, backend.File))
	r.costs(func() { r.ok(r.store.Remove(t.Context(), b.Ref, backend.File)) }, "DeleteObject")
	if keys := r.bucket.Keys(""); len(keys) > 0 {
		t.Errorf("left %q", keys)
	}
}
