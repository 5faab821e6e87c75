package mirror

import (
	"sync"
	"sync/atomic"
)

// Action is what happened to a path, or in a dry run what would.
type Action string

// The actions.
const (
	Copy   Action = "copy"
	Update Action = "update" // of attributes alone
	Mkdir  Action = "mkdir"
	Delete Action = "delete"
	Fail   Action = "fail"
	Lose   Action = "lose" // the path is there, but without the attribute that Err names
)

// Event is a change or a failure.
type Event struct {
	Action  Action
	Path    string
	Size    int64    // of a copy
	Sources []string // of a copy, in the order in which it holds them
	Err     error
}

// Counts is how far a run has come. Directories count only among the deleted and the failed.
type Counts struct {
	Copied, Updated, Unchanged, Deleted, Failed int64
	CopiedBytes                                 int64
	// Files and Bytes are the work found so far, which is all of it once Listed is set.
	Files, DoneFiles, Bytes, DoneBytes int64
	Listed                             bool
}

type tally struct {
	copied, updated, unchanged, deleted, failed, copiedBytes atomic.Int64
	files, doneFiles, bytes, doneBytes                       atomic.Int64
	listed                                                   atomic.Bool

	mu     sync.Mutex // held during report
	report func(Event)
}

// Counts may be called at any time.
func (t *tally) Counts() Counts {
	return Counts{
		Copied: t.copied.Load(), Updated: t.updated.Load(), Unchanged: t.unchanged.Load(), Deleted: t.deleted.Load(),
		Failed: t.failed.Load(), CopiedBytes: t.copiedBytes.Load(), Listed: t.listed.Load(),
		Files: t.files.Load(), DoneFiles: t.doneFiles.Load(), Bytes: t.bytes.Load(), DoneBytes: t.doneBytes.Load(),
	}
}

// restart forgets the work of the last pass.
func (t *tally) restart() {
	t.listed.Store(false)
	for _, count := range []*atomic.Int64{&t.files, &t.doneFiles, &t.bytes, &t.doneBytes} {
		count.Store(0)
	}
}

func (t *tally) tell(e Event) {
	switch e.Action {
	case Copy:
		t.copied.Add(1)
		t.copiedBytes.Add(e.Size)
	case Update:
		t.updated.Add(1)
	case Delete:
		t.deleted.Add(1)
	case Fail:
		t.failed.Add(1)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.report(e)
}
