package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/internal/mirror"
	"github.com/mountfs/mountfs/internal/process"
	"github.com/mountfs/mountfs/internal/term"
)

// syncResult is what sync --json prints.
type syncResult struct {
	OK        bool          `json:"ok"`
	DryRun    bool          `json:"dry_run"`
	Copied    int64         `json:"copied"`
	Bytes     int64         `json:"bytes"`
	Updated   int64         `json:"updated"`
	Unchanged int64         `json:"unchanged"`
	Deleted   int64         `json:"deleted"`
	Failed    int64         `json:"failed"`
	Seconds   float64       `json:"seconds"`
	Error     string        `json:"error,omitempty"`
	Failures  []syncFailure `json:"failures"`
	NotKept   []*syncLoss   `json:"not_kept"`
	Changes   []syncChange  `json:"changes,omitempty"` // of a dry run
}

type syncFailure struct {
	Path  string `json:"path"`
	Error string `json:"error"`
}

// syncLoss is something that the destination cannot hold, and how often it came up.
type syncLoss struct {
	What    string `json:"what"`
	Count   int    `json:"count"`
	Example string `json:"example"`
}

type syncChange struct {
	Action mirror.Action `json:"action"`
	Path   string        `json:"path"`
}

// manifestLine is one copy, in the file that --manifest names.
type manifestLine struct {
	Version     int      `json:"version"`
	Path        string   `json:"path"`
	Size        int64    `json:"size"`
	Sources     []string `json:"sources"`
	Destination string   `json:"destination"`
}

// syncOutput tells the user, and the manifest, how a run goes.
type syncOutput struct {
	flags    *syncFlags
	from, to side
	start    time.Time

	mu          sync.Mutex // guards the fields below
	stderr      io.Writer
	manifest    *os.File
	manifestErr error
	result      syncResult
	losses      map[string]*syncLoss
	specials    map[string]bool
}

func newSyncOutput(f *syncFlags) *syncOutput {
	return &syncOutput{
		flags: f, start: time.Now(), losses: map[string]*syncLoss{}, specials: map[string]bool{},
		result: syncResult{DryRun: f.DryRun, Failures: []syncFailure{}, NotKept: []*syncLoss{}},
	}
}

// show runs m, with its progress and its result.
func (o *syncOutput) show(ctx context.Context, m *mirror.Mirror) (err error) {
	if o.flags.manifest != "" && !o.flags.DryRun {
		if o.manifest, err = os.Create(o.flags.manifest); err != nil {
			return fmt.Errorf("--manifest: %w", err)
		}
	}
	progress := term.ShowProgress(os.Stderr, func() string {
		if o.flags.DryRun {
			return "" // its list would run through the bar
		}
		return syncProgress(m.Counts(), time.Since(o.start))
	})
	o.stderr = progress
	err = m.Run(ctx)
	progress.Stop()
	if o.manifest != nil {
		if failure := cmp.Or(o.manifestErr, o.manifest.Close()); failure != nil {
			err = errors.Join(err, fmt.Errorf("--manifest: %w", failure))
		}
	}
	if errors.Is(err, mirror.ErrNoSource) {
		return err
	}
	return o.conclude(m.Counts(), err)
}

func (o *syncOutput) report(e mirror.Event) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case e.Action == mirror.Lose:
		o.loseLocked(e.Err.Error(), e.Path)
	case e.Action == mirror.Fail:
		fmt.Fprintf(o.stderr, "mountfs: %s: %s\n", term.Quote(cmp.Or(e.Path, ".")), term.Safe(e.Err.Error()))
		if o.flags.json {
			o.result.Failures = append(o.result.Failures, syncFailure{e.Path, e.Err.Error()})
		}
	case o.flags.DryRun && o.flags.json:
		o.result.Changes = append(o.result.Changes, syncChange{e.Action, e.Path})
	case o.flags.DryRun:
		fmt.Printf("%-6s %s\n", e.Action, term.Quote(e.Path))
	case e.Action == mirror.Copy && o.manifest != nil && o.manifestErr == nil:
		line := manifestLine{Version: 1, Path: e.Path, Size: e.Size, Destination: o.to.address(backend.Join(o.to.rest, e.Path))}
		for _, source := range e.Sources {
			line.Sources = append(line.Sources, o.from.address(source))
		}
		o.manifestErr = json.NewEncoder(o.manifest).Encode(line)
	}
}

func (o *syncOutput) special(path string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.specials[path] { // a directory may be listed more than once
		o.specials[path] = true
		o.loseLocked("pipe, socket or device", path)
	}
}

func (o *syncOutput) loseLocked(what, path string) {
	if o.losses[what] == nil {
		o.losses[what] = &syncLoss{What: what, Example: cmp.Or(path, ".")}
	}
	o.losses[what].Count++
}

func (o *syncOutput) conclude(c mirror.Counts, err error) error {
	r := &o.result
	r.Copied, r.Bytes, r.Updated, r.Unchanged, r.Deleted, r.Failed = c.Copied, c.CopiedBytes, c.Updated, c.Unchanged, c.Deleted, c.Failed
	r.OK, r.Seconds = err == nil && c.Failed == 0, time.Since(o.start).Round(time.Millisecond).Seconds()
	for _, what := range slices.Sorted(maps.Keys(o.losses)) {
		loss := o.losses[what]
		r.NotKept = append(r.NotKept, loss)
		fmt.Fprintf(os.Stderr, "mountfs: not kept: %s (%s, such as %s)\n", what, term.Count(loss.Count, "path"), term.Quote(loss.Example))
	}
	if err != nil {
		r.Error = err.Error()
	}
	var printErr error
	if o.flags.json {
		printErr = json.NewEncoder(os.Stdout).Encode(r)
	} else {
		_, printErr = fmt.Println(r.summary())
	}
	if err == nil && c.Failed > 0 {
		if o.flags.Delete && c.Deleted == 0 {
			return errors.New("nothing was deleted, since not everything was copied: deal with the failures above and run it again")
		}
		return process.ExitStatus(1)
	}
	return cmp.Or(err, printErr)
}

func (r *syncResult) summary() string {
	var line strings.Builder
	if r.DryRun {
		line.WriteString("dry run: ")
	}
	fmt.Fprintf(&line, "copied %s (%s)", term.Count(int(r.Copied), "file"), term.Bytes(r.Bytes))
	for _, count := range []struct {
		n    int64
		what string
	}{{r.Updated, "updated"}, {r.Unchanged, "unchanged"}, {r.Deleted, "deleted"}, {r.Failed, "failed"}} {
		if count.n > 0 {
			fmt.Fprintf(&line, ", %s %s", humanize.Comma(count.n), count.what)
		}
	}
	fmt.Fprintf(&line, " in %.1fs", r.Seconds)
	return line.String()
}

func syncProgress(c mirror.Counts, elapsed time.Duration) string {
	// A file takes about as long to start as this many bytes take to move.
	const bytesPerFile = 64 << 10
	done, total := c.DoneBytes+c.DoneFiles*bytesPerFile, c.Bytes+c.Files*bytesPerFile
	left := "listing"
	if c.Listed && done > 0 {
		left = time.Duration(float64(elapsed)*float64(max(total-done, 0))/float64(done)).Round(time.Second).String() + " left"
	}
	return fmt.Sprintf("%s  %s/%s files  %s/%s  %s/s  %s", term.Bar(done, total), humanize.Comma(c.DoneFiles), humanize.Comma(c.Files),
		term.Bytes(c.DoneBytes), term.Bytes(c.Bytes), term.Bytes(int64(float64(c.DoneBytes)/elapsed.Seconds())), left)
}
