package block

import (
	"math"
	"slices"
	"sort"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/mountfs/mountfs/cache/block/disk"
)

// guessLife is how long a guess that nobody reads is safe from other guesses.
const guessLife = 10 * time.Second

// need says how badly bytes are wanted, and so what may be evicted for them.
type need uint8

const (
	demanded  need = iota // a caller waits for them
	readAhead             // of an open file
	unopened              // of a file that may be opened next
)

type queue = simplelru.LRU[*block, struct{}]

// table is the blocks in memory, and the order in which they go. Cache.mu guards it.
// A block that is in files and has no pin is in exactly one queue.
type table struct {
	arena *arena
	files map[disk.Key][]*block // sorted and disjoint

	passed *queue // reused before memory that was never touched
	read   *queue
	ahead  *queue // evicted only for a demand, or when stale

	aheadBytes int64         // of the slots of blocks that are ahead, in flight or not
	starved    int           // demands that wait for memory
	released   chan struct{} // closed when they should try again; nil if there are none

	usedGuesses, wastedGuesses int64 // in bytes
}

func newTable(a *arena) table {
	return table{arena: a, files: map[disk.Key][]*block{}, passed: newQueue(), read: newQueue(), ahead: newQueue()}
}

func newQueue() *queue { return newLRU[*block, struct{}](math.MaxInt) }

func newLRU[K comparable, V any](size int) *simplelru.LRU[K, V] {
	lru, _ := simplelru.NewLRU[K, V](size, nil) // fails only for a size below 1
	return lru
}

// from returns the blocks of a file that end after off. The table's next change spoils the result.
func (t *table) from(key disk.Key, off int64) []*block {
	blocks := t.files[key]
	return blocks[sort.Search(len(blocks), func(i int) bool { return blocks[i].end > off }):]
}

// at returns the block that holds off, or nil.
func (t *table) at(key disk.Key, off int64) *block {
	if blocks := t.from(key, off); len(blocks) > 0 && blocks[0].off <= off {
		return blocks[0]
	}
	return nil
}

// within returns the blocks that overlap x.
func (t *table) within(key disk.Key, x extent) []*block {
	blocks := t.from(key, x.off)
	return slices.Clone(blocks[:sort.Search(len(blocks), func(i int) bool { return blocks[i].off >= x.end })])
}

// gap returns the first part of x that no block holds. It is empty if there is none.
func (t *table) gap(key disk.Key, x extent) extent {
	for _, b := range t.from(key, x.off) {
		if x.off >= x.end || b.off > x.off {
			x.end = min(x.end, b.off)
			break
		}
		x.off = b.end
	}
	return extent{min(x.off, x.end), x.end}
}

// add returns a new, pinned block for a gap, or nil if there is no memory for that need.
func (t *table) add(key disk.Key, x extent, why need) *block {
	if why != demanded && !t.admits(x.len(), why) {
		return nil
	}
	s, ok := t.arena.take(int(x.len()))
	for !ok {
		if !t.makeRoom(why) {
			return nil
		}
		s, ok = t.arena.take(int(x.len()))
	}
	b := &block{key: key, extent: x, slot: s, buf: t.arena.bytes(s, int(x.len())), pins: 1}
	if why != demanded {
		b.guessed, b.ahead, b.born = true, true, time.Now()
		t.aheadBytes += int64(s.size())
	}
	blocks := t.files[key]
	t.files[key] = slices.Insert(blocks, len(blocks)-len(t.from(key, x.off)), b)
	return b
}

// admits keeps a quarter of the memory from all guesses, and another from those about unopened files.
func (t *table) admits(n int64, why need) bool {
	limit := int64(len(t.arena.mem)) / 4 * 3
	if why == unopened {
		limit = int64(len(t.arena.mem)) / 2
	}
	for t.aheadBytes+n > limit {
		b, _, ok := t.ahead.GetOldest()
		if !ok || time.Since(b.born) < guessLife {
			return false
		}
		t.settle(b)
	}
	return t.starved == 0
}

func (t *table) makeRoom(why need) bool {
	return t.evict(t.passed) || t.arena.grow() || t.evict(t.read) || why == demanded && t.evict(t.ahead)
}

func (t *table) evict(q *queue) bool {
	b, _, ok := q.GetOldest()
	if ok {
		t.pin(b)
		t.drop(b)
		t.unpin(b)
	}
	return ok
}

// drop takes b, which the caller has pinned, out of the table.
func (t *table) drop(b *block) {
	if b.dropped {
		return
	}
	b.dropped = true
	t.settle(b)
	if b.guessed {
		t.wastedGuesses += int64(b.progress())
	}
	blocks := t.files[b.key]
	i := len(blocks) - len(t.from(b.key, b.off))
	if len(blocks) == 1 {
		delete(t.files, b.key)
	} else {
		t.files[b.key] = slices.Delete(blocks, i, i+1)
	}
}

// settle ends the shelter that b has as a guess.
func (t *table) settle(b *block) {
	if b.ahead {
		t.pin(b)
		b.ahead = false
		t.aheadBytes -= int64(b.slot.size())
		t.unpin(b)
	}
}

// pass marks b as the first to be reused.
func (t *table) pass(b *block) {
	t.pin(b)
	t.settle(b)
	b.passed = true
	t.unpin(b)
}

// use records a read of b, which the caller has pinned, up to end.
func (t *table) use(b *block, end int64) {
	if b.guessed {
		b.guessed = false
		t.usedGuesses += b.len()
	}
	b.passed = false
	if end >= b.end {
		t.settle(b)
	}
}

// pin keeps b's buffer its own. The fields that choose its queue change only under a pin.
func (t *table) pin(b *block) {
	if b.pins++; b.pins == 1 {
		t.queueOf(b).Remove(b)
	}
}

func (t *table) unpin(b *block) {
	if b.pins--; b.pins > 0 {
		return
	}
	if b.dropped {
		t.arena.give(b.slot)
	} else {
		t.queueOf(b).Add(b, struct{}{})
	}
	if t.released != nil {
		close(t.released)
		t.released = nil
	}
}

func (t *table) queueOf(b *block) *queue {
	switch {
	case b.ahead:
		return t.ahead
	case b.passed && !b.dirty:
		return t.passed
	default:
		return t.read
	}
}
