package memory

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/mountfs/mountfs/backend"
)

// Op is a kind of call. A listing makes one call for each page.
type Op string

// The calls that would cost a request.
const (
	Check     Op = "check"
	Stat      Op = "stat"
	Xattrs    Op = "xattrs"
	List      Op = "list"
	Read      Op = "read"
	Put       Op = "put"
	Begin     Op = "begin"
	WritePart Op = "write part"
	CopyPart  Op = "copy part"
	Commit    Op = "commit"
	Abort     Op = "abort"
	Append    Op = "append"
	Copy      Op = "copy"
	Rename    Op = "rename"
	SetAttrs  Op = "set attrs"
	Mkdir     Op = "mkdir"
	Remove    Op = "remove"
)

// Mutates reports whether the call can change what readers see.
func (op Op) Mutates() bool {
	switch op {
	case Put, Commit, Append, Copy, Rename, SetAttrs, Mkdir, Remove:
		return true
	default:
		return false
	}
}

// Call describes a call to a hook.
type Call struct {
	Op       Op
	Path     string // the target, for a call that has two paths
	From     string // the source of a copy or rename
	Off, Len int64  // the bytes read, sent or copied
	Access   backend.Access
}

// Hooks see every call, on the caller's goroutine and with no lock held. Either may be nil.
type Hooks struct {
	// Before may block. An error from it fails the call, which then has no effect.
	Before func(ctx context.Context, c Call) error
	// After runs once a call has succeeded. An error from it takes the place of the reply.
	After func(ctx context.Context, c Call) error
}

// SetHooks replaces the hooks, for the calls that start from now on.
func (s *Store) SetHooks(h Hooks) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hooks = h
}

// Calls returns how many calls of each kind were made since the last ResetCalls, failed ones included.
func (s *Store) Calls() map[Op]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.calls)
}

// ResetCalls sets the counts to zero, and returns what they were.
func (s *Store) ResetCalls() map[Op]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	calls := s.calls
	s.calls = map[Op]int{}
	return calls
}

// do makes one call, whose effect is that of applyLocked.
func (s *Store) do(ctx context.Context, c Call, applyLocked func() error) error {
	s.mu.Lock()
	s.calls[c.Op]++
	hooks := s.hooks
	s.mu.Unlock()

	err := s.travel(ctx)
	if err == nil && hooks.Before != nil {
		err = hooks.Before(ctx, c)
	}
	if err == nil {
		s.mu.Lock()
		err = applyLocked()
		s.mu.Unlock()
		if err == nil && hooks.After != nil {
			err = hooks.After(ctx, c)
		}
		if lost := s.travel(ctx); err == nil {
			err = lost
		}
	}
	if err != nil {
		return fmt.Errorf("%s %q: %w", c.Op, c.Path, err)
	}
	return nil
}

// describe is do for a call that returns an entry.
func (s *Store) describe(ctx context.Context, c Call, applyLocked func() (backend.Entry, error)) (backend.Entry, error) {
	var e backend.Entry
	if err := s.do(ctx, c, func() (err error) { e, err = applyLocked(); return err }); err != nil {
		return backend.Entry{}, err
	}
	return e, nil
}

// travel takes as long as a message to or from the store.
func (s *Store) travel(ctx context.Context) error {
	if s.latency > 0 {
		select {
		case <-time.After(s.latency / 2):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
