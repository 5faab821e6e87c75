package main

import (
	"encoding/xml"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mountfs/mountfs/internal/testcluster"
)

// tiny runs the command at a tiny scale, and returns all the results that are kept in dir.
func tiny(t *testing.T, dir string, args ...string) (results, error) {
	t.Helper()
	t.Setenv("PATH", filepath.Dir(testcluster.Binary(t))+":"+os.Getenv("PATH"))
	path := filepath.Join(dir, "results.json")
	args = append([]string{"-tools", ours, "-scale", "0.002", "-latency", "1ms", "-limit", "1m", "-results", path}, args...)
	err := command(t.Context(), args, io.Discard, t.Output())
	all, loadErr := loadResults(path)
	if loadErr != nil {
		t.Fatal(loadErr)
	}
	return all, err
}

func TestEveryRowRunsAndIsPublished(t *testing.T) {
	dir := t.TempDir()
	page := filepath.Join(dir, "page.md")
	if err := os.WriteFile(page, []byte("above\n"+startMarker+"stale\n"+endMarker+"below\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	if _, err := tiny(t, dir); err != nil {
		t.Fatal(err)
	}
	all, err := tiny(t, dir, "-rows", "sync-million,rm", "-page", page)
	if err != nil {
		t.Fatal(err)
	}
	text, _ := os.ReadFile(page)
	if s := string(text); !strings.HasPrefix(s, "above\n") || !strings.HasSuffix(s, "below\n") || strings.Contains(s, "stale") {
		t.Errorf("the page is now:\n%s", text)
	}
	for _, g := range groups {
		for _, r := range g.rows {
			runs := all.where(func(got result) bool { return got.Row == r.name })
			if len(runs) != 1 || runs[0].Outcome != finished || (runs[0].Requests > 0) != (r.from == onS3 || r.to == onS3) {
				t.Errorf("%s: %v", r.name, runs)
			} else if !strings.Contains(string(text), "| "+r.title+" | "+runs[0].time()+" |") {
				t.Errorf("the page lacks %s", runs[0])
			}
		}
	}
}

func TestBadRunsGetNoTime(t *testing.T) {
	// Each script does the job on plain directories, where $ENDPOINT is not set, and something else on the mount.
	for name, c := range map[string]struct {
		to     place
		script string
		want   outcome
	}{
		"wrong output":   {"", `echo "$ENDPOINT"`, wrong},
		"wrong bytes":    {onS3, `echo "${ENDPOINT:+bad}good" | cut -c -3 >"$DST/file"`, wrong},
		"a missing file": {onS3, `[ "$ENDPOINT" ] || touch "$DST/file"`, overLimit},
		"a failure":      {"", `[ -z "$ENDPOINT" ]`, failed},
		"a hang":         {"", `sleep "${ENDPOINT:+1000}0"`, overLimit},
	} {
		t.Run(name, func(t *testing.T) {
			all, limit := groups, "1m"
			t.Cleanup(func() { groups = all })
			groups = []group{{tools: []string{ours}, patience: 1, rows: []row{{name: "bad", from: onS3, to: c.to, given: blobs(1, 1), script: c.script}}}}
			if c.want == overLimit {
				limit = "500ms"
			}
			got, err := tiny(t, t.TempDir(), "-limit", limit)
			if err == nil || got.median("bad", ours).Outcome != c.want {
				t.Errorf("got %v and error %v, want %q and an error", got, err, c.want)
			}
		})
	}
}

func TestSpeedUpIsOverTheFastestPeer(t *testing.T) {
	var all results
	add := func(row, tool string, o outcome, seconds ...float64) {
		for _, s := range seconds {
			all = append(all, result{Row: row, Tool: tool, Outcome: o, Seconds: s})
		}
	}
	add("mv", ours, finished, 9, 1, 2)
	add("mv", "rclone", finished, 1, 6, 7)
	add("mv", "s3fs", overLimit, 10)
	add("mv", "goofys", failed, 1)
	add("rm", ours, finished, 2)
	add("rm", "s3fs", overLimit, 10)
	add("rm", "goofys", wrong, 1)
	text, picture := tables(all, setting{Latency: time.Millisecond, Scale: 1}), chart(all)
	for _, want := range []string{"| 2.00 | cannot | 6.00 | more than 10 | 3.0× |", "| 2.00 | wrong result |  | more than 10 | more than 5.0× |"} {
		if !strings.Contains(text, want) {
			t.Errorf("%q is not in:\n%s", want, text)
		}
	}
	var svg struct {
		Bars []struct{} `xml:"rect"`
	}
	if err := xml.Unmarshal([]byte(picture), &svg); err != nil || len(svg.Bars) != 3 || strings.Contains(picture, "%!") {
		t.Errorf("want a background and two bars, got error %v and:\n%s", err, picture)
	}
}
