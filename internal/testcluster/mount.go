package testcluster

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/mountfs/mountfs/internal/control"
)

// hangLimit ends a test whose command or daemon hangs.
const hangLimit = 3 * time.Minute

// The binary lies in TMPDIR, which scripts/test removes.
var buildBinary = sync.OnceValues(func() (string, error) {
	if given := os.Getenv("MOUNTFS_TEST_BINARY"); given != "" {
		return filepath.Abs(given)
	}
	dir, err := os.MkdirTemp("", "mountfs-bin")
	if err != nil {
		return "", err
	}
	build := exec.Command("go", "build", "-buildvcs=false", "-o", dir, "github.com/mountfs/mountfs/cmd/mountfs")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build mountfs: %w\n%s", err, out)
	}
	return filepath.Join(dir, "mountfs"), os.Chmod(dir, 0o755)
})

// Binary returns the mountfs program, built once for each test binary, or the one that MOUNTFS_TEST_BINARY names.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := buildBinary()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Mounted is a mount point with folders of its own, and the daemon that serves it.
type Mounted struct {
	Dir, State, Cache string
	// Env is added to the environment of the daemon and of every command.
	Env []string
	// Limit is how long a command may run, if not three minutes.
	Limit time.Duration

	t      testing.TB
	args   []string
	log    string
	daemon *exec.Cmd
	ended  chan struct{}
}

// Mount runs `mountfs mount` with these URLs and flags on a new mount point, and returns once that works.
func Mount(t testing.TB, args ...string) *Mounted {
	t.Helper()
	m := NewMountPoint(t)
	m.Start(args...)
	return m
}

// NewMountPoint returns an empty mount point that other users can reach. At the end of the test its daemon is
// killed and its mount removed, and if the test failed the daemon's log is shown.
func NewMountPoint(t testing.TB) *Mounted {
	t.Helper()
	root, err := os.MkdirTemp("", "mount")
	if err == nil {
		root, err = filepath.EvalSymlinks(root)
	}
	m := &Mounted{t: t, Dir: root + "/mnt", State: root + "/state", Cache: root + "/cache", log: root + "/log"}
	if err != nil || os.Chmod(root, 0o755) != nil || os.Mkdir(m.Dir, 0o755) != nil {
		t.Fatalf("cannot make a mount point in %s: %v", root, err)
	}
	t.Cleanup(func() {
		m.Kill()
		_ = exec.Command("fusermount3", "-uzq", m.Dir).Run() // there may be no mount
		if t.Failed() {
			t.Logf("the daemon's log:\n%s", m.Log())
		}
		if m.IsMounted() {
			t.Errorf("%s is still mounted", m.Dir)
		} else if err := os.RemoveAll(root); err != nil {
			t.Error(err)
		}
	})
	return m
}

// Args returns the arguments of a `mountfs mount` of these URLs and flags at m.
func (m *Mounted) Args(args ...string) []string {
	return slices.Concat([]string{"mount", "--state-dir", m.State, "--cache-dir", m.Cache}, args, []string{m.Dir})
}

// Start runs a daemon in the foreground, and waits for it to say that it is ready, as systemd does.
func (m *Mounted) Start(args ...string) {
	m.t.Helper()
	notices, err := net.ListenPacket("unixgram", "@mountfs-test-"+rand.Text())
	m.check(err)
	defer notices.Close()
	log, err := os.OpenFile(m.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	m.check(err)
	defer log.Close()
	daemon, ended := exec.Command(Binary(m.t), append(m.Args(args...), "--foreground")...), make(chan struct{})
	daemon.Env = append(m.environment(), "NOTIFY_SOCKET="+notices.LocalAddr().String())
	daemon.Stdout, daemon.Stderr = log, log
	m.check(daemon.Start())
	m.args, m.daemon, m.ended = args, daemon, ended
	go func() {
		_ = daemon.Wait() // Wait reports the status
		close(ended)
		notices.Close()
	}()
	_ = notices.SetReadDeadline(time.Now().Add(hangLimit)) // it fails only if the daemon has ended, as the read then does
	if _, _, err := notices.ReadFrom(make([]byte, 64)); err != nil {
		m.t.Fatalf("the mount did not come up: %v", err)
	}
}

// Remount runs the last Start again.
func (m *Mounted) Remount() {
	m.t.Helper()
	m.Start(m.args...)
}

// PID returns the process id of the daemon that Start ran.
func (m *Mounted) PID() int { return m.daemon.Process.Pid }

// Kill sends the daemon SIGKILL and waits for it. The dead mount stays.
func (m *Mounted) Kill() {
	if m.daemon != nil {
		_ = m.daemon.Process.Kill() // it may have ended
		m.Wait()
	}
}

// Signal sends the daemon a signal.
func (m *Mounted) Signal(sig syscall.Signal) {
	m.t.Helper()
	m.check(m.daemon.Process.Signal(sig))
}

// Wait waits for the daemon to end, and returns its exit status.
func (m *Mounted) Wait() int {
	m.t.Helper()
	select {
	case <-m.ended:
	case <-time.After(hangLimit):
		m.t.Fatal("the daemon does not end")
	}
	return m.daemon.ProcessState.ExitCode()
}

// Log returns what the daemons that Start ran have printed.
func (m *Mounted) Log() string {
	text, _ := os.ReadFile(m.log) // there is none before Start
	return string(text)
}

// IsMounted reports whether the mount table has a mount, live or dead, at m.Dir.
func (m *Mounted) IsMounted() bool {
	m.t.Helper()
	table, err := control.ReadTable()
	m.check(err)
	return table.Covering(m.Dir).Dir == m.Dir
}

// Run runs mountfs with these arguments.
func (m *Mounted) Run(args ...string) Result {
	m.t.Helper()
	return m.run(Binary(m.t), args...)
}

// Try runs a bash script, with errexit and pipefail set, in the folder that holds the mount point. It finds that
// in $M, and mountfs on its PATH.
func (m *Mounted) Try(script string) Result {
	m.t.Helper()
	return m.run("bash", "-e", "-o", "pipefail", "-c", script)
}

// Sh is Try for a script that must succeed. It returns the script's output.
func (m *Mounted) Sh(script string) string {
	m.t.Helper()
	return m.must(script, m.Try(script))
}

// Flush runs `mountfs flush`, which must succeed.
func (m *Mounted) Flush() {
	m.t.Helper()
	m.must("flush", m.Run("flush", m.Dir))
}

// Unmount runs `mountfs unmount`, which must succeed.
func (m *Mounted) Unmount() {
	m.t.Helper()
	m.must("unmount", m.Run("unmount", m.Dir))
}

// Status returns what `mountfs status --json` prints.
func (m *Mounted) Status() (s control.Status) {
	m.t.Helper()
	m.check(json.Unmarshal([]byte(m.must("status", m.Run("status", "--json", m.Dir))), &s))
	return s
}

func (m *Mounted) environment() []string {
	path := filepath.Dir(Binary(m.t)) + ":" + os.Getenv("PATH")
	return slices.Concat(os.Environ(), []string{"M=" + m.Dir, "PATH=" + path, "LC_ALL=C.UTF-8"}, m.Env)
}

func (m *Mounted) run(program string, args ...string) Result {
	m.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(m.Limit, hangLimit))
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = filepath.Dir(m.Dir), m.environment(), &stdout, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.WaitDelay = 5 * time.Second
	cmd.Cancel = func() error {
		if m.daemon != nil {
			_ = m.daemon.Process.Kill() // or a process that waits for the mount would outlive its own SIGKILL
		}
		return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
	}
	var exit *exec.ExitError
	if err := cmd.Run(); ctx.Err() != nil || err != nil && !errors.As(err, &exit) {
		m.t.Fatalf("%v: %v\n%s%s", cmd.Args, errors.Join(ctx.Err(), err), &stdout, &stderr)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

func (m *Mounted) must(what string, r Result) string {
	m.t.Helper()
	if r.Code != 0 {
		m.t.Fatalf("%s: exit status %d\n%s%s", what, r.Code, r.Stdout, r.Stderr)
	}
	return r.Stdout
}

func (m *Mounted) check(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}
