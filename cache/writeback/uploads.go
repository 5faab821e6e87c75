package writeback

import (
	"context"
	"errors"
	"time"

	"github.com/mountfs/mountfs/backend"
)

// An upload that is neither committed nor aborted costs money on S3 and is litter on HDFS. So each is in the
// journal before its first part leaves, and stays there until it is known to be gone.

// lastAbort is how long Close tries to abort orphans.
const lastAbort = 5 * time.Second

func (q *Queue) uploadBegun(id backend.UploadID) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if err := q.journal.Append((&record{Begun: []uploadRecord{recordUpload(id)}}).encode()); err != nil {
		return err
	}
	q.uploads[id] = true
	wake(q.upkeep)
	return nil
}

// uploadEnded says that an upload is no longer in use. Unless it is gone, that leaves an orphan.
func (q *Queue) uploadEnded(id backend.UploadID, gone bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if _, known := q.uploads[id]; !known {
		return
	}
	if !gone {
		q.uploads[id] = false
		wake(q.orphaned)
		return
	}
	delete(q.uploads, id)
	q.journal.Note((&record{Closed: []uploadRecord{recordUpload(id)}}).encode())
	wake(q.upkeep)
}

// abortOrphans aborts the uploads beneath dir that nothing uses.
func (q *Queue) abortOrphans(ctx context.Context, dir string) error {
	var orphans []backend.UploadID
	q.mu.Lock()
	for id, inUse := range q.uploads {
		if !inUse && backend.Within(id.Path, dir) {
			orphans = append(orphans, id)
		}
	}
	q.mu.Unlock()
	for _, id := range orphans {
		err := q.store.Abort(ctx, id)
		if backend.Transient(err) || ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
		if err != nil {
			q.log.Warn("cannot abort an unfinished upload: leave it to a lifecycle rule", "path", id.Path, "error", err)
		}
		q.uploadEnded(id, true)
	}
	return nil
}

func (q *Queue) abortLoop() {
	for q.await(q.orphaned) {
		if q.abortOrphans(q.ctx, "") != nil && q.sleep(lastBackoff) {
			wake(q.orphaned)
		}
	}
}
