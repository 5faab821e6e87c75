package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

const ours = "mountfs"

// An outcome is how a run ended.
type outcome string

const (
	finished  outcome = "finished"
	overLimit outcome = "over the limit"
	notSetUp  outcome = "too slow to set up"
	failed    outcome = "cannot"
	wrong     outcome = "wrong result"
)

// A result is one run of one tool on one row.
type result struct {
	Row, Tool string
	Setting   setting
	Outcome   outcome
	Detail    string  `json:",omitempty"`
	Seconds   float64 // the limit, unless it finished
	// Requests and Bytes are those of S3. Memory is the peak of the resident set, in bytes.
	Requests, Bytes, Memory int64
}

func (r result) String() string {
	if r.Outcome != finished {
		return fmt.Sprintf("%-16s %-9s %s: %s", r.Row, r.Tool, r.Outcome, r.Detail)
	}
	return fmt.Sprintf("%-16s %-9s %7.2f s %7d requests %8.1f MiB moved %5d MiB peak", r.Row, r.Tool, r.Seconds, r.Requests, float64(r.Bytes)/mib, r.Memory/mib)
}

type results []result

func loadResults(path string) (all results, err error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err == nil {
		err = json.Unmarshal(text, &all)
	}
	if err != nil {
		return nil, fmt.Errorf("read the results in %s: %w: delete it, or name another with -results", path, err)
	}
	return all, nil
}

func (all results) save(path string) error {
	text, err := json.MarshalIndent(all, "", "\t")
	if err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path+".new", text, 0o644)); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

func (all results) where(keep func(result) bool) results {
	return slices.DeleteFunc(slices.Clone(all), func(r result) bool { return !keep(r) })
}

// merge lets fresh runs replace all earlier ones of their row, tool and setting, which may be of another build.
func (all results) merge(fresh results) results {
	return append(all.where(func(old result) bool {
		return !slices.ContainsFunc(fresh, func(r result) bool { return r.Row == old.Row && r.Tool == old.Tool && r.Setting == old.Setting })
	}), fresh...)
}

// median returns the middle run of a tool on a row, the slower of two, or any run that failed. It has no outcome if there is none.
func (all results) median(row, tool string) result {
	runs := all.where(func(r result) bool { return r.Row == row && r.Tool == tool })
	if i := slices.IndexFunc(runs, func(r result) bool { return !r.timed() }); i >= 0 {
		return runs[i]
	}
	if len(runs) == 0 {
		return result{}
	}
	slices.SortFunc(runs, bySeconds)
	return runs[len(runs)/2]
}

// timed reports whether Seconds is the time of the run, or a floor under it.
func (r result) timed() bool { return r.Outcome == finished || r.Outcome == overLimit }

func bySeconds(a, b result) int { return cmp.Compare(a.Seconds, b.Seconds) }

// rival returns the median of the fastest peer on a row. It has no outcome if no peer has a time.
func (all results) rival(row string) (best result) {
	for _, r := range all.where(func(r result) bool { return r.Row == row && r.Tool != ours }) {
		if m := all.median(row, r.Tool); m.timed() && (!best.timed() || m.Seconds < best.Seconds) {
			best = m
		}
	}
	return best
}

// contends reports whether more runs of a tool could change the speed-up on a row.
func (all results) contends(row, tool string) bool {
	m := all.median(row, tool)
	return m.Outcome == finished && (tool == ours || m.Seconds < 1.5*all.rival(row).Seconds)
}

// speedUp returns how many times as fast as its rival mountfs is on a row, and that in words. It is 0 if unknown.
func (all results) speedUp(row string) (float64, string) {
	own, rival := all.median(row, ours), all.rival(row)
	if own.Outcome != finished || !rival.timed() {
		return 0, ""
	}
	ratio := rival.Seconds / own.Seconds
	if rival.Outcome == overLimit {
		return ratio, fmt.Sprintf("more than %.1f×", ratio)
	}
	return ratio, fmt.Sprintf("%.1f×", ratio)
}
