package fuse

import (
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// patience is how long a request may keep the only reader before another starts.
	patience = time.Millisecond
	// crowdSpan is how many requests in a row must come from one thread before it counts as the only caller.
	crowdSpan = 16
	// mostIdle is how many readers wait for requests while there are several callers.
	mostIdle = 2
)

// readers counts the goroutines that read requests. The kernel wakes those that wait in turn, and a change of thread
// costs more than most requests do, so a lone caller gets one reader. Another starts as soon as there are several
// callers or a request waits for the store, and otherwise when one is slow.
type readers struct {
	serve func() // counts as idle when it starts

	idle       atomic.Int32
	taken      atomic.Uint64 // requests so far
	thread     atomic.Uint32 // of the latest caller
	crowdUntil atomic.Uint64 // a value of taken
	watched    atomic.Uint64 // the value of taken when timer was set, or 0 if it is not set
	timer      *time.Timer
}

// spareProcessors makes up for those that waiting readers hold. Without them the runtime keeps taking one back.
var spareProcessors = sync.OnceFunc(func() {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + mostIdle)
	}
})

func (r *readers) start(serve func()) {
	spareProcessors()
	r.serve, r.timer = serve, time.AfterFunc(time.Hour, r.check)
	r.relieve()
}

// relieve starts a reader unless one is idle.
func (r *readers) relieve() {
	if r.idle.CompareAndSwap(0, 1) {
		go r.serve()
	}
}

// took says that a reader is busy with a request of thread, which is 0 if the kernel itself sent it.
func (r *readers) took(thread uint32) {
	n := r.taken.Add(1)
	r.idle.Add(-1)
	if thread != 0 && r.thread.Swap(thread) != thread {
		r.crowdUntil.Store(n + crowdSpan)
	}
	if r.crowded() {
		r.relieve()
	} else {
		r.watch()
	}
}

func (r *readers) crowded() bool { return r.taken.Load() < r.crowdUntil.Load() }

func (r *readers) watch() {
	if r.watched.CompareAndSwap(0, r.taken.Load()) {
		r.timer.Reset(patience)
	}
}

func (r *readers) check() {
	if r.watched.Swap(0) == r.taken.Load() {
		r.relieve()
	} else if r.idle.Load() == 0 {
		r.watch()
	}
}

// answered reports whether a reader that has answered its request is to read another.
func (r *readers) answered() bool {
	wanted := int32(1)
	if r.crowded() {
		wanted = mostIdle
	}
	for {
		idle := r.idle.Load()
		if idle >= wanted {
			return false
		}
		if r.idle.CompareAndSwap(idle, idle+1) {
			return true
		}
	}
}
