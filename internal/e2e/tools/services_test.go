package tools

import (
	"bytes"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/mountfs/mountfs/internal/testcluster"
)

// The test servers have no IAM, archive or KMS. Where those matter, the proxy answers as AWS documents it.

// exercise writes a small file and one of several parts, changes and renames both, and reads them back.
func (m *mount) exercise() {
	m.t.Helper()
	m.writeNoise("src/small", 1000)
	m.writeNoise("src/large", 20*mib)
	m.run(`cp -r src $M/first; mountfs flush $M >/dev/null; chmod 600 $M/first/*; mountfs flush $M >/dev/null; mv $M/first $M/second`)
	m.afresh()
	m.prints(`diff -r src $M/second; stat -c %a $M/second/*; ls -d $M/first 2>/dev/null || true`, "600", "600")
}

// rewriting passes a request on, and edits the reply.
func rewriting(w http.ResponseWriter, r *http.Request, server http.Handler, edit func(h http.Header, body []byte) []byte) {
	reply := httptest.NewRecorder()
	server.ServeHTTP(reply, r)
	body := edit(reply.Header(), reply.Body.Bytes())
	if maps.Copy(w.Header(), reply.Header()); r.Method != http.MethodHead {
		w.Header().Set("Content-Length", fmt.Sprint(len(body)))
	}
	w.WriteHeader(reply.Code)
	_, _ = w.Write(body) // the client may have gone
}

func TestRightsToOnePrefix(t *testing.T) {
	t.Parallel()
	b := newBucket(t)
	b.seed("team/closed/f", "team/readable/f", "other/f")
	b.URL += "/team"
	m := mountProxied(t, b, testcluster.Faults{
		Refuse: []string{"team/readable/"},
		Intercept: func(w http.ResponseWriter, r *http.Request, info testcluster.Request, server http.Handler) {
			switch {
			case info.Op != "DeleteObjects" && !strings.HasPrefix(info.Key, "team/"):
				t.Errorf("%s of %q is outside the prefix", info.Op, info.Key)
				fallthrough
			case strings.HasPrefix(info.Key, "team/closed/") && info.Key != "team/closed/" || info.Op == "ListObjects" && info.Key == "team/closed/":
				testcluster.Fail(w, r, http.StatusForbidden, "AccessDenied")
			default:
				server.ServeHTTP(w, r)
			}
		},
	})
	m.exercise()
	m.prints(`ls $M`, "closed", "readable", "second")
	m.fails(`ls $M/closed`, "Permission denied")
	m.fails(`cat $M/closed/f`, "Permission denied")
	m.fails(`mv src/small $M/readable/`, "Permission denied")
	m.run(`test -f src/small; rm -r $M/second`)
	m.Flush()
	equal(t, "keys of the removed tree", len(b.Keys("team/second")), 0)
}

func TestPublicBucket(t *testing.T) {
	t.Parallel()
	b := newBucket(t)
	b.seed("d/f")
	_, err := b.Client.PutBucketPolicy(t.Context(), &s3.PutBucketPolicyInput{Bucket: &b.Name, Policy: new(fmt.Sprintf(
		`{"Statement": [{"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:ListBucket"],
		"Resource": ["arn:aws:s3:::%s", "arn:aws:s3:::%[1]s/*"]}]}`, b.Name))})
	ok(t, err)
	m := newMountPoint(t, b)
	m.Env = append(m.Env, "AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY=")
	m.Start("--anonymous", b.URL)
	m.prints(`ls $M; cat $M/d/f`, "d", "d/f")
	m.fails(`echo >$M/d/g`, "Permission denied")
	m.stores("d/f")
}

func TestArchivedObjects(t *testing.T) {
	t.Parallel()
	b := newBucket(t)
	b.seed("d/archived", "d/replaced-archived", "d/restored")
	m := mountProxied(t, b, testcluster.Faults{
		Intercept: func(w http.ResponseWriter, r *http.Request, info testcluster.Request, server http.Handler) {
			if info.Op == "GetObject" && strings.HasSuffix(info.Key, "archived") || strings.HasSuffix(r.Header.Get("X-Amz-Copy-Source"), "archived") {
				testcluster.Fail(w, r, http.StatusForbidden, "InvalidObjectState")
				return
			}
			rewriting(w, r, server, func(h http.Header, body []byte) []byte {
				if info.Key == "d/restored" {
					h.Set("X-Amz-Restore", `ongoing-request="false", expiry-date="Fri, 21 Dec 2029 00:00:00 GMT"`)
				}
				h.Set("X-Amz-Storage-Class", "GLACIER")
				body = bytes.ReplaceAll(body, []byte("restored</Key>"),
					[]byte("restored</Key><RestoreStatus><IsRestoreInProgress>false</IsRestoreInProgress></RestoreStatus>"))
				return bytes.ReplaceAll(body, []byte(">STANDARD<"), []byte(">GLACIER<"))
			})
		},
	})
	m.prints(`cd $M/d; ls -l >/dev/null; stat -c '%n %s' *; cat restored`, "archived 11", "replaced-archived 20", "restored 11", "d/restored")
	for _, script := range []string{`cat $M/d/archived`, `mv $M/d/archived $M/d/moved`, `chmod 600 $M/d/archived`, `echo >>$M/d/archived`, `mv $M/d $M/e`} {
		m.fails(script, "Permission denied")
	}
	if !strings.Contains(m.Log(), "restore") {
		t.Error("the log gives no reason")
	}
	m.run(`mv $M/d/restored $M/thawed; rm $M/d/archived; echo new >$M/d/replaced-archived`)
	m.stores("d/", "d/replaced-archived", "thawed")
}

// With KMS an ETag is no MD5, and a copy is encrypted as its request says, not as its source was.
func TestKMSAndStorageClassSurvive(t *testing.T) {
	t.Parallel()
	const sse, kmsKey, class = "X-Amz-Server-Side-Encryption", "X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id", "X-Amz-Storage-Class"
	etag := regexp.MustCompile(`[0-9a-f]{32}`)
	flip := func(tag []byte) []byte { return append(bytes.Clone(tag[16:]), tag[:16]...) }
	flipAll := func(h http.Header, names ...string) {
		for _, name := range names {
			if tag := h.Get(name); tag != "" {
				h.Set(name, string(etag.ReplaceAllFunc([]byte(tag), flip)))
			}
		}
	}
	m := mountProxied(t, newLooseBucket(t), testcluster.Faults{
		Intercept: func(w http.ResponseWriter, r *http.Request, info testcluster.Request, server http.Handler) {
			flipAll(r.Header, "If-Match", "X-Amz-Copy-Source-If-Match")
			if strings.HasPrefix(info.Op, "UploadPart") {
				server.ServeHTTP(w, r)
				return
			}
			if info.Op == "DeleteObjects" {
				testcluster.Fail(w, r, http.StatusNotImplemented, "NotImplemented") // its body has ETags too
				return
			}
			rewriting(w, r, server, func(h http.Header, body []byte) []byte {
				flipAll(h, "Etag")
				maps.Copy(h, http.Header{sse: {"aws:kms"}, kmsKey: {"the-key"}, class: {"STANDARD_IA"}})
				if info.Op == "GetObject" {
					return body
				}
				return etag.ReplaceAllFunc(body, flip)
			})
		},
	})
	m.exercise()
	asked := map[string]string{} // by the last write of each key: the chmod's, and the rename's
	for _, r := range m.proxy.Requests("PutObject", "CopyObject", "CreateMultipartUpload") {
		asked[r.Key] = r.Header.Get(sse) + " " + r.Header.Get(kmsKey) + " " + r.Header.Get(class)
	}
	for _, key := range []string{"first/small", "first/large", "second/small", "second/large"} {
		equal(t, "the copy to "+key, asked[key], "aws:kms the-key STANDARD_IA")
	}
}

func TestFlagsReachEveryRequest(t *testing.T) {
	t.Parallel()
	m := mountProxied(t, newLooseBucket(t), testcluster.Faults{}, "--requester-pays", "--storage-class", "ONEZONE_IA", "--sse", "AES256")
	m.writeNoise("large", 20*mib)
	m.run(`cp large $M/; echo >$M/small`)
	m.afresh()
	for _, r := range m.proxy.Requests("PutObject", "CreateMultipartUpload") {
		equal(t, r.Op+" of "+r.Key, r.Header.Get("X-Amz-Storage-Class")+" "+r.Header.Get("X-Amz-Server-Side-Encryption"), "ONEZONE_IA AES256")
	}
	m.run(`mv $M/{large,moved}; cat $M/small; rm $M/small`)
	m.stores("moved")
	for _, r := range m.proxy.Requests() {
		equal(t, "who pays for "+r.Op, r.Header.Get("X-Amz-Request-Payer"), "requester")
	}
}

// Over TLS the SDK would send checksums as trailers, which this server does not know.
func TestPlainServerUnderAPrivateAuthority(t *testing.T) {
	t.Parallel()
	b := newLooseBucket(t)
	front := httptest.NewTLSServer(testcluster.NewProxy(t, b.Endpoint))
	t.Cleanup(front.Close)
	m := newMountPoint(t, b)
	ok(t, os.WriteFile(m.local("ca.pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw}), 0o644))
	m.Env = append(m.Env, "AWS_CA_BUNDLE="+m.local("ca.pem"))
	m.Start("--endpoint", front.URL, b.URL)
	m.exercise()
	m.holds(b, "second", "src")
}

func TestFailedListingIsNeverEmpty(t *testing.T) {
	t.Parallel()
	b := newBucket(t)
	b.seed("d/a", "d/b")
	m := mountProxied(t, b, testcluster.Faults{})
	m.run(`rsync -a $M/d/ mirror/`)
	m.afresh()
	m.proxy.Set(testcluster.Faults{
		Only: func(r testcluster.Request) bool { return r.Op == "ListObjects" && r.Key == "d/" },
		Intercept: func(w http.ResponseWriter, r *http.Request, _ testcluster.Request, _ http.Handler) {
			testcluster.Fail(w, r, http.StatusNotFound, "NoSuchBucket")
		},
	})
	m.fails(`rsync -a --delete $M/d/ mirror/`, "No such device")
	m.prints(`ls mirror`, "a", "b")
}
