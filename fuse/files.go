package fuse

import (
	"encoding/binary"
	"sync"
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
		s.readable.add(fuse.NodeID(attr.Node), r.Flags, 1)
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
		s.readable.add(r.Node, r.Flags, 1)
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
		defer s.dropBehind(r.Node, r.Offset, len(r.Data)) // once the write holds no page
		r.Respond(&fuse.WriteResponse{Size: len(r.Data)})
	}
	return err
}

// dropBehind frees the kernel's pages behind a writer of a large file. Until that is stored the state folder's pages
// hold the same bytes, and a copy that went on filling new memory would be slower and push out all else.
// It spares a file that is open for reading: it would wait for each page that a read has yet to fill.
func (s *Server) dropBehind(node fuse.NodeID, off int64, n int) {
	const kept, step = 64 << 20, 4 << 20
	if at := (off + int64(n)) / step * step; at > off && at-step >= kept && !s.readable.has(node) {
		go s.conn.InvalidateNode(node, at-step, step) //nolint:errcheck // it fails only if the kernel has none
	}
}

// readable counts the handles through which each node may be read.
type readable struct {
	mu      sync.Mutex // guards handles
	handles map[fuse.NodeID]int
}

func (r *readable) add(node fuse.NodeID, flags fuse.OpenFlags, n int) {
	if flags.IsWriteOnly() {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.handles == nil {
		r.handles = map[fuse.NodeID]int{}
	}
	if r.handles[node] += n; r.handles[node] == 0 {
		delete(r.handles, node)
	}
}

func (r *readable) has(node fuse.NodeID) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.handles[node] > 0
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
