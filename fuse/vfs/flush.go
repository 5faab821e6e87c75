package vfs

import (
	"context"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/cache/writeback"
)

const (
	logSealEvery = time.Second
	// releaseLag is the longest that the kernel is expected to take, after a last close, to say that it was the last.
	releaseLag = 250 * time.Millisecond
)

// Fsync returns once the file of a node is stored, or all that is beneath a directory.
func (fs *FS) Fsync(ctx context.Context, id NodeID) error {
	p, path, err := fs.place(id, "")
	if err != nil {
		return err
	}
	defer fs.kernel.Flushed()
	if p.node.file.Info().Kind == backend.Dir {
		fs.sealBeneath(ctx, path)
		return fs.queue.WaitBeneath(ctx, path)
	}
	if _, err := fs.seal(p.node, writeback.IfChanged); err != nil {
		return err
	}
	p.node.file.Firm()
	return p.node.file.Wait(ctx)
}

// Flush waits until all that was accepted at and beneath path is stored, and reports to user by what is not.
func (fs *FS) Flush(ctx context.Context, path string, by uint32) writeback.Report {
	fs.sealBeneath(ctx, path)
	report := fs.queue.Flush(ctx, path, by)
	for _, c := range report.Conflicts {
		fs.Recheck(c.Path)
	}
	fs.kernel.Flushed()
	return report
}

// Idle reports whether nothing would be lost with the host.
func (fs *FS) Idle() bool { return fs.queue.Idle() }

// WaitIdle returns once Idle is true.
func (fs *FS) WaitIdle(ctx context.Context) error { return fs.queue.WaitIdle(ctx) }

// sealBeneath seals the logs beneath path, and waits for files that were closed with no write to be released.
func (fs *FS) sealBeneath(ctx context.Context, path string) {
	for _, h := range fs.writersBeneath(path) {
		if h.isLog {
			fs.sealLog(h)
		}
		for ctx.Err() == nil && time.Since(time.Unix(0, h.closed.Load())) < releaseLag && h.node.file.Unsaved() {
			time.Sleep(time.Millisecond)
		}
	}
}

func (fs *FS) writersBeneath(path string) (writers []*handle) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for h := range fs.writers {
		if backend.Within(h.node.path, path) {
			writers = append(writers, h)
		}
	}
	return writers
}

func (fs *FS) sealLog(h *handle) {
	_, _ = fs.seal(h.node, writeback.IfWritten) // its writer hears of a failure, at its next write or its close
}

// sealLogs seals each file that is open with O_APPEND, for as long as there is one.
func (fs *FS) sealLogs() {
	for {
		select {
		case <-time.After(logSealEvery):
		case <-fs.ctx.Done():
			return
		}
		var logs []*handle
		fs.mu.Lock()
		for h := range fs.writers {
			if h.isLog {
				logs = append(logs, h)
			}
		}
		fs.sealing = logs != nil
		fs.mu.Unlock()
		if logs == nil {
			return
		}
		for _, h := range logs {
			fs.sealLog(h)
		}
	}
}

// Discard gives up the refused changes at and beneath path: see writeback.Queue.Discard.
func (fs *FS) Discard(path string, by uint32) ([]writeback.Change, error) {
	discarded, err := fs.queue.Discard(path, by)
	for _, c := range discarded {
		fs.Recheck(c.Path)
	}
	fs.kernel.Flushed()
	return discarded, err
}

// Recheck forgets what is cached at and beneath path, in the kernel too.
func (fs *FS) Recheck(path string) {
	fs.cfg.Meta.Forget(path)
	fs.mu.Lock()
	var stale []staleEntry
	if fs.atLocked(path) == nil {
		// The kernel may remember that it, or a directory above it, is absent.
		for fs.atLocked(backend.Parent(path)) == nil {
			path = backend.Parent(path)
			fs.cfg.Meta.Forget(path)
		}
		stale = fs.staleLocked(stale, path, 0)
	}
	for n := range fs.withinLocked(path) {
		if n.file.Info().Kind == backend.Dir {
			stale = append(stale, staleEntry{node: n.id}) // its name may be some shell's working directory
		} else {
			stale = fs.staleLocked(stale, n.path, 0)
		}
	}
	fs.mu.Unlock()
	fs.forget(stale)
}
