package mirror

import (
	"errors"
	"os"
	"time"

	"github.com/mountfs/mountfs/backend"
)

// What a destination may be unable to keep.
var (
	errOwner    = errors.New("owner or group")
	errMode     = errors.New("mode")
	errDirAttrs = errors.New("attributes of a directory that is another user's")
)

const owners = backend.FieldUID | backend.FieldGID

// describe returns a file of the source as a mount would show it, and whether it has attributes of its own.
func (p *pass) describe(t *task) (e backend.Entry, own bool, err error) {
	e = *t.src
	if !p.srcCaps.Flat || t.pack != nil {
		return e, true, nil
	}
	mark := backend.Mark{Set: true}
	if e.Attrs == nil && !isBucket(p.Source, t.in.path) {
		attrs, err := t.in.source()
		if err != nil {
			return e, false, err
		}
		mark = backend.MarkOf(attrs)
	}
	if e.Attrs == nil && mark.Covers(&e) {
		if e, err = p.Source.Stat(p.ctx, e.Path, backend.File); err != nil {
			return e, false, err
		}
	}
	own = e.Attrs != nil && e.Attrs.Has != 0
	// To the second, which is all that a lookup tells.
	e.Attrs = new(e.Attrs.Over(backend.Attrs{Has: backend.FieldMtime, Mtime: e.Modified.Truncate(time.Second)}))
	return e, own, nil
}

// wanted returns as many of the attributes of src as the destination takes, or why it cannot hold src at all.
func (p *pass) wanted(src backend.Entry) (*backend.Attrs, error) {
	e := src
	e.Path = p.dest(src.Path)
	if src.Attrs == nil {
		return nil, p.validate(e)
	}
	attrs := *src.Attrs
	if e.Attrs, attrs.Since = &attrs, (time.Time{}); !p.srcCaps.Flat || !p.dstCaps.Flat {
		attrs.Xattrs = nil // elsewhere they take requests of their own
	}
	if p.validate(e) == nil {
		return &attrs, nil
	}
	attrs.Has &^= owners
	if err := p.validate(e); err != nil {
		return nil, err
	}
	p.tell(Event{Action: Lose, Path: src.Path, Err: errOwner})
	return &attrs, nil
}

func (p *pass) validate(e backend.Entry) error {
	if e.Path == "" {
		return nil
	}
	return p.Dest.Validate(e)
}

// over returns what a change to want makes of have. A time stays if it is the same as far as both stores can tell.
func (p *pass) over(want *backend.Attrs, have backend.Attrs) *backend.Attrs {
	merged := want.Over(have)
	merged.Since = have.Since
	if merged.Xattrs == nil {
		merged.Xattrs = have.Xattrs
	}
	if p.sameTime(&merged, &have) {
		merged.Mtime = have.Mtime
	}
	return &merged
}

func (p *pass) sameTime(a, b *backend.Attrs) bool {
	grain := max(p.srcCaps.TimeGrain, p.dstCaps.TimeGrain)
	return a != nil && b != nil && a.Has&b.Has&backend.FieldMtime != 0 && a.Mtime.Truncate(grain).Equal(b.Mtime.Truncate(grain))
}

// inheritedGroup reports whether a new file took its directory's group in place of the process's, as on HDFS.
func inheritedGroup(got backend.Entry, want *backend.Attrs) bool {
	return want != nil && got.Attrs != nil && want.Has&backend.FieldGID != 0 && int(want.GID) == os.Getgid() && got.Attrs.GID != want.GID
}

// compareAttrs reports what got, which was just given want, has not kept.
func (p *pass) compareAttrs(path string, want *backend.Attrs, got backend.Entry) {
	if got.Attrs == nil {
		return
	}
	switch full := want.Over(*got.Attrs); {
	case full.UID != got.Attrs.UID || full.GID != got.Attrs.GID:
		p.tell(Event{Action: Lose, Path: path, Err: errOwner})
	case full.Mode != got.Attrs.Mode && got.Kind != backend.Symlink:
		p.tell(Event{Action: Lose, Path: path, Err: errMode})
	}
}
