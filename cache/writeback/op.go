package writeback

import (
	"time"

	"github.com/mountfs/mountfs/backend"
)

// action is what an op does. The numbers are part of the journal's format.
type action uint8

const (
	put      action = 1 // store rev at path
	move     action = 2 // rename from to path with the store's own rename
	remove   action = 3 // delete the file at path
	mkdir    action = 4 // make a directory that is new, and so holds only what is queued beneath it
	dirAttrs action = 5 // change a directory's attributes
	rmdir    action = 6
	mark     action = 7 // flat stores: have a directory show the attributes of what is written into it
	keep     action = 8 // flat stores: give a directory an object if it has lost its last entry
)

var actionNames = [...]string{
	put: "write", move: "rename", remove: "delete", mkdir: "mkdir", dirAttrs: "set attributes", rmdir: "rmdir",
	mark: "mark directory", keep: "keep directory",
}

// incidental reports whether the mount adds such ops on its own. They are dropped if the store refuses them.
func (a action) incidental() bool { return a == mark || a == keep }

// phase is where an op is on its way to the store.
type phase uint8

const (
	unqueued phase = iota
	delayed        // until due
	blocked        // by blocker
	ready
	running
	finished // stored, void, or folded into a later op
)

// op is one accepted change.
type op struct {
	seq      uint64
	action   action
	path     string
	from     string // of a rename
	rev      *rev   // what path is to hold
	prior    *rev   // what it holds until then; nil is nothing
	needs    uint64 // for the delete that ends a rename: the op without which it must not happen
	token    backend.Token
	divert   string // where rev goes instead, after a conflict
	shed     bool   // some of its bytes exist only in stream
	uid      uint32
	accepted time.Time // of the earliest change that was folded into it

	flat        bool
	bytes       int64 // staged and not yet sent
	independent bool  // no earlier op decides whether it may run again after a crash
	exclusive   bool  // see Exclusively
	stream      *stream

	phase    phase
	due      time.Time
	held     bool // by an open file, until Queue.releaseLocked
	urgent   bool // someone waits for it
	started  bool // the store may have seen it
	unsure   bool // an attempt may have landed
	blocker  *op
	waiters  []*op
	failure  error // of the last attempt; or, once finished, why it was not stored as asked
	failures int
	failing  time.Time // since when
	retrying bool      // a waiter has asked for another attempt
}

func (o *op) refused() bool {
	return o.phase != finished && o.failure != nil && !backend.Transient(o.failure)
}

// class is a kind of op that the rules speak of.
type class uint8

const (
	anyOp         class = iota
	write               // adds to the store
	newWrite            // under a name that held nothing
	replacement         // over a stored file
	deletion            // of a stored file or directory
	markerWrite         // publishes a commit marker
	markerRemoval       // withdraws one
	classes
)

func (o *op) is(c class) bool {
	isFile := o.action == put || o.action == move
	switch c {
	case write:
		return isFile || o.action == mkdir
	case newWrite:
		return isFile && o.prior == nil
	case replacement:
		return isFile && o.prior != nil
	case deletion:
		return o.action == remove || o.action == rmdir
	case markerWrite:
		return isFile && backend.IsMarker(o.path)
	case markerRemoval:
		return o.action == remove && backend.IsMarker(o.path) || o.action == move && backend.IsMarker(o.from)
	default:
		return true
	}
}

// paths returns the paths whose state o changes.
func (o *op) paths() []string {
	if o.action == move {
		return []string{o.path, o.from}
	}
	return []string{o.path}
}

// leaves returns what path, one of o's, holds after o.
func (o *op) leaves(path string) *rev {
	if path != o.path {
		return nil
	}
	return o.rev
}
