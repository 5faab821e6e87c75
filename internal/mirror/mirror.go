// Package mirror makes a directory of one store match a directory of another.
//
// The two listings come in one order and are merged as they arrive, so copying starts at once and memory does not
// grow with the number of files. A run has four stages, each of which starts when the one before has ended:
// files, deletions, commit markers, and the attributes of directories. The second and third are left out after
// any failure. Nothing that a run leaves behind, wherever it stops, misleads the next.
//
// Paths are relative to the source's root, and so to the destination directory, unless a name says otherwise.
package mirror

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/listing"
	"github.com/mountfs/mountfs/backend/transfer"
)

// Config says what to copy where.
type Config struct {
	Source backend.Store
	Only   string // unless empty, the one file to take from Source, or a glob
	Dest   backend.Store
	Dir    string // in Dest; it is made if it is missing
	Options
	// Cache is a folder for what saves the next run requests, and lets it clean up after this one. It may be empty.
	Cache string
	// Report is told of each change and failure, by one goroutine at a time.
	Report func(Event)
}

// Mirror is one run.
type Mirror struct {
	Config
	tally
	srcCaps, dstCaps backend.Caps
	filter           filter
	mover            *transfer.Mover
	memo             *memo
	uploads          *uploadLog
	mostExtras       int

	destUsed bool   // the destination held something at the start
	nested   string // where the source lies inside the destination, if it does
}

// New checks that the run makes sense. It changes nothing.
func New(ctx context.Context, c Config) (*Mirror, error) {
	m := &Mirror{Config: c, srcCaps: c.Source.Caps(""), dstCaps: c.Dest.Caps(c.Dir), mover: transfer.New(transfer.Options{})}
	m.report, m.mostExtras = c.Report, mostExtras
	m.Jobs = cmp.Or(c.Jobs, max(m.srcCaps.Concurrency, m.dstCaps.Concurrency))
	err := c.Check()
	switch {
	case err != nil:
		return nil, err
	case m.dstCaps.ReadOnly:
		return nil, errors.New("the destination is read-only")
	case c.Move && m.srcCaps.ReadOnly:
		return nil, errors.New("the source is read-only: leave out --move")
	}
	if m.filter, err = newFilter(c.Include, c.Exclude); err != nil {
		return nil, err
	}
	if err := m.narrow(ctx); err != nil {
		return nil, err
	}
	if err := m.checkOverlap(); err != nil {
		return nil, err
	}
	var checks errgroup.Group
	checks.Go(func() error { return m.checkSource(ctx) })
	checks.Go(func() error { return m.checkDest(ctx) })
	return m, checks.Wait()
}

// ErrNoSource means that Config.Only names or matches nothing.
var ErrNoSource = errors.New("no such file or directory")

var errEmptySource = errors.New("the source is empty of files, so --delete would delete all of the destination's: check the source")

// IsGlob reports whether path has any of the characters that make a pattern.
func IsGlob(path string) bool { return strings.ContainsAny(path, "*?[{") }

// narrow turns Only into a list or a filter. A file of that very name wins over a pattern.
func (m *Mirror) narrow(ctx context.Context) error {
	if m.Only == "" {
		return nil
	}
	if m.Files != nil {
		return errors.New("with --files-from, the source must be a directory")
	}
	e, err := lookUp(ctx, m.Source, m.Only, backend.File)
	switch {
	case e != nil && m.Delete:
		return errors.New("the source is one file: leave out --delete")
	case e != nil:
		m.Files = []string{m.Only}
		return nil
	case err != nil:
		return err
	case !IsGlob(m.Only):
		return ErrNoSource
	}
	return m.filter.setGlob(m.Only)
}

func (m *Mirror) checkOverlap() error {
	src, dst := m.Source.Locate(""), m.Dest.Locate(m.Dir)
	from, to := strings.Trim(src.Path, "/"), strings.Trim(dst.Path, "/")
	switch {
	case src.Site != dst.Site:
	case from == to:
		return errors.New("the source and the destination are one directory")
	case backend.Within(to, from) && m.reaches(backend.Rebase(to, from, "")):
		return errors.New("the destination is inside the source: choose another, or leave it out with --exclude")
	case backend.Within(from, to) && m.Delete:
		return errors.New("the source is inside the destination, so --delete would delete it: choose another destination")
	case backend.Within(from, to):
		m.nested = backend.Rebase(from, to, "")
	}
	return nil
}

// reaches reports whether anything in a directory of the source could be copied.
func (m *Mirror) reaches(dir string) bool {
	listed := m.Files == nil
	for _, name := range m.Files {
		listed = listed || backend.Within(name, dir) || backend.Within(dir, name)
	}
	return listed && m.filter.judge(dir, backend.Dir) != excluded
}

// checkSource looks at the start of the source, for what the run would otherwise refuse after its first changes.
func (m *Mirror) checkSource(ctx context.Context) error {
	escapes := m.srcCaps.Flat && !m.dstCaps.Flat && m.Files == nil
	if !m.Delete && !escapes {
		return nil
	}
	query := backend.Query{Deep: m.srcCaps.Flat}
	if !escapes {
		query.Limit = 2
	}
	first, err := listing.First(ctx, m.Source, query)
	if err != nil {
		return err
	}
	if m.Delete && !holdsAny(first) {
		return errEmptySource
	}
	for _, item := range first.Items {
		if err := m.checkName(item.Path); err != nil && m.filter.judge(item.Path, item.Kind) == chosen {
			return err
		}
	}
	return nil
}

// checkName refuses a key that means to leave the destination. It could not, but it is no file that anyone expects.
func (m *Mirror) checkName(path string) error {
	if up := backend.Name(".."); !m.dstCaps.Flat && strings.Contains(path, up) && strings.Contains("/"+path+"/", "/"+up+"/") {
		return fmt.Errorf("the key %q has \"..\" in its path, and could land outside the destination: rename it, or give --exclude %s",
			m.Source.Locate(path).Path, up)
	}
	return nil
}

func (m *Mirror) checkDest(ctx context.Context) error {
	first, err := listing.First(ctx, m.Dest, backend.Query{Dir: m.Dir, Limit: 2})
	switch {
	case errors.Is(err, syscall.ENOTDIR):
		return errors.New("the destination is a file: name a directory")
	case errors.Is(err, fs.ErrNotExist):
		return nil
	}
	m.destUsed = holdsAny(first)
	return err
}

func holdsAny(first listing.Span) bool { return len(first.Items) > 0 && first.Last() != "" }

// Run does the work. A file that fails is reported and counted, and the rest go on. An error ends the run early.
func (m *Mirror) Run(ctx context.Context) error {
	m.memo, m.uploads = m.loadMemo(), m.newUploadLog()
	if !m.DryRun {
		m.uploads.abortAbandoned(ctx, m.Dest, m.Dir)
	}
	var err error
	for n, again := 0, true; again && err == nil; n++ {
		again, err = newPass(ctx, m, n).run()
	}
	if whole := err == nil && m.failed.Load() == 0; !m.DryRun {
		m.uploads.close(whole)
		m.memo.save(whole && m.takesAll())
	}
	return err
}

// takesAll reports whether the run is about the whole of the source.
func (m *Mirror) takesAll() bool { return m.Files == nil && m.filter.judge("", backend.Dir) == chosen }

// dest returns what the destination's store calls path.
func (m *Mirror) dest(path string) string { return backend.Join(m.Dir, path) }

// lookUp is Stat that returns nil for what is not there.
func lookUp(ctx context.Context, s backend.Store, path string, kind backend.Kind) (*backend.Entry, error) {
	e, err := s.Stat(ctx, path, kind)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return &e, nil
}

// IsDir reports whether s has a directory at path, if only one that keys imply.
func IsDir(ctx context.Context, s backend.Store, path string) (bool, error) {
	if !s.Caps(path).Flat {
		e, err := lookUp(ctx, s, path, backend.Dir)
		return e != nil && e.Kind == backend.Dir, err
	}
	if isBucket(s, path) {
		return true, nil
	}
	first, err := listing.First(ctx, s, backend.Query{Dir: path, Limit: 2})
	if err != nil || len(first.Items) > 0 {
		return err == nil, err
	}
	e, err := lookUp(ctx, s, path, backend.Dir) // its object may be in Hadoop's style
	return e != nil, err
}

// isBucket reports whether path is the top of a flat store's keys, which can have no object of its own.
func isBucket(s backend.Store, path string) bool {
	return path == "" && s.Caps("").Flat && !strings.Contains(s.Locate("").Path, "/")
}

// each calls do for every item, so many at a time, until ctx ends.
func each[T any](ctx context.Context, jobs int, items []T, do func(T)) {
	var group errgroup.Group
	group.SetLimit(jobs)
	for _, item := range items {
		if ctx.Err() == nil {
			group.Go(func() error { do(item); return nil })
		}
	}
	_ = group.Wait() // do returns no error
}
