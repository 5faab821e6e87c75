package control

import (
	"context"
	"encoding/gob"
	"errors"
	"io"
)

// ErrGuest means that the daemon has rechecked a path but will not load it: it reads with its own rights, so
// another user must read through the mount.
var ErrGuest = errors.New("the mount belongs to another user")

var errDaemonLeft = errors.New("the daemon stopped before it answered")

// Client calls one daemon. Paths are relative to the mount's root.
type Client struct {
	address Address
	socket  string
}

// Dial finds the daemon at an address, or returns ErrNoDaemon.
func Dial(ctx context.Context, a Address) (*Client, error) {
	socket, err := a.find(ctx)
	if err != nil {
		return nil, err
	}
	return &Client{address: a, socket: socket}, nil
}

// DialState finds the daemon that holds a state folder, or returns ErrNoDaemon.
func DialState(ctx context.Context, dir string) (*Client, error) {
	address, err := StateAddress(dir)
	if err != nil {
		return nil, err
	}
	return Dial(ctx, address)
}

// Status returns the daemon's state, as far as the caller may see it.
func (c *Client) Status(ctx context.Context) (Status, error) {
	r, err := c.ask(ctx, request{Verb: verbStatus})
	s := r.Status
	// gob makes an empty list nil, which JSON would print as null.
	s.Failed, s.Conflicts, s.Open = append([]Change{}, s.Failed...), append([]Conflict{}, s.Conflicts...), append([]OpenFile{}, s.Open...)
	return s, err
}

// Flush waits until all that was accepted under path is stored, or says what is not.
func (c *Client) Flush(ctx context.Context, path string, limit Limit) (Report, error) {
	r, err := c.ask(ctx, request{Verb: verbFlush, Path: path, Limit: limit})
	return r.Report, err
}

// Unmount flushes and unmounts, and returns once the daemon has let go of its folders.
func (c *Client) Unmount(ctx context.Context, limit Limit) (report Report, err error) {
	err = c.call(ctx, request{Verb: verbUnmount, Limit: limit}, func(in *replies) error {
		r, err := in.next()
		if report = r.Report; r.Leaving {
			_, _ = in.next() // the daemon hangs up last of all
		}
		return err
	})
	return report, err
}

// Retry sends the refused changes under path again, and returns how many there were.
func (c *Client) Retry(ctx context.Context, path string) (int, error) {
	r, err := c.ask(ctx, request{Verb: verbRetry, Path: path})
	return r.Count, err
}

// Discard drops the refused changes under path, and returns them.
func (c *Client) Discard(ctx context.Context, path string) ([]Change, error) {
	r, err := c.ask(ctx, request{Verb: verbDiscard, Path: path})
	return r.Changes, err
}

// Export calls to with each failed file under path and its bytes.
func (c *Client) Export(ctx context.Context, path string, to func(Change, io.Reader) error) error {
	return c.call(ctx, request{Verb: verbExport, Path: path}, func(in *replies) error {
		for {
			r, err := in.next()
			if err != nil || r.Last || len(r.Changes) != 1 {
				return err
			}
			body := &dataReader{in: in}
			if err := to(r.Changes[0], body); err != nil {
				return err
			}
			if _, err := io.Copy(io.Discard, body); err != nil {
				return err
			}
		}
	})
}

// Warm makes the daemon look at path afresh and load all beneath it into the cache.
func (c *Client) Warm(ctx context.Context, path string, progress func(Progress)) error {
	return c.call(ctx, request{Verb: verbWarm, Path: path}, func(in *replies) error {
		for {
			r, err := in.next()
			if r.Guest {
				return ErrGuest
			} else if err != nil || r.Last {
				return err
			}
			progress(r.Progress)
		}
	})
}

func (c *Client) ask(ctx context.Context, req request) (r reply, err error) {
	err = c.call(ctx, req, func(in *replies) (err error) {
		r, err = in.next()
		return err
	})
	return r, err
}

func (c *Client) call(ctx context.Context, req request, read func(*replies) error) error {
	conn, err := c.address.dial(ctx, c.socket)
	if err == nil {
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { conn.Close() })()
		req.Protocol = protocol
		if err = gob.NewEncoder(conn).Encode(req); err == nil {
			err = read(&replies{gob.NewDecoder(conn)})
		}
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

type replies struct{ in *gob.Decoder }

func (rs *replies) next() (r reply, err error) {
	if rs.in.Decode(&r) != nil {
		return reply{}, errDaemonLeft
	}
	if r.Error != "" {
		return r, errors.New(r.Error)
	}
	return r, nil
}

// dataReader reads the bytes of one exported change. A stream that breaks off is an error, never a short file.
type dataReader struct {
	in   *replies
	data []byte
	err  error
}

func (d *dataReader) Read(p []byte) (int, error) {
	if len(d.data) == 0 && d.err == nil {
		var r reply
		if r, d.err = d.in.next(); d.err == nil && len(r.Data) == 0 {
			d.err = io.EOF
		}
		d.data = r.Data
	}
	n := copy(p, d.data)
	d.data = d.data[n:]
	if len(d.data) > 0 {
		return n, nil
	}
	return n, d.err
}
