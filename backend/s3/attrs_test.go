package s3

import (
	"maps"
	"net/http"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/aws"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/storetest"
	"github.com/mountfs/mountfs/internal/testcluster"
)

func TestWritesAttributesAsS3fsDoes(t *testing.T) {
	r := newRig(t)
	attrs := &backend.Attrs{
		Has: backend.AllFields, Mode: 0o644, UID: 1000, GID: 100, Mtime: time.Unix(1_700_000_000, 5000),
		Xattrs: map[string][]byte{"user.a": []byte("hi")},
	}
	r.must(r.store.Put(t.Context(), backend.Target{Path: "f.json", If: backend.Any(), Attrs: attrs}, storetest.Body(nil)))
	want := map[string]string{
		"mode": "33188", "uid": "1000", "gid": "100", "mtime": "1700000000.000005000", "xattr": "%7B%22user.a%22%3A%22aGk%3D%22%7D",
	}
	if head := r.bucket.Head("f.json"); !maps.Equal(head.Metadata, want) || *head.ContentType != "application/json" {
		t.Errorf("stored %v as %s", head.Metadata, *head.ContentType)
	}
	since := time.Unix(1_700_000_001, 0)
	r.must(r.store.Mkdir(t.Context(), "d", &backend.Attrs{Has: backend.FieldMode, Mode: 0o755, Since: since}))
	if e := r.must(r.store.Stat(t.Context(), "d", backend.Dir)); !e.Attrs.Since.Equal(since) || r.bucket.Head("d/").Metadata["mode"] != "16877" {
		t.Errorf("the directory has %+v", e.Attrs)
	}
}

func TestReadsOtherToolsAttributes(t *testing.T) {
	for _, test := range []struct {
		key, wantKind backend.Kind
		mode, mtime   string
		want          backend.Attrs
	}{
		{backend.File, backend.File, "33261", "", backend.Attrs{Has: backend.FieldMode, Mode: 0o755}},
		{backend.File, backend.Symlink, "41471", "", backend.Attrs{Has: backend.FieldMode, Mode: 0o777}},
		{backend.File, backend.File, "100664", "", backend.Attrs{Has: backend.FieldMode, Mode: 0o664}},
		{backend.Dir, backend.Dir, "493", "", backend.Attrs{Has: backend.FieldMode, Mode: 0o755}},
		{backend.Dir, backend.Dir, "41777", "", backend.Attrs{Has: backend.FieldMode, Mode: 0o1777}},
		{backend.File, backend.File, "", "1700000000.5", backend.Attrs{Has: backend.FieldMtime, Mtime: time.Unix(1_700_000_000, 5e8)}},
		{backend.File, backend.File, "train", "2024-01-01T00:00:00Z", backend.Attrs{}},
	} {
		kind, got, _ := parseAttrs(http.Header{metaMode: {test.mode}, metaMtime: {test.mtime}}, test.key)
		if kind != test.wantKind || !got.Equal(&test.want) {
			t.Errorf("mode %q and mtime %q give kind %d, %+v", test.mode, test.mtime, kind, *got)
		}
	}
}

// rewrites are the ways in which an object is made from another, e.
func (r *rig) rewrites() map[string]func(e backend.Entry) (backend.Entry, error) {
	attrs := &backend.Attrs{Has: backend.FieldMode, Mode: 0o600}
	like := func(e backend.Entry) backend.Target {
		return backend.Target{Path: e.Path, If: backend.Is(e.Version), Attrs: attrs, Like: new(backend.OriginOf(r.store, e))}
	}
	return map[string]func(backend.Entry) (backend.Entry, error){
		"chmod":  func(e backend.Entry) (backend.Entry, error) { return r.store.SetAttrs(r.Context(), e, attrs) },
		"copy":   func(e backend.Entry) (backend.Entry, error) { return r.copy(e, e.Path+".moved", backend.Absent()) },
		"upload": func(e backend.Entry) (backend.Entry, error) { return r.upload(like(e), "new") },
		"put": func(e backend.Entry) (backend.Entry, error) {
			return r.store.Put(r.Context(), like(e), storetest.Body([]byte("new")))
		},
	}
}

func TestRewritesKeepProperties(t *testing.T) {
	r := newRig(t)
	for name, rewrite := range r.rewrites() {
		_, err := r.bucket.Client.PutObject(t.Context(), &awss3.PutObjectInput{
			Bucket: &r.bucket.Name, Key: &name, Body: strings.NewReader("not gzip"), Tagging: new("team=data%20lake"),
			ContentType: new("text/x-own"), ContentEncoding: new("gzip"), CacheControl: new("no-cache"), Metadata: map[string]string{"origin": "sensor 7"},
		})
		r.ok(err)
		if text, err := r.read(r.stat(name)); text != "not gzip" {
			t.Errorf("an object with a Content-Encoding reads as %q, %v", text, err)
		}
		key := r.must(rewrite(r.stat(name))).Path
		h := r.bucket.Head(key)
		tags, err := r.bucket.Client.GetObjectTagging(t.Context(), &awss3.GetObjectTaggingInput{Bucket: &r.bucket.Name, Key: &key})
		r.ok(err)
		got := []string{aws.ToString(h.ContentType), aws.ToString(h.ContentEncoding), aws.ToString(h.CacheControl), h.Metadata["origin"]}
		for _, tag := range tags.TagSet {
			got = append(got, *tag.Value)
		}
		if strings.Join(got, ",") != "text/x-own,gzip,no-cache,sensor 7,data lake" {
			t.Errorf("after %s the object has %q", name, got)
		}
	}
}

// The test servers have neither classes nor KMS, so the proxy says that objects have them, and sees what is asked for.
func TestClassAndEncryption(t *testing.T) {
	r := newDemoRig(t)
	r.config.StorageClass, r.config.SSEKMSKey = "ONEZONE_IA", "mount's key"
	r.open()
	asked := func(what, want string) {
		t.Helper()
		sent := r.proxy.Requests("PutObject", "CopyObject", "CreateMultipartUpload")
		h := sent[len(sent)-1].Header
		if got := h.Get(headerClass) + " " + h.Get(headerSSE) + " " + h.Get(headerKMSKey); got != want {
			t.Errorf("%s asked for %q, want %q", what, got, want)
		}
	}
	r.intercept(func(w http.ResponseWriter, req *http.Request, _ testcluster.Request, server http.Handler) {
		maps.Copy(w.Header(), http.Header{headerClass: {"GLACIER_IR"}, headerSSE: {"aws:kms"}, headerKMSKey: {"own key"}})
		server.ServeHTTP(w, req)
	})
	for name, rewrite := range r.rewrites() {
		e := r.put(name, "data")
		asked("a new object", "ONEZONE_IA aws:kms mount's key")
		r.must(rewrite(e))
		asked(name, "GLACIER_IR aws:kms own key")
	}
}

func TestArchivedAndRestored(t *testing.T) {
	for _, test := range []struct {
		header http.Header
		want   backend.Tier
	}{
		{http.Header{headerClass: {"INTELLIGENT_TIERING"}}, backend.Hot},
		{http.Header{headerClass: {"INTELLIGENT_TIERING"}, "X-Amz-Archive-Status": {"ARCHIVE_ACCESS"}}, backend.Archived},
		{http.Header{headerClass: {"STANDARD_IA"}}, backend.Metered},
		{http.Header{headerClass: {"GLACIER"}, "X-Amz-Restore": {`ongoing-request="true"`}}, backend.Archived},
		{http.Header{headerClass: {"GLACIER"}, "X-Amz-Restore": {`ongoing-request="false", expiry-date="Fri, 21 Dec 2029 00:00:00 GMT"`}}, backend.Metered},
	} {
		if e := describe("f", backend.File, test.header); e.Tier != test.want || e.Class != test.header.Get(headerClass) {
			t.Errorf("%v gives tier %d and class %q", test.header, e.Tier, e.Class)
		}
	}
}

// Whatever is read from metadata can be written, and reads back the same.
func FuzzAttrs(f *testing.F) {
	f.Add("33188", "1000", "1700000000.5", "%7B%22user.a%22%3A%22aGk%3D%22%7D", "token")
	f.Add("41471", "-1", "-5.000000001", `{"user.\u003c":null}`, "a+%2F\n")
	f.Fuzz(func(t *testing.T, mode, id, mtime, xattr, token string) {
		h := http.Header{metaMode: {mode}, metaUID: {id}, metaGID: {id}, metaMtime: {mtime}, metaSince: {mtime}, metaXattr: {xattr}, metaToken: {token}}
		kind, attrs, parsed := parseAttrs(h, backend.File)
		setAttrs(h, kind, attrs, parsed)
		if kind2, attrs2, parsed2 := parseAttrs(h, backend.File); kind2 != kind || !attrs2.Equal(attrs) || parsed2 != parsed {
			t.Errorf("%+v became %+v", attrs, attrs2)
		}
		for name := range h {
			if strings.ContainsFunc(h.Get(name), func(r rune) bool { return r <= ' ' || r >= utf8.RuneSelf }) {
				t.Errorf("%s cannot be %q", name, h.Get(name))
			}
		}
	})
}
