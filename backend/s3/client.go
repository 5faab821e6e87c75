package s3

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/encoding/httpbinding"
)

const (
	unsignedPayload = "UNSIGNED-PAYLOAD"
	// maxDocument is well above the largest reply of S3, a page of 1,000 keys with every byte escaped.
	maxDocument = 16 << 20
	// Past maxSkew, requests are dated by the server's clock. S3 refuses those that are 15 minutes off.
	maxSkew = 5 * time.Minute
)

// A client signs and sends requests, one attempt each.
type client struct {
	transport     *http.Transport
	signer        *v4.Signer
	keys          *keyring
	rules         awss3.EndpointParameters
	home          *endpoint // of the store's own bucket; fixed once Open returns
	regions       sync.Map  // of other buckets, by name, where they differ
	site          string
	vendor        vendor
	stall         time.Duration
	requesterPays bool

	skew          atomic.Int64 // the server's clock less ours; never too high, as its Date is rounded down
	work          atomic.Int64 // the sum of request.work over those in flight
	sawEncryption atomic.Bool
	// uploadBroke is set while large bodies fail with no reply. A server that refuses one may hang up before it has
	// been sent, which hides the reason, so the next asks for leave first.
	uploadBroke atomic.Bool
}

func newClient(ctx context.Context, c Config) (*client, error) {
	loaded, err := c.load(ctx)
	if err != nil {
		return nil, err
	}
	rules, err := c.endpointRules(loaded)
	if err != nil {
		return nil, err
	}
	home, err := resolve(ctx, rules, c.Bucket, loaded.Region)
	if err != nil {
		return nil, err
	}
	return &client{
		transport:     newTransport(loaded),
		signer:        v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true }),
		keys:          &keyring{config: c, provider: loaded.Credentials},
		rules:         rules,
		home:          home,
		site:          "s3 " + cmp.Or(aws.ToString(rules.Endpoint), "aws"),
		vendor:        vendorOf(home.url.Hostname()),
		stall:         c.Stall,
		requesterPays: c.RequesterPays,
	}, nil
}

// A request is one call of the S3 API.
type request struct {
	method   string
	at       *endpoint // nil for the store's own bucket
	key      string    // empty for the bucket itself
	query    url.Values
	header   http.Header // not modified
	document []byte      // an XML body
	payload  *payload    // or an object's bytes
	// work is how many bytes the server has to copy or join before it can answer.
	work int64
}

// changes reports whether r may alter the store.
func (r *request) changes() bool { return r.method != http.MethodGet && r.method != http.MethodHead }

// send returns the reply to r if it is a success. The caller closes its body.
func (c *client) send(parent context.Context, r *request) (*http.Response, error) {
	if err := parent.Err(); err != nil {
		return nil, err
	}
	ctx, dog := c.watch(parent, r)
	req, signed, err := c.prepare(ctx, r)
	if err != nil {
		dog.stop()
		return nil, cmp.Or(ignoreDeadline(parent.Err()), err)
	}
	source := r.payload.attach(req, dog)
	resp, err := c.transport.RoundTrip(req)
	if source != nil {
		c.uploadBroke.Store(err != nil)
		if unreadable := source.detach(); unreadable != nil && err != nil {
			dog.stop()
			return nil, unreadable
		}
	}
	if err != nil {
		defer dog.stop()
		return nil, dog.explain(err)
	}
	dog.pause()
	c.observe(resp.Header)
	resp.Body = &watchedBody{resp.Body, dog}
	if resp.StatusCode/100 != 2 {
		return nil, c.refused(r, resp, signed)
	}
	return resp, nil
}

// refused closes resp, which is no success, and returns it as an error.
func (c *client) refused(r *request, resp *http.Response, signed edition) error {
	document, _ := readDocument(resp) // the status says enough without it
	resp.Body.Close()
	if resp.StatusCode == http.StatusPreconditionFailed && resp.Request.ContentLength > 0 && c.vendor == otherVendor {
		c.transport.CloseIdleConnections() // MinIO now hangs up unannounced, which would leave the next write in doubt
	}
	reply := newRefusal(resp, document, r.changes())
	if reply.signed = signed; errors.Is(reply, ErrBadCredentials) {
		c.keys.reject(signed)
	}
	return reply
}

// ignoreDeadline lets a missed deadline give way to the error that says what was being waited for.
func ignoreDeadline(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return nil
	}
	return err
}

// prepare returns r as a signed HTTP request, but for its payload.
func (c *client) prepare(ctx context.Context, r *request) (*http.Request, edition, error) {
	at := cmp.Or(r.at, c.home)
	address := at.url
	if r.key != "" || address.Path == "" {
		address.Path += "/" + r.key
	}
	address.RawPath = httpbinding.EscapePath(address.Path, false)
	address.RawQuery = encodeQuery(r.query)
	req := (&http.Request{Method: r.method, URL: &address, Header: make(http.Header, len(r.header)+8)}).WithContext(ctx)
	maps.Copy(req.Header, r.header)
	hash := unsignedPayload
	if r.payload != nil {
		req.ContentLength = r.payload.size
		req.Header.Set(r.payload.sumHeader, r.payload.sum)
	} else {
		sum := sha256.Sum256(r.document)
		hash = hex.EncodeToString(sum[:])
		setBytes(req, r.document)
	}
	if c.requesterPays {
		req.Header.Set("X-Amz-Request-Payer", "requester")
	}
	signed, err := c.sign(req, hash, at.region)

	// These stay unsigned, as proxies and Google's front end rewrite them.
	req.Header.Set("User-Agent", "mountfs")
	req.Header.Set("Accept-Encoding", "identity")
	if c.vendor == google && r.key != "" && !r.changes() {
		req.Header.Set("Accept-Encoding", "gzip") // or it unpacks objects that were stored packed
	}
	if req.ContentLength > smallBody && c.uploadBroke.Load() {
		req.Header.Set("Expect", "100-continue")
	}
	return req, signed, err
}

// encodeQuery writes a space as %20, which every server reads alike.
func encodeQuery(query url.Values) string { return strings.ReplaceAll(query.Encode(), "+", "%20") }

func (c *client) sign(req *http.Request, hash, region string) (edition, error) {
	if c.keys.config.Anonymous {
		return 0, nil
	}
	keys, signed, err := c.keys.get(req.Context())
	if err != nil {
		return 0, err
	}
	now := time.Now()
	if skew := time.Duration(c.skew.Load()); skew.Abs() > maxSkew {
		now = now.Add(skew)
	}
	req.Header.Set("X-Amz-Content-Sha256", hash)
	return signed, c.signer.SignHTTP(req.Context(), keys, req, hash, "s3", region, now)
}

func (c *client) observe(h http.Header) {
	if date, err := http.ParseTime(h.Get("Date")); err == nil {
		c.skew.Store(int64(time.Until(date)))
	}
	if h.Get(headerSSE) != "" {
		c.sawEncryption.Store(true)
	}
}

// now returns the server's time, to the second as it keeps it.
func (c *client) now() time.Time {
	return time.Now().Add(time.Duration(c.skew.Load())).Truncate(time.Second).UTC()
}

// fetch returns the header and the whole body of the reply to r.
func (c *client) fetch(ctx context.Context, r *request) (http.Header, []byte, error) {
	resp, err := c.send(ctx, r)
	if err != nil {
		return nil, nil, err
	}
	defer resp.Body.Close()
	if r.method == http.MethodHead {
		return resp.Header, nil, nil
	}
	document, err := readDocument(resp)
	if err != nil {
		return nil, nil, err
	}
	// A copy or a commit that fails after its status was sent says so in the body.
	if rootElement(document) == "Error" {
		return nil, nil, newRefusal(resp, document, r.changes())
	}
	return resp.Header, document, nil
}

// call sends r and decodes the reply into result.
func call[T any](ctx context.Context, c *client, r *request) (result T, h http.Header, err error) {
	h, document, err := c.fetch(ctx, r)
	if err != nil {
		return result, nil, err
	}
	if err := xml.Unmarshal(document, &result); err != nil {
		return result, nil, malformed(r, err.Error())
	}
	return result, h, nil
}

func readDocument(resp *http.Response) ([]byte, error) {
	if resp.ContentLength == 0 {
		return nil, nil
	}
	document := bytes.NewBuffer(make([]byte, 0, min(max(resp.ContentLength, 0), maxDocument)+bytes.MinRead))
	if _, err := document.ReadFrom(io.LimitReader(resp.Body, maxDocument)); err != nil {
		return nil, fmt.Errorf("read the reply: %w", err)
	}
	return document.Bytes(), nil
}

func rootElement(document []byte) string {
	name, _ := (&scanner{rest: document}).root()
	return string(name)
}
