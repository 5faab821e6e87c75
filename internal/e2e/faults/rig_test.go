package faults

import (
	"bufio"
	"bytes"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mountfs/mountfs/internal/testcluster"
)

const mib = 1 << 20

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // most of the time goes into waiting; the command line still has the last word
	m.Run()
}

func full() bool { return os.Getenv("MOUNTFS_TEST_FULL") != "" }

func scaled(small, large int) int {
	if full() {
		return large
	}
	return small
}

func needRoot(t *testing.T, to string) {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("only root can " + to)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually waits for a state that must come. Its limit only ends a test that has failed.
func eventually(t *testing.T, what string, reached func() bool) {
	t.Helper()
	within(t, 90*time.Second, what, reached)
}

func within(t *testing.T, limit time.Duration, what string, reached func() bool) {
	t.Helper()
	for start := time.Now(); !reached(); time.Sleep(min(20*time.Millisecond+time.Since(start)/10, time.Second)) {
		if time.Since(start) > limit {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}

func noise(seed uint64, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(data) // it never fails
	return data
}

// rig is a mount point and a store.
type rig struct {
	*testcluster.Mounted
	store
	t *testing.T
}

func newRig(t *testing.T, s store) *rig { return &rig{testcluster.NewMountPoint(t), s, t} }

// onS3 makes the test a parallel one, and returns a rig that is not mounted yet.
func onS3(t *testing.T) (*rig, *testcluster.Proxy) {
	t.Parallel()
	b := newBucket(t)
	return newRig(t, b), b.proxy
}

// onBoth runs a test on each server.
func onBoth(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	t.Run("s3", func(t *testing.T) {
		r, _ := onS3(t)
		test(t, r)
	})
	t.Run("hdfs", func(t *testing.T) {
		t.Parallel()
		test(t, newRig(t, newHDFSDir(t)))
	})
}

func (r *rig) mount(flags ...string) {
	r.t.Helper()
	r.Start(append(r.args(), flags...)...)
}

// beside returns the path of name in the folder in which scripts run.
func (r *rig) beside(name string) string { return filepath.Join(filepath.Dir(r.Dir), name) }

// local makes a file of random bytes for scripts to use.
func (r *rig) local(name string, size int) []byte {
	r.t.Helper()
	data := noise(uint64(size)+uint64(name[len(name)-1]), size)
	check(r.t, os.MkdirAll(filepath.Dir(r.beside(name)), 0o755))
	check(r.t, os.WriteFile(r.beside(name), data, 0o644))
	return data
}

// localTree makes the folder "tree", and returns its files.
func (r *rig) localTree(count, largest int) map[string][]byte {
	files := map[string][]byte{}
	for i := range count {
		name := fmt.Sprintf("tree/d%d/e%d/f%d", i%3, i%2, i)
		files[name] = r.local(name, largest*i/(count-1))
	}
	return files
}

// files returns the names of the store's files.
func (r *rig) files() []string {
	return slices.DeleteFunc(r.names(), func(name string) bool { return strings.HasSuffix(name, "/") })
}

func (r *rig) has(name string) bool { return slices.Contains(r.names(), name) }

func (r *rig) wantStored(name string, want []byte) {
	r.t.Helper()
	if got := r.get(name); !bytes.Equal(got, want) {
		r.t.Fatalf("the store's %s has %d bytes, %.40q; want %d, %.40q", name, len(got), got, len(want), want)
	}
}

func (r *rig) wantText(name, want string) {
	r.t.Helper()
	r.wantStored(name, []byte(want))
}

// wantFiles checks that the store has these files and no others.
func (r *rig) wantFiles(want ...string) {
	r.t.Helper()
	if got := r.files(); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		r.t.Fatalf("the store has %q, want %q", got, want)
	}
}

func (r *rig) wantTree(want map[string][]byte) {
	r.t.Helper()
	var names []string
	for name := range want {
		names = append(names, name)
	}
	r.wantFiles(names...)
	for name, data := range want {
		r.wantStored(name, data)
	}
}

func (r *rig) wantNoUploads() {
	r.t.Helper()
	if left := r.uploads(); len(left) > 0 {
		r.t.Fatalf("unfinished uploads are left: %q", left)
	}
}

// prints runs a script that must succeed with this output.
func (r *rig) prints(script, want string) {
	r.t.Helper()
	if got := strings.TrimSpace(r.Sh(script)); got != want {
		r.t.Fatalf("%s printed %q, want %q", script, got, want)
	}
}

// fails runs a script that must fail and say these things, and returns all that it said.
func (r *rig) fails(script string, says ...string) string {
	r.t.Helper()
	result := r.Try(script)
	if result.Code == 0 {
		r.t.Fatalf("%s succeeded:\n%s%s", script, result.Stdout, result.Stderr)
	}
	r.wantSaid(script, result.Stdout+result.Stderr, says...)
	return result.Stdout + result.Stderr
}

func (r *rig) wantSaid(who, text string, says ...string) {
	r.t.Helper()
	for _, words := range says {
		if !strings.Contains(text, words) {
			r.t.Fatalf("%s did not say %q:\n%s", who, words, text)
		}
	}
}

func (r *rig) awaitRefusal() {
	r.t.Helper()
	eventually(r.t, "the store refuses a change", func() bool { return r.Status().FailedOps > 0 })
}

// program is a Python process that works in the mount. It holds files open for a test, which cannot do so itself:
// each child that a test starts closes a copy of every descriptor, and the mount would see that close.
type program struct {
	t   *testing.T
	cmd *exec.Cmd
	in  io.WriteCloser
	out *bufio.Scanner
}

const interpreter = `
import errno, mmap, os, signal, sys, time
from os import *
chdir(sys.argv[1])
for line in sys.stdin:
    try:
        exec(eval(line))
        print("ok", flush=True)
    except OSError as e:
        print(errno.errorcode[e.errno], flush=True)
`

func (r *rig) program() *program {
	r.t.Helper()
	cmd := exec.Command("python3", "-IS", "-c", interpreter, r.Dir)
	cmd.Stderr = r.t.Output()
	in, err := cmd.StdinPipe()
	check(r.t, err)
	out, err := cmd.StdoutPipe()
	check(r.t, err)
	check(r.t, cmd.Start())
	p := &program{r.t, cmd, in, bufio.NewScanner(out)}
	r.t.Cleanup(func() {
		r.Kill() // or a call that it has not answered would outlast the signal
		p.kill()
	})
	p.do("")
	return p
}

// try runs code, and returns "ok" or the name of the errno that it raised.
func (p *program) try(code string) string {
	p.t.Helper()
	p.start(code)
	return p.result()
}

func (p *program) start(code string) { fmt.Fprintf(p.in, "%q\n", code) }

func (p *program) result() string {
	p.t.Helper()
	if !p.out.Scan() {
		p.t.Fatal("the program has ended")
	}
	return p.out.Text()
}

func (p *program) do(code string) {
	p.t.Helper()
	p.gets("ok", code)
}

func (p *program) gets(want, code string) {
	p.t.Helper()
	if got := p.try(code); got != want {
		p.t.Fatalf("%s: %s, want %s", code, got, want)
	}
}

// end lets the program exit, which closes its files.
func (p *program) end() {
	p.t.Helper()
	p.in.Close()
	check(p.t, p.cmd.Wait())
}

func (p *program) kill() {
	_ = p.cmd.Process.Kill() // it may have ended
	_ = p.cmd.Wait()
}
