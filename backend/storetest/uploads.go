package storetest

import (
	"errors"

	"github.com/mountfs/mountfs/backend"
)

// fullPart returns the bytes of a part that need not be the last.
func (s suite) fullPart() []byte { return Random(2, max(s.caps.MinPart, min(s.caps.MaxPart, 1000))) }

func (s suite) begin(t backend.Target) backend.Upload {
	s.Helper()
	u, err := s.store.Begin(s.Context(), t)
	s.ok(err)
	if u.ID().Path != t.Path {
		s.Errorf("an upload to %q has id %+v", t.Path, u.ID())
	}
	return u
}

func (s suite) upload() {
	attrs, first := s.sampleAttrs(0o640), s.fullPart()
	u := s.begin(backend.Target{Path: "f", Attrs: attrs, Token: "ours"})
	if !s.caps.OrderedParts {
		s.ok(u.WritePart(s.Context(), 1, Body([]byte("replaced"))))
	}
	s.ok(u.WritePart(s.Context(), 0, Body(first)))
	s.ok(u.WritePart(s.Context(), 1, Body([]byte("tail"))))
	s.absent("f", backend.File)
	s.lists("")
	s.stored(u.Commit(s.Context(), 2, backend.Absent()))
	s.holds("f", string(first)+"tail")
	s.hasAttrs("f", backend.File, attrs)
	s.hasToken("f", "ours")
	s.ok(s.store.Abort(s.Context(), u.ID()))
	s.lists("", "f")
}

func (s suite) uploadCondition() {
	old := s.put("f", "old")
	commit := func(cond backend.Cond, meanwhile func()) (backend.Entry, error) {
		u := s.begin(backend.Target{Path: "f", If: backend.Absent()})
		s.ok(u.WritePart(s.Context(), 0, Body([]byte("ours"))))
		meanwhile()
		defer func() { s.ok(s.store.Abort(s.Context(), u.ID())) }()
		return u.Commit(s.Context(), 1, cond)
	}
	_, err := commit(backend.Is(old.Version), func() { old = s.put("f", "theirs") })
	s.fails("commit over a replaced file", err, backend.ErrChanged)
	_, err = commit(backend.Absent(), func() {})
	s.fails("commit of a new file over one that exists", err, backend.ErrChanged)
	s.stored(commit(backend.Is(old.Version), func() { s.holds("f", "theirs") }))
	s.holds("f", "ours")
}

func (s suite) abort() {
	u := s.begin(backend.Target{Path: "f"})
	s.ok(u.WritePart(s.Context(), 0, Body([]byte("data"))))
	for range 2 {
		s.ok(s.store.Abort(s.Context(), u.ID()))
	}
	_, err := u.Commit(s.Context(), 1, backend.Absent())
	s.fails("commit after abort", err, backend.ErrUploadGone)
	s.lists("")
}

func (s suite) copyPart() {
	first := s.fullPart()
	src := backend.OriginOf(s.store, s.put("src", "head"+string(first)+"rest"))
	u := s.begin(backend.Target{Path: "f"})
	defer func() { s.ok(s.store.Abort(s.Context(), u.ID())) }()
	err := u.CopyPart(s.Context(), 0, src, 4, int64(len(first)))
	if s.caps.MaxCopy == 0 {
		s.fails("part copy", err, errors.ErrUnsupported)
		return
	}
	s.ok(err)
	s.put("src", "HEAD"+string(first)+"REST")
	s.fails("part copy of a replaced source", u.CopyPart(s.Context(), 1, src, 0, 4), backend.ErrChanged)
	s.ok(u.WritePart(s.Context(), 1, Body([]byte("tail"))))
	s.stored(u.Commit(s.Context(), 2, backend.Absent()))
	s.holds("f", string(first)+"tail")
}
