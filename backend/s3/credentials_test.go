package s3

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/storetest"
	"github.com/mountfs/mountfs/internal/testcluster"
)

// acceptOnly makes the proxy stand for a server that takes only the access key "key-N", for the current N.
func (r *rig) acceptOnly(current *atomic.Int32) {
	signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true })
	r.intercept(func(w http.ResponseWriter, req *http.Request, _ testcluster.Request, server http.Handler) {
		if !strings.Contains(req.Header.Get("Authorization"), fmt.Sprintf("Credential=key-%d/", current.Load())) {
			testcluster.Fail(w, req, http.StatusBadRequest, "ExpiredToken")
			return
		}
		req.Header.Del("X-Amz-Security-Token")
		req.Header.Del("Content-Length")
		keys := aws.Credentials{AccessKeyID: r.bucket.AccessKey, SecretAccessKey: r.bucket.SecretKey}
		if err := signer.SignHTTP(req.Context(), keys, req, req.Header.Get("X-Amz-Content-Sha256"), "s3", r.bucket.Region, time.Now()); err != nil {
			r.Error(err)
		}
		server.ServeHTTP(w, req)
	})
	r.config.AccessKey, r.config.SecretKey, r.config.Region = "", "", r.bucket.Region
	withoutAmbientKeys(r.T)
}

// recovers checks that a call fails in a way that is worth a retry, and that the retry works.
func (r *rig) recovers(what string, call func() error) {
	r.Helper()
	r.store.client.keys.reloaded = time.Time{} // as if the last reload were long ago
	if err := call(); err != nil {
		r.classed(what, err, backend.ErrUnavailable)
		r.ok(call())
	} else {
		r.Errorf("%s: the old keys still work", what)
	}
}

func TestInstanceRoleRotatesInMidUpload(t *testing.T) {
	r := newClosedRig(t)
	var current atomic.Int32
	role := http.NewServeMux()
	role.HandleFunc("PUT /latest/api/token", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "300")
		fmt.Fprint(w, "session")
	})
	role.HandleFunc("GET /latest/meta-data/iam/security-credentials/{$}", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "etl") })
	role.HandleFunc("GET /latest/meta-data/iam/security-credentials/etl", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"Code":"Success","AccessKeyId":"key-%d","SecretAccessKey":"secret","Token":"token","Expiration":%q}`,
			current.Load(), time.Now().Add(6*time.Hour).UTC().Format(time.RFC3339))
	})
	mock := httptest.NewServer(role)
	defer mock.Close()
	r.acceptOnly(&current)
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", mock.URL)
	t.Setenv("AWS_EC2_METADATA_DISABLED", "false")
	if r.open(); r.store.CredentialSource() != "the EC2 instance role" {
		t.Errorf("the credentials are from %s", r.store.CredentialSource())
	}

	first := storetest.Random(1, minPart)
	u, err := r.store.Begin(t.Context(), backend.Target{Path: "f"})
	r.ok(err)
	r.ok(u.WritePart(t.Context(), 0, storetest.Body(first)))
	current.Add(1)
	r.recovers("part", func() error { return u.WritePart(t.Context(), 1, storetest.Body([]byte("tail"))) })
	current.Add(1)
	r.recovers("commit", func() error { _, err := u.Commit(t.Context(), 2, backend.Absent()); return err })
	r.holds("f", string(first)+"tail")
}

func TestCredentialsFileIsReadAgain(t *testing.T) {
	r := newClosedRig(t)
	var current atomic.Int32
	r.acceptOnly(&current)
	file := filepath.Join(t.TempDir(), "credentials")
	rotate := func() {
		text := fmt.Sprintf("[etl]\r\naws_access_key_id = key-%d\r\naws_secret_access_key = secret\r\n", current.Add(1))
		r.ok(os.WriteFile(file, []byte(text), 0o600))
	}
	rotate()
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", file)
	r.config.Profile = "etl"
	if r.open(); !strings.Contains(r.store.CredentialSource(), file) {
		t.Errorf("the credentials are from %s", r.store.CredentialSource())
	}
	rotate()
	r.recovers("put", func() error { _, err := r.write("f", backend.Any(), "data"); return err })
	rotate()
	r.recovers("stat, whose refusal has no body", func() error { _, err := r.store.Stat(t.Context(), "f", backend.File); return err })
}

func TestAssumesRole(t *testing.T) {
	r := newClosedRig(t)
	const arn = "arn:aws:iam::123456789012:role/etl"
	mock := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.FormValue("RoleArn") == arn {
			fmt.Fprintf(w, "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>key-0</AccessKeyId><SecretAccessKey>secret"+
				"</SecretAccessKey><SessionToken>token</SessionToken><Expiration>%s</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>",
				time.Now().Add(time.Hour).UTC().Format(time.RFC3339))
		}
	}))
	defer mock.Close()
	r.acceptOnly(new(atomic.Int32))
	t.Setenv("AWS_ENDPOINT_URL_STS", mock.URL)
	r.config.AccessKey, r.config.SecretKey, r.config.RoleARN = "user", "secret", arn
	r.open()
	r.put("f", "data")
}

func TestBrokenCredentialProcessShowsNoSecret(t *testing.T) {
	r := newClosedRig(t)
	r.acceptOnly(new(atomic.Int32))
	file := filepath.Join(t.TempDir(), "config")
	r.ok(os.WriteFile(file, []byte("[default]\ncredential_process = echo hush-hush\n"), 0o600))
	t.Setenv("AWS_CONFIG_FILE", file)
	if _, err := Open(t.Context(), r.config); !errors.Is(err, ErrNoCredentials) || strings.Contains(err.Error(), "hush") {
		t.Errorf("Open: %v", err)
	}
}
