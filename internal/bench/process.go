package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/mountfs/mountfs/internal/control"
)

const (
	pollInterval = 10 * time.Millisecond
	// hangLimit is for the steps that are off the clock, and not the tool's own work.
	hangLimit = 2 * time.Minute
)

// A process is a bash script in a process group of its own.
type process struct {
	cmd            *exec.Cmd
	stdout, stderr bytes.Buffer
	done           chan struct{}
	err            error     // set before done is closed
	ended          time.Time // likewise
	peak           int64     // the most memory that notePeak has seen, in bytes
}

func start(script string, env []string) *process {
	p := &process{cmd: exec.Command("bash", "-e", "-o", "pipefail", "-c", script), done: make(chan struct{})}
	p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = env, &p.stdout, &p.stderr
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	p.cmd.WaitDelay = 10 * time.Second
	if p.err = p.cmd.Start(); p.err != nil {
		close(p.done)
		return p
	}
	go func() {
		if err := p.cmd.Wait(); err != nil {
			text := strings.TrimSpace(p.stderr.String())
			p.err = fmt.Errorf("%w: %q", err, text[max(len(text)-400, 0):])
		}
		p.ended = time.Now()
		close(p.done)
	}()
	return p
}

// wait waits for p to end. If ctx ends first, it kills p.
func (p *process) wait(ctx context.Context) error {
	for {
		select {
		case <-p.done:
			return p.err
		case <-ctx.Done():
			p.signal(syscall.SIGKILL) // it may linger until the daemon that it waits for is killed too
			return context.Cause(ctx)
		case <-time.After(pollInterval):
			p.notePeak()
		}
	}
}

func (p *process) running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

func (p *process) signal(sig syscall.Signal) {
	if p.running() {
		_ = syscall.Kill(-p.cmd.Process.Pid, sig) // it may just have ended
	}
}

// notePeak reads the peak of the resident set. That of wait(2) would include ours, which a child inherits.
// bash replaces itself with a script of one command, so the figure is the tool's.
func (p *process) notePeak() {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid)) // it may just have ended
	_, line, _ := strings.Cut(string(status), "VmHWM:")
	var peak int64
	if _, err := fmt.Sscan(line, &peak); err == nil {
		p.peak = max(p.peak, peak*kib)
	}
}

// run runs a script that is off the clock, and returns what it prints.
func run(ctx context.Context, script string, env []string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, hangLimit)
	defer cancel()
	p := start(script, env)
	if err := p.wait(ctx); err != nil {
		return "", err
	}
	return p.stdout.String(), nil
}

// A daemon serves a mount. Only child processes ever look into that.
type daemon struct {
	*process
	dir string
}

// await returns once the mount answers.
func (d daemon) await(ctx context.Context) error {
	for deadline := time.Now().Add(hangLimit); time.Now().Before(deadline) && ctx.Err() == nil; time.Sleep(pollInterval) {
		if !d.running() {
			return fmt.Errorf("the daemon ended: %w", d.err)
		}
		if table, err := control.ReadTable(); err == nil && table.Covering(d.dir).Dir == d.dir {
			_, err := run(ctx, `test -d "$M"`, d.cmd.Env)
			return err
		}
	}
	return fmt.Errorf("nothing was mounted at %s", d.dir)
}

// stop gives the daemon that long to finish its work, kills it, and removes the mount.
func (d daemon) stop(grace time.Duration) {
	if grace > 0 {
		d.signal(syscall.SIGTERM)
	}
	select {
	case <-d.done:
	case <-time.After(grace):
		d.signal(syscall.SIGKILL)
		<-d.done
	}
	_ = exec.Command("fusermount3", "-uzq", d.dir).Run() // the daemon may have unmounted
}
