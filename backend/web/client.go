package web

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/mountfs/mountfs/backend"
)

const (
	dialTimeout = 10 * time.Second
	// silence is how long a server may send nothing.
	silence = 30 * time.Second
	// connections is as many as a stranger's server should be asked to bear.
	connections = 8
)

func newClient() *http.Client {
	dialer := net.Dialer{Timeout: dialTimeout}
	return &http.Client{Transport: &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DisableCompression:  true, // the bytes as they are stored, which is what ranges count
		MaxConnsPerHost:     connections,
		MaxIdleConnsPerHost: connections,
		IdleConnTimeout:     silence / 2,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return impatient{conn}, nil
		},
	}}
}

// impatient is a connection whose reads do not wait for ever.
type impatient struct{ net.Conn }

func (c impatient) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(silence)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

// get returns a reply that has the file, a range of it, or word that it is too short for the range.
func (s *Store) get(ctx context.Context, span string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, s.url.String(), nil)
	if err != nil {
		return nil, classify(ctx, err)
	}
	if span != "" {
		req.Header.Set("Range", span)
	}
	resp, err := s.client.Do(req)
	if err != nil {
		return nil, classify(ctx, err)
	}
	switch code := resp.StatusCode; {
	case code == http.StatusOK, span != "" && (code == http.StatusPartialContent || code == http.StatusRequestedRangeNotSatisfiable):
		resp.Body = body{resp.Body, ctx}
		return resp, nil
	case code == http.StatusNotFound, code == http.StatusGone:
		err = fs.ErrNotExist
	case code == http.StatusUnauthorized, code == http.StatusForbidden:
		err = fs.ErrPermission
	case code == http.StatusTooManyRequests, code == http.StatusServiceUnavailable:
		err = backend.ErrSlowDown
	case code >= http.StatusInternalServerError:
		err = backend.ErrUnavailable
	default:
		err = errors.New("refused")
	}
	return nil, errors.Join(fmt.Errorf("%w (HTTP status %d)", err, resp.StatusCode), resp.Body.Close())
}

// classify takes the URL out of a failure to get an answer, and says whether it may pass.
func classify(ctx context.Context, err error) error {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted || ctx.Err() != nil {
		return err
	}
	return fmt.Errorf("%w: %s", backend.ErrUnavailable, err.Error())
}

type body struct {
	io.ReadCloser
	ctx context.Context
}

func (b body) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = classify(b.ctx, err)
	}
	return n, err
}
