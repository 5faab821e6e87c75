package main

import (
	"flag"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mountfs/mountfs/internal/testcluster"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "6") // these tests mostly wait; the command line still wins
	m.Run()
}

// rig is a mount point, and a bucket behind a proxy. Scripts find the bucket in $URL, and in $FLAGS the folders.
type rig struct {
	*testcluster.Mounted
	t      *testing.T
	bucket *testcluster.Bucket
	proxy  *testcluster.Proxy
}

func newRig(t *testing.T) *rig {
	t.Helper()
	t.Parallel()
	r := &rig{t: t, bucket: testcluster.NewBucket(t)}
	r.proxy = testcluster.NewProxy(t, r.bucket.Endpoint)
	r.Mounted = testcluster.NewMountPoint(t)
	r.Env = []string{
		"AWS_ENDPOINT_URL=" + r.proxy.URL, "URL=" + r.bucket.URL, "FLAGS=--state-dir " + r.State + " --cache-dir " + r.Cache,
	}
	t.Cleanup(func() {
		for _, pid := range r.processes() { // those that went into the background
			if p, err := os.FindProcess(pid); err == nil {
				_ = p.Kill()
			}
		}
	})
	return r
}

// mounted returns a rig with its bucket mounted, and the mount's rights checked.
func mounted(t *testing.T, flags ...string) *rig {
	t.Helper()
	r := newRig(t)
	r.Start(append(flags, r.bucket.URL)...)
	r.Sh("echo first > $M/first && mountfs flush $M")
	return r
}

// failWrites makes the store fail every change, but answer questions.
func (r *rig) failWrites() {
	r.proxy.Set(testcluster.Faults{Error: 1, Only: testcluster.Request.Changes})
}

func (r *rig) mend() { r.proxy.Set(testcluster.Faults{}) }

// processes returns the ids of the mountfs processes that this rig's commands started.
func (r *rig) processes() (pids []int) {
	all, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range all {
		program, _ := os.Readlink(dir + "/exe")
		environment, _ := os.ReadFile(dir + "/environ")
		if program == testcluster.Binary(r.t) && strings.Contains("\x00"+string(environment), "\x00M="+r.Dir+"\x00") {
			var pid int
			_, _ = fmt.Sscanf(dir, "/proc/%d", &pid)
			pids = append(pids, pid)
		}
	}
	return pids
}

func (r *rig) wantStored(key, want string) {
	r.t.Helper()
	if got := string(r.bucket.Get(key)); got != want {
		r.t.Errorf("the bucket's %s holds %q, want %q", key, got, want)
	}
}

func (r *rig) wantNothingLeft() {
	r.t.Helper()
	if r.IsMounted() {
		r.t.Error("a mount is left")
	}
	r.eventually("the daemon ends", func() bool { return len(r.processes()) == 0 })
}

func (r *rig) eventually(what string, holds func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// isolated returns a script that runs another as root in a mount namespace of its own. It first lets go of its
// copies of other tests' mounts, which would keep their daemons alive.
func (r *rig) isolated(script string) string {
	r.t.Helper()
	unshare := "unshare --mount"
	if os.Geteuid() != 0 {
		if unshare += " --map-root-user"; r.Try(unshare+" true").Code != 0 {
			r.t.Skip("this needs root, or user namespaces")
		}
	}
	r.Env = append(r.Env, "SCRIPT=umount --all --lazy --no-canonicalize --types fuse.mountfs 2>/dev/null || true\n"+script)
	return unshare + ` bash -e -o pipefail -c "$SCRIPT"`
}

// want checks a command's exit status, and that its output holds each of the texts.
func want(t *testing.T, r testcluster.Result, code int, texts ...string) {
	t.Helper()
	if r.Code != code {
		t.Errorf("exit status %d, want %d\n%s%s", r.Code, code, r.Stdout, r.Stderr)
	}
	wantIn(t, r.Stdout+r.Stderr, texts...)
}

func wantIn(t *testing.T, output string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(output, text) {
			t.Errorf("no %q in:\n%s", text, output)
		}
	}
}

// listen takes a port on loopback, on which nobody ever answers.
func listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener
}

// serveEach returns the address of a server that hands each connection to serve, and then hangs up.
func serveEach(t *testing.T, serve func(net.Conn)) string {
	listener := listen(t)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return listener.Addr().String()
}
