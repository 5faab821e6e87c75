package s3

import (
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/internal/testcluster"
)

const emptyListing = "<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>"

// withoutAmbientKeys leaves the test no credentials but those that it sets up.
func withoutAmbientKeys(t *testing.T) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("AWS_CONFIG_FILE", os.DevNull)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
}

func newTLSServer(t *testing.T, h http.Handler) *httptest.Server {
	server := httptest.NewUnstartedServer(h)
	server.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server
}

func TestOpenNamesCauseAndRemedy(t *testing.T) {
	r := newClosedRig(t)
	withoutAmbientKeys(t)
	serve := func(h http.HandlerFunc) string {
		server := httptest.NewServer(h)
		t.Cleanup(server.Close)
		return server.URL
	}
	for _, test := range []struct {
		change func(*Config)
		cause  error
		remedy string
	}{
		{func(c *Config) { c.AccessKey, c.SecretKey = "", "" }, ErrNoCredentials, "AWS_ACCESS_KEY_ID"},
		{func(c *Config) { c.SecretKey += "-wrong" }, ErrBadCredentials, "SignatureDoesNotMatch"},
		{func(c *Config) { c.AccessKey = "nobody" }, ErrBadCredentials, "access key"},
		{func(c *Config) { c.Region = "eu-west-3" }, ErrWrongRegion, r.bucket.Region},
		{func(c *Config) { c.Bucket = "no-such-bucket" }, ErrNoBucket, "create it"},
		{func(c *Config) { c.Anonymous = true }, fs.ErrPermission, "--anonymous"},
		{func(c *Config) { c.Endpoint = newTLSServer(t, r.proxy).URL }, ErrUntrusted, "AWS_CA_BUNDLE"},
		{func(c *Config) { c.Endpoint = strings.Replace(c.Endpoint, "http:", "https:", 1) }, nil, "http://"},
		{func(c *Config) { c.Endpoint = "localhost:9000" }, nil, "https://HOST"},
		{func(c *Config) { c.Profile = "absent" }, nil, "absent"},
		{func(c *Config) { c.Bucket = "fast--use1-az4--x-s3" }, nil, "general purpose"},
		{func(c *Config) { c.Endpoint = serve(http.NotFound) }, nil, "does not answer as S3"},
		{func(c *Config) {
			c.Endpoint = serve(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<!doctype html><html>") })
		}, nil, "does not answer as S3"},
		{func(c *Config) {
			c.Endpoint = serve(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
		}, ErrUnreachable, "--endpoint"},
		{func(c *Config) {
			c.Endpoint = serve(func(w http.ResponseWriter, req *http.Request) {
				w.Header().Set("Date", time.Now().Add(time.Hour).UTC().Format(http.TimeFormat))
				testcluster.Fail(w, req, http.StatusForbidden, "RequestTimeTooSkewed")
			})
		}, ErrClockSkew, "synchronise"},
	} {
		c := r.config
		test.change(&c)
		_, err := Open(t.Context(), c)
		if err == nil || test.cause != nil && !errors.Is(err, test.cause) || !strings.Contains(err.Error(), test.remedy) ||
			backend.Transient(err) != errors.Is(test.cause, ErrUnreachable) || strings.Contains(err.Error(), r.config.SecretKey) {
			t.Errorf("got %v, want %v and the words %q", err, test.cause, test.remedy)
		}
	}
}

func TestOpenFindsRegionAndEndpoint(t *testing.T) {
	r := newClosedRig(t)
	t.Setenv("AWS_REGION", "ap-south-1")
	t.Setenv("AWS_ENDPOINT_URL_S3", r.config.Endpoint)
	r.config.Endpoint = ""
	if r.open(); r.store.Region() != r.bucket.Region {
		t.Errorf("the region is %q", r.store.Region())
	}
	r.costs(func() { r.put("f", "data") }, "PutObject")
}

func TestOpenOutlastsPassingFault(t *testing.T) {
	r := newClosedRig(t)
	r.proxy.Set(testcluster.Faults{Error: 1, Only: func(testcluster.Request) bool { return r.proxy.Count() <= 2 }})
	r.open()
}

func TestPrivateAuthority(t *testing.T) {
	r := newClosedRig(t)
	server := newTLSServer(t, r.proxy)
	bundle := filepath.Join(t.TempDir(), "ca.pem")
	r.ok(os.WriteFile(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	t.Setenv("AWS_CA_BUNDLE", bundle)
	r.config.Endpoint = server.URL
	r.open()
	text := strings.Repeat("x", 3*smallBody)
	r.put("f", text)
	r.holds("f", text)
}

func TestAnonymousAndRequesterPays(t *testing.T) {
	r := newClosedRig(t)
	r.intercept(func(w http.ResponseWriter, _ *http.Request, _ testcluster.Request, _ http.Handler) {
		_, _ = io.WriteString(w, emptyListing)
	})
	r.config.Anonymous = true
	open(t, r.config)
	r.config.Anonymous, r.config.RequesterPays = false, true
	open(t, r.config)
	sent := r.proxy.Requests()
	if sent[0].Header.Get("Authorization") != "" || !strings.Contains(sent[1].Header.Get("Authorization"), "x-amz-request-payer") {
		t.Errorf("sent %+v", sent)
	}
	if strings.Contains(sent[1].Header.Get("Authorization"), "accept-encoding") {
		t.Error("Accept-Encoding is signed, which Google's server refuses")
	}
}

// These addresses are only worked out. Nothing is sent to them.
func TestAddresses(t *testing.T) {
	withoutAmbientKeys(t)
	for _, test := range []struct {
		config Config
		want   string
		vendor vendor
	}{
		{Config{Bucket: "lake"}, "https://lake.s3.eu-west-1.amazonaws.com/a%20b%2B//../%C3%A9", amazon},
		{Config{Bucket: "my.lake"}, "https://s3.eu-west-1.amazonaws.com/my.lake/", amazon},
		{Config{Bucket: "lake", Endpoint: "https://s3-accelerate.amazonaws.com"}, "https://lake.s3-accelerate.amazonaws.com/a", amazon},
		{Config{Bucket: "lake", Endpoint: "https://bucket.vpce-1.s3.eu-west-1.vpce.amazonaws.com"}, "https://bucket.vpce-1.s3.eu-west-1.vpce.amazonaws.com/lake/a", amazon},
		{Config{Bucket: "lake", Endpoint: "http://s3-minio-1.eu-west-1.elb.amazonaws.com"}, "http://s3-minio-1.eu-west-1.elb.amazonaws.com/lake/a", otherVendor},
		{Config{Bucket: "lake", Endpoint: "https://id.r2.cloudflarestorage.com/"}, "https://id.r2.cloudflarestorage.com/lake/a", cloudflare},
		{Config{Bucket: "lake", Endpoint: "https://storage.googleapis.com"}, "https://storage.googleapis.com/lake/a", google},
		{Config{Bucket: "lake", Endpoint: "http://ceph.example:7480/s3"}, "http://ceph.example:7480/s3/lake/a", otherVendor},
	} {
		test.config.Region, test.config.Anonymous = "eu-west-1", true
		c, err := test.config.checked()
		if err != nil {
			t.Fatal(err)
		}
		client, err := newClient(t.Context(), c)
		if err != nil {
			t.Fatal(err)
		}
		req, _, err := client.prepare(t.Context(), &request{method: http.MethodGet, key: "a b+//../é"})
		if err != nil || !strings.HasPrefix(req.URL.String(), test.want) || client.vendor != test.vendor {
			t.Errorf("%+v: %v of vendor %d, %v", test.config, req.URL, client.vendor, err)
		}
		if equal := (&Store{client: client}).Caps("").EqualParts; equal != (test.vendor == cloudflare) {
			t.Errorf("%+v: EqualParts is %v", test.config, equal)
		}
	}
}

func TestRightsToOnePrefix(t *testing.T) {
	r := newClosedRig(t)
	r.bucket.Put("team/secret", []byte("data"))
	// As on AWS under a policy with a condition on s3:prefix, even a key that is missing is denied.
	r.intercept(func(w http.ResponseWriter, req *http.Request, info testcluster.Request, server http.Handler) {
		reads := info.Op == "HeadObject" || info.Op == "GetObject"
		switch {
		case info.Op != "DeleteObjects" && !strings.HasPrefix(info.Key, "team/"):
			t.Errorf("%s of %q is outside the prefix", info.Op, info.Key)
		case reads && (info.Key == "team/secret" || r.bucket.Head(info.Key) == nil):
			testcluster.Fail(w, req, http.StatusForbidden, "AccessDenied")
		default:
			server.ServeHTTP(w, req)
		}
	})
	r.config.Prefix = "team"
	r.open()
	_, err := r.store.Stat(t.Context(), "secre", backend.File)
	r.classed("stat of a missing key", err, fs.ErrNotExist)
	_, err = r.store.Stat(t.Context(), "secret", backend.File)
	r.classed("stat of a forbidden key", err, fs.ErrPermission)
	r.must(r.store.Mkdir(t.Context(), "d", nil))
	e := r.must(r.write("d/f", backend.Absent(), "data"))
	r.must(r.copy(e, "g", backend.Absent()))
	r.ok(r.store.Remove(t.Context(), e.Ref, backend.File))
	_, err = r.read(e)
	r.classed("read of a removed key", err, backend.ErrChanged)
	r.ok(r.store.Remove(t.Context(), backend.Ref{Path: "d"}, backend.Dir))
	r.ok(r.store.Remove(t.Context(), backend.Ref{}, backend.Dir))
}

func TestProxyComesFromEnvironment(t *testing.T) {
	withoutAmbientKeys(t)
	loaded, err := Config{Anonymous: true}.load(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if newTransport(loaded).Proxy == nil {
		t.Error("the transport ignores HTTPS_PROXY")
	}
}
