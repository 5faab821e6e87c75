package mirror

import (
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"sync/atomic"
	"syscall"

	"github.com/cespare/xxhash/v2"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/transfer"
)

// freshStarts is how often a file that changes while it is copied is tried again.
const freshStarts = 2

// A task is a file of the source that may need work.
type task struct {
	pair
	in   *dir
	last recollection
	done atomic.Int64 // bytes, as told to the tally
}

func (p *pass) do(t *task) {
	if p.ctx.Err() != nil {
		return
	}
	path, size := t.src.Path, t.src.Size
	err := p.bring(t)
	for range freshStarts {
		if !errors.Is(err, transfer.ErrSourceChanged) || t.pack != nil {
			break
		}
		var now backend.Entry
		if now, err = p.Source.Stat(p.ctx, path, backend.File); err == nil && now.Kind == backend.Dir {
			err = syscall.EISDIR
		}
		if err == nil {
			t.src, t.dst = &now, nil
			err = p.bring(t)
		}
	}
	p.fail(path, err)
	p.doneFiles.Add(1)
	p.doneBytes.Add(size - t.done.Load())
}

// bring makes the destination's file like the source's.
func (p *pass) bring(t *task) error {
	if t.pack != nil {
		return p.bringPack(t)
	}
	src, own, err := p.describe(t)
	if err != nil {
		return err
	}
	want, err := p.wanted(src)
	if err != nil {
		return err
	}
	var got backend.Entry
	twin, err := p.twin(t, src, own)
	switch {
	case err != nil:
	case twin == nil:
		got, err = p.copy(t, src.Kind, want, transfer.Stored(p.Source, src))
	case twin.Attrs == nil: // neither has attributes
		got = *twin
		p.skip()
	default:
		got, err = p.update(t, *twin, p.over(want, *twin.Attrs))
	}
	if err != nil || p.DryRun {
		return err
	}
	if src.Version == t.src.Version {
		p.memo.note(t.src, &got)
	}
	if p.Move {
		return p.removeSource(t, src, got)
	}
	return nil
}

// twin returns the destination's file if it has the bytes of src.
func (p *pass) twin(t *task, src backend.Entry, ownAttrs bool) (*backend.Entry, error) {
	if t.dst == nil || t.dst.Size != src.Size || p.Overwrite && p.number == 0 {
		return nil, nil
	}
	dst := new(*t.dst)
	dst.Path = p.dest(src.Path)
	// A flat store's version is made from the bytes.
	sameSum := p.srcCaps.Flat && p.dstCaps.Flat && src.Version == dst.Version
	if sameSum && !ownAttrs {
		dst.Attrs = nil
		return dst, nil
	}
	if dst.Attrs == nil {
		listed := dst.Version
		var err error
		if dst, err = lookUp(p.ctx, p.Dest, dst.Path, backend.File); dst == nil || dst.Version != listed {
			return nil, err
		}
		dst.Attrs = new(dst.Attrs.Over(backend.Attrs{}))
	}
	timed := src.Attrs != nil && src.Attrs.Has&backend.FieldMtime != 0
	switch sameTime := p.sameTime(src.Attrs, dst.Attrs); {
	case dst.Kind != src.Kind:
		return nil, nil
	case sameSum:
		return dst, nil
	case p.Checksum, !timed:
	case !sameTime && !t.last.sameBytes:
		return nil, nil
	case !p.Move && (t.last.sameBytes || !t.last.known):
		return dst, nil
	}
	// The times cannot be trusted: one of the two was written since the last run, or the source is about to go.
	same, err := p.mover.Equal(p.ctx, transfer.Stored(p.Source, src), p.Dest, *dst)
	if !same || errors.Is(err, backend.ErrChanged) {
		dst = nil
	}
	if errors.Is(err, backend.ErrChanged) {
		err = nil
	}
	return dst, err
}

// update gives attrs to dst, whose bytes are right.
func (p *pass) update(t *task, dst backend.Entry, attrs *backend.Attrs) (got backend.Entry, err error) {
	if dst.Kind == backend.Symlink && !p.dstCaps.Flat {
		attrs.Mode = dst.Attrs.Mode
	}
	if attrs.Equal(dst.Attrs) {
		p.skip()
		return dst, nil
	}
	if err := t.in.open(); err != nil {
		return got, err
	}
	if !p.DryRun {
		if got, err = p.setAttrs(dst, attrs); err != nil {
			return got, err
		}
		p.compareAttrs(t.src.Path, attrs, got)
	}
	if got.Attrs.Equal(dst.Attrs) { // it cannot hold what differs
		p.skip()
	} else {
		p.tell(Event{Action: Update, Path: t.src.Path})
	}
	return got, nil
}

// setAttrs returns dst as it is if all that is asked is a change of owner, and that is refused.
func (p *pass) setAttrs(dst backend.Entry, attrs *backend.Attrs) (backend.Entry, error) {
	target := backend.Target{Path: dst.Path, Kind: dst.Kind, If: backend.Is(dst.Version), Attrs: attrs}
	got, err := p.send(transfer.Job{Target: target, Source: transfer.Stored(p.Dest, dst)})
	rest := *attrs
	rest.Has &^= owners
	if errors.Is(err, fs.ErrPermission) && !p.dstCaps.Flat && transfer.Carries(p.dstCaps, dst, &rest) {
		return dst, nil
	}
	return got, err
}

func (p *pass) copy(t *task, kind backend.Kind, attrs *backend.Attrs, source transfer.Source) (got backend.Entry, err error) {
	if err := t.in.open(); err != nil {
		return got, err
	}
	path := t.src.Path
	if !p.DryRun {
		// The token is the same on a rerun, which lets a store find what a killed write left.
		token := backend.Token(strconv.FormatUint(xxhash.Sum64String(path+"\x00"+string(t.src.Version)), 36))
		job := transfer.Job{
			Target: backend.Target{Path: p.dest(path), Kind: kind, If: backend.Any(), Attrs: attrs, Token: token},
			Source: source,
		}
		if t.pack == nil {
			job.Progress = func(n int64) { t.done.Add(n); p.doneBytes.Add(n) }
		}
		got, err = p.send(job)
		if errors.Is(err, syscall.EISDIR) {
			return got, fmt.Errorf("the destination has a directory there: %w", errInTheWay)
		}
		if err == nil && inheritedGroup(got, attrs) {
			got, err = p.setAttrs(got, p.over(attrs, *got.Attrs))
		}
		if err != nil {
			return got, err
		}
		p.compareAttrs(path, attrs, got)
	}
	event := Event{Action: Copy, Path: path, Size: source.Size, Sources: []string{path}}
	if t.pack != nil {
		event.Sources = t.pack.sources()
	}
	p.tell(event)
	return got, nil
}

func (p *pass) send(job transfer.Job) (backend.Entry, error) {
	job.To = p.Dest
	job.Begun = func(id backend.UploadID) error {
		p.uploads.add(backend.Rebase(id.Path, p.Dir, ""), id.Handle)
		return nil
	}
	return p.mover.Send(p.ctx, job)
}

// removeSource ends a move. The store has checked the bytes of a copy on their way, or twin has compared them.
func (p *pass) removeSource(t *task, src, got backend.Entry) error {
	switch {
	case got.Size != src.Size:
		return fmt.Errorf("the copy has %d of %d bytes, so the source stays", got.Size, src.Size)
	case t.dst != nil && t.dst.Version == t.src.Version && t.dst.Modified.Equal(t.src.Modified) && p.mayBeAlias(src.Path):
		return errors.New("the source and the destination seem to be one file under two names, so it stays")
	}
	err := p.Source.Remove(p.ctx, src.Ref, src.Kind)
	switch {
	case errors.Is(err, backend.ErrChanged):
		return fmt.Errorf("%w after it was copied", transfer.ErrSourceChanged)
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("copied, but not removed from the source: %w", err)
	}
	return nil
}

// mayBeAlias reports whether two entries that look alike could be one: a server can have several names, and a
// directory several mounts. The version of a real file is its alone, but equal objects in two places share theirs.
func (p *pass) mayBeAlias(path string) bool {
	return !p.srcCaps.Flat || p.Source.Locate(path).Path == p.Dest.Locate(p.dest(path)).Path
}
