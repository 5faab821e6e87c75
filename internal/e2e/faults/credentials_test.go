package faults

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/mountfs/mountfs/internal/testcluster"
)

// signAgain signs a request that the proxy has altered, with the test server's keys.
func (r *rig) signAgain(req *http.Request) {
	b := r.store.(bucket)
	req.Header.Del("X-Amz-Security-Token")
	req.Header.Del("Content-Length")
	signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true })
	keys := aws.Credentials{AccessKeyID: b.AccessKey, SecretAccessKey: b.SecretKey}
	if err := signer.SignHTTP(req.Context(), keys, req, req.Header.Get("X-Amz-Content-Sha256"), "s3", b.Region, time.Now()); err != nil {
		r.t.Error(err)
	}
}

// uploadAcrossRotation has the server take only the key "key-N". N goes up, and rotated is called, at the first
// part of an upload and at its completion.
func (r *rig) uploadAcrossRotation(proxy *testcluster.Proxy, current *atomic.Int32, rotated func()) {
	proxy.Set(testcluster.Faults{Intercept: func(w http.ResponseWriter, req *http.Request, info testcluster.Request, server http.Handler) {
		if info.Op == "UploadPart" && current.CompareAndSwap(0, 1) || info.Op == "CompleteMultipartUpload" && current.CompareAndSwap(1, 2) {
			rotated()
		}
		if !strings.Contains(req.Header.Get("Authorization"), fmt.Sprintf("Credential=key-%d/", current.Load())) {
			testcluster.Fail(w, req, http.StatusBadRequest, "ExpiredToken")
			return
		}
		r.signAgain(req)
		server.ServeHTTP(w, req)
	}})
	r.Env = append(r.Env, "AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY=")
	data := r.local("big", 20*mib)
	r.mount()
	r.Sh(`cp big $M; mountfs flush $M`)
	if r.wantStored("big", data); current.Load() != 2 {
		r.t.Errorf("the keys were rotated %d times", current.Load())
	}
	r.Kill() // or a file may go while it is searched
	if found := r.Try(`grep -r hush-hush state cache log`); found.Code != 1 {
		r.t.Errorf("the secret key is on disk: %s%s", found.Stdout, found.Stderr)
	}
}

func TestACredentialsFileIsRewrittenInMidUpload(t *testing.T) {
	r, proxy := onS3(t)
	var current atomic.Int32
	write := func() {
		text := fmt.Sprintf("[default]\naws_access_key_id = key-%d\naws_secret_access_key = hush-hush\n", current.Load())
		if err := os.WriteFile(r.beside("credentials"), []byte(text), 0o600); err != nil {
			t.Error(err)
		}
	}
	write()
	r.Env = append(r.Env, "AWS_SHARED_CREDENTIALS_FILE="+r.beside("credentials"))
	r.uploadAcrossRotation(proxy, &current, write)
}

func TestAnInstanceRoleRotatesInMidUpload(t *testing.T) {
	r, proxy := onS3(t)
	var current atomic.Int32
	const roles = "GET /latest/meta-data/iam/security-credentials/"
	service := http.NewServeMux()
	service.HandleFunc("PUT /latest/api/token", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "300")
		fmt.Fprint(w, "session")
	})
	service.HandleFunc(roles+"{$}", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "etl") })
	service.HandleFunc(roles+"etl", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"Code":"Success","AccessKeyId":"key-%d","SecretAccessKey":"hush-hush","Token":"token","Expiration":%q}`,
			current.Load(), time.Now().Add(6*time.Hour).UTC().Format(time.RFC3339))
	})
	mock := httptest.NewServer(service)
	t.Cleanup(mock.Close)
	r.Env = append(r.Env, "AWS_EC2_METADATA_SERVICE_ENDPOINT="+mock.URL, "AWS_EC2_METADATA_DISABLED=false")
	r.uploadAcrossRotation(proxy, &current, func() {})
}
