package vfs

import (
	"slices"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/cache/meta"
	"github.com/mountfs/mountfs/cache/writeback"
)

// The hosts of a job tell each other of files much sooner than the TTL allows for. So a host that runs a task
// distrusts its caches twice: when the job starts, and when it may be sent to read what the job wrote.

// tasks is what a mount knows of the tasks that have run on it. It is guarded by fs.mu.
type tasks struct {
	jobs    recent[job]
	doubted recent[string] // paths whose absence was checked with the store
	wrote   time.Time      // when one last handed over a file
}

// job is one run of a job that commits through _temporary.
type job struct{ output, id string }

// recent is a set of the last few values added.
type recent[T comparable] []T

// add reports whether value is new.
func (r *recent[T]) add(value T) bool {
	const size = 64
	if slices.Contains(*r, value) {
		return false
	}
	*r = append((*r)[max(len(*r)+1-size, 0):], value)
	return true
}

// joinJobLocked forgets what is cached of a job's output, if dir is the first attempt at one of its tasks on this
// host. Its driver may just have emptied it, and a task that moved its files over what is gone would conflict.
func (fs *FS) joinJobLocked(dir string) {
	output, id, isAttempt := meta.JobOf(dir)
	if !isAttempt || !fs.tasks.jobs.add(job{output, id}) {
		return
	}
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

// attemptDirsAbove returns the directories above path that belong to an attempt at a task.
func (fs *FS) attemptDirsAbove(path string) (dirs []*writeback.File) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for dir := backend.Parent(path); meta.IsAttempt(dir); dir = backend.Parent(dir) {
		if n := fs.atLocked(dir); n != nil {
			dirs = append(dirs, n.file)
		}
	}
	return dirs
}

func (fs *FS) taskWrote() {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.tasks.wrote = time.Now()
}

// doubtsLocked reports whether path may seem absent only because a task listed its directory before another
// host's task put it there. Such a listing can be made a little after the task's last write.
func (fs *FS) doubtsLocked(path string) bool {
	return time.Since(fs.tasks.wrote)/2 < fs.cfg.TTL && !meta.IsStaging(path) && !isSideName(path) && fs.tasks.doubted.add(path)
}
