package mirror

import (
	"errors"
	"slices"
	"syscall"

	"github.com/mountfs/mountfs/backend"
)

const (
	// mostExtras bounds the memory for deletions. More wait for another pass.
	mostExtras = 500_000
	// removalsPerJob lets a flat store gather deletions into full batches.
	removalsPerJob = 16
)

// extras are what the destination has and the source lacks.
type extras struct {
	files    []extra
	dirs     []*dir
	overflow bool
	outputs  map[string]bool // the names of groups, whose surplus outputs go without being asked
}

type extra struct {
	backend.Ref
	in      *dir
	surplus bool // it goes only if it is an output of ours
}

// noteExtra takes e, which is in or, for a directory, is in.
func (p *pass) noteExtra(in *dir, e *backend.Entry, verdict verdict) {
	x := &p.extras
	doomed, surplus := p.Delete && verdict == chosen, e.Kind != backend.Dir && x.outputs[groupOf(e.Path)]
	if (doomed || surplus) && len(x.files)+len(x.dirs) >= p.mostExtras && !p.DryRun {
		x.overflow, doomed, surplus = true, false, false
	}
	switch {
	case !doomed && !surplus:
		for d := in; d != nil && !d.kept; d = d.parent {
			d.kept = true
		}
	case e.Kind == backend.Dir:
		x.dirs = append(x.dirs, in)
	case p.Shard.owns(e.Path):
		x.files = append(x.files, extra{e.Ref, in, !doomed})
	}
}

// removeExtras reports whether it deleted anything.
func (p *pass) removeExtras() bool {
	before, jobs := p.deleted.Load(), p.Jobs
	if p.dstCaps.Flat {
		jobs *= removalsPerJob
	}
	each(p.ctx, jobs, p.extras.files, func(x extra) { p.fail(x.Path, p.remove(x, backend.File)) })
	if p.sound() {
		dirs := slices.DeleteFunc(p.extras.dirs, func(d *dir) bool { return d.kept })
		deepestFirst(p.ctx, jobs, dirs, func(d *dir) string { return d.path }, func(d *dir) {
			// Every shard tries every directory, and the last one to empty it succeeds.
			err := p.remove(extra{Ref: d.dst.Ref, in: d.parent}, backend.Dir)
			if !p.Shard.partial() || !errors.Is(err, syscall.ENOTEMPTY) {
				p.fail(d.path, err)
			}
		})
	}
	return p.deleted.Load() > before
}

func (p *pass) remove(x extra, kind backend.Kind) error {
	if spare, err := p.spared(x, kind); spare || err != nil {
		return err
	}
	if !p.DryRun {
		if !p.dstCaps.Flat { // which lets us write in the directory, and puts its time right afterwards
			if err := x.in.open(); err != nil {
				return err
			}
		}
		if err := p.Dest.Remove(p.ctx, backend.Ref{Path: p.dest(x.Path), Version: x.Version}, kind); err != nil {
			return err
		}
	}
	p.tell(Event{Action: Delete, Path: x.Path})
	return nil
}

// spared takes a second look, where the listings alone do not prove that x should go.
func (p *pass) spared(x extra, kind backend.Kind) (bool, error) {
	if x.surplus {
		if recipe, err := p.recipeOf(x.Path); recipe == "" {
			return true, err
		}
	}
	if !p.disorder {
		return false, nil
	}
	if p.packs() {
		return true, errors.New("not deleted, as the destination has names that cannot be put in order")
	}
	for _, path := range slices.Compact([]string{x.Path, unshadowed(x.Path)}) {
		if e, err := find(p.ctx, p.Source, path, kind); err != nil || e != nil && (e.Kind == backend.Dir) == (kind == backend.Dir) {
			return true, err
		}
	}
	return false, nil
}
