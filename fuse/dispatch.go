package fuse

import (
	"syscall"

	"bazil.org/fuse"

	"github.com/mountfs/mountfs/fuse/vfs"
)

// dispatch answers a request, or returns the error to answer it with.
func (s *Server) dispatch(c *call, request fuse.Request) error {
	node := vfs.NodeID(request.Hdr().Node)
	switch r := request.(type) {
	case *fuse.LookupRequest:
		return s.lookup(c, node, r)
	case *fuse.GetattrRequest:
		return s.getattr(c, node, r)
	case *fuse.SetattrRequest:
		return s.setattr(c, node, r)
	case *fuse.AccessRequest:
		return s.access(c, node, r)
	case *fuse.StatfsRequest:
		return s.statfs(c, node, r)
	case *fuse.GetxattrRequest:
		return s.getxattr(c, node, r)
	case *fuse.ListxattrRequest:
		return s.listxattr(c, node, r)
	case *fuse.SetxattrRequest:
		return s.changed(r, s.fs.SetXattr(c, c.Caller, node, r.Name, append([]byte{}, r.Xattr...), xattrRule(r.Flags)))
	case *fuse.RemovexattrRequest:
		return s.changed(r, s.fs.SetXattr(c, c.Caller, node, r.Name, nil, vfs.ExistingXattr))

	case *fuse.CreateRequest:
		return s.create(c, node, r)
	case *fuse.MknodRequest:
		return s.mknod(c, node, r)
	case *fuse.MkdirRequest:
		return s.mkdir(c, node, r)
	case *fuse.SymlinkRequest:
		return s.symlink(c, node, r)
	case *fuse.ReadlinkRequest:
		return s.readlink(c, node, r)
	case *fuse.RemoveRequest:
		return s.changed(r, s.fs.Remove(c, c.Caller, node, r.Name, r.Dir))
	case *fuse.RenameRequest:
		return s.changed(r, s.fs.Rename(c, c.Caller, node, r.OldName, vfs.NodeID(r.NewDir), r.NewName))
	case *fuse.LinkRequest:
		return syscall.EPERM // as from any file system without hard links, so that git and cp fall back

	case *fuse.OpenRequest:
		return s.open(c, node, r)
	case *fuse.ReadRequest:
		return s.read(c, r)
	case *fuse.WriteRequest:
		return s.write(c, r)
	case *fuse.FAllocateRequest:
		return s.fallocate(c, r)
	case *fuse.FlushRequest:
		return s.changed(r, s.fs.CloseDescriptor(c, c.Caller, vfs.HandleID(r.Handle)))
	case *fuse.FsyncRequest:
		return s.changed(r, s.fs.Fsync(c, node))
	case *fuse.ReleaseRequest:
		_ = s.fs.Release(vfs.HandleID(r.Handle)) // no caller is left to hear, and the FS has logged it
		s.readable.add(r.Node, r.Flags, -1)
		r.Respond()

	case *fuse.ForgetRequest:
		s.fs.Forget(node, r.N)
		r.Respond()
	case *fuse.BatchForgetRequest:
		for _, item := range r.Forget {
			s.fs.Forget(vfs.NodeID(item.NodeID), item.N)
		}
		r.Respond()
	case *fuse.InterruptRequest:
		s.waits.interrupt(r.IntrID)
		r.Respond()
	case *fuse.DestroyRequest:
		r.Respond()
	default:
		return syscall.ENOSYS // the kernel then does without, as it does for poll and locks
	}
	return nil
}

// changed answers a request that may have queued a change, unless it failed.
func (s *Server) changed(r interface{ Respond() }, err error) error {
	if s.keepPinned(); err == nil {
		r.Respond()
	}
	return err
}

// refuse answers a request that comes after Close.
func (*Server) refuse(request fuse.Request) {
	switch request.(type) {
	case *fuse.ForgetRequest, *fuse.BatchForgetRequest, *fuse.InterruptRequest: // these take no answer
	default:
		request.RespondError(syscall.ENOTCONN)
	}
}
