package mirror

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/transfer"
)

const (
	ownerAll   = 0o700
	defaultDir = 0o755
)

// A dir is a directory that the walk has reached. Its requests are made once, by whoever first needs them.
type dir struct {
	pass   *pass
	parent *dir
	path   string
	pair
	listed  bool // pair is set; else nothing is known
	settled bool // both sides are as the last run left them
	kept    bool // it holds something that is not to be deleted; belongs to the goroutine that walks

	// source returns the attributes that it has in the source, or nil.
	source func() (*backend.Attrs, error)
	// open makes it, and those above it, ready to be written in.
	open func() error
	// final, set by open, is what a real directory is given when all is done.
	final *backend.Attrs
}

func (p *pass) newDir(parent *dir, path string) *dir {
	d := &dir{pass: p, parent: parent, path: path}
	d.source, d.open = sync.OnceValues(d.fetchSource), sync.OnceValue(d.prepare)
	return d
}

// complete returns e with its attributes, which a flat store does not list.
func (d *dir) complete(s backend.Store, path string, e *backend.Entry) (*backend.Entry, error) {
	if isBucket(s, path) || d.listed && (e == nil || e.Attrs != nil || !e.Keyed) {
		return e, nil
	}
	return lookUp(d.pass.ctx, s, path, backend.Dir)
}

func (d *dir) fetchSource() (*backend.Attrs, error) {
	e, err := d.complete(d.pass.Source, d.path, d.src)
	if e == nil || e.Kind != backend.Dir { // a listed path can lead through a symlink
		return nil, err
	}
	return e.Attrs, nil
}

// bring opens d, unless it is a real directory that is right as it stands.
func (d *dir) bring() error {
	if p := d.pass; d.dst != nil && !p.dstCaps.Flat {
		want, err := d.source()
		if err != nil {
			return err
		}
		attrs := p.over(want, *d.dst.Attrs)
		if attrs.Xattrs = nil; attrs.Equal(d.dst.Attrs) {
			p.memo.note(d.src, d.dst)
			return nil
		}
	}
	return d.open()
}

func (d *dir) prepare() error {
	p := d.pass
	if d.parent != nil {
		if err := d.parent.open(); err != nil {
			return err
		}
	}
	if p.dstCaps.Flat && (d.settled || isBucket(p.Dest, p.dest(d.path)) || d.listed && d.src == nil) {
		return nil
	}
	have, err := d.complete(p.Dest, p.dest(d.path), d.dst)
	if err != nil {
		return err
	}
	var want *backend.Attrs
	// The destination itself keeps its own attributes, unless it is new and stands for the whole source.
	if d.parent != nil || !p.destUsed && p.takesAll() {
		if want, err = d.source(); err != nil {
			return err
		}
	}
	if want, err = p.wanted(backend.Entry{Path: d.path, Kind: backend.Dir, Attrs: want}); err != nil {
		return err
	}
	isNew := have == nil && (!p.dstCaps.Flat || d.listed && d.dst == nil || d.parent == nil && !p.destUsed)
	switch {
	case p.DryRun:
	case p.dstCaps.Flat:
		err = d.mark(have, want, isNew)
	default:
		err = d.make(have, want)
	}
	if isNew && err == nil && d.parent != nil {
		p.tell(Event{Action: Mkdir, Path: d.path})
	}
	return err
}

// mark gives a directory of a flat store the object that says that its files have attributes. It comes before
// them: a later run that found them without it would take them for another tool's.
func (d *dir) mark(have *backend.Entry, want *backend.Attrs, isNew bool) error {
	p := d.pass
	base := backend.Attrs{Has: backend.FieldMode, Mode: defaultDir}
	if have != nil && backend.MarkOf(have.Attrs).Set {
		base = *have.Attrs
	} else if !isNew {
		base.Since = time.Now().Add(p.Dest.Caps(p.Dir).ClockSkew)
	}
	attrs := p.over(want, base)
	if have == nil || !attrs.Equal(have.Attrs) {
		own := *cmp.Or(have, &backend.Entry{})
		own.Path = p.dest(d.path)
		e, err := transfer.Mkdir(p.ctx, p.Dest, own, own.Path, attrs)
		if err != nil {
			return err
		}
		have = &e
	}
	p.memo.note(d.src, have)
	return nil
}

// make sees to it that a real directory exists and can be written in. Its true mode and time come with finish.
func (d *dir) make(have *backend.Entry, want *backend.Attrs) (err error) {
	p := d.pass
	switch {
	case have == nil:
		err = d.create(want)
	case have.Kind != backend.Dir:
		return d.obstacle(nil)
	case have.Attrs.Mode&ownerAll != ownerAll:
		mode := backend.Attrs{Has: backend.FieldMode, Mode: have.Attrs.Mode}
		want = new(want.Over(mode))
		mode.Mode |= ownerAll
		_, _ = p.Dest.Mkdir(p.ctx, p.dest(d.path), &mode) // it may be writable as it is; if not, the writes will say so
	}
	if err == nil && want != nil && (!d.listed || d.src != nil) {
		d.final = want
		p.mu.Lock()
		defer p.mu.Unlock()
		p.opened = append(p.opened, d)
	}
	return err
}

func (d *dir) create(want *backend.Attrs) error {
	p := d.pass
	if d.parent == nil {
		for i := range len(p.Dir) {
			if p.Dir[i] == '/' {
				if _, err := p.Dest.Mkdir(p.ctx, p.Dir[:i], nil); err != nil {
					return err
				}
			}
		}
	}
	if want != nil {
		want = &backend.Attrs{Has: want.Has &^ backend.FieldMtime, Mode: want.Mode | ownerAll, UID: want.UID, GID: want.GID}
	}
	_, err := p.Dest.Mkdir(p.ctx, p.dest(d.path), want)
	if errors.Is(err, fs.ErrExist) {
		return d.obstacle(err)
	}
	return err
}

func (d *dir) obstacle(cause error) error {
	if d.parent == nil {
		return errors.Join(errors.New("the destination is not a directory"), cause)
	}
	return fmt.Errorf("the destination has a file at %q: %w", d.path, errInTheWay)
}

// finish gives a real directory its attributes, now that nothing more will change its time.
func (d *dir) finish() error {
	p, want := d.pass, *d.final
	if p.Shard.partial() {
		want.Mode |= ownerAll // other shards may still be writing
	}
	e, err := p.Dest.Mkdir(p.ctx, p.dest(d.path), &want)
	if errors.Is(err, fs.ErrPermission) { // it is someone else's
		p.tell(Event{Action: Lose, Path: d.path, Err: errDirAttrs})
		return nil
	}
	if err == nil {
		p.compareAttrs(d.path, &want, e)
		p.memo.note(d.src, &e)
	}
	return err
}
