package resilient

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

// kind is a kind of call. Those of one lane are together.
type kind uint8

const (
	check kind = iota
	space
	stat
	xattrs
	listPage
	read
	remove
	put
	begin
	writePart
	copyPart
	commit
	abort
	appendTo
	copyFile
	rename
	setAttrs
	mkdir
	kinds
)

var kindNames = [kinds]string{
	check: "check", space: "space", stat: "stat", xattrs: "xattrs", listPage: "list", read: "read", remove: "remove",
	put: "put", begin: "begin", writePart: "write_part", copyPart: "copy_part", commit: "commit", abort: "abort",
	appendTo: "append", copyFile: "copy", rename: "rename", setAttrs: "set_attrs", mkdir: "mkdir",
}

func (k kind) lane() lane {
	switch {
	case k < read:
		return lookups
	case k == read:
		return reads
	case k == remove:
		return removals
	default:
		return writes
	}
}

// Stats is what a store has been asked since it was wrapped, and how it is doing.
type Stats struct {
	// Requests counts attempts by kind of call, such as "stat" or "write_part". Each page of a listing is one.
	Requests map[string]int64
	// Errors counts the attempts that the store failed to answer. "No such file" and the like are answers.
	Errors                  int64
	BytesRead, BytesWritten int64
	// FailingSince is zero if the store answered the latest call.
	FailingSince time.Time
	LastError    string
	LastErrorAt  time.Time
}

// Stats returns the counts so far.
func (s *Store) Stats() Stats {
	m := &s.meter
	m.mu.Lock()
	stats := m.health
	m.mu.Unlock()
	stats.BytesRead, stats.BytesWritten = m.bytes[down].Load(), m.bytes[up].Load()
	stats.Requests = map[string]int64{}
	for k, name := range kindNames {
		if n := m.requests[k].Load(); n > 0 {
			stats.Requests[name] = n
		}
	}
	return stats
}

// worthLogging is how long failures must go on before they are more than the noise of any large service.
const worthLogging = 2 * time.Second

type meter struct {
	log      *slog.Logger
	requests [kinds]atomic.Int64
	bytes    [2]atomic.Int64
	failing  atomic.Bool // spares a success the lock; set under mu

	mu     sync.Mutex // guards the fields below
	health Stats      // but for the counts above
	logged bool       // the log was told of the present failures
}

// record notes an attempt and its outcome.
func (m *meter) record(ctx context.Context, k kind, err error) {
	m.requests[k].Add(1)
	switch {
	case err != nil && ctx.Err() != nil: // says nothing of the store
	case faulty(err):
		m.failed(err)
	case m.failing.Load() && k != space: // a flat store knows its space without asking
		m.answered()
	}
}

func (m *meter) failed(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	h := &m.health
	h.Errors, h.LastError, h.LastErrorAt = h.Errors+1, err.Error(), time.Now()
	if !m.failing.Swap(true) {
		h.FailingSince = h.LastErrorAt
	}
	if !m.logged && h.LastErrorAt.Sub(h.FailingSince) >= worthLogging {
		m.logged = true
		m.log.Warn("store is failing; retrying", "error", err)
	}
}

func (m *meter) answered() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.logged {
		m.log.Info("store is back", "after", time.Since(m.health.FailingSince).Round(time.Second))
	}
	m.failing.Store(false)
	m.health.FailingSince, m.logged = time.Time{}, false
}
