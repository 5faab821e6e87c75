package s3

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/storetest"
	"github.com/mountfs/mountfs/internal/testcluster"
)

// classed checks that err is want, and is of no other class that tells a caller what became of the call.
func (r *rig) classed(what string, err, want error) {
	r.Helper()
	r.fails(what, err, want)
	for _, class := range []error{backend.ErrUnavailable, backend.ErrUnknownOutcome, backend.ErrChanged, fs.ErrNotExist, io.EOF} {
		if errors.Is(err, class) && !errors.Is(want, class) {
			r.Errorf("%s: %v is also %v", what, err, class)
		}
	}
}

func TestRefusalsAreClassed(t *testing.T) {
	r := newRig(t)
	e := r.put("f", "data")
	for _, test := range []struct {
		status      int
		code        string
		read, write error
	}{
		{500, "InternalError", backend.ErrUnavailable, backend.ErrUnknownOutcome},
		{504, "", backend.ErrUnavailable, backend.ErrUnknownOutcome},
		{503, "", backend.ErrSlowDown, backend.ErrUnknownOutcome},
		{503, "SlowDown", backend.ErrSlowDown, backend.ErrSlowDown},
		{429, "", backend.ErrSlowDown, backend.ErrSlowDown},
		{409, "ConditionalRequestConflict", backend.ErrUnavailable, backend.ErrUnavailable},
		{400, "RequestTimeout", backend.ErrUnavailable, backend.ErrUnavailable},
		{400, "BadDigest", backend.ErrUnavailable, backend.ErrUnavailable},
		{400, "ExpiredToken", backend.ErrUnavailable, backend.ErrUnavailable},
		{403, "InvalidAccessKeyId", backend.ErrUnavailable, backend.ErrUnavailable},
		{403, "RequestTimeTooSkewed", backend.ErrUnavailable, backend.ErrUnavailable},
		{403, "AccessDenied", fs.ErrPermission, fs.ErrPermission},
		{400, "KMS.DisabledException", fs.ErrPermission, fs.ErrPermission},
		{400, "KMS.ThrottlingException", backend.ErrSlowDown, backend.ErrSlowDown},
		{403, "QuotaExceeded", syscall.EDQUOT, syscall.EDQUOT},
		{507, "", syscall.ENOSPC, syscall.ENOSPC},
		{403, "InvalidObjectState", backend.ErrArchived, backend.ErrArchived},
		{404, "", backend.ErrUnavailable, backend.ErrUnavailable},
		{404, "NoSuchBucket", ErrNoBucket, ErrNoBucket},
		{412, "PreconditionFailed", backend.ErrChanged, backend.ErrChanged},
	} {
		what := fmt.Sprint(test.status, " ", test.code)
		r.refuse(test.status, test.code)
		_, err := r.read(e)
		r.classed("read, "+what, err, test.read)
		r.costs(func() { _, err = r.write("f", backend.Any(), "new") }, "PutObject")
		r.classed("put, "+what, err, test.write)
	}
}

func TestBrokenConnectionsAreClassed(t *testing.T) {
	r := newClosedRig(t)
	r.open()
	e := r.put("f", strings.Repeat("data", 10_000))
	for name, faults := range map[string]testcluster.Faults{
		"reset": {Reset: 1}, "lost": {Lost: 1}, "cut": {Cut: 1}, "stall": {Stall: 1}, "outage": {Outage: true},
	} {
		r.proxy.Set(faults)
		if r.store.client.stall = defaultStall; name == "stall" {
			r.store.client.stall = 100 * time.Millisecond
		}
		_, err := r.read(e)
		r.classed("read, "+name, err, backend.ErrUnavailable)
		_, err = r.list(backend.Query{})
		r.classed("list, "+name, err, backend.ErrUnavailable)
		_, err = r.store.Stat(t.Context(), "f", backend.File)
		r.classed("stat, "+name, err, backend.ErrUnavailable)
		_, err = r.write("g", backend.Any(), "new")
		r.classed("put, "+name, err, backend.ErrUnknownOutcome)
		r.classed("remove, "+name, r.store.Remove(t.Context(), backend.Ref{Path: "g"}, backend.File), backend.ErrUnknownOutcome)
	}
}

func TestWriteThatNeverLeftIsNotInDoubt(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Connection", "close")
		fmt.Fprint(w, emptyListing)
	}))
	r := &rig{T: t, store: open(t, Config{Bucket: "bucket", Endpoint: server.URL, AccessKey: "key", SecretKey: "secret"})}
	server.Close()
	_, err := r.write("f", backend.Any(), "data")
	r.classed("put", err, backend.ErrUnavailable)
}

func TestCancelledWriteIsInDoubt(t *testing.T) {
	r := newRig(t)
	ctx, cancel := context.WithCancel(t.Context())
	r.intercept(func(_ http.ResponseWriter, req *http.Request, _ testcluster.Request, _ http.Handler) {
		_, _ = io.Copy(io.Discard, req.Body)
		cancel()
		<-req.Context().Done()
	})
	_, err := r.store.Put(ctx, backend.Target{Path: "f", If: backend.Any()}, storetest.Body([]byte("data")))
	r.fails("put", err, context.Canceled)
	r.fails("put", err, backend.ErrUnknownOutcome)
}

func TestSuccessNeedsProof(t *testing.T) {
	r := newRig(t)
	e := r.put("f", "data")
	u, err := r.store.Begin(t.Context(), backend.Target{Path: "g"})
	r.ok(err)
	r.ok(u.WritePart(t.Context(), 0, storetest.Body([]byte("data"))))
	for _, body := range []string{"", "  \n", "<CopyObjectResult/>", "<?xml version=\"1.0\"?>\n <Error><Code>InternalError</Code></Error>"} {
		r.intercept(func(w http.ResponseWriter, req *http.Request, info testcluster.Request, server http.Handler) {
			if info.Op == "HeadObject" {
				server.ServeHTTP(w, req)
				return
			}
			fmt.Fprint(w, body)
		})
		_, err = r.write("g", backend.Any(), "data")
		r.classed("put answered by "+body, err, backend.ErrUnknownOutcome)
		_, err = r.copy(e, "g", backend.Any())
		r.classed("copy answered by "+body, err, backend.ErrUnknownOutcome)
		_, err = u.Commit(t.Context(), 1, backend.Any())
		r.classed("commit answered by "+body, err, backend.ErrUnknownOutcome)
		r.classed("remove answered by "+body, r.store.Remove(t.Context(), backend.Ref{Path: "f"}, backend.File), backend.ErrUnknownOutcome)
		_, err = r.list(backend.Query{})
		r.classed("list answered by "+body, err, backend.ErrUnavailable)
	}
	r.refuse(http.StatusConflict, "ConditionalRequestConflict")
	_, err = u.Commit(t.Context(), 1, backend.Any())
	r.classed("commit that lost a race", err, backend.ErrUploadGone)
}

func TestReadTrustsNoServer(t *testing.T) {
	r := newDemoRig(t)
	old := r.put("f", "old data")
	e := r.put("f", "new data")
	r.intercept(func(w http.ResponseWriter, req *http.Request, _ testcluster.Request, server http.Handler) {
		req.Header.Del("If-Match")
		req.Header.Del("Range")
		server.ServeHTTP(w, req)
	})
	_, err := r.read(old)
	r.classed("read where If-Match is ignored", err, backend.ErrChanged)
	_, err = r.store.Read(t.Context(), e.Ref, 4, 4)
	r.classed("read where Range is ignored", err, backend.ErrUnavailable)
	e.Size++
	_, err = r.read(e)
	r.classed("read of a reply that is too short", err, backend.ErrUnavailable)
}

func TestWatchdogAllowsForCopiesThatShareTheServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &client{stall: defaultStall}
		dogs := make([]*watchdog, 100)
		for i := range dogs {
			_, dogs[i] = c.watch(t.Context(), &request{method: http.MethodPut, work: 3 * slowestCopy})
			defer dogs[i].stop()
		}
		lookup, dog := c.watch(t.Context(), &request{method: http.MethodHead})
		defer dog.stop()
		time.Sleep(299 * time.Second)
		if lookup.Err() == nil || dogs[0].ctx.Err() != nil {
			t.Errorf("a silent lookup has ended with %v, and one of many copies with %v", lookup.Err(), dogs[0].ctx.Err())
		}
		for _, answered := range dogs[1:] {
			answered.stop()
		}
		if time.Sleep(defaultStall); dogs[0].ctx.Err() == nil {
			t.Error("the one copy that stays silent is not given up")
		}
	})
}

// Neither a transfer that takes long but moves, nor a caller who is slow to read, is a stall.
func TestWatchdogWatchesProgress(t *testing.T) {
	r := newRig(t)
	e := r.put("f", strings.Repeat("x", 2<<20))
	const stall = 700 * time.Millisecond
	r.store.client.stall = stall
	r.proxy.Set(testcluster.Faults{Bandwidth: 1 << 20})
	body, err := r.store.Read(t.Context(), e.Ref, 0, e.Size)
	r.ok(err)
	defer body.Close()
	_, err = r.read(backend.Entry{Ref: e.Ref, Size: 3 << 19}) // which takes twice the stall
	r.ok(err)
	_, err = io.Copy(io.Discard, body)
	r.ok(err)
}

func TestServerVerifiesUploads(t *testing.T) {
	for _, refusesCRC := range []bool{false, true} {
		r := newRig(t)
		damage := false
		r.intercept(func(w http.ResponseWriter, req *http.Request, info testcluster.Request, server http.Handler) {
			if refusesCRC && req.Header.Get(headerCRC) != "" {
				testcluster.Fail(w, req, http.StatusNotImplemented, "NotImplemented")
				return
			}
			if body, _ := io.ReadAll(req.Body); len(body) > 0 {
				if damage {
					body[len(body)/2] ^= 1
				}
				req.Body = io.NopCloser(bytes.NewReader(body))
			}
			server.ServeHTTP(w, req)
		})
		for _, data := range [][]byte{storetest.Random(1, 10), storetest.Random(2, 3*smallBody)} {
			damage = false
			r.must(r.upload(backend.Target{Path: "f", If: backend.Any()}, string(data)))
			r.costs(func() { r.put("f", string(data)) }, "PutObject")
			u, err := r.store.Begin(t.Context(), backend.Target{Path: "f"})
			r.ok(err)
			damage = true
			_, err = r.write("f", backend.Any(), string(data))
			r.classed("damaged put", err, backend.ErrUnavailable)
			r.classed("damaged part", u.WritePart(t.Context(), 0, storetest.Body(data)), backend.ErrUnavailable)
			r.holds("f", string(data))
		}
	}
}

// A server that refuses a large body may hang up without reading it, and so hide its reason.
func TestEarlyRefusalIsLearned(t *testing.T) {
	r := newRig(t)
	r.intercept(func(w http.ResponseWriter, _ *http.Request, info testcluster.Request, _ http.Handler) {
		if info.Header.Get("Expect") == "" {
			panic(http.ErrAbortHandler)
		}
		w.WriteHeader(http.StatusForbidden)
	})
	for _, want := range []error{backend.ErrUnknownOutcome, fs.ErrPermission} {
		_, err := r.write("f", backend.Any(), strings.Repeat("x", 2*smallBody))
		r.classed("put", err, want)
	}
}
