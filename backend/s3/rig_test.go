package s3

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"testing"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/storetest"
	"github.com/mountfs/mountfs/internal/testcluster"
)

// A rig is a store on a new bucket of the real server, reached through a proxy.
type rig struct {
	*testing.T
	bucket *testcluster.Bucket
	proxy  *testcluster.Proxy
	config Config
	store  *Store
}

// newClosedRig returns a rig whose store has yet to be opened.
func newClosedRig(t *testing.T) *rig {
	t.Helper()
	r := &rig{T: t, bucket: testcluster.NewBucket(t)}
	r.proxy = testcluster.NewProxy(t, r.bucket.Endpoint)
	r.config = configFor(r.bucket)
	r.config.Endpoint = r.proxy.URL
	return r
}

func newRig(t *testing.T) *rig {
	t.Helper()
	r := newClosedRig(t)
	r.open()
	return r
}

func configFor(b *testcluster.Bucket) Config {
	return Config{Bucket: b.Name, Endpoint: b.Endpoint, AccessKey: b.AccessKey, SecretKey: b.SecretKey}
}

func open(t testing.TB, c Config) *Store {
	t.Helper()
	s, err := Open(t.Context(), c)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s
}

func (r *rig) open() {
	r.Helper()
	r.store = open(r, r.config)
	r.proxy.Forget()
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) must(e backend.Entry, err error) backend.Entry {
	r.Helper()
	r.ok(err)
	return e
}

func (r *rig) fails(what string, err, want error) {
	r.Helper()
	if !errors.Is(err, want) {
		r.Errorf("%s: got %v, want %v", what, err, want)
	}
}

func (r *rig) write(path string, cond backend.Cond, text string) (backend.Entry, error) {
	return r.store.Put(r.Context(), backend.Target{Path: path, If: cond}, storetest.Body([]byte(text)))
}

func (r *rig) put(path, text string) backend.Entry {
	r.Helper()
	return r.must(r.write(path, backend.Any(), text))
}

func (r *rig) stat(path string) backend.Entry {
	r.Helper()
	return r.must(r.store.Stat(r.Context(), path, backend.File))
}

// upload stores t in one part.
func (r *rig) upload(t backend.Target, text string) (backend.Entry, error) {
	r.Helper()
	u, err := r.store.Begin(r.Context(), t)
	r.ok(err)
	r.ok(u.WritePart(r.Context(), 0, storetest.Body([]byte(text))))
	return u.Commit(r.Context(), 1, t.If)
}

func (r *rig) copy(src backend.Entry, path string, cond backend.Cond) (backend.Entry, error) {
	return r.store.Copy(r.Context(), backend.OriginOf(r.store, src), backend.Target{Path: path, If: cond})
}

func (r *rig) read(e backend.Entry) (string, error) {
	body, err := r.store.Read(r.Context(), e.Ref, 0, e.Size)
	if err != nil {
		return "", err
	}
	defer body.Close()
	data, err := io.ReadAll(body)
	return string(data), err
}

func (r *rig) list(q backend.Query) (items []backend.Item, err error) {
	for page, err := range r.store.List(r.Context(), q) {
		if err != nil {
			return nil, err
		}
		items = append(items, page.Items...)
	}
	return items, nil
}

func (r *rig) holds(key, want string) {
	r.Helper()
	if got := string(r.bucket.Get(key)); got != want {
		r.Errorf("%q holds %.40q, want %.40q", key, got, want)
	}
}

// costs checks which requests do makes.
func (r *rig) costs(do func(), want ...string) {
	r.Helper()
	r.proxy.Forget()
	do()
	var got []string
	for _, request := range r.proxy.Requests() {
		got = append(got, request.Op)
	}
	if !slices.Equal(got, want) {
		r.Errorf("sent %v, want %v", got, want)
	}
}

type interceptor = func(w http.ResponseWriter, req *http.Request, info testcluster.Request, server http.Handler)

func (r *rig) intercept(f interceptor) { r.proxy.Set(testcluster.Faults{Intercept: f}) }

// refuse makes the proxy answer every request with an error.
func (r *rig) refuse(status int, code string) {
	r.intercept(func(w http.ResponseWriter, req *http.Request, _ testcluster.Request, _ http.Handler) {
		testcluster.Fail(w, req, status, code)
	})
}
