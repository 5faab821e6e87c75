package daemon

import (
	"context"
	"io"
	"os"
	"time"

	"github.com/mountfs/mountfs/cache/writeback"
	"github.com/mountfs/mountfs/internal/control"
)

const forever = 100 * 365 * 24 * time.Hour

// Status implements control.Service.
func (d *Daemon) Status(by uint32) control.Status {
	q := d.queue.Status(by)
	s := control.Status{
		Dir: d.cfg.Dir, Mounted: d.inTree(), ReadOnly: d.cfg.ReadOnly, PID: os.Getpid(), Started: d.started,
		StateDir: d.cfg.StateDir, CacheDir: d.cfg.CacheDir, Stores: d.traffic.status(),
		PendingOps: q.PendingOps, PendingBytes: q.PendingBytes, Oldest: q.Oldest, StoredBytes: q.StoredBytes,
		FailedOps: q.FailedOps, ConflictCount: len(q.Conflicts),
		Failed: changes(q.Failed), Conflicts: conflicts(q.Conflicts), Open: openFiles(q.Open),
	}
	if path := d.logFile.Load(); path != nil {
		s.LogFile = *path
	}
	if d.blocks != nil {
		c := d.blocks.Stats()
		s.Cache = control.Cache{Hits: c.Hits, Misses: c.Misses, MemoryBytes: c.MemoryBytes, DiskBytes: c.DiskBytes}
	}
	return s
}

// serving reports whether the kernel may still send requests.
func (d *Daemon) serving() bool { return d.fsys != nil && !d.released.Load() }

// inTree reports whether the mount point leads to this mount. After a lazy unmount it may hold another.
func (d *Daemon) inTree() bool {
	table, err := control.ReadTable()
	return d.serving() && (err != nil || table.Covering(d.cfg.Dir) == d.entry)
}

// Flush implements control.Service.
func (d *Daemon) Flush(ctx context.Context, path string, limit control.Limit, by uint32) control.Report {
	ctx, cancel := d.bounded(ctx, limit)
	defer cancel()
	return d.flush(ctx, path, by)
}

func (d *Daemon) flush(ctx context.Context, path string, by uint32) control.Report {
	flush := d.queue.Flush
	if d.serving() {
		flush = d.fsys.Flush
	}
	// Only ctx says when to give up on an outage. With no deadline, the queue would apply its own patience.
	ctx, cancel := context.WithTimeout(ctx, forever)
	defer cancel()
	q := flush(ctx, path, by)
	r := control.Report{Unstored: changes(q.Unstored), Hidden: q.Hidden, Conflicts: conflicts(q.Conflicts), Open: openFiles(q.Open)}
	if !r.Stored() && ctx.Err() != nil {
		r.GaveUp = context.Cause(ctx).Error()
	}
	return r
}

// bounded returns a context that ends at the limit.
func (d *Daemon) bounded(ctx context.Context, limit control.Limit) (context.Context, func()) {
	return bound(ctx, limit, func() headway {
		q := d.queue.Status(self())
		return headway{pending: q.PendingOps, stored: q.StoredBytes, failing: q.FailedOps > 0}.with(d.traffic.status())
	})
}

// Retry implements control.Service.
func (d *Daemon) Retry(path string, by uint32) int { return d.queue.Retry(path, by) }

// Discard implements control.Service.
func (d *Daemon) Discard(path string, by uint32) ([]control.Change, error) {
	discard := d.queue.Discard
	if d.serving() {
		discard = d.fsys.Discard
	}
	dropped, err := discard(path, by)
	for _, c := range dropped {
		d.cfg.Log.Warn("discarded", "path", c.Path, "action", c.Action, "bytes", c.Bytes, "by", by, "accepted", c.Accepted.Format(time.RFC3339))
	}
	return changes(dropped), err
}

// Export implements control.Service.
func (d *Daemon) Export(ctx context.Context, path string, by uint32, to func(control.Change, io.Reader) error) error {
	return d.queue.Export(ctx, path, by, func(c writeback.Change, body io.Reader) error { return to(control.Change(c), body) })
}

// Recheck implements control.Service.
func (d *Daemon) Recheck(path string) {
	if d.serving() {
		d.fsys.Recheck(path)
	}
}

func changes(all []writeback.Change) []control.Change {
	return convert(all, func(c writeback.Change) control.Change { return control.Change(c) })
}

func conflicts(all []writeback.Conflict) []control.Conflict {
	return convert(all, func(c writeback.Conflict) control.Conflict { return control.Conflict(c) })
}

func openFiles(all []writeback.OpenFile) []control.OpenFile {
	return convert(all, func(f writeback.OpenFile) control.OpenFile { return control.OpenFile(f) })
}

func convert[From, To any](all []From, one func(From) To) []To {
	converted := make([]To, len(all))
	for i, item := range all {
		converted[i] = one(item)
	}
	return converted
}
