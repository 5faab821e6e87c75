package vfs

import (
	"bytes"
	"context"
	"strings"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/cache/meta"
	"github.com/mountfs/mountfs/cache/writeback"
)

// On a local path Hadoop keeps the checksums of NAME in a side file, .NAME.crc. Stored, those would double the
// number of objects, and fail Hadoop's reads as soon as another tool rewrote a file. A side file is known by its
// name and its first bytes, and by being opened by a thread that has its sibling open too.
var sideMagic = []byte("crc\x00")

func isSideName(path string) bool {
	_, name := backend.Split(path)
	return len(name) > len("..crc") && name[0] == '.' && strings.HasSuffix(name, ".crc")
}

// siblingHandle returns the handle through which the opener of h has the file open whose side file is at path.
func (fs *FS) siblingHandle(h *handle, path string) (sibling *handle) {
	dir, name := backend.Split(path)
	fs.mu.Lock()
	n := fs.atLocked(backend.Join(dir, strings.TrimSuffix(name[1:], ".crc")))
	inUse := n != nil && n.opens > 0
	fs.mu.Unlock()
	if !inUse {
		return nil
	}
	fs.handles.Range(func(_, found any) bool {
		if other, ok := found.(*handle); ok && other.node == n && other.writes == h.writes && other.opener.Thread == h.opener.Thread {
			sibling = other
		}
		return sibling == nil
	})
	return sibling
}

// dropIfSide unlinks the file of h, if head shows that Hadoop is writing checksums to it.
func (fs *FS) dropIfSide(ctx context.Context, who Caller, h *handle, head []byte) {
	_, path, err := fs.place(h.node.id, "")
	if err != nil || !bytes.HasPrefix(head, sideMagic) || !isSideName(path) {
		return
	}
	sibling := fs.siblingHandle(h, path)
	if sibling == nil {
		return
	}
	// Hadoop never calls fsync, and tells other hosts of a file once it is closed. The shell, distcp and a task's
	// attempt rename it first.
	if !strings.HasSuffix(path, "._COPYING_.crc") && !strings.Contains(path, ".distcp.tmp") && !meta.IsAttempt(path) {
		sibling.node.published.Store(true)
		sibling.committer.Store(fs.kernel.Process(who.Thread))
		sibling.commits.Store(true)
		fs.taskWrote()
	}
	if err := fs.unlink(ctx, h.node, writeback.Permit{}); err != nil {
		fs.log.Warn("Hadoop's checksum file is stored like any other", "path", path, "error", err)
	}
}

// isSideProbe reports whether Hadoop has opened h to check the sibling against checksums that may be out of date.
func (fs *FS) isSideProbe(ctx context.Context, h *handle, path string) (isSide bool) {
	if fs.siblingHandle(h, path) == nil {
		return false
	}
	err := fs.read(ctx, h, 0, len(sideMagic), func(head []byte) { isSide = bytes.Equal(head, sideMagic) })
	return err == nil && isSide
}
