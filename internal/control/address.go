// Package control is how commands find a daemon and talk to it.
//
// A daemon listens on abstract Unix sockets, which need no folder and vanish with it: one named after its mount's
// device number and one after its state folder's inode. Each name ends in the time and a random word, so nobody
// can take it first. Clients find it in /proc/net/unix, and trust it only if the kernel says that its listener is the user who
// owns the mount or the folder. The daemon in turn knows each caller by its peer credentials.
package control

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// ErrNoDaemon means that nothing that can be trusted listens at an address.
var ErrNoDaemon = errors.New("no daemon answers")

// Address is where one daemon listens, and who it must be.
type Address struct {
	key   string
	Owner uint32
}

// Address returns the address of the daemon that serves m.
func (m Mount) Address() Address { return Address{key: "mount-" + m.device, Owner: m.Owner} }

// StateAddress returns the address of the daemon that holds a state folder.
func StateAddress(dir string) (Address, error) {
	var st syscall.Stat_t
	if err := syscall.Stat(dir, &st); err != nil {
		return Address{}, &os.PathError{Op: "stat", Path: dir, Err: err}
	}
	return Address{key: fmt.Sprintf("state-%d:%d", st.Dev, st.Ino), Owner: st.Uid}, nil
}

func (a Address) prefix() string { return "@mountfs/" + a.key + "/" }

func (a Address) listen() (*net.UnixListener, error) {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &now); err != nil {
		return nil, err
	}
	name := fmt.Sprintf("%s%016x-%s", a.prefix(), now.Nano(), rand.Text())
	return net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: name})
}

// find returns the name of the newest socket that the owner listens on. The kernel reuses a device number at once,
// so an older one is that of a daemon which has yet to notice that its mount is gone.
func (a Address) find(ctx context.Context) (string, error) {
	sockets, err := os.ReadFile("/proc/net/unix")
	if err != nil {
		return "", err
	}
	var names []string
	for line := range strings.Lines(string(sockets)) {
		if _, rest, found := strings.Cut(strings.TrimSpace(line), " "+a.prefix()); found {
			names = append(names, a.prefix()+rest)
		}
	}
	slices.Sort(names)
	for _, name := range slices.Backward(slices.Compact(names)) {
		if conn, err := a.dial(ctx, name); err == nil {
			return name, conn.Close()
		}
	}
	return "", ErrNoDaemon
}

func (a Address) dial(ctx context.Context, name string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", name)
	if err != nil {
		return nil, ErrNoDaemon
	}
	if uid, err := peerUID(conn.(*net.UnixConn)); err != nil || uid != a.Owner {
		conn.Close()
		return nil, ErrNoDaemon
	}
	return conn, nil
}

func peerUID(conn *net.UnixConn) (uint32, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var cred *syscall.Ucred
	var credErr error
	err = raw.Control(func(fd uintptr) {
		cred, credErr = syscall.GetsockoptUcred(int(fd), syscall.SOL_SOCKET, syscall.SO_PEERCRED)
	})
	if err := errors.Join(err, credErr); err != nil {
		return 0, err
	}
	return cred.Uid, nil
}
