package s3

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
)

// slowestCopy is the rate in bytes a second below which a server that is copying in silence counts as stalled.
const slowestCopy = 10 << 20

var errStalled = errors.New("the server stopped responding")

// newTransport returns a transport with the proxy and the certificate authorities that the SDK would use.
func newTransport(loaded aws.Config) *http.Transport {
	t := loaded.HTTPClient.(*awshttp.BuildableClient).GetTransport() // Config.load chose the type
	dialer := net.Dialer{Timeout: 10 * time.Second}
	t.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dialer.DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return bulkConn{conn}, nil
	}
	// HTTP/2 would put every request on one connection, and it is connections that S3 limits in speed.
	t.Protocols = new(http.Protocols)
	t.Protocols.SetHTTP1(true)
	t.TLSClientConfig.NextProtos = nil
	t.TLSClientConfig.ClientSessionCache = tls.NewLRUClientSessionCache(0)
	t.DisableCompression = true
	t.MaxIdleConns, t.MaxIdleConnsPerHost = 1024, 1024
	t.IdleConnTimeout = 15 * time.Second // S3 hangs up soon after, and a write that meets that has no known outcome
	t.WriteBufferSize, t.ReadBufferSize = 32<<10, 16<<10
	return t
}

type copyBuffer [256 << 10]byte

var copyBuffers = sync.Pool{New: func() any { return new(copyBuffer) }}

// A bulkConn sends bodies in larger writes than the 32 KiB of net.TCPConn.
type bulkConn struct{ net.Conn }

func (c bulkConn) ReadFrom(r io.Reader) (int64, error) {
	buffer := copyBuffers.Get().(*copyBuffer)
	defer copyBuffers.Put(buffer)
	return io.CopyBuffer(struct{ io.Writer }{c.Conn}, struct{ io.Reader }{r}, buffer[:])
}

// A watchdog ends one request when the server keeps it waiting. Time spent waiting for the caller does not count.
type watchdog struct {
	client    *client
	ctx       context.Context
	cancel    context.CancelCauseFunc
	timer     *time.Timer
	changes   bool
	connected atomic.Bool
	work      atomic.Int64 // its share of client.work, until it stops
	waited    atomic.Int64 // how many times client.stall has passed in silence
}

func (c *client) watch(ctx context.Context, r *request) (context.Context, *watchdog) {
	w := &watchdog{client: c, changes: r.changes()}
	if w.changes {
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { w.connected.Store(true) }})
	}
	w.work.Store(r.work)
	c.work.Add(r.work)
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.timer = time.AfterFunc(math.MaxInt64, w.expire) // which uses w.timer
	w.resume()
	return w.ctx, w
}

// expire gives a copy the time that all copies in flight need. A server that shares its disks among them answers
// none before it has nearly done all, and to give up on those would only start them again.
func (w *watchdog) expire() {
	c := w.client
	overdue := time.Duration(w.waited.Add(1)-1) * c.stall
	if w.work.Load() > 0 && overdue < time.Duration(c.work.Load()/slowestCopy)*time.Second {
		w.timer.Reset(c.stall)
		return
	}
	w.cancel(errStalled)
}

func (w *watchdog) pause() { w.timer.Stop() }

func (w *watchdog) resume() {
	w.waited.Store(0)
	w.timer.Reset(w.client.stall)
}

func (w *watchdog) stop() {
	w.pause()
	w.client.work.Add(-w.work.Swap(0))
	w.cancel(nil)
}

// explain classes err, with which the request broke off.
func (w *watchdog) explain(err error) error {
	inDoubt := w.changes && w.connected.Load()
	switch cause := context.Cause(w.ctx); {
	case errors.Is(cause, errStalled):
		err = cause
	case cause != nil && !inDoubt:
		return w.ctx.Err()
	case cause != nil:
		err = w.ctx.Err()
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		err = errors.New("the server hung up") // nobody must take it for the end of a file
	}
	return fmt.Errorf("%w: %w", interrupted(inDoubt), err)
}

// A watchedBody is the body of a reply.
type watchedBody struct {
	body io.ReadCloser
	dog  *watchdog
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.dog.resume()
	n, err := b.body.Read(p)
	b.dog.pause()
	if err != nil && err != io.EOF { //nolint:errorlint // only a bare io.EOF is a proper end
		err = b.dog.explain(err)
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.dog.stop()
	return b.body.Close()
}
