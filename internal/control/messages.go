package control

import (
	"context"
	"io"
	"slices"
	"time"
)

// Status is a daemon's state at one moment. Its JSON form is what `mountfs status --json` prints.
type Status struct {
	Dir      string    `json:"mount_point"`
	Mounted  bool      `json:"mounted"`
	ReadOnly bool      `json:"read_only"`
	PID      int       `json:"pid"`
	Started  time.Time `json:"started"`
	StateDir string    `json:"state_dir"`
	CacheDir string    `json:"cache_dir"`
	LogFile  string    `json:"log_file,omitempty"`
	Stores   []Store   `json:"stores"`
	Cache    Cache     `json:"cache"`

	PendingOps   int       `json:"pending_ops"`
	PendingBytes int64     `json:"pending_bytes"`
	Oldest       time.Time `json:"oldest_pending,omitzero"`
	StoredBytes  int64     `json:"stored_bytes"`
	FailedOps    int       `json:"failed_ops"`
	// The lists hold only what the caller may see.
	ConflictCount int        `json:"conflicts"`
	Failed        []Change   `json:"failed"`
	Conflicts     []Conflict `json:"conflicted"`
	Open          []OpenFile `json:"open_files"`
}

// Store is the health and traffic of one store.
type Store struct {
	Name string `json:"name,omitempty"`
	URL  string `json:"url"`
	// Problem is why calls fail just now; it is empty while the store answers.
	Problem        string           `json:"problem,omitempty"`
	WeakConditions bool             `json:"weak_conditions"`
	Requests       map[string]int64 `json:"requests"` // by kind
	Errors         int64            `json:"errors"`   // requests that it failed to answer
	BytesRead      int64            `json:"bytes_read"`
	BytesWritten   int64            `json:"bytes_written"`
	ReadRate       int64            `json:"read_bytes_per_second"`
	WriteRate      int64            `json:"written_bytes_per_second"`
}

// Cache is the state of the block cache.
type Cache struct {
	Hits        int64 `json:"hits"`
	Misses      int64 `json:"misses"`
	MemoryBytes int64 `json:"memory_bytes"`
	DiskBytes   int64 `json:"disk_bytes"`
}

// Change is an accepted change that is not stored. Paths are relative to the mount's root, here and below.
type Change struct {
	Path     string    `json:"path"`
	Action   string    `json:"action"`
	Bytes    int64     `json:"bytes"`
	Accepted time.Time `json:"accepted"`
	UID      uint32    `json:"uid"`
	Reason   string    `json:"reason,omitempty"`
	Refused  bool      `json:"refused"`
}

// Conflict is a file that another writer changed first.
type Conflict struct {
	Path    string    `json:"path"`
	SavedAs string    `json:"saved_as"`
	UID     uint32    `json:"uid"`
	At      time.Time `json:"at"`
}

// OpenFile is a file with writes that no close or fsync has followed yet.
type OpenFile struct {
	Path    string `json:"path"`
	Unsaved int64  `json:"unsaved_bytes"`
	UID     uint32 `json:"uid"`
}

// Report is what stood in the way of a flush.
type Report struct {
	Unstored  []Change
	Conflicts []Conflict
	Open      []OpenFile
	Hidden    int    // unstored changes of other users
	GaveUp    string // why the wait ended early, if it did
}

// Stored reports whether all that was waited for is in the store, if perhaps under a conflict's name.
func (r Report) Stored() bool { return len(r.Unstored) == 0 && r.Hidden == 0 }

// Then returns the report of a later flush, with the conflicts of both.
func (r Report) Then(later Report) Report {
	later.Conflicts = slices.Concat(r.Conflicts, later.Conflicts)
	return later
}

// Progress is how far a Warm has come. The totals grow while the listing goes on.
type Progress struct {
	Files, TotalFiles int
	Bytes, TotalBytes int64
}

// Plus returns the sum of p and more.
func (p Progress) Plus(more Progress) Progress {
	return Progress{p.Files + more.Files, p.TotalFiles + more.TotalFiles, p.Bytes + more.Bytes, p.TotalBytes + more.TotalBytes}
}

// Limit bounds a wait for the store.
type Limit struct {
	Total time.Duration // 0 is no limit
	Stall time.Duration // of calls that fail, with nothing stored; 0 is no limit
}

// Service is what a daemon does for its callers. The server decides who may call what. By is the caller's uid:
// all but root and the daemon's user see and touch only their own changes.
type Service interface {
	Status(by uint32) Status
	Flush(ctx context.Context, path string, limit Limit, by uint32) Report
	// Unmount flushes everything and, if all is stored, unmounts. It says whether the daemon will now end.
	Unmount(ctx context.Context, limit Limit) (r Report, leaving bool, err error)
	Retry(path string, by uint32) int
	Discard(path string, by uint32) ([]Change, error)
	Export(ctx context.Context, path string, by uint32, to func(Change, io.Reader) error) error
	Recheck(path string)
	// Warm calls progress from one goroutine at a time.
	Warm(ctx context.Context, path string, progress func(Progress)) error
}

// protocol changes whenever an old command would misunderstand a new daemon, or the reverse.
const protocol = 1

// A connection carries one request, and then replies up to one that is Last. Both are gobs, which unlike JSON
// keep names that are not UTF-8. A caller cancels by hanging up.
type request struct {
	Protocol int
	Verb     verb
	Path     string
	Limit    Limit
}

type verb string

const (
	verbStatus  verb = "status"
	verbFlush   verb = "flush"
	verbUnmount verb = "unmount"
	verbRetry   verb = "retry"
	verbDiscard verb = "discard"
	verbExport  verb = "export"
	verbWarm    verb = "warm"
)

type reply struct {
	Last     bool
	Error    string
	Status   Status
	Report   Report
	Changes  []Change
	Count    int
	Progress Progress
	Leaving  bool // the daemon is ending, and hangs up when it has let go of its folders
	Guest    bool // the caller may not warm through the daemon
	// An exported change is one reply with its Changes, any number with Data, and one with neither.
	Data []byte
}
