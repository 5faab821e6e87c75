package vfs

import (
	"bytes"
	"context"
	"slices"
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

// job is one run of a job that commits through _temporary.
type job struct{ output, id string }

const rememberedJobs = 64

// joinJobLocked forgets what is cached of a job's output, if dir is the first attempt at one of its tasks on this
// host. Its driver may just have emptied it, and a task that moved its files over what is gone would conflict.
func (fs *FS) joinJobLocked(dir string) {
	output, id, isAttempt := meta.JobOf(dir)
	if !isAttempt || slices.Contains(fs.jobs, job{output, id}) {
		return
	}
	fs.jobs = append(fs.jobs[max(len(fs.jobs)-rememberedJobs, 0):], job{output, id})
	fs.cfg.Meta.Forget(output)
	var stale []staleEntry
	for n := range fs.withinLocked(output) {
		// With a directory's name the kernel forgets all beneath it.
		if n.path != output && backend.Parent(n.path) == output && !meta.IsStaging(n.path) {
			stale = fs.staleLocked(stale, n.path, 0)
		}
	}
	fs.workers.Go(func() { fs.forget(stale) })
}
