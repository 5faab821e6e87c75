package writeback

import (
	"hash/maphash"
	"iter"
	"slices"
	"strings"

	"github.com/tidwall/btree"

	"github.com/mountfs/mountfs/backend"
)

var stampSeed = maphash.MakeSeed()

// index finds the pending ops.
type index struct {
	byPath  btree.Map[string, []*op] // in order of seq
	byClass [classes]btree.Map[uint64, *op]
	// stamps change whenever an op on a path comes or goes. Paths share them by hash.
	stamps [4096]uint32
}

func (x *index) stamp(path string) *uint32 {
	return &x.stamps[maphash.String(stampSeed, path)%uint64(len(x.stamps))]
}

func (x *index) insert(o *op) {
	for _, path := range o.paths() {
		x.byPath.Set(path, append(x.at(path), o))
		*x.stamp(path)++
	}
	for c := range classes {
		if o.is(c) {
			x.byClass[c].Set(o.seq, o)
		}
	}
}

func (x *index) delete(o *op) {
	for _, path := range o.paths() {
		if ops := slices.DeleteFunc(x.at(path), func(other *op) bool { return other == o }); len(ops) > 0 {
			x.byPath.Set(path, ops)
		} else {
			x.byPath.Delete(path)
		}
		*x.stamp(path)++
	}
	for c := range classes {
		if o.is(c) {
			x.byClass[c].Delete(o.seq)
		}
	}
}

func (x *index) len() int { return x.byClass[anyOp].Len() }

func (x *index) get(seq uint64) *op {
	o, _ := x.byClass[anyOp].Get(seq)
	return o
}

// after yields the ops of a class that follow seq, in order.
func (x *index) after(c class, seq uint64) iter.Seq[*op] {
	return func(yield func(*op) bool) {
		x.byClass[c].Ascend(seq+1, func(_ uint64, o *op) bool { return yield(o) })
	}
}

// before returns the last op of a class that precedes seq.
func (x *index) before(c class, seq uint64) (last *op) {
	x.byClass[c].Descend(seq-1, func(_ uint64, o *op) bool {
		last = o
		return false
	})
	return last
}

func (x *index) at(path string) []*op {
	ops, _ := x.byPath.Get(path)
	return ops
}

// last returns the op that says what path holds.
func (x *index) last(path string) *op { return lastOf(x.at(path)) }

func lastOf(ops []*op) *op {
	for _, o := range slices.Backward(ops) {
		if !o.action.incidental() {
			return o
		}
	}
	return nil
}

// isNew reports whether dir is yet to be made, so that the store has nothing that belongs in it.
func (x *index) isNew(dir string) bool {
	return slices.ContainsFunc(x.at(dir), func(o *op) bool { return o.action == mkdir })
}

func prefixOf(dir string) string {
	if dir == "" {
		return ""
	}
	return dir + "/"
}

// beneath yields the paths below dir that have ops.
func (x *index) beneath(dir string) iter.Seq2[string, []*op] {
	return func(yield func(string, []*op) bool) {
		prefix := prefixOf(dir)
		x.byPath.Ascend(prefix, func(path string, ops []*op) bool {
			return path == dir || strings.HasPrefix(path, prefix) && yield(path, ops)
		})
	}
}

// within returns the ops on path and beneath it, in order.
func (x *index) within(path string) []*op {
	all := slices.Clone(x.at(path))
	for _, ops := range x.beneath(path) {
		all = append(all, ops...)
	}
	slices.SortFunc(all, bySeq)
	return slices.Compact(all)
}

func bySeq(a, b *op) int { return int(int64(a.seq - b.seq)) }

// ancestors yields the directories above path, nearest first.
func ancestors(path string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for path != "" {
			if path = backend.Parent(path); !yield(path) {
				return
			}
		}
	}
}
