// Package block caches the bytes of files, in memory and on disk, and fetches them before they are asked for.
//
// Bytes are keyed by their file's address, version and size, so they never change and need no invalidation.
// Those in memory and those in flight share one fixed arena. These invariants hold:
//
//   - A byte is in at most one block, so it is not fetched again while it is cached or in flight.
//   - A failed fetch leaves nothing behind: the next read tries again.
//   - Nobody waits for memory while holding a pin, and guesses never wait, so reads always make progress.
//   - A fetch belongs to the cache, not to the caller who started it, who may leave at any time.
//   - No read waits for a write to the disk: bytes that it cannot take in time are not kept.
//   - Cache.mu covers bookkeeping alone. It is never held across I/O, a copy or a callback.
package block

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/cache/block/disk"
)

const (
	defaultMemory = 256 << 20
	minMemory     = 4 << 20
)

// Options configure a Cache.
type Options struct {
	Memory   int64  // for bytes cached and in flight; 0 is 256 MiB, and the least is 4 MiB
	Dir      string // the disk cache's folder; "" for none
	DiskSize int64  // 0 is 10 GiB, or a quarter of the free space if that is less
	Log      *slog.Logger
}

// Stats count what a Cache has done, and what it holds.
type Stats struct {
	Hits   int64 // reads whose bytes were in memory or on their way
	Misses int64 // reads that had to ask the disk or the store

	MemoryBytes int64 // cached and in flight
	DiskBytes   int64

	FetchedBytes  int64 // from the store
	DiskReadBytes int64
	Hedges        int64 // second requests for bytes that were slow to come

	PrefetchUsedBytes   int64
	PrefetchWastedBytes int64 // evicted or cancelled unread
}

// Cache reads the files of one store. It is safe for concurrent use.
type Cache struct {
	store  backend.Store
	disk   *disk.Cache // may be nil
	log    *slog.Logger
	memory int64
	fills  fillQueues
	hedger hedger

	ctx   context.Context // ends at Close
	stop  context.CancelFunc
	users sync.WaitGroup // of the arena: reads, fetches and the filler; added to under mu, unless closed

	mu       sync.Mutex // guards the rest, and the fields of blocks, fetches and readers that say so
	closed   bool
	table    table
	crowd    crowd
	visits   map[disk.Key]*visit
	patterns *simplelru.LRU[string, pattern] // by directory
	stats    Stats
}

// New returns a cache of the files of s, which must do its own retrying.
func New(s backend.Store, opts Options) (*Cache, error) {
	if opts.Memory < 0 || opts.DiskSize < 0 {
		return nil, fmt.Errorf("block cache of %d bytes in memory and %d on disk: give sizes that are not negative",
			opts.Memory, opts.DiskSize)
	}
	c := &Cache{
		store:    s,
		log:      cmp.Or(opts.Log, slog.New(slog.DiscardHandler)),
		memory:   max(minMemory, cmp.Or(opts.Memory, defaultMemory)),
		visits:   map[disk.Key]*visit{},
		patterns: newLRU[string, pattern](maxPatterns),
	}
	if opts.Dir != "" {
		var err error
		if c.disk, err = disk.Open(opts.Dir, opts.DiskSize); err != nil {
			return nil, fmt.Errorf("open the disk cache (choose a folder that you own and can write): %w", err)
		}
	}
	a, err := newArena(c.memory)
	if err != nil {
		return nil, err
	}
	c.table = newTable(a)
	c.ctx, c.stop = context.WithCancel(context.Background())
	if c.disk != nil {
		c.fills = newFillQueues(c.memory)
		c.users.Go(c.fillDisk)
	}
	return c, nil
}

// Memory returns the memory budget in bytes.
func (c *Cache) Memory() int64 { return c.memory }

// Stats returns the counts so far.
func (c *Cache) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	stats := c.stats
	stats.MemoryBytes = c.table.arena.used
	stats.PrefetchUsedBytes, stats.PrefetchWastedBytes = c.table.usedGuesses, c.table.wastedGuesses
	stats.Hedges = c.hedger.count()
	if c.disk != nil {
		stats.DiskBytes = c.disk.Used()
	}
	return stats
}

// Close fails the reads that are waiting, gives the disk a moment to take what it lacks, and frees the memory.
// Later reads return fs.ErrClosed.
func (c *Cache) Close() error {
	c.mu.Lock()
	again := c.closed
	c.closed = true
	c.mu.Unlock()
	if again {
		return nil
	}
	c.stop()
	c.users.Wait()
	return c.table.arena.close()
}

// file is an entry with its key.
type file struct {
	backend.Entry
	key disk.Key
}

func (c *Cache) fileOf(e backend.Entry) file {
	at := c.store.Locate(e.Path)
	return file{e, sha256.Sum256(fmt.Appendf(nil, "%q %q %q %d", at.Site, at.Path, e.Version, e.Size))}
}

// crowd counts the streams that have lately been read, so that they can share the memory.
type crowd struct {
	epoch             int
	since             time.Time
	current, previous int64
}

const crowdEpoch = time.Second

// join counts s, and returns how many streams there are.
func (c *crowd) join(s *stream) int64 {
	if age := time.Since(c.since); age > crowdEpoch {
		c.epoch, c.since, c.current, c.previous = c.epoch+1, time.Now(), 0, c.current
		if age > 2*crowdEpoch {
			c.previous = 0
		}
	}
	if s.epoch != c.epoch {
		if s.epoch != 0 && s.epoch == c.epoch-1 {
			c.previous = max(0, c.previous-1)
		}
		s.epoch = c.epoch
		c.current++
	}
	return c.current + c.previous
}

func (c *crowd) leave(s *stream) {
	switch s.epoch {
	case 0:
	case c.epoch:
		c.current--
	case c.epoch - 1:
		c.previous = max(0, c.previous-1)
	}
	s.epoch = 0
}
