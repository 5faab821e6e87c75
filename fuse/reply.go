package fuse

import (
	"encoding/binary"
	"syscall"
	"time"

	"bazil.org/fuse"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/fuse/vfs"
)

// Replies that carry attributes are laid out here, as in linux/fuse.h. The library's own drop the sticky bit,
// which --allow-other has the kernel enforce, and garble times before 1970.

// blockSize is the size of I/O that stat recommends: the most that one request carries.
const blockSize = 128 << 10

var typeBits = [...]uint32{backend.File: syscall.S_IFREG, backend.Dir: syscall.S_IFDIR, backend.Symlink: syscall.S_IFLNK}

type reply []byte

// newReply has room for the longest, that of a create.
func newReply() reply { return make(reply, 0, 144) }

func (b reply) u64(values ...uint64) reply {
	for _, v := range values {
		b = binary.NativeEndian.AppendUint64(b, v)
	}
	return b
}

func (b reply) u32(values ...uint32) reply {
	for _, v := range values {
		b = binary.NativeEndian.AppendUint32(b, v)
	}
	return b
}

// attr appends a fuse_attr. The atime is the mtime.
func (b reply) attr(a vfs.Attr) reply {
	mtime, mtimeNanos := uint64(a.Mtime.Unix()), uint32(a.Mtime.Nanosecond())
	const rdev, flags = 0, 0
	return b.u64(uint64(a.Node), uint64(a.Size), uint64(a.Size+511)/512, mtime, mtime, uint64(a.Ctime.Unix())).
		u32(mtimeNanos, mtimeNanos, uint32(a.Ctime.Nanosecond()), typeBits[a.Kind]|a.Mode, a.Links, a.UID, a.GID, rdev, blockSize, flags)
}

// attrReply is a fuse_attr_out.
func attrReply(a vfs.Attr) reply {
	return newReply().u64(uint64(a.Valid/time.Second)).u32(uint32(a.Valid%time.Second), 0).attr(a)
}

// entryReply is a fuse_entry_out. Node 0 has the kernel remember that there is none.
func entryReply(a vfs.Attr) reply {
	const generation = 0
	seconds, nanos := uint64(a.Valid/time.Second), uint32(a.Valid%time.Second)
	return newReply().u64(uint64(a.Node), generation, seconds, seconds).u32(nanos, nanos).attr(a)
}

// opened appends a fuse_open_out.
func (b reply) opened(handle vfs.HandleID, flags fuse.OpenResponseFlags) reply {
	return b.u64(uint64(handle)).u32(uint32(flags), 0)
}
