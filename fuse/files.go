package fuse

import (
	"encoding/binary"
	"syscall"

	"bazil.org/fuse"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/fuse/vfs"
)

// noFlush spares a request at each close of a handle that has nothing to seal.
const noFlush fuse.OpenResponseFlags = 1 << 5

func (s *Server) create(c *call, dir vfs.NodeID, r *fuse.CreateRequest) error {
	attr, handle, err := s.fs.Create(c, c.Caller, dir, r.Name, unixMode(r.Mode), int(r.Flags))
	if s.keepPinned(); err == nil {
		s.device.answer(r, entryReply(attr).opened(handle, fuse.OpenKeepCache))
	}
	return err
}

// open lets the kernel keep a file's pages, since another writer's version is another node.
func (s *Server) open(c *call, node vfs.NodeID, r *fuse.OpenRequest) (err error) {
	var handle vfs.HandleID
	var flags fuse.OpenResponseFlags
	switch {
	case r.Dir:
		handle, err = s.fs.OpenDir(node)
	case r.Flags.IsReadOnly():
		handle, err = s.fs.Open(c, c.Caller, node, int(r.Flags))
		flags = fuse.OpenKeepCache | noFlush
	default:
		handle, err = s.fs.Open(c, c.Caller, node, int(r.Flags))
		flags = fuse.OpenKeepCache
		s.keepPinned()
	}
	if err == nil {
		r.Respond(&fuse.OpenResponse{Handle: fuse.HandleID(handle), Flags: flags})
	}
	return err
}

func (s *Server) read(c *call, r *fuse.ReadRequest) error {
	if r.Dir {
		return s.readdir(c, r)
	}
	return s.fs.Read(c, vfs.HandleID(r.Handle), r.Offset, r.Size, func(data []byte) { s.device.answer(r, data) })
}

func (s *Server) readdir(c *call, r *fuse.ReadRequest) error {
	const offsetField = 8 // of a dirent, which the library fills with a position in this one reply
	data := make([]byte, 0, r.Size)
	err := s.fs.ReadDir(c, vfs.HandleID(r.Handle), r.Offset, func(e vfs.DirEntry) bool {
		dirent := fuse.Dirent{Inode: uint64(e.Node), Name: e.Name}
		if e.KindKnown {
			dirent.Type = [...]fuse.DirentType{backend.File: fuse.DT_File, backend.Dir: fuse.DT_Dir, backend.Symlink: fuse.DT_Link}[e.Kind]
		}
		longer := fuse.AppendDirent(data, dirent)
		if len(longer) > r.Size {
			return false
		}
		binary.NativeEndian.PutUint64(longer[len(data)+offsetField:], uint64(e.Next))
		data = longer
		return true
	})
	if err == nil {
		s.device.answer(r, data)
	}
	return err
}

func (s *Server) write(c *call, r *fuse.WriteRequest) error {
	err := s.fs.Write(c, c.Caller, vfs.HandleID(r.Handle), r.Data, r.Offset, r.Flags&fuse.WriteKillSUIDGID != 0)
	if err == nil {
		s.dropBehind(r)
		r.Respond(&fuse.WriteResponse{Size: len(r.Data)})
	}
	return err
}

// dropBehind frees the kernel's pages behind a writer of a large file. Until that is stored the state folder's pages
// hold the same bytes, and a copy that went on filling new memory would be slower and push out all else.
func (s *Server) dropBehind(r *fuse.WriteRequest) {
	const kept, step = 64 << 20, 4 << 20
	if at := (r.Offset + int64(len(r.Data))) / step * step; at > r.Offset && at-step >= kept && r.FileFlags.IsWriteOnly() {
		go s.conn.InvalidateNode(r.Node, at-step, step) //nolint:errcheck // it fails only if the kernel has none
	}
}

func (s *Server) fallocate(c *call, r *fuse.FAllocateRequest) error {
	switch r.Mode {
	case 0:
		return s.changed(r, s.fs.Allocate(c, vfs.HandleID(r.Handle), int64(r.Offset+r.Length)))
	case fuse.FAllocateKeepSize:
		return s.changed(r, nil)
	}
	return syscall.EOPNOTSUPP
}
