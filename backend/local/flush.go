package local

import (
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// crowd is how many files must be waiting for one flush of the whole file system to beat one for each.
	crowd = 8
	// Such a flush also waits for what other programs have written. After two in a row that took longer than
	// slowFlush, files are flushed one by one for a rest.
	slowFlush = time.Second
	rest      = 30 * time.Second
)

// A flusher puts files on the disk, and lets those that come together share the wait.
type flusher struct {
	device uint64
	shares bool // the file system is one whose syncfs is known to be as good as fsync

	turn sync.Mutex // held by the caller that is flushing; guards the two fields below
	slow int
	last time.Time // of the last shared flush

	mu   sync.Mutex // guards next
	next *batch     // whose flush has not started
}

type batch struct {
	size    int
	done    chan struct{} // closed once flushed is set
	flushed bool
}

func newFlusher(dir string) *flusher {
	var fs unix.Statfs_t
	var st unix.Stat_t
	if unix.Statfs(dir, &fs) != nil || unix.Stat(dir, &st) != nil {
		return &flusher{}
	}
	kind := uint32(fs.Type)
	return &flusher{device: st.Dev, shares: kind == unix.EXT4_SUPER_MAGIC || kind == unix.XFS_SUPER_MAGIC || kind == unix.BTRFS_SUPER_MAGIC}
}

// sync is f.Sync.
func (fl *flusher) sync(f *os.File) error {
	var st unix.Stat_t
	if !fl.shares || unix.Fstat(int(f.Fd()), &st) != nil || st.Dev != fl.device {
		return f.Sync()
	}
	b, first := fl.join()
	if first {
		return fl.lead(b, f)
	}
	if <-b.done; !b.flushed {
		return f.Sync()
	}
	// Nothing is left to wait for, but this reports a write that failed, which syncfs does only since Linux 5.8.
	return unix.SyncFileRange(int(f.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WAIT_AFTER)
}

func (fl *flusher) join() (b *batch, first bool) {
	fl.mu.Lock()
	defer fl.mu.Unlock()
	if first = fl.next == nil; first {
		fl.next = &batch{done: make(chan struct{})}
	}
	fl.next.size++
	return fl.next, first
}

// lead flushes f, and with it all of b if that pays. The next batch gathers meanwhile.
func (fl *flusher) lead(b *batch, f *os.File) error {
	fl.turn.Lock()
	defer fl.turn.Unlock()
	fl.mu.Lock()
	fl.next = nil
	fl.mu.Unlock()
	if b.size < crowd || fl.slow >= 2 && time.Since(fl.last) < rest {
		close(b.done)
		return f.Sync()
	}
	defer close(b.done)
	start := time.Now()
	shared := unix.Syncfs(int(f.Fd()))
	err := f.Sync() // without a journal, syncfs can leave its last writes in the drive's cache
	b.flushed = shared == nil && err == nil
	if fl.last = time.Now(); fl.last.Sub(start) > slowFlush {
		fl.slow++
	} else {
		fl.slow = 0
	}
	return err
}
