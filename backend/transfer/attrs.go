package transfer

import (
	"context"
	"errors"

	"github.com/mountfs/mountfs/backend"
)

// Mkdir is s.Mkdir for a directory whose own object was own. It keeps the bytes of that: web sites have the page
// of a folder there.
func Mkdir(ctx context.Context, s backend.Store, own backend.Entry, path string, attrs *backend.Attrs) (backend.Entry, error) {
	if s.Caps(path).Flat && own.Size > 0 && attrs != nil {
		t := backend.Target{Path: path, Kind: backend.Dir, If: backend.Any(), Attrs: attrs}
		if e, err := s.Copy(ctx, backend.OriginOf(s, own), t); !errors.Is(err, errors.ErrUnsupported) {
			return e, err
		}
	}
	return s.Mkdir(ctx, path, attrs)
}

// Carries reports whether e, in a store with those caps, is known to have the wanted attributes already.
func Carries(caps backend.Caps, e backend.Entry, want *backend.Attrs) bool {
	if want == nil {
		return true
	}
	if e.Attrs == nil || !caps.Flat && want.Xattrs != nil {
		return false
	}
	have, merged := *e.Attrs, *want
	if !caps.Flat {
		merged = want.Over(have)
		merged.Xattrs = have.Xattrs
	}
	have.Mtime, merged.Mtime = have.Mtime.Truncate(caps.TimeGrain), merged.Mtime.Truncate(caps.TimeGrain)
	return have.Equal(&merged)
}

// carriesStamp reports whether e shows that a change to those attributes gave it its new version. A flat store
// sets them all at once. Others may have stopped half way, but only the mtime is part of their versions.
func carriesStamp(caps backend.Caps, e backend.Entry, attrs *backend.Attrs) bool {
	if caps.Flat {
		return Carries(caps, e, attrs)
	}
	return attrs.Has&backend.FieldMtime != 0 && Carries(caps, e, &backend.Attrs{Has: backend.FieldMtime, Mtime: attrs.Mtime})
}

// applyAttrs gives attrs to e, which has just been stored. A failure must not pass for a job that did nothing.
func (m *Mover) applyAttrs(ctx context.Context, s backend.Store, e backend.Entry, attrs *backend.Attrs) (backend.Entry, error) {
	var err error
	switch {
	case Carries(s.Caps(e.Path), e, attrs):
	case e.Kind == backend.Dir:
		e, err = s.Mkdir(ctx, e.Path, attrs)
	default:
		t := backend.Target{Path: e.Path, Kind: e.Kind, If: backend.Is(e.Version), Attrs: attrs, Token: e.Token}
		var run *sending
		if run, err = m.start(Job{To: s, Target: t, Source: Stored(s, e)}); err != nil {
			return e, err
		}
		defer run.discard(ctx)
		e, err = run.attempt(ctx)
	}
	return e, unsettled(err)
}
