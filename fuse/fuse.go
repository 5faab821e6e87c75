// Package fuse serves a vfs.FS to the kernel: requests in, errnos out. It alone imports bazil.org/fuse.
//
// A goroutine that reads a request also answers it, so the usual call involves no hand-over. Every request that
// waits does so on a context that ends when its caller is killed, since the kernel lets nobody die before that.
package fuse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"

	"bazil.org/fuse"
	"golang.org/x/sys/unix"

	"github.com/mountfs/mountfs/fuse/vfs"
)

// Options configure a mount.
type Options struct {
	Source     string // as the mount table shows it
	AllowOther bool   // lets other users in, and has the kernel enforce permissions
	ReadOnly   bool
	Log        *slog.Logger
}

const (
	helper = "fusermount3"
	// Read-ahead and RELEASE share the kernel's background slots, of which it has 12 unless told otherwise.
	backgroundSlots = 128
	readAhead       = 1 << 20
)

// Server is a mount.
type Server struct {
	dir    string
	fs     *vfs.FS
	conn   *fuse.Conn
	device device
	log    *slog.Logger

	ctx     context.Context // ends when the kernel lets go, or at Close
	cancel  context.CancelFunc
	done    chan struct{}
	letGo   sync.Once
	readers readers
	serving sync.RWMutex // held shared by each request, so that Close can wait for them
	closed  bool         // guarded by serving
	waits   waits
	pin     pin

	readable readable
}

// Available says why this machine or user cannot mount, if so.
func Available() error {
	if _, err := exec.LookPath(helper); err != nil {
		return fmt.Errorf("FUSE is not installed: %s is not on the PATH; install the fuse3 package", helper)
	}
	device, err := os.OpenFile(devicePath, os.O_RDWR, 0)
	switch {
	case errors.Is(err, os.ErrPermission) && os.Geteuid() != 0:
		return fmt.Errorf("FUSE is closed to this user (%w): run `sudo chmod 666 /dev/fuse`", err)
	case err != nil:
		return fmt.Errorf("FUSE is not available (%w): run `modprobe fuse`, or give the container --device /dev/fuse --cap-add SYS_ADMIN", err)
	}
	return device.Close()
}

// Mount serves fs at dir.
func Mount(dir string, fs *vfs.FS, o Options) (*Server, error) {
	options := []fuse.MountOption{
		fuse.FSName(o.Source), fuse.Subtype("mountfs"), fuse.AsyncRead(), fuse.MaxReadahead(readAhead),
		fuse.MaxBackground(backgroundSlots), fuse.CongestionThreshold(backgroundSlots * 3 / 4),
		fuse.CacheSymlinks(), fuse.HandleKillPriv(), // without the latter each write costs a GETXATTR
	}
	if o.AllowOther {
		options = append(options, fuse.AllowOther(), fuse.DefaultPermissions())
	}
	if o.ReadOnly {
		options = append(options, fuse.ReadOnly())
	}
	others := openDevices()
	conn, err := fuse.Mount(dir, options...)
	if err != nil && o.AllowOther && os.Geteuid() != 0 {
		return nil, fmt.Errorf("mount %s: %w: --allow-other needs the line user_allow_other in /etc/fuse.conf", dir, err)
	}
	if err != nil {
		return nil, fmt.Errorf("mount %s: %w: check that it is a directory which this user may write to, and that FUSE mounts are allowed here", dir, err)
	}
	s := &Server{dir: dir, fs: fs, conn: conn, log: cmp.Or(o.Log, slog.New(slog.DiscardHandler)), done: make(chan struct{})}
	if err := s.device.identify(others); err != nil {
		return nil, errors.Join(fmt.Errorf("mount %s: %w", dir, err), conn.Close(), Detach(dir))
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	fs.Attach(kernel{s})
	s.readers.start(s.serve)
	s.raiseReadAhead()
	s.keepPinned() // a recovered queue may be draining
	return s, nil
}

// raiseReadAhead lets the kernel keep several reads in flight for one reader. Only root may; others get 128 KiB.
func (s *Server) raiseReadAhead() {
	var info unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, s.dir, unix.AT_STATX_DONT_SYNC, 0, &info) == nil {
		path := fmt.Sprintf("/sys/class/bdi/%d:%d/read_ahead_kb", info.Dev_major, info.Dev_minor)
		_ = os.WriteFile(path, fmt.Append(nil, readAhead>>10), 0)
	}
}

// serve reads and answers requests.
func (s *Server) serve() {
	for {
		request, err := s.conn.ReadRequest()
		if errors.Is(err, syscall.EINTR) || errors.Is(err, syscall.ENOENT) { // the latter: it was interrupted
			continue
		}
		if err != nil {
			if !errors.Is(err, io.EOF) && s.ctx.Err() == nil {
				s.log.Error("lost the connection to the kernel", "error", err)
			}
			s.letGo.Do(func() { close(s.done) })
			s.cancel()
			return
		}
		s.readers.took(request.Hdr().Pid)
		if s.answer(request); !s.readers.answered() {
			return
		}
		if !s.readers.crowded() {
			s.device.spin()
		}
	}
}

func (s *Server) answer(request fuse.Request) {
	s.serving.RLock()
	defer s.serving.RUnlock()
	if s.closed {
		s.refuse(request)
		return
	}
	header := request.Hdr()
	c := &call{server: s, id: header.ID, UID: header.Uid, GID: header.Gid, Thread: header.Pid}
	defer c.end()
	if err := s.dispatch(c, request); err != nil {
		request.RespondError(s.errno(c, request, err))
	}
}

// Done is closed once the kernel has let go of the mount.
func (s *Server) Done() <-chan struct{} { return s.done }

// Unmount unmounts, or fails with EBUSY while the mount is in use.
func (s *Server) Unmount() error {
	s.pin.drop()
	err := unmount(s.dir, 0, "-u")
	if err != nil {
		s.keepPinned()
	}
	return err
}

// Detach takes the mount out of the tree. Those who have it open go on using it.
func (s *Server) Detach() error {
	s.pin.drop()
	return Detach(s.dir)
}

// Detach takes whatever is mounted at dir out of the tree, dead or alive.
func Detach(dir string) error { return unmount(dir, unix.MNT_DETACH, "-uz") }

func unmount(dir string, flags int, helperFlags string) error {
	err := unix.Unmount(dir, flags|unix.UMOUNT_NOFOLLOW)
	if errors.Is(err, syscall.EPERM) {
		cmd := exec.Command(helper, helperFlags, "--", dir)
		cmd.Env = append(os.Environ(), "LC_ALL=C")
		output, failed := cmd.CombinedOutput()
		if err = failed; strings.Contains(string(output), "busy") {
			err = syscall.EBUSY
		} else if failed != nil {
			err = fmt.Errorf("%w: %s", failed, strings.TrimSpace(string(output)))
		}
	}
	if err != nil {
		return fmt.Errorf("unmount %s: %w", dir, err)
	}
	return nil
}

// Close ends the calls in progress, and fails all later ones. The FS may then be closed.
func (s *Server) Close() error {
	s.cancel()
	s.serving.Lock()
	s.closed = true
	s.serving.Unlock()
	s.pin.drop()
	select {
	case <-s.done:
		return s.conn.Close()
	default:
		s.fs.Abandon()
		return nil // closing would wait for the kernel, which lets go when the process ends
	}
}
