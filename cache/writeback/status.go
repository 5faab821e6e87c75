package writeback

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/mountfs/mountfs/backend"
)

// Change is an accepted change that is not stored yet.
type Change struct {
	Path     string
	Action   string
	Bytes    int64
	Accepted time.Time
	UID      uint32
	Reason   string // why it is stuck, if it is
	Refused  bool   // by the store, so that waiting will not help
}

// OpenFile is a file with writes that no close has sealed yet.
type OpenFile struct {
	Path    string
	Unsaved int64
	UID     uint32
}

// Status describes the queue. Its lists hold only what the user who asks may see.
type Status struct {
	PendingOps   int
	FailedOps    int // whose last attempt failed
	PendingBytes int64
	StoredBytes  int64     // since the mount began
	Oldest       time.Time // when the oldest pending change was accepted
	Failed       []Change
	Conflicts    []Conflict
	Open         []OpenFile
}

func (q *Queue) sees(by, owner uint32) bool { return by == 0 || by == q.owner || by == owner }

// Status describes the queue to user by.
func (q *Queue) Status(by uint32) Status {
	s := Status{Open: q.openFiles("", by)}
	q.mu.Lock()
	defer q.mu.Unlock()
	s.PendingOps, s.PendingBytes, s.StoredBytes = q.len(), q.backlog.Load(), q.meter.total
	for o := range q.after(anyOp, 0) {
		if s.Oldest.IsZero() || o.accepted.Before(s.Oldest) {
			s.Oldest = o.accepted
		}
		if o.failure != nil {
			if s.FailedOps++; q.sees(by, o.uid) {
				s.Failed = append(s.Failed, o.change())
			}
		}
	}
	s.Conflicts = slices.DeleteFunc(slices.Clone(q.conflicts), func(c Conflict) bool { return !q.sees(by, c.UID) })
	return s
}

func (o *op) change() Change {
	c := Change{Path: o.path, Action: actionNames[o.action], Accepted: o.accepted, UID: o.uid, Refused: o.refused()}
	if o.rev != nil {
		c.Bytes = o.rev.size
	}
	switch stuck := o.stuck(); {
	case stuck == o:
		c.Reason = o.failure.Error()
	case stuck != nil && stuck.uid == o.uid:
		c.Reason = "waits for " + stuck.path
	case stuck != nil:
		c.Reason = "waits for another user's change"
	}
	return c
}

func (q *Queue) openFiles(path string, by uint32) (open []OpenFile) {
	q.mu.Lock()
	files := slices.Collect(maps.Keys(q.drafts))
	q.mu.Unlock()
	for _, f := range files {
		f.mu.Lock()
		if d := f.draft; d != nil && d.dirty && !f.unlinked && backend.Within(f.path, path) && q.sees(by, d.permit.uid) {
			open = append(open, OpenFile{Path: f.path, Unsaved: d.unsaved, UID: d.permit.uid})
		}
		f.mu.Unlock()
	}
	slices.SortFunc(open, func(a, b OpenFile) int { return strings.Compare(a.Path, b.Path) })
	return open
}
