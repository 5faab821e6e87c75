package faults

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/mountfs/mountfs/internal/testcluster"
)

func TestATreeIsCopiedRightThroughErrorsCutsAndLostReplies(t *testing.T) {
	r, proxy := onS3(t)
	want := r.localTree(scaled(40, 1000), 200_000)
	want["tree/big"] = r.local("tree/big", scaled(20, 100)*mib)
	faults := testcluster.Faults{Seed: 1, Error: 0.1, Cut: 0.1, Lost: 0.1}
	proxy.Set(faults)
	r.mount()
	r.Sh(`cp -r tree $M/first; mountfs flush $M; mv $M/first $M/tree; mountfs flush $M`)
	want["tree/d0/e0/f0"] = r.local("tree/d0/e0/f0", 1000)
	r.Sh(`cp -r tree/d0 $M/tree; mountfs unmount $M; rm -r cache`)
	r.Wait()
	r.wantTree(want)

	faults.SlowDown, faults.Reset = 0.05, 0.05
	proxy.Set(faults)
	r.Remount()
	r.Sh(`diff -r tree $M/tree; rm -r $M/tree; mountfs flush $M`)
	if left := r.names(); left != nil {
		t.Errorf("the store still has %q", left)
	}
}

func TestQueuedWritesOutlastAnOutage(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		r.Limit = 10 * time.Minute
		data := r.local("f", mib)
		r.mount()
		r.Sh(`mkdir $M/d; mountfs flush $M; ls $M/d`)
		p := r.program()
		p.do(`f = open("d/f", O_WRONLY|O_CREAT); log = open("d/log", O_WRONLY|O_CREAT)`)
		r.outage(true)
		p.do(`write(f, read(open("../f", O_RDONLY), 1 << 20)); close(f); write(log, b"line"); close(dup(log))`)
		r.fails(`mountfs flush --timeout 1s $M`, "not stored", "d/f")
		r.fails(`mountfs unmount --timeout 1s $M`, "not stored", "d/f")
		if s := r.Status(); s.PendingOps == 0 || s.PendingBytes < mib && s.StoredBytes == 0 {
			t.Errorf("status shows %d changes and %d bytes", s.PendingOps, s.PendingBytes)
		}
		if full() {
			p.gets("EIO", `fsync(log)`)
			r.fails(`mountfs flush $M`, "not stored")
			r.fails(`umount $M`, "busy")
		}
		p.end()
		r.outage(false)
		eventually(t, "the queue drains with nobody's help", func() bool { return r.Status().PendingOps == 0 })
		r.wantTree(map[string][]byte{"d/f": data, "d/log": []byte("line")})
	})
}

func TestAFailedListingIsAnError(t *testing.T) {
	r, proxy := onS3(t)
	for i := range 10 {
		r.put(fmt.Sprint("d/f", i), nil)
	}
	r.mount("--ttl", "0s")
	proxy.Set(testcluster.Faults{
		Only: func(q testcluster.Request) bool { return q.Op == "ListObjects" && q.Key == "d/" },
		Intercept: func(w http.ResponseWriter, req *http.Request, q testcluster.Request, server http.Handler) {
			if q.Query.Has("continuation-token") || q.Query.Has("start-after") {
				testcluster.Fail(w, req, http.StatusForbidden, "AccessDenied")
				return
			}
			q.Query.Set("max-keys", "3")
			req.URL.RawQuery = q.Query.Encode()
			r.signAgain(req)
			server.ServeHTTP(w, req)
		},
	})
	r.fails(`ls $M/d`, "Permission denied")
	r.fails(`mv $M/d $M/e`)
	proxy.Set(testcluster.Faults{})
	r.prints(`mountfs flush $M; ls $M/d | wc -l`, "10")
}

func TestAStalledReadGoesOnOrFails(t *testing.T) {
	r, proxy := onS3(t)
	r.put("f", r.local("f", 3*mib))
	r.mount()
	r.Sh(`ls -l $M`)
	proxy.Forget()
	proxy.Set(testcluster.Faults{Stall: 1, Only: func(q testcluster.Request) bool { return q.Op == "GetObject" && proxy.Count("GetObject") == 1 }})
	r.Sh(`cmp f $M/f`)
	if full() {
		r.put("g", noise(1, 3*mib))
		proxy.Set(testcluster.Faults{Error: 1, Only: func(q testcluster.Request) bool { return q.Op == "GetObject" }})
		r.Limit = 10 * time.Minute
		r.fails(`sleep 5; cat $M/g > /dev/null`, "Input/output error")
	}
}

// waitsOnTheMount reports whether a process sleeps in the kernel, and not on its input.
func (p *program) waitsOnTheMount() bool {
	where, _ := os.ReadFile(fmt.Sprintf("/proc/%d/wchan", p.cmd.Process.Pid))
	return strings.Contains(string(where), "request") || strings.Contains(string(where), "folio") || strings.Contains(string(where), "page")
}

func TestEveryCallerCanBeKilled(t *testing.T) {
	r, proxy := onS3(t)
	calls := map[string]string{
		"stat":       `stat("unseen/f")`,
		"list":       `listdir("list")`,
		"open":       `open("open/small", O_RDONLY)`,
		"read":       `read(open("read/big", O_RDONLY), 1 << 20)`,
		"fault":      `mmap.mmap(open("fault/big", O_RDONLY), 0, prot=mmap.PROT_READ)[0]`,
		"patch":      `write(open("patch/small", O_WRONLY), b"x")`,
		"create":     `open("create/new", O_WRONLY|O_CREAT)`,
		"rename":     `rename("rename/sub", "rename/new")`,
		"fsync":      `f = open("fsync/new", O_WRONLY|O_CREAT); write(f, b"kept"); fsync(f)`,
		"fsync-tree": `mkdir("fsync-tree/new"); fsync(open("fsync-tree", O_RDONLY))`,
	}
	for name := range calls {
		r.put(name+"/small", []byte("small"))
	}
	r.put("read/big", noise(1, 2*mib))
	r.put("fault/big", noise(1, 2*mib))
	r.put("rename/sub/f", nil)
	r.put("unseen/f", nil)
	r.mount("--ttl", "1h")
	r.Sh(`cd $M; ls -l open read fault patch create rename fsync fsync-tree; ls -d list; touch {patch,rename,fsync,fsync-tree}/x; rm rename/x; mountfs flush .`)
	proxy.Set(testcluster.Faults{Intercept: func(_ http.ResponseWriter, req *http.Request, _ testcluster.Request, _ http.Handler) {
		_, _ = io.Copy(io.Discard, req.Body)
		<-req.Context().Done()
	}})
	p := map[string]*program{}
	for name := range calls {
		p[name] = r.program()
	}
	for name, call := range calls {
		p[name].start(call)
		eventually(t, name+" waits for the store", p[name].waitsOnTheMount)
		r.Sh(`stat $M/read/small; mountfs status --json $M`) // other calls go on
		check(t, p[name].cmd.Process.Signal(syscall.SIGKILL))
		within(t, 20*time.Second, name+" has died", func() bool {
			state, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p[name].cmd.Process.Pid))
			return strings.Contains(string(state), ") Z ")
		})
	}
	r.Kill()
	proxy.Set(testcluster.Faults{})
	r.Remount()
	r.Flush()
	r.wantText("fsync/new", "kept")
}

func TestHarmlessSignalsInterruptNothing(t *testing.T) {
	r, proxy := onS3(t)
	r.put("d/f", noise(1, 2*mib))
	r.mount("--write-through", "--ttl", "0s")
	proxy.Set(testcluster.Faults{Latency: 30 * time.Millisecond})
	// Unlike Python, Perl repeats no call that is interrupted.
	r.prints(`cd $M; perl -MTime::HiRes=ualarm -MIO::Handle -e '
		$SIG{ALRM} = sub { $signals++ }; ualarm(2000, 2000);
		opendir(D, "d") && readdir(D) or die "list: $!";
		open(F, "<", "d/f") && sysread(F, $data, 2 << 20) == 2 << 20 or die "read: $!";
		mkdir("e") or die "mkdir: $!";
		open(G, ">", "e/g") && syswrite(G, $data) && G->sync && syswrite(G, "!") && close(G) or die "write: $!";
		rename("e", "moved") && unlink("d/f") or die "names: $!";
		ualarm(0); print $signals > 0'`, "1")
	r.wantTree(map[string][]byte{"moved/g": append(noise(1, 2*mib), '!')})
}

func TestAnUploadThatIsDamagedOnItsWayIsSentAgain(t *testing.T) {
	r, proxy := onS3(t)
	want := map[string][]byte{"small": r.local("small", 1000), "big": r.local("big", 20*mib)}
	var damaged sync.Map
	proxy.Set(testcluster.Faults{Intercept: func(w http.ResponseWriter, req *http.Request, q testcluster.Request, server http.Handler) {
		if q.Size >= 1000 && req.Method == http.MethodPut {
			body, _ := io.ReadAll(req.Body) // the server refuses one that is cut short
			if _, again := damaged.LoadOrStore(req.URL.String(), true); !again && len(body) > 0 {
				body[len(body)/2]++
			}
			req.Body = io.NopCloser(bytes.NewReader(body))
		}
		server.ServeHTTP(w, req)
	}})
	r.mount()
	r.Sh(`cp small big $M; mountfs flush $M`)
	r.wantTree(want)
}

func TestARequestThatLandsLateUndoesNothing(t *testing.T) {
	r, proxy := onS3(t)
	r.put("rewritten", []byte("old"))
	r.mount()
	var late sync.Map // by key: sends the first write, which its client has given up, and returns the status
	proxy.Set(testcluster.Faults{
		Only: func(q testcluster.Request) bool {
			_, held := late.Load(q.Key)
			return q.Op == "PutObject" && q.Size > 0 && !held
		},
		Intercept: func(_ http.ResponseWriter, req *http.Request, q testcluster.Request, server http.Handler) {
			body, _ := io.ReadAll(req.Body) // the server refuses one that is cut short
			held := req.Clone(t.Context())
			held.Body = io.NopCloser(bytes.NewReader(body))
			late.Store(q.Key, func() int {
				reply := httptest.NewRecorder()
				server.ServeHTTP(reply, held)
				return reply.Code
			})
			panic(http.ErrAbortHandler)
		},
	})
	r.Sh(`for text in first second; do printf $text | tee $M/new > $M/rewritten; mountfs flush $M; done`)
	for _, key := range []string{"new", "rewritten"} {
		send, _ := late.Load(key)
		if status := send.(func() int)(); status != http.StatusPreconditionFailed {
			t.Errorf("the late write of %s got %d", key, status)
		}
		r.wantText(key, "second")
	}
}
