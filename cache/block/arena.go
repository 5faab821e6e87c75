package block

import (
	"fmt"
	"math/bits"

	"golang.org/x/sys/unix"
)

const (
	minBuffer = 8 << 10
	orders    = 8 // buffers are minBuffer<<order bytes
	maxBuffer = minBuffer << (orders - 1)
)

// arena is a buddy allocator over one anonymous mapping. Outside the Go heap, its bytes are neither zeroed on
// reuse nor doubled by the collector's headroom, and they are aligned for direct I/O.
type arena struct {
	mem     []byte
	touched int // the bytes beyond have never been handed out, and cost nothing yet
	used    int64
	free    [orders][]int // offsets
	place   map[slot]int  // where a free slot stands in its list
}

// slot is a buffer's place in the arena.
type slot struct{ at, order int }

func (s slot) size() int { return minBuffer << s.order }

func newArena(size int64) (*arena, error) {
	mem, err := unix.Mmap(-1, 0, int(size/maxBuffer*maxBuffer), unix.PROT_READ|unix.PROT_WRITE,
		unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("reserve %d bytes of memory for the block cache: %w", size, err)
	}
	_ = unix.Madvise(mem, unix.MADV_HUGEPAGE) // saves page faults where the kernel offers it
	return &arena{mem: mem, place: map[slot]int{}}, nil
}

func (a *arena) close() error { return unix.Munmap(a.mem) }

func (a *arena) bytes(s slot, n int) []byte { return a.mem[s.at : s.at+n : s.at+n] }

// take returns a slot for n bytes from the memory that has been touched.
func (a *arena) take(n int) (slot, bool) {
	want := bits.Len(uint(n-1) / minBuffer)
	for order := want; order < orders; order++ {
		list := a.free[order]
		if len(list) == 0 {
			continue
		}
		s := slot{list[len(list)-1], order}
		a.unlist(s)
		for s.order > want {
			s.order--
			a.list(slot{s.at + s.size(), s.order})
		}
		a.used += int64(s.size())
		return s, true
	}
	return slot{}, false
}

// grow offers untouched memory to take, if any is left.
func (a *arena) grow() bool {
	if a.touched == len(a.mem) {
		return false
	}
	a.list(slot{a.touched, orders - 1})
	a.touched += maxBuffer
	return true
}

func (a *arena) give(s slot) {
	a.used -= int64(s.size())
	for s.order < orders-1 && a.unlist(slot{s.at ^ s.size(), s.order}) {
		s = slot{s.at &^ s.size(), s.order + 1}
	}
	a.list(s)
}

func (a *arena) list(s slot) {
	a.place[s] = len(a.free[s.order])
	a.free[s.order] = append(a.free[s.order], s.at)
}

// unlist reports whether s was free.
func (a *arena) unlist(s slot) bool {
	i, ok := a.place[s]
	if !ok {
		return false
	}
	list := a.free[s.order]
	last := len(list) - 1
	list[i] = list[last]
	a.place[slot{list[i], s.order}] = i
	a.free[s.order] = list[:last]
	delete(a.place, s)
	return true
}
