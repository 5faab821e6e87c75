package hdfs

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	gohdfs "github.com/colinmarc/hdfs/v2"
	krb "github.com/jcmturner/gokrb5/v8/client"

	"github.com/mountfs/mountfs/backend"
)

// client is a connection to the NameNode, with those that it opens to DataNodes. It serves one call at a time.
// The library takes no context, so a call is cancelled by closing every socket of its client.
type client struct {
	*gohdfs.Client
	editor   editor
	defaults gohdfs.ServerDefaults
	ticket   *ticket     // nil without Kerberos
	kerberos *krb.Client // likewise; no other client uses it
	born     time.Time
	used     time.Time

	life     context.Context
	abort    context.CancelFunc
	lost     atomic.Bool  // it has no connection to a NameNode
	silenced atomic.Bool  // its NameNode has just let a request time out
	wanted   atomic.Int64 // during a read of a range, how much of it is left

	mu       sync.Mutex // guards the fields below
	nameNode string     // the one that took its last connection
	dialErr  error
}

func (c *client) dial(ctx context.Context, network, address string) (*socket, error) {
	conn, err := dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &socket{Conn: conn, client: c, forget: context.AfterFunc(c.life, func() { conn.Close() })}, nil
}

func (c *client) dialNameNode(_ context.Context, network, address string) (net.Conn, error) {
	// The library would wait for it a second time before it tried another.
	if last, _ := c.connection(); address == last && c.silenced.Swap(false) {
		return nil, errNoAnswer
	}
	s, err := c.dial(c.life, network, address)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.dialErr = err; err != nil {
		return nil, err
	}
	c.nameNode = address
	c.lost.Store(false)
	c.silenced.Store(false)
	if c.kerberos == nil {
		return nameNodeSocket{socket: s}, nil
	}
	return nameNodeSocket{s, &protector{kerberos: c.kerberos}}, nil
}

func (c *client) dialDataNode(_ context.Context, network, address string) (net.Conn, error) {
	s, err := c.dial(c.life, network, address)
	if err != nil {
		return nil, err
	}
	return &dataNodeSocket{socket: s, wanted: c.wanted.Load()}, nil
}

func (c *client) connection() (nameNode string, dialErr error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.nameNode, c.dialErr
}

// run makes a call that ends with ctx, and classifies its error.
func (c *client) run(ctx context.Context, call func(*client) error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	defer c.follow(ctx)()
	err := classify(call(c))
	switch {
	case ctx.Err() == nil || !backend.Transient(err):
		return err
	case errors.Is(err, backend.ErrUnknownOutcome):
		return fmt.Errorf("%w: %w", backend.ErrUnknownOutcome, context.Cause(ctx))
	}
	return context.Cause(ctx)
}

// follow aborts the client if ctx ends before stop is called, and never later.
func (c *client) follow(ctx context.Context) (stop func()) {
	detach := context.AfterFunc(ctx, c.abort)
	return func() {
		if !detach() {
			c.abort()
		}
	}
}

func (c *client) close() {
	c.abort()
	if c.Client != nil {
		c.Close()
	}
}

// bounded waits for a call that may speak to a KDC or a key server, whose sockets are out of reach and may have no
// timeout. If it gives up, the call is left to finish alone, and its result goes to drop.
func bounded[T any](ctx context.Context, call func() (T, error), drop func(T)) (T, error) {
	type result struct {
		value T
		err   error
	}
	ctx, cancel := context.WithTimeout(ctx, 2*silence)
	defer cancel()
	done := make(chan result)
	go func() {
		value, err := call()
		select {
		case done <- result{value, err}:
		case <-ctx.Done():
			if err == nil && drop != nil {
				drop(value)
			}
		}
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		var zero T
		return zero, errNoAnswer
	}
}

var errNoAnswer = errors.New("gave up waiting for an answer")

// opened is bounded for a call that opens a file, which in an encryption zone asks the key server.
func opened[T interface{ Close() error }](c *client, open func() (T, error)) (T, error) {
	if c.defaults.KeyProviderURI == "" {
		return open()
	}
	file, err := bounded(c.life, open, func(file T) { file.Close() })
	if errors.Is(err, errNoAnswer) {
		c.abort()
	}
	return file, err
}
