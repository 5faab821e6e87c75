package hdfs

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"

	gohdfs "github.com/colinmarc/hdfs/v2"

	"github.com/mountfs/mountfs/backend"
)

func (c *client) open(path string) (*gohdfs.FileReader, error) {
	return opened(c, func() (*gohdfs.FileReader, error) { return c.Open(path) })
}

// Read implements backend.Store.
func (s *Store) Read(ctx context.Context, r backend.Ref, off, n int64) (io.ReadCloser, error) {
	b := &body{ctx: ctx, store: s, path: r.Path, left: n}
	c, err := s.pool.hold(ctx, func(c *client) (err error) {
		b.source, err = s.openRange(ctx, c, s.abs(r.Path), decodeVersion(r.Version), off, n)
		if missing(classify(err)) {
			return backend.ErrChanged
		}
		return err
	})
	if err != nil {
		return nil, s.failed("read", r.Path, err)
	}
	b.client, b.detach = c, c.follow(ctx)
	return b, nil
}

func (s *Store) openRange(ctx context.Context, c *client, path string, v version, off, n int64) (io.ReadCloser, error) {
	// The library looks a file up once for its status and again for its blocks. By id, both find the same file.
	// A file in a snapshot shares its id with the one that lives on.
	name, byID := path, s.inodePaths && v.id != 0 && !strings.Contains(path, "/"+snapshotName+"/")
	if byID {
		name = inodePath(v.id)
	}
	f, err := c.open(name)
	var source io.ReadCloser = f
	switch {
	case errors.Is(err, gohdfs.ErrErasureCoded):
		byID, source = false, http.NoBody // WebHDFS goes by the path
		if err = c.holds(path, v); err == nil && n > 0 {
			source, err = s.openStriped(ctx, c, path, off, n)
		}
	case err != nil:
	case !v.startOf(statusOf(f.Stat())):
		err = backend.ErrChanged
	case n == 0:
		return f, nil
	default:
		var length int64
		if length, err = readable(f); err == nil && length < max(int64(v.size), off) {
			err = backend.ErrChanged
		} else if err == nil {
			_, err = f.Seek(off, io.SeekStart)
		}
	}
	if err != nil || byID {
		return source, err
	}
	if err = c.holds(path, v); err != nil {
		source.Close()
	}
	return source, err
}

// holds checks that path still starts with the bytes of v.
func (c *client) holds(path string, v version) error {
	st, err := c.status(path)
	if err == nil && !v.startOf(st) {
		return backend.ErrChanged
	}
	return err
}

// startOf reports whether the file still starts with the bytes of v. One that is open grows and keeps its mtime.
func (v version) startOf(st *status) bool {
	return !isDir(st) && st.GetFileId() == v.id && st.GetModificationTime() == v.mtime
}

// body is a range of a file. It has a client to itself.
type body struct {
	ctx    context.Context
	store  *Store
	path   string
	client *client // nil once closed
	detach func()
	source io.ReadCloser
	left   int64
	err    error
}

func (b *body) Read(p []byte) (int, error) {
	switch {
	case b.err != nil:
		return 0, b.err
	case b.left == 0:
		return 0, io.EOF
	}
	b.client.wanted.Store(b.left)
	n, err := b.source.Read(p[:min(int64(len(p)), b.left)])
	b.client.wanted.Store(0)
	if b.left -= int64(n); err == nil || b.left == 0 {
		return n, nil
	}
	if err = classify(err); b.ctx.Err() != nil {
		err = context.Cause(b.ctx)
	}
	b.client.abort()
	b.err = b.store.failed("read", b.path, err)
	return n, b.err
}

func (b *body) Close() error {
	if b.client != nil {
		b.detach()
		b.source.Close()
		b.store.pool.release(b.client)
		b.client, b.err = nil, io.ErrClosedPipe
	}
	return nil
}
