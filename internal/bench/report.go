package main

import (
	"errors"
	"fmt"
	"html"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

// The figures of a page go between these.
const (
	startMarker = "<!-- figures: written by scripts/bench -->\n"
	endMarker   = "<!-- end of figures -->\n"
)

func line(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

func heading(cells ...string) string {
	return line(cells...) + "|---" + strings.Repeat("|--:", len(cells)-1) + "|\n"
}

func (r result) time() string {
	switch r.Outcome {
	case finished:
		return fmt.Sprintf("%.2f", r.Seconds)
	case overLimit:
		return fmt.Sprintf("more than %g", r.Seconds)
	}
	return string(r.Outcome)
}

func (r result) cost() string {
	if r.Outcome != finished {
		return ""
	}
	return fmt.Sprintf("%s / %s / %d", humanize.Comma(r.Requests), humanize.Comma((r.Bytes+mib/2)/mib), r.Memory/mib)
}

// tables renders in Markdown the times of each group, and then the costs of all.
func tables(all results, s setting) string {
	page := fmt.Sprintf("Seconds. The simulated S3 takes %v a request and carries %g MB/s a connection.", s.Latency, s.Rate)
	if s.Scale != 1 {
		page += fmt.Sprintf(" Sizes are %g times those named.", s.Scale)
	}
	page += " The speed-up is over the fastest peer.\n"
	var costs string
	for _, g := range groups {
		rows := slices.DeleteFunc(slices.Clone(g.rows), func(r row) bool {
			return !slices.ContainsFunc(all, func(got result) bool { return got.Row == r.name })
		})
		if len(rows) == 0 {
			continue
		}
		names := slices.DeleteFunc(slices.Clone(g.tools), func(name string) bool {
			return !slices.ContainsFunc(rows, func(r row) bool { return all.median(r.name, name).Outcome != "" })
		})
		cells := []string{g.title}
		for _, name := range names {
			cells = append(cells, tools[name].title)
		}
		page += "\n" + heading(append(cells, "speed-up")...)
		costs += line("**"+g.title+"**", "", "", "")
		for _, r := range rows {
			cells = []string{r.title}
			for _, name := range names {
				cells = append(cells, all.median(r.name, name).time())
			}
			_, speedUp := all.speedUp(r.name)
			page += line(append(cells, speedUp)...)
			rival := all.rival(r.name)
			if rival.Outcome != finished {
				rival = result{}
			}
			costs += line(r.title, all.median(r.name, ours).cost(), tools[rival.Tool].title, rival.cost())
		}
	}
	return page + "\nWhat those runs cost, as requests to S3 / MiB to or from S3 / peak resident MiB:\n\n" +
		heading("", ours, "fastest peer", "its cost") + costs
}

// chart draws each speed-up in SVG, as a bar from 1 on a logarithmic axis.
func chart(all results) string {
	const left, perDoubling, step, lowest, highest = 300, 60, 20, -2, 6
	x := func(ratio float64) float64 {
		return left + perDoubling*(min(max(math.Log2(ratio), lowest), highest)-lowest)
	}
	var bars, grid strings.Builder
	y := 2 * step
	for _, g := range groups {
		title := g.title
		for _, r := range g.rows {
			ratio, label := all.speedUp(r.name)
			if ratio == 0 {
				continue
			}
			if title != "" {
				fmt.Fprintf(&bars, `<text x="10" y="%d" font-weight="bold">%s</text>`+"\n", y+step, html.EscapeString(title))
				y, title = y+step, ""
			}
			y += step
			colour, from, to := "#2b7bba", x(1), x(ratio)
			if ratio < 1 {
				colour, from, to = "#c8553d", to, from
			}
			fmt.Fprintf(&bars, `<text x="20" y="%d">%s</text><rect x="%.0f" y="%d" width="%.0f" height="14" fill="%s"/><text x="%.0f" y="%[1]d">%[8]s</text>`+"\n",
				y, html.EscapeString(r.title), from, y-11, to-from, colour, to+5, label)
		}
	}
	for power := lowest; power <= highest; power++ {
		ratio := math.Exp2(float64(power))
		fmt.Fprintf(&grid, `<path d="M%.0f 48V%d" stroke="#ddd"/><text x="%.0[1]f" y="42" text-anchor="middle">%[3]g×</text>`+"\n", x(ratio), y+8, ratio)
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="900" height="%d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/>
<text x="10" y="20" font-size="14" font-weight="bold">Speed of mountfs over the fastest tuned peer (S3 is simulated)</text>
%s%s</svg>
`, y+step, &grid, &bars)
}

// publish replaces the figures of a page, and the chart beside it.
func publish(page string, all results, s setting) error {
	text, err := os.ReadFile(page)
	if err != nil {
		return err
	}
	head, rest, _ := strings.Cut(string(text), startMarker)
	_, tail, found := strings.Cut(rest, endMarker)
	if !found {
		return fmt.Errorf("%s has no place for the figures: add the lines %q and %q", page, strings.TrimSpace(startMarker), strings.TrimSpace(endMarker))
	}
	if len(all) == 0 {
		return fmt.Errorf("there are no results at this setting to put in %s: run some rows first", page)
	}
	picture := strings.TrimSuffix(page, ".md") + ".svg"
	figures := fmt.Sprintf("\n![The speed-ups of the tables below](%s)\n\n%s\n", filepath.Base(picture), tables(all, s))
	return errors.Join(os.WriteFile(picture, []byte(chart(all)), 0o644), os.WriteFile(page, []byte(head+startMarker+figures+endMarker+tail), 0o644))
}
