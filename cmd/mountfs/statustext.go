package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/mountfs/mountfs/internal/control"
	"github.com/mountfs/mountfs/internal/term"
)

// rowWidth is what 80 columns leave beside a label.
const rowWidth = 66

// describeAll writes every verdict before any detail, so that they fit one screen.
func describeAll(out io.Writer, all []control.Status, now time.Time) {
	for _, s := range all {
		fmt.Fprintf(out, "%s: %s\n", term.Quote(s.Dir), verdict(s))
	}
	for _, s := range all {
		if len(all) > 1 {
			fmt.Fprintf(out, "\n%s\n", term.Quote(s.Dir))
		}
		describeStatus(out, s, now)
	}
}

// describeStatus writes the lists that can be long last.
func describeStatus(out io.Writer, s control.Status, now time.Time) {
	row := func(label, format string, args ...any) {
		fmt.Fprintf(out, "  %-11s %s\n", label, fmt.Sprintf(format, args...))
	}
	at := placeOf(s)
	if s.PendingOps > 0 {
		row("queued", "%s, %s; the oldest for %v", term.Count(s.PendingOps, "change"), term.Bytes(s.PendingBytes),
			now.Sub(s.Oldest).Round(time.Second))
	}
	for _, store := range s.Stores {
		row(cmp.Or(store.Name, "store"), "%s", term.Quote(store.URL))
		if store.Problem != "" {
			row("", "FAILING: %s", term.Quote(store.Problem))
		}
		if store.WeakConditions {
			row("", "no conditional writes: a conflict can slip by unnoticed")
		}
		row("", "read %s (%s/s), written %s (%s/s)",
			term.Bytes(store.BytesRead), term.Bytes(store.ReadRate), term.Bytes(store.BytesWritten), term.Bytes(store.WriteRate))
		for _, line := range requestLines(store) {
			row("", "%s", line)
		}
	}
	if c := s.Cache; c.Hits+c.Misses > 0 || c.DiskBytes > 0 {
		row("cache", "%d%% hits; %s in memory, %s on disk", 100*c.Hits/max(c.Hits+c.Misses, 1), term.Bytes(c.MemoryBytes), term.Bytes(c.DiskBytes))
	}
	row("daemon", "process %d, up %v", s.PID, now.Sub(s.Started).Round(time.Second))
	row("state", "%s", term.Quote(s.StateDir))
	if s.LogFile != "" {
		row("log", "%s", term.Quote(s.LogFile))
	}
	for _, f := range s.Open {
		row("open", "%s", at.openFile(f))
	}
	for _, c := range s.Conflicts {
		row("conflict", "%s", at.conflict(c))
	}
	for _, c := range s.Failed {
		row("failed", "%s", at.change(c))
	}
	if anyRefused(s.Failed) {
		row("to do", "mountfs queue retry|export|discard %s", at.handle())
	}
}

// verdict says in one line whether the data is safe.
func verdict(s control.Status) string {
	var parts []string
	add := func(applies bool, text string) {
		if applies {
			parts = append(parts, text)
		}
	}
	add(s.PendingOps > 0, term.Count(s.PendingOps, "change")+" not stored yet")
	add(s.FailedOps > 0, humanize.Comma(int64(s.FailedOps))+" FAILED")
	add(s.ConflictCount > 0, term.Count(s.ConflictCount, "conflict"))
	add(len(s.Open) > 0, term.Count(len(s.Open), "open file")+" unsaved")
	add(parts == nil, "everything is stored")
	add(slices.ContainsFunc(s.Stores, func(s control.Store) bool { return s.Problem != "" }), "a store is failing")
	add(s.ReadOnly, "read-only")
	add(!s.Mounted, "unmounted")
	return strings.Join(parts, "; ")
}

func requestLines(store control.Store) []string {
	words := []string{"calls:"}
	for _, kind := range slices.Sorted(maps.Keys(store.Requests)) {
		words = append(words, humanize.Comma(store.Requests[kind])+" "+kind+",")
	}
	return term.Wrap(append(words, humanize.Comma(store.Errors)+" failed"), rowWidth)
}
