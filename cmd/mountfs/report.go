package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/mountfs/mountfs/internal/control"
	"github.com/mountfs/mountfs/internal/term"
)

// explain names each file in a report, and returns an error unless all is stored under its own name.
func (p place) explain(out io.Writer, r control.Report) error {
	for _, f := range r.Open {
		fmt.Fprintf(out, "still open: %s\n", p.openFile(f))
	}
	for _, c := range r.Conflicts {
		fmt.Fprintf(out, "conflict: %s\n", p.conflict(c))
	}
	for _, c := range r.Unstored {
		fmt.Fprintf(out, "not stored: %s\n", p.change(c))
	}
	var problems []string
	if !r.Stored() {
		problem := term.Count(len(r.Unstored)+r.Hidden, "change") + " not stored"
		if r.Hidden > 0 {
			problem += fmt.Sprintf(", %d of them other users'", r.Hidden)
		}
		if r.GaveUp != "" {
			problem += " (" + r.GaveUp + ")"
		}
		problems = append(problems, problem+": "+p.remedy(r.Unstored))
	}
	if n := len(r.Conflicts); n > 0 {
		problems = append(problems, term.Count(n, "conflict")+": the other writer's work is kept; check each file named above")
	}
	if problems == nil {
		return nil
	}
	return errors.New(strings.Join(problems, "; "))
}

func anyRefused(changes []control.Change) bool {
	return slices.ContainsFunc(changes, func(c control.Change) bool { return c.Refused })
}

func (p place) remedy(unstored []control.Change) string {
	switch {
	case anyRefused(unstored):
		return fmt.Sprintf("mend the cause and run `mountfs queue retry %s`, or see `mountfs queue --help`", p.handle())
	case p.mounted:
		return fmt.Sprintf("the daemon keeps trying; `mountfs status %s` shows how it goes", p.handle())
	}
	return fmt.Sprintf("the state folder keeps all; mount again, or run `mountfs flush %s`", p.handle())
}

func (p place) change(c control.Change) string {
	text := p.name(c.Path) + " (" + c.Action
	if c.Bytes > 0 {
		text += ", " + term.Bytes(c.Bytes)
	}
	if text += ")"; c.Reason != "" {
		text += ": " + term.Quote(c.Reason)
	}
	return text
}

func (p place) conflict(c control.Conflict) string {
	if c.SavedAs == "" {
		return p.name(c.Path) + " was changed by another writer, and is left as they made it"
	}
	return fmt.Sprintf("%s was changed by another writer; this mount's version is %s", p.name(c.Path), p.name(c.SavedAs))
}

func (p place) openFile(f control.OpenFile) string {
	return fmt.Sprintf("%s (%s unsaved)", p.name(f.Path), term.Bytes(f.Unsaved))
}

// showStoring shows on a terminal how a queue drains.
func showStoring(status func() control.Status) *term.Progress {
	var most control.Status
	return term.ShowProgress(os.Stderr, func() string {
		s := status()
		if s.PendingOps == 0 {
			return ""
		}
		most.PendingOps, most.PendingBytes = max(most.PendingOps, s.PendingOps), max(most.PendingBytes, s.PendingBytes)
		// A request takes about as long as a megabyte does.
		work := func(s control.Status) int64 { return s.PendingBytes + int64(s.PendingOps)<<20 }
		var rate int64
		var problem string
		for _, store := range s.Stores {
			rate, problem = rate+store.WriteRate, cmp.Or(problem, store.Problem)
		}
		text := fmt.Sprintf("%s  %s, %s left  %s/s\n", term.Bar(work(most)-work(s), work(most)),
			term.Count(s.PendingOps, "change"), term.Bytes(s.PendingBytes), term.Bytes(rate))
		if problem != "" {
			text += "failing: " + term.Quote(problem)
		}
		return text
	})
}
