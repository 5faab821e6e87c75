package s3block

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"syscall"

	"github.com/mountfs/mountfs/backend"
)

// An inode is big-endian: a byte that is 0 for a directory, which ends there, or 1 for a file; the number of
// blocks in 4 bytes; and for each block its id and its length, in 8 bytes each.
const (
	dirInodeSize = 1
	inodeHeader  = 5
	blockRecord  = 16
	// maxInodeSize allows a million blocks: 64 TiB at Hadoop's block size.
	maxInodeSize = inodeHeader + blockRecord<<20
)

var errNotInode = fmt.Errorf("not an inode of Hadoop's block format: %w", syscall.EBADMSG)

type block struct{ id, start, end int64 }

type inode struct {
	dir    bool
	blocks []block // in order, with no gaps
}

func (n inode) size() int64 {
	if len(n.blocks) == 0 {
		return 0
	}
	return n.blocks[len(n.blocks)-1].end
}

func plausible(size int64) bool {
	return size == dirInodeSize || size >= inodeHeader && size <= maxInodeSize && (size-inodeHeader)%blockRecord == 0
}

func parseInode(data []byte) (inode, error) {
	switch {
	case len(data) == dirInodeSize && data[0] == 0:
		return inode{dir: true}, nil
	case len(data) < inodeHeader || data[0] != 1,
		int64(binary.BigEndian.Uint32(data[1:]))*blockRecord != int64(len(data)-inodeHeader):
		return inode{}, errNotInode
	}
	var n inode
	for data = data[inodeHeader:]; len(data) > 0; data = data[blockRecord:] {
		start, length := n.size(), int64(binary.BigEndian.Uint64(data[8:]))
		if length < 0 || length > math.MaxInt64-start {
			return inode{}, errNotInode
		}
		n.blocks = append(n.blocks, block{id: int64(binary.BigEndian.Uint64(data)), start: start, end: start + length})
	}
	return n, nil
}

// readInode fetches the inode that is the object e of bucket.
func readInode(ctx context.Context, bucket backend.Store, e backend.Entry) (inode, error) {
	if !plausible(e.Size) {
		return inode{}, errNotInode
	}
	body, err := bucket.Read(ctx, e.Ref, 0, e.Size)
	if err != nil {
		return inode{}, err
	}
	defer body.Close()
	data, err := io.ReadAll(body)
	if err != nil {
		return inode{}, err
	}
	return parseInode(data)
}
