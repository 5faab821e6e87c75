package fuse

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"strings"
	"syscall"

	"bazil.org/fuse"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/transfer"
	"github.com/mountfs/mountfs/cache/writeback"
	"github.com/mountfs/mountfs/fuse/vfs"
)

// errno returns what the caller is told of err. An errno says little, so any error that says more is logged.
func (s *Server) errno(c *call, request fuse.Request, err error) syscall.Errno {
	if bare, ok := err.(syscall.Errno); ok && bare != syscall.EIO { //nolint:errorlint // a wrapped one is logged
		return bare
	}
	if c.Err() != nil && errors.Is(err, context.Canceled) && s.ctx.Err() == nil {
		return syscall.EINTR
	}
	errno, level := errnoOf(err), slog.LevelWarn
	if errno == syscall.EIO {
		level = slog.LevelError
	}
	if errno != syscall.ENOENT {
		name := strings.ToLower(strings.TrimSuffix(strings.TrimPrefix(fmt.Sprintf("%T", request), "*fuse."), "Request"))
		s.log.Log(s.ctx, level, "a call failed", "call", name, "path", s.fs.Path(vfs.NodeID(request.Hdr().Node)),
			"errno", errno.Error(), "error", err)
	}
	return errno
}

func errnoOf(err error) syscall.Errno {
	var errno syscall.Errno
	var conflict writeback.Conflict
	switch {
	case backend.Transient(err), errors.As(err, &conflict): // they may wrap the errno of a socket
		return syscall.EIO
	case errors.Is(err, backend.ErrChanged), errors.Is(err, transfer.ErrSourceChanged):
		return syscall.ESTALE
	case errors.As(err, &errno) && errno != syscall.ENOSYS: // which would turn the call off for good
		return errno
	case errors.Is(err, fs.ErrNotExist):
		return syscall.ENOENT
	case errors.Is(err, fs.ErrPermission), errors.Is(err, backend.ErrArchived):
		return syscall.EACCES
	case errors.Is(err, errors.ErrUnsupported):
		return syscall.ENOTSUP
	}
	return syscall.EIO
}
