// Command bench races mountfs against its peers, checks every result, and writes the figures of docs/performance.md.
// scripts/bench runs it, beside a real HDFS.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"os/signal"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/colinmarc/hdfs/v2"
)

// A setting is what results must share to stand in one table.
type setting struct {
	Latency     time.Duration
	Rate, Scale float64
	Seed        uint64
}

type options struct {
	setting
	limit         time.Duration
	runs          int
	rows, tools   []string
	results, page string
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := command(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parse(args []string, stderr io.Writer) (o options, err error) {
	var rows []string
	for _, g := range groups {
		rows = append(rows, g.name)
		for _, r := range g.rows {
			rows = append(rows, r.name)
		}
	}
	flags := flag.NewFlagSet("scripts/bench", flag.ContinueOnError)
	flags.SetOutput(stderr)
	choice := func(name, usage string, known []string, chosen *[]string) {
		flags.Func(name, usage+": "+strings.Join(known, ", "), func(list string) error {
			for word := range strings.SplitSeq(list, ",") {
				if !slices.Contains(known, word) {
					return fmt.Errorf("%q is not among those below", word)
				}
				*chosen = append(*chosen, word)
			}
			return nil
		})
	}
	choice("rows", "run only these groups and rows, as in `A,B`", rows, &o.rows)
	choice("tools", "run only these tools, as in `A,B`", slices.Sorted(maps.Keys(tools)), &o.tools)
	flags.DurationVar(&o.Latency, "latency", 25*time.Millisecond, "of each request to S3")
	flags.Float64Var(&o.Rate, "rate", 85, "of each connection to S3, in MB/s")
	flags.Float64Var(&o.Scale, "scale", 1, "multiplies the number of small files and the size of large ones")
	flags.Uint64Var(&o.Seed, "seed", 1, "picks names, sizes and contents")
	flags.DurationVar(&o.limit, "limit", 10*time.Second, "for one run on a mount of S3; HDFS gets 3 times as long, and bulk copies 6")
	flags.IntVar(&o.runs, "runs", 1, "of mountfs and its close rivals; 0 only shows the results so far")
	flags.StringVar(&o.results, "results", "bin/bench.json", "the `file` that keeps the latest runs of each tool on each row")
	flags.StringVar(&o.page, "page", "", "put the tables into this Markdown `file`, and the chart beside it")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	if flags.NArg() > 0 {
		return o, fmt.Errorf("%q is not a flag: choose rows with -rows", flags.Arg(0))
	}
	if sane := o.Rate > 0 && o.Scale > 0 && o.limit > 0 && o.Latency >= 0 && o.runs >= 0; !sane {
		return o, errors.New("-rate, -scale and -limit must be above 0, and -latency and -runs at least 0")
	}
	for _, name := range o.tools {
		if !installed(name) {
			return o, fmt.Errorf("%s is not on PATH: install it, or take it out of -tools", name)
		}
	}
	return o, nil
}

func command(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	o, err := parse(args, stderr)
	if err != nil {
		return err
	}
	b := &bench{options: o, progress: stderr}
	if b.kept, err = loadResults(o.results); err != nil {
		return err
	}
	if o.runs > 0 {
		if err := b.runAll(ctx); err != nil {
			return err
		}
	}
	shown := b.kept.where(func(r result) bool { return r.Setting == o.setting })
	fmt.Fprint(stdout, tables(shown, o.setting))
	if o.page != "" {
		err = publish(o.page, shown, o.setting)
	}
	return errors.Join(append(b.faults, err)...)
}

// A bench is what the races of one invocation share.
type bench struct {
	options
	progress io.Writer
	dir      string
	env      []string
	hdfs     hdfsStore
	spare    []byte // for the S3 server of each trial in turn
	kept     results
	faults   []error // the runs that mountfs did not finish
}

func (b *bench) runAll(ctx context.Context) (err error) {
	nameNode := os.Getenv("MOUNTFS_TEST_HDFS")
	if nameNode == "" {
		return errors.New("MOUNTFS_TEST_HDFS is not set: run this with scripts/bench")
	}
	me, err := user.Current()
	if err != nil {
		return err
	}
	b.hdfs = hdfsStore{options: hdfs.ClientOptions{Addresses: []string{nameNode}, User: me.Username}, dir: "/bench-" + rand.Text()}
	if b.hdfs.client, err = hdfs.NewClient(b.hdfs.options); err != nil {
		return err
	}
	defer b.hdfs.client.Close()
	if b.dir, err = os.MkdirTemp("", "bench"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(b.dir), b.hdfs.client.RemoveAll(b.hdfs.dir)) }()
	if b.dir, err = filepath.EvalSymlinks(b.dir); err != nil { // as the mount table spells it
		return err
	}
	// The tools get nothing that could lead them to a real account.
	b.env = []string{
		"HOME=" + b.dir, "LC_ALL=C", fmt.Sprint("SEED=", b.Seed), "NAMENODE=" + nameNode, "HDFS_DIR=" + b.hdfs.dir,
		"AWS_ACCESS_KEY_ID=bench", "AWS_SECRET_ACCESS_KEY=bench-secret", "AWS_REGION=us-east-1", "AWS_EC2_METADATA_DISABLED=true",
	}
	for _, name := range []string{"PATH", "TMPDIR", "JAVA_HOME", "HADOOP_CONF_DIR", "MOUNTFS_TEST_CLASSPATH", "MOUNTFS_TEST_S3A_CLASSPATH"} {
		b.env = append(b.env, name+"="+os.Getenv(name))
	}
	for _, g := range groups {
		for _, r := range g.rows {
			if slices.Contains(b.rows, r.name) || !r.optional && (b.rows == nil || slices.Contains(b.rows, g.name)) {
				if err := b.runRow(ctx, g, r); err != nil {
					return fmt.Errorf("%s: %w", r.name, err)
				}
			}
		}
	}
	return nil
}

// runRow lets the tools take turns, so that a slow spell of the machine hits them alike.
func (b *bench) runRow(ctx context.Context, g group, r row) error {
	names := slices.DeleteFunc(slices.Clone(g.tools), func(name string) bool {
		return !r.takes(name) || !installed(name) || b.tools != nil && !slices.Contains(b.tools, name)
	})
	if len(names) == 0 {
		return nil
	}
	c, err := b.newRace(ctx, r, b.limit*time.Duration(g.patience*max(r.patience, 1)))
	if err != nil {
		return err
	}
	var fresh results
	for round := range b.runs {
		for _, name := range names {
			if round > 0 && !fresh.contends(r.name, name) {
				continue
			}
			got, err := c.try(ctx, name)
			if err != nil {
				return err
			}
			fmt.Fprintln(b.progress, got)
			fresh = append(fresh, got)
			if name == ours && got.Outcome != finished {
				b.faults = append(b.faults, fmt.Errorf("%s on %s: %s", ours, r.name, got.Detail))
			}
		}
	}
	b.kept = b.kept.merge(fresh)
	return b.kept.save(b.results)
}
