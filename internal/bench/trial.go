package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mountfs/mountfs/internal/bench/slows3"
)

var (
	errLimit = errors.New("out of time")
	errSetUp = errors.New("out of time before the clock started")
	errWrong = errors.New("wrong result")
	errTool  = errors.New("the tool failed")
)

// A race is a row whose files are made and whose right result is known.
type race struct {
	*bench
	row
	limit       time.Duration
	files, want tree
	output      string
}

func (b *bench) newRace(ctx context.Context, r row, limit time.Duration) (*race, error) {
	c := &race{bench: b, row: r, limit: limit, files: r.given(b.Seed, b.Scale)}
	src, dst := diskStore(b.dir+"/src"), diskStore(b.dir+"/dst")
	if r.to == r.from {
		dst = src
	}
	env := slices.Concat(b.env, []string{"SRC=" + src.url(), "DST=" + dst.url()})
	err := dst.fill(nil)
	if err == nil && (r.script != "" || r.from == onDisk) {
		err = src.fill(c.files)
	}
	if err == nil && r.prepare != "" {
		if _, err = run(ctx, `cd "$SRC"; `+r.prepare, env); err == nil {
			c.files, err = src.load()
		}
	}
	c.want = c.files
	if err == nil && r.script != "" {
		if c.output, err = run(ctx, r.before+"\n"+r.script, env); err == nil {
			c.want, err = dst.load()
		}
	}
	if err == nil && r.from == onHDFS {
		err = b.hdfs.fill(c.files)
	}
	if need := c.want.size() * 9 / 8; r.to == onS3 && int64(len(b.spare)) < need {
		b.spare = slices.Repeat([]byte{1}, int(need)) // touched now, so that no tool waits for page faults
	}
	return c, err
}

// A trial is one run of a race by one tool.
type trial struct {
	*race
	tool    tool
	s3      s3Store
	stores  map[place]store
	env     []string
	daemons []daemon
}

// try runs the race with a tool. The error is the benchmark's own: what the tool does wrong is in the result.
func (c *race) try(ctx context.Context, name string) (result, error) {
	server, err := slows3.Start(slows3.Link{Latency: c.Latency, Rate: c.Rate * 1e6}, c.spare)
	if err != nil {
		return result{}, err
	}
	defer server.Close()
	t := &trial{race: c, tool: tools[name], s3: s3Store{server}}
	defer t.unmount(0)
	t.stores = map[place]store{onS3: t.s3, onHDFS: c.hdfs, onDisk: diskStore(c.dir + "/src")}
	if c.to == onDisk {
		t.stores[onDisk] = diskStore(c.dir + "/dst")
	}
	if c.to != "" {
		err = t.stores[c.to].fill(nil)
	}
	if err == nil && c.from == onS3 {
		err = t.s3.fill(c.files)
	}
	if err = errors.Join(err, diskStore(c.dir+"/cache").fill(nil)); err != nil {
		return result{}, err
	}
	r, err := t.measure(ctx, c.direct[name])
	r.Row, r.Tool, r.Setting = c.name, name, c.setting
	for cause, o := range map[error]outcome{errLimit: overLimit, errSetUp: notSetUp, errWrong: wrong, errTool: failed} {
		if errors.Is(err, cause) {
			r.Outcome, r.Seconds, r.Detail = o, c.limit.Seconds(), err.Error()
			return r, ctx.Err()
		}
	}
	return r, err
}

// measure times the direct command if there is one, and otherwise the row's script on a mount.
func (t *trial) measure(ctx context.Context, direct string) (r result, err error) {
	before, script := t.before, cmp.Or(direct, t.script)
	if t.rerun {
		before = direct
	}
	if before != "" {
		if err = t.connect(ctx, direct == ""); err == nil {
			_, _, err = t.perform(ctx, before, errSetUp)
		}
		if t.unmount(t.limit); err != nil {
			return r, err
		}
	}
	if err := t.connect(ctx, direct == ""); err != nil {
		return r, err
	}
	startUp, err := t.calm(ctx)
	if err != nil {
		return r, err
	}
	t.s3.Requests.Store(0)
	t.s3.Bytes.Store(0)
	p, took, err := t.perform(ctx, script, errLimit)
	if err != nil {
		return r, err
	}
	if t.to == "" || t.output != "" {
		if got := p.stdout.String(); got != t.output {
			return r, fmt.Errorf("%w: it printed %.200q, not %.200q", errWrong, got, t.output)
		}
	}
	r = result{Outcome: finished, Seconds: max(took-startUp, time.Millisecond).Seconds(), Requests: t.s3.Requests.Load(), Bytes: t.s3.Bytes.Load()}
	if direct != "" {
		r.Memory = p.peak
	}
	for _, d := range t.daemons {
		d.notePeak()
		r.Memory += d.peak
	}
	return r, nil
}

// calm gets the work that earlier steps have left out of the way, and returns the time that the tool takes to start.
func (t *trial) calm(ctx context.Context) (time.Duration, error) {
	runtime.GC()
	if err := t.flushDisk(); err != nil || t.tool.startUp == "" {
		return 0, err
	}
	began := time.Now()
	_, err := run(ctx, t.tool.startUp, t.env)
	return time.Since(began), err
}

func (t *trial) flushDisk() error {
	dir, err := os.Open(t.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return unix.Syncfs(int(dir.Fd()))
}

// perform runs a script, and returns the time until it had ended and the destination held the right files.
func (t *trial) perform(ctx context.Context, script string, late error) (*process, time.Duration, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, t.limit, late)
	defer cancel()
	began := time.Now()
	p := start(script, t.env)
	if err := p.wait(ctx); errors.Is(err, late) {
		return nil, 0, err
	} else if err != nil {
		return nil, 0, fmt.Errorf("%w: %w", errTool, err)
	}
	took := p.ended.Sub(began)
	if t.flush {
		if err := t.flushDisk(); err != nil {
			return nil, 0, err
		}
		took = time.Since(began)
	}
	stored, err := t.awaitStored(ctx)
	return p, max(took, stored.Sub(began)), err
}

// awaitStored checks the destination. If a daemon may still be writing to it, it waits, and returns when that was done.
func (t *trial) awaitStored(ctx context.Context) (since time.Time, err error) {
	dst := t.stores[t.to]
	if dst == nil {
		return since, nil
	}
	if len(t.daemons) == 0 || t.to == onDisk {
		if err := verify(dst, t.want); err != nil {
			return since, fmt.Errorf("%w: %w", errWrong, err)
		}
		return since, nil
	}
	for ; ; time.Sleep(pollInterval) {
		late := ctx.Err() != nil
		if at, ok := dst.settled(t.want); ok || late {
			if err = verify(dst, t.want); err == nil || errors.Is(err, errWrong) {
				return at, err
			} else if late {
				return at, fmt.Errorf("%w: %w", context.Cause(ctx), err)
			}
		}
	}
}

// connect sets the environment of the scripts. If they need mounts, it starts those, with empty caches.
func (t *trial) connect(ctx context.Context, mount bool) error {
	paths, commands := map[place]string{}, map[string]string{}
	for p, s := range t.stores {
		paths[p] = s.url()
	}
	env := slices.Concat(t.bench.env, []string{"ENDPOINT=" + t.s3.Endpoint})
	for p, command := range map[place]string{onS3: t.tool.s3, onHDFS: t.tool.hdfs} {
		if mount && (p == t.from || p == t.to) {
			paths[p] = filepath.Join(t.dir, "mnt", string(p))
			commands[paths[p]] = command
		}
	}
	if len(commands) == 2 && t.tool.both != "" {
		commands = map[string]string{filepath.Join(t.dir, "mnt"): t.tool.both}
	}
	t.env = slices.Concat(env, []string{"SRC=" + paths[t.from], "DST=" + paths[t.to], "CACHE=" + t.dir + "/cache"})
	for dir, command := range commands {
		cache := diskStore(filepath.Join(t.dir, "cache", filepath.Base(dir)))
		if err := errors.Join(cache.fill(nil), diskStore(dir).fill(nil)); err != nil {
			return err
		}
		d := daemon{start(command, slices.Concat(env, []string{"M=" + dir, "CACHE=" + cache.url()})), dir}
		t.daemons = append(t.daemons, d)
		if err := d.await(ctx); err != nil {
			return fmt.Errorf("%w: %w", errTool, err)
		}
	}
	return nil
}

func (t *trial) unmount(grace time.Duration) {
	for _, d := range t.daemons {
		d.stop(grace)
	}
	t.daemons = nil
}
