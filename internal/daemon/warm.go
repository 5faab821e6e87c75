package daemon

import (
	"context"
	"errors"
	"io/fs"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/listing"
	"github.com/mountfs/mountfs/internal/control"
)

const (
	warmAtOnce   = 32
	warmAhead    = 10_000 // files listed before they are loaded, so that the totals settle early
	warmReportAt = 100 * time.Millisecond
)

// Warm implements control.Service. What is still queued is on the local disk already.
func (d *Daemon) Warm(ctx context.Context, path string, progress func(control.Progress)) error {
	if !d.serving() {
		return errors.New("nothing is mounted")
	}
	root, _, err := d.meta.Lookup(ctx, path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	t := &tally{report: progress}
	defer func() { progress(t.sum) }()
	group, ctx := errgroup.WithContext(ctx)
	files := make(chan backend.Entry, warmAhead)
	group.Go(func() error {
		defer close(files)
		return d.findFiles(ctx, root, files, t)
	})
	for range warmAtOnce {
		group.Go(func() error {
			for e := range files {
				if err := d.blocks.Warm(ctx, e, func(n int64) { t.add(control.Progress{Bytes: n}) }); err != nil {
					return &fs.PathError{Op: "load", Path: e.Path, Err: err}
				}
				t.add(control.Progress{Files: 1})
			}
			return nil
		})
	}
	return group.Wait()
}

func (d *Daemon) findFiles(ctx context.Context, root backend.Entry, files chan<- backend.Entry, t *tally) error {
	entries := listing.Tree(ctx, d.store, root.Path)
	if root.Kind != backend.Dir {
		entries = func(yield func(backend.Entry, error) bool) { yield(root, nil) }
	}
	for e, err := range entries {
		if err != nil {
			return err
		} else if e.Kind != backend.File {
			continue
		}
		t.add(control.Progress{TotalFiles: 1, TotalBytes: e.Size})
		select {
		case files <- e:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// tally adds up the work of many goroutines, and reports it now and then.
type tally struct {
	mu       sync.Mutex // guards all, and is held across report
	sum      control.Progress
	reported time.Time
	report   func(control.Progress)
}

func (t *tally) add(more control.Progress) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sum = t.sum.Plus(more); time.Since(t.reported) > warmReportAt {
		t.reported = time.Now()
		t.report(t.sum)
	}
}
