package fuse

import (
	"os"
	"syscall"
	"time"

	"bazil.org/fuse"
	"golang.org/x/sys/unix"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/fuse/vfs"
)

var specialBits = [...]struct {
	unix uint32
	mode os.FileMode
}{{syscall.S_ISUID, os.ModeSetuid}, {syscall.S_ISGID, os.ModeSetgid}, {syscall.S_ISVTX, os.ModeSticky}}

func unixMode(mode os.FileMode) uint32 {
	bits := uint32(mode.Perm())
	for _, special := range specialBits {
		if mode&special.mode != 0 {
			bits |= special.unix
		}
	}
	return bits
}

func (s *Server) lookup(c *call, dir vfs.NodeID, r *fuse.LookupRequest) error {
	attr, err := s.fs.Lookup(c, dir, r.Name)
	if err == nil {
		s.device.answer(r, entryReply(attr))
	}
	return err
}

func (s *Server) getattr(c *call, node vfs.NodeID, r *fuse.GetattrRequest) error {
	attr, err := s.fs.GetAttr(c, node)
	if err == nil {
		s.device.answer(r, attrReply(attr))
	}
	return err
}

func (s *Server) setattr(c *call, node vfs.NodeID, r *fuse.SetattrRequest) error {
	change := vfs.Change{DropSetID: r.Valid&fuse.SetattrKillSUIDGID != 0}
	change.Mode, change.UID, change.GID, change.Mtime = unixMode(r.Mode), r.Uid, r.Gid, r.Mtime
	if r.Valid.MtimeNow() {
		change.Mtime = time.Now()
	}
	for field, set := range [...]bool{
		backend.FieldMode: r.Valid.Mode(), backend.FieldUID: r.Valid.Uid(), backend.FieldGID: r.Valid.Gid(),
		backend.FieldMtime: r.Valid.Mtime() && !r.Valid.Size(), // a truncation sets it anyway
	} {
		if set {
			change.Has |= backend.Field(field)
		}
	}
	if r.Valid.Size() {
		change.Size = new(int64(r.Size))
	}
	if r.Valid.Handle() {
		change.Handle = vfs.HandleID(r.Handle)
	}
	attr, err := s.fs.SetAttr(c, c.Caller, node, change)
	if s.keepPinned(); err == nil {
		s.device.answer(r, attrReply(attr))
	}
	return err
}

// access comes only to a mount that is its owner's alone, who may do all that the store allows.
func (s *Server) access(c *call, node vfs.NodeID, r *fuse.AccessRequest) error {
	if r.Mask&unix.X_OK != 0 {
		attr, err := s.fs.GetAttr(c, node)
		if err != nil {
			return err
		}
		if attr.Kind == backend.File && attr.Mode&0o111 == 0 {
			return syscall.EACCES
		}
	}
	r.Respond()
	return nil
}

func (s *Server) statfs(c *call, node vfs.NodeID, r *fuse.StatfsRequest) (err error) {
	const unit, inodes = 4096, 1 << 40
	var space backend.Space
	if !s.holdUmount(c) {
		if space, err = s.fs.Space(c, node); err != nil {
			return err
		}
	}
	r.Respond(&fuse.StatfsResponse{
		Blocks: uint64(space.Total / unit), Bfree: uint64(space.Free / unit), Bavail: uint64(space.Free / unit),
		Files: inodes, Ffree: inodes, Bsize: unit, Frsize: unit, Namelen: 255,
	})
	return nil
}

func (s *Server) mkdir(c *call, dir vfs.NodeID, r *fuse.MkdirRequest) error {
	attr, err := s.fs.Mkdir(c, c.Caller, dir, r.Name, unixMode(r.Mode))
	if s.keepPinned(); err == nil {
		s.device.answer(r, entryReply(attr))
	}
	return err
}

func (s *Server) symlink(c *call, dir vfs.NodeID, r *fuse.SymlinkRequest) error {
	attr, err := s.fs.Symlink(c, c.Caller, dir, r.NewName, r.Target)
	if s.keepPinned(); err == nil {
		s.device.answer(r, entryReply(attr))
	}
	return err
}

func (s *Server) readlink(c *call, node vfs.NodeID, r *fuse.ReadlinkRequest) error {
	target, err := s.fs.Readlink(c, node)
	if err == nil {
		r.Respond(target)
	}
	return err
}

func (s *Server) mknod(c *call, dir vfs.NodeID, r *fuse.MknodRequest) error {
	if r.Mode.Type()&^os.ModeIrregular != 0 {
		return syscall.EPERM // no store holds a device, a pipe or a socket
	}
	attr, handle, err := s.fs.Create(c, c.Caller, dir, r.Name, unixMode(r.Mode), syscall.O_EXCL)
	if err == nil {
		err = s.fs.Release(handle)
	}
	if s.keepPinned(); err == nil {
		s.device.answer(r, entryReply(attr))
	}
	return err
}

func xattrRule(flags uint32) vfs.XattrRule {
	switch {
	case flags&unix.XATTR_CREATE != 0:
		return vfs.NewXattr
	case flags&unix.XATTR_REPLACE != 0:
		return vfs.ExistingXattr
	}
	return vfs.AnyXattr
}

func (s *Server) getxattr(c *call, node vfs.NodeID, r *fuse.GetxattrRequest) error {
	value, err := s.fs.GetXattr(c, node, r.Name)
	if err = fits(value, r.Size, err); err == nil {
		r.Respond(&fuse.GetxattrResponse{Xattr: value})
	}
	return err
}

func (s *Server) listxattr(c *call, node vfs.NodeID, r *fuse.ListxattrRequest) error {
	names, err := s.fs.ListXattr(c, node)
	var list fuse.ListxattrResponse
	list.Append(names...)
	if err = fits(list.Xattr, r.Size, err); err == nil {
		r.Respond(&list)
	}
	return err
}

// fits checks an answer against the caller's room. Without any, it only asks for the size.
func fits(answer []byte, room uint32, err error) error {
	if err == nil && room > 0 && len(answer) > int(room) {
		return syscall.ERANGE
	}
	return err
}
