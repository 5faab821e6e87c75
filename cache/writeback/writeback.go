// Package writeback accepts changes into a local journal, and stores them later in a safe order.
//
// The visible tree is the store plus one ordered queue of ops. These invariants hold:
//
//   - An op is in the journal before its call returns, and synced there before the store sees it.
//   - What an op stores, a rev, never changes. Unsealed writes are in a File's draft, which no op sees.
//   - An op waits only for earlier ops (rules.go), so the queue cannot deadlock.
//   - Every write and delete names the version that it replaces. If that fails, nothing of either side is lost.
//   - Staged bytes are deleted only after the record that frees them is synced.
//
// Locks are taken in the order Queue.syncing, File.mu, Queue.mu. The last two are never held across a request
// or a sync. The caller serialises the calls that change names: those that take a Permit, and File.Seal.
package writeback

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/transfer"
	"github.com/mountfs/mountfs/cache/meta"
	"github.com/mountfs/mountfs/cache/writeback/disk"
	"github.com/mountfs/mountfs/cache/writeback/journal"
	"github.com/mountfs/mountfs/cache/writeback/stage"
)

// ErrLocked means that another process holds the state folder.
var ErrLocked = disk.ErrLocked

var errClosed = errors.New("the mount is shutting down")

// Config says where a Queue keeps its changes and where they go.
type Config struct {
	Dir    string      // the state folder
	Folder disk.Folder // stands in for Dir, unless nil
	Stores []string    // what the paths refer to; a folder that has changes for other stores is refused
	Store  backend.Store
	Mover  *transfer.Mover
	Meta   *meta.Cache
	Memory int64 // bounds the ops, the segments, and the files that are fetched to be edited
	Sizes  Sizes
	Log    *slog.Logger
}

// Sizes tune a Queue. They never change what ends up in the store, and zero means the default.
type Sizes struct {
	Segment int64 // of a file of staged data
	Small   int64 // up to which a file is fetched whole before it is edited
	Stream  int64 // from which a file is sent while it is written
	Backlog int64 // of unstored bytes, past which writers may be slowed
	Journal int64 // past which the journal may be rewritten
}

func (s Sizes) orDefaults() Sizes {
	return Sizes{
		Segment: cmp.Or(s.Segment, 8<<20),
		Small:   cmp.Or(s.Small, 4<<20),
		Stream:  cmp.Or(s.Stream, 64<<20),
		Backlog: cmp.Or(s.Backlog, 512<<20),
		Journal: cmp.Or(s.Journal, 16<<20),
	}
}

// About how much memory these take.
const (
	opCost      = 700     // with its rev and its places in the indexes
	segmentCost = 8 << 10 // the extents of one that a large file fills
)

// Queue is the changes that a mount has accepted and not yet stored.
type Queue struct {
	store       backend.Store
	mover       *transfer.Mover
	meta        *meta.Cache
	log         *slog.Logger
	folder      disk.Folder
	journal     *journal.Journal
	stores      []string
	sizes       Sizes
	maxOps      int
	maxSegments int
	host        string
	run         string // sets this process's tokens apart from all others
	owner       uint32
	fetching    *semaphore.Weighted // bytes in memory of the small files that are being made whole
	granted     *lru.Cache[grant, struct{}]

	ctx      context.Context // ends at Close
	cancel   context.CancelFunc
	workers  sync.WaitGroup
	dispatch chan struct{} // wakes the dispatcher
	upkeep   chan struct{} // wakes the goroutine that syncs
	orphaned chan struct{} // wakes the goroutine that aborts uploads
	backlog  atomic.Int64  // bytes that are ready to be sent
	freed    atomic.Int64  // counts the cycles that deleted staged data

	syncing     sync.Mutex // held by a sync cycle; guards summarySize
	summarySize int64

	mu sync.Mutex // guards the rest, every op, and the holds and forms of revs
	state
	schedule
	drafts        map[*File]struct{}
	meter         meter
	partsInFlight int           // of streams, sent or waiting to be
	moves         uint64        // counts the ends of attempts and parts
	progress      chan struct{} // closed at the next move; nil while nobody waits
}

// Open locks the state folder, recovers what it holds and starts storing that.
func Open(c Config) (*Queue, error) {
	q, err := open(c)
	if err != nil {
		return nil, fmt.Errorf("state folder %s: %w", c.Dir, err)
	}
	q.ctx, q.cancel = context.WithCancel(context.Background())
	q.workers.Go(q.dispatchLoop)
	q.workers.Go(q.syncLoop)
	q.workers.Go(q.abortLoop)
	wake(q.upkeep)
	wake(q.orphaned)
	return q, nil
}

func open(c Config) (q *Queue, err error) {
	if c.Folder == nil {
		if c.Folder, err = disk.Lock(c.Dir); err != nil {
			return nil, err
		}
	}
	host, _ := os.Hostname() // a conflict's name is unique without it
	memory := cmp.Or(c.Memory, 50<<20)
	q = &Queue{
		store: c.Store, mover: c.Mover, meta: c.Meta, folder: c.Folder, stores: c.Stores,
		log:    cmp.Or(c.Log, slog.New(slog.DiscardHandler)),
		sizes:  c.Sizes.orDefaults(),
		maxOps: int(max(memory/opCost, 1000)), maxSegments: int(min(memory/segmentCost, disk.MaxOpen())),
		host: host, run: rand.Text()[:16], owner: uint32(os.Geteuid()),
		dispatch: make(chan struct{}, 1), upkeep: make(chan struct{}, 1), orphaned: make(chan struct{}, 1),
		schedule: newSchedule(), drafts: map[*File]struct{}{},
	}
	q.fetching = semaphore.NewWeighted(max(memory/2, q.sizes.Small))
	if q.granted, err = lru.New[grant, struct{}](maxGrants); err == nil {
		err = q.recover()
	}
	if err != nil {
		return nil, errors.Join(err, q.closeFiles())
	}
	return q, nil
}

// Close stops storing and syncs the state folder, in which what is still queued stays.
func (q *Queue) Close() error {
	q.cancel()
	q.workers.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), lastAbort)
	defer cancel()
	if err := q.abortOrphans(ctx, ""); err != nil {
		q.log.Warn("an unfinished upload is left for the next mount to abort", "error", err)
	}
	return errors.Join(q.syncCycle(), q.closeFiles())
}

func (q *Queue) closeFiles() error {
	var errs []error
	if q.journal != nil {
		errs = append(errs, q.journal.Close())
	}
	if q.area != nil {
		errs = append(errs, q.area.Close())
	}
	return errors.Join(append(errs, q.folder.Close())...)
}

// state is what the journal's records add up to.
type state struct {
	index
	area      *stage.Area
	lastSeq   uint64                    // of ops and revs alike
	dataSeq   uint64                    // the staged data of ops up to this one is synced
	uploads   map[backend.UploadID]bool // begun and not ended; true while in use
	conflicts []Conflict                // not reported yet
}

func (q *Queue) nextSeqLocked() uint64 {
	q.lastSeq++
	return q.lastSeq
}

func wake(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
