package writeback

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/mountfs/mountfs/backend"
)

// failedLocked returns the ops at and beneath path that user by may deal with, and that a failure holds up.
func (q *Queue) failedLocked(path string, by uint32) []*op {
	return slices.DeleteFunc(q.within(path), func(o *op) bool { return o.stuck() == nil || !q.sees(by, o.uid) })
}

// Retry tries the failed changes at and beneath path again now, and returns how many there are.
func (q *Queue) Retry(path string, by uint32) (n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, o := range q.failedLocked(path, by) {
		if o.failure != nil {
			q.retryNowLocked(o)
			n++
		}
	}
	return n
}

// Discard gives up the refused changes at and beneath path, and returns them. With them go the changes that
// build on them, and the deletes and commit markers that wait for them, which would otherwise do harm.
func (q *Queue) Discard(path string, by uint32) (discarded []Change, err error) {
	ctx, cancel := context.WithTimeout(q.ctx, patience)
	defer cancel()
	err = q.waitUntil(ctx, func() (bool, error) {
		doomed := q.doomedLocked(path, by)
		if slices.ContainsFunc(doomed, func(o *op) bool { return o.phase == running }) {
			return false, nil
		}
		if slices.ContainsFunc(doomed, func(o *op) bool { return !q.sees(by, o.uid) }) {
			return false, errors.New("another user's changes wait for these: ask the owner of the mount to discard them")
		}
		var rec record
		for _, o := range doomed {
			discarded, rec.Ended = append(discarded, o.change()), append(rec.Ended, endRecord{Seq: o.seq, Void: true})
		}
		if err := q.journal.Append(rec.encode()); err != nil {
			return false, err
		}
		for _, o := range doomed {
			if o.phase != finished {
				o.failure = errVoid
				q.endLocked(o, true, nil)
			}
			q.meta.Forget(o.path)
		}
		return true, nil
	})
	if err != nil {
		return nil, err
	}
	return discarded, q.syncCycle()
}

func (q *Queue) doomedLocked(path string, by uint32) (doomed []*op) {
	paths := map[string]bool{}
	var writes bool
	for o := range q.after(anyOp, 0) {
		follows := paths[o.path] || o.from != "" && paths[o.from] || writes && o.is(deletion) || doomed != nil && o.is(markerWrite)
		for dir := range ancestors(o.path) {
			follows = follows || paths[dir] && q.isNew(dir)
		}
		if follows || o.refused() && backend.Within(o.path, path) && q.sees(by, o.uid) {
			doomed, writes = append(doomed, o), writes || o.is(write)
			paths[o.path] = paths[o.path] || !o.is(deletion)
		}
	}
	return doomed
}

// Export calls save with the bytes of each file at and beneath path that is held up by a failure.
func (q *Queue) Export(ctx context.Context, path string, by uint32, save func(Change, io.Reader) error) error {
	type export struct {
		Change
		file *File
	}
	var exports []export
	q.mu.Lock()
	for _, o := range q.failedLocked(path, by) {
		if o.is(write) && o.rev.kind == backend.File && o == q.last(o.path) {
			exports = append(exports, export{o.change(), &File{q: q, path: o.path, rev: o.rev, info: Info{Size: o.rev.size}}})
		}
	}
	q.mu.Unlock()
	for _, e := range exports {
		if err := save(e.Change, io.NewSectionReader(fileReader{ctx, e.file}, 0, e.Bytes)); err != nil {
			return fmt.Errorf("export %q: %w", e.Path, err)
		}
	}
	return nil
}

type fileReader struct {
	ctx  context.Context
	file *File
}

func (r fileReader) ReadAt(p []byte, off int64) (n int, err error) {
	err = r.file.Read(r.ctx, r.file.q.readDirect, off, len(p), func(data []byte) { n = copy(p, data) })
	return n, err
}
