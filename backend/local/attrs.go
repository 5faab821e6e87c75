package local

import (
	"context"
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mountfs/mountfs/backend"
)

// userPrefix starts the names of the extended attributes that are shown and changed. Others are left alone.
const userPrefix = "user."

// Xattrs implements backend.Store.
func (s *Store) Xattrs(ctx context.Context, path string) (xattrs map[string][]byte, err error) {
	err = s.at(ctx, "read attributes of", path, func(p place) (err error) { xattrs, err = p.xattrs(); return err })
	return xattrs, err
}

func (p place) xattrs() (map[string][]byte, error) {
	xattrs := map[string][]byte{}
	f, err := p.open(unix.O_RDONLY, 0)
	if errors.Is(err, unix.ELOOP) {
		return xattrs, nil // Linux allows a symlink none
	}
	if err != nil {
		return nil, err
	}
	defer f.Close()
	names, err := xattrNames(f)
	for _, name := range names {
		if xattrs[name], err = sized(func(p []byte) (int, error) { return unix.Fgetxattr(int(f.Fd()), name, p) }); err != nil {
			break
		}
	}
	return xattrs, err
}

// sized makes a system call that tells the size of its answer when given no room for it.
func sized(call func([]byte) (int, error)) ([]byte, error) {
	n, err := call(nil)
	if err != nil || n == 0 {
		return nil, err
	}
	answer := make([]byte, n)
	if n, err = call(answer); err != nil {
		return nil, err
	}
	return answer[:n], nil
}

func xattrNames(f *os.File) (names []string, err error) {
	list, err := sized(func(p []byte) (int, error) { return unix.Flistxattr(int(f.Fd()), p) })
	if errors.Is(err, errors.ErrUnsupported) {
		return nil, nil
	}
	for name := range strings.SplitSeq(string(list), "\x00") {
		if strings.HasPrefix(name, userPrefix) {
			names = append(names, name)
		}
	}
	return names, err
}

func (p place) setXattrs(xattrs map[string][]byte) error {
	f, err := p.open(unix.O_RDONLY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	old, err := xattrNames(f)
	for _, name := range old {
		if _, kept := xattrs[name]; !kept && err == nil {
			err = unix.Fremovexattr(int(f.Fd()), name)
		}
	}
	for name, value := range xattrs {
		if strings.HasPrefix(name, userPrefix) && err == nil {
			err = unix.Fsetxattr(int(f.Fd()), name, value, 0)
		}
	}
	return err
}

// apply gives p, an entry of that kind, the attributes. Extended ones go first, as the mode may forbid them, and
// the mode follows the owner, whose change clears the set-id bits.
func (p place) apply(kind backend.Kind, attrs *backend.Attrs) error {
	if attrs == nil {
		return nil
	}
	if attrs.Xattrs != nil && kind != backend.Symlink {
		if err := p.setXattrs(attrs.Xattrs); err != nil {
			return err
		}
	}
	owned, err := p.chown(attrs)
	if err == nil && attrs.Has&backend.FieldMode != 0 && kind != backend.Symlink {
		mode := attrs.Mode
		if !owned && kind == backend.File {
			mode &^= unix.S_ISUID | unix.S_ISGID // they would lend the wrong user's rights
		}
		err = unix.Fchmodat(p.fd, p.name, mode, 0)
	}
	if err != nil || attrs.Has&backend.FieldMtime == 0 {
		return err
	}
	mtime, err := unix.TimeToTimespec(attrs.Mtime)
	if err != nil {
		return err
	}
	return unix.UtimesNanoAt(p.fd, p.name, []unix.Timespec{{Nsec: unix.UTIME_OMIT}, mtime}, unix.AT_SYMLINK_NOFOLLOW)
}

// chown gives p as much of the owner and group as it may, and reports whether that was all.
func (p place) chown(attrs *backend.Attrs) (bool, error) {
	const unchanged = -1
	uid, gid := unchanged, unchanged
	if attrs.Has&backend.FieldUID != 0 {
		uid = int(attrs.UID)
	}
	if attrs.Has&backend.FieldGID != 0 {
		gid = int(attrs.GID)
	}
	if uid == unchanged && gid == unchanged {
		return true, nil
	}
	for _, owner := range []int{uid, unchanged} {
		// EINVAL is for an id that the user namespace lacks.
		err := unix.Fchownat(p.fd, p.name, owner, gid, unix.AT_SYMLINK_NOFOLLOW)
		if !errors.Is(err, unix.EPERM) && !errors.Is(err, unix.EINVAL) {
			return owner == uid, err
		}
	}
	return false, nil
}

// settle applies attrs to p, which exists, and puts them on the disk.
func (s *Store) settle(p place, kind backend.Kind, attrs *backend.Attrs) error {
	f, err := p.open(unix.O_RDONLY, 0)
	if err != nil {
		return p.apply(kind, attrs) // a symlink, or unreadable: the flush of its directory is all there is
	}
	defer f.Close()
	if err := p.apply(kind, attrs); err != nil {
		return err
	}
	return s.disk.sync(f)
}

// SetAttrs implements backend.Store.
func (s *Store) SetAttrs(ctx context.Context, e backend.Entry, attrs *backend.Attrs) (backend.Entry, error) {
	return s.change(ctx, "set attributes of", e.Path, func(p place) error {
		now, err := p.pin(e.Version)
		if err != nil {
			return err
		}
		return s.settle(p, now.Kind, attrs)
	})
}
