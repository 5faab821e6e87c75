package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mountfs/mountfs/internal/testcluster"
)

func TestFlushAndUnmountNameWhatIsNotStored(t *testing.T) {
	r := mounted(t)
	r.Sh("mkdir $M/calm $M/busy; mountfs flush $M; ln -s $M/busy link")
	r.failWrites()
	r.Sh(`echo queued > $M/busy/$'\e[2J'; mountfs flush $M/calm`)
	named := `not stored: "` + r.Dir + `/busy/\x1b[2J"`
	want(t, r.Run("flush", "link", "--timeout", "200ms"), 1, named, "1 change not stored (timed out after 200ms)")
	want(t, r.Run("unmount", r.Dir, "--timeout", "0.2"), 1, named, "the daemon keeps trying")
	if s := r.Status(); s.PendingOps != 1 || s.PendingBytes != 7 || s.Stores[0].Errors == 0 {
		t.Errorf("status is %+v", s)
	}
	want(t, r.Run("status", r.Dir), 0, r.Dir+": 1 change not stored yet", "1 change, 7 B")
	r.mend()
	r.Unmount()
	r.wantStored("busy/\x1b[2J", "queued\n")
	if code := r.Wait(); code != 0 {
		t.Errorf("the daemon's exit status is %d", code)
	}
}

func TestFlushCatchesUpWithEmptyFiles(t *testing.T) {
	r := mounted(t)
	for i := range 5 {
		r.Sh(fmt.Sprintf("touch $M/empty%d; mountfs flush $M", i))
		r.wantStored(fmt.Sprint("empty", i), "")
	}
}

func TestPathsThatAreNoMounts(t *testing.T) {
	r := mounted(t)
	want(t, r.Run("flush", "cache"), 1, "is in no mountfs mount, and is no state folder")
	want(t, r.Run("status", "absent"), 1, "is in no mountfs mount")
	want(t, r.Run("unmount", "state"), 1, "is not a mountfs mount")
	want(t, r.Run("unmount", "mnt/first"), 1, "did you mean "+r.Dir+"?")
	want(t, r.Run("warm", "mnt/absent"), 1, "no such file")
}

func TestOpenFilesAreNamedAndKeepTheMountBusy(t *testing.T) {
	r := mounted(t)
	want(t, r.Try(`mkfifo in; dd if=in of=$M/open bs=4 status=none & exec 3>in; printf data >&3
		until mountfs status $M | grep -q '4 B unsaved'; do sleep 0.02; done
		mountfs flush $M; ! mountfs unmount $M; exec 3>&-; wait; mountfs unmount $M`),
		0, "still open: "+r.Dir+"/open (4 B unsaved)", "is busy")
	r.wantStored("open", "data")
}

func TestAConflictFailsOneFlush(t *testing.T) {
	r := mounted(t)
	r.failWrites()
	r.Sh("echo ours > $M/first")
	r.bucket.Put("first", []byte("theirs"))
	r.mend()
	r.eventually("there is a conflict", func() bool { return r.Status().ConflictCount == 1 })
	var fields map[string]any
	if err := json.Unmarshal([]byte(r.Sh("mountfs status $M --json")), &fields); err != nil ||
		fields["conflicts"] != 1.0 || fields["failed_ops"] != 0.0 || fields["pending_ops"] == nil || fields["pending_bytes"] == nil ||
		fields["failed"] == nil || fields["open_files"] == nil {
		t.Errorf("status is %v, %v", fields, err)
	}
	saved := r.Status().Conflicts[0].SavedAs
	want(t, r.Run("flush", r.Dir), 1, "conflict: "+r.Dir+"/first", saved)
	r.Flush()
	r.wantStored("first", "theirs")
	r.wantStored(saved, "ours\n")
}

func (r *rig) refusals() (n int) {
	for _, c := range r.Status().Failed {
		if c.Refused {
			n++
		}
	}
	return n
}

// refused returns a mount whose store has refused the files out/keep and out/drop.
func refused(t *testing.T) *rig {
	r := mounted(t)
	r.Sh("mkdir $M/out; mountfs flush $M")
	r.failWrites()
	r.Sh("echo keep > $M/out/keep; echo drop > $M/out/drop")
	r.proxy.Set(testcluster.Faults{Refuse: []string{"out/"}})
	r.eventually("both are refused", func() bool { return r.refusals() == 2 })
	return r
}

func TestQueueCommands(t *testing.T) {
	r := refused(t)
	want(t, r.Run("status", r.Dir), 0, "2 changes not stored yet; 2 FAILED", r.Dir+"/out/keep", "AccessDenied", "mountfs queue retry|export|discard")
	want(t, r.Run("queue", "retry", r.Dir), 1, "not stored: "+r.Dir+"/out/keep", "AccessDenied")
	want(t, r.Try("mountfs queue export $M/out rescued; cat rescued/out/*"), 0, "drop\nkeep\n")
	want(t, r.Try("echo mine > rescued/out/drop; ! mountfs queue export $M/out/drop rescued; cat rescued/out/drop"), 0, "file exists", "mine")
	want(t, r.Run("queue", "discard", "mnt/first"), 1, "has been refused")
	want(t, r.Try("mountfs queue discard $M/out/drop; test ! -e $M/out/drop"), 0, "discarded: "+r.Dir+"/out/drop")
	r.mend()
	r.Sh("mountfs queue retry $M")
	if keys := strings.Join(r.bucket.Keys("out/"), " "); keys != "out/ out/keep" {
		t.Errorf("the bucket holds %s", keys)
	}
}

func TestQueueCommandsWithoutAMount(t *testing.T) {
	r := refused(t)
	r.Kill()
	want(t, r.Run("unmount", r.Dir), 1, "its daemon had died")
	r.wantNothingLeft()
	want(t, r.Try("mountfs queue export state rescued; cat rescued/out/*"), 0, "drop\nkeep\n")
	const lockedOut = "export AWS_SECRET_ACCESS_KEY=revoked; "
	want(t, r.Try(lockedOut+"mountfs queue export state again; cat again/out/*"), 0, "without the store", "drop\nkeep\n")
	want(t, r.Try(lockedOut+"mountfs queue discard state"), 1, "rejects the credentials")
	want(t, r.Try("mountfs queue discard state; mountfs flush state"), 0, "discarded: "+r.Dir+"/out/keep")
}

func TestARescueLeavesTheQueueAsItWas(t *testing.T) {
	r := mounted(t)
	r.Sh("echo x > $M/x; mountfs flush $M; rm $M/x; mountfs flush $M") // the right to delete is checked once
	r.failWrites()
	r.Sh("mkdir $M/dir; echo new > $M/dir/new; mv $M/first $M/moved")
	r.Kill()
	want(t, r.Try("AWS_SECRET_ACCESS_KEY=revoked mountfs queue export state rescued || true; cat rescued/dir/new"), 0, "new\n")
	r.mend()
	r.Sh("mountfs flush state")
	r.wantStored("dir/new", "new\n")
	r.wantStored("moved", "first\n")
}

func TestAnotherUserOfASharedMount(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("this needs root")
	}
	const guest = "setpriv --reuid 65534 --regid 65534 --clear-groups "
	r := mounted(t, "--allow-other")
	r.Sh("echo private > $M/private; chmod 600 $M/private; mountfs flush $M")
	want(t, r.Try(guest+"mountfs warm $M/first"), 0, "Loaded 1 file, 6 B")
	want(t, r.Try(guest+"mountfs warm $M/private"), 1, "permission denied")
	r.failWrites()
	r.Sh("echo queued > $M/secret-plan")
	r.proxy.Set(testcluster.Faults{Refuse: []string{"secret"}})
	r.eventually("it is refused", func() bool { return r.refusals() == 1 })
	for command, code := range map[string]int{"flush $M": 1, "status $M --json": 0, "queue discard $M": 1, "queue export $M /tmp": 1, "unmount $M": 1} {
		result := r.Try(guest + "mountfs " + command)
		if want(t, result, code); strings.Contains(result.Stdout+result.Stderr, "secret-plan") {
			t.Errorf("%s names another user's file:\n%s%s", command, result.Stdout, result.Stderr)
		}
	}
	r.mend()
	r.Sh("mountfs queue retry $M;" + guest + "mountfs flush $M")
	r.wantStored("secret-plan", "queued\n")
}

func TestWarmLoadsAndRechecks(t *testing.T) {
	r := mounted(t, "--ttl", "1h")
	r.Sh("test ! -e $M/set")
	big := strings.Repeat("0123456789abcdef", 1<<19)
	r.bucket.Put("set/big", []byte(big))
	r.bucket.Put("set/deep/small", []byte("small"))
	want(t, r.Run("warm", "mnt/set", "mnt/first"), 0, "Loaded 3 files, 8.0 MiB")
	r.Unmount()
	r.Remount()
	r.proxy.Forget()
	if got := r.Sh("cat $M/set/big $M/set/deep/small"); got != big+"small" || r.proxy.Count("GetObject") > 0 {
		t.Errorf("read %d bytes with %d requests for them", len(got), r.proxy.Count("GetObject"))
	}
}

func TestMetrics(t *testing.T) {
	port := listen(t)
	address := port.Addr().String()
	port.Close()
	r := mounted(t, "--metrics", address)
	wantIn(t, r.Sh("curl -fsS --noproxy '*' "+address+"/metrics '"+address+"/debug/pprof/goroutine?debug=1'"),
		"mountfs_pending_ops 0\n", "mountfs_stored_bytes_total 6\n", `mountfs_store_up{store=""} 1`,
		`mountfs_store_requests_total{kind="put",store=""}`, "process_resident_memory_bytes", "goroutine profile")
}

func TestEveryMountAndTheDefaultFolders(t *testing.T) {
	r := newRig(t)
	r.proxy.Set(testcluster.Faults{Latency: 50 * time.Millisecond})
	want(t, r.Try(r.isolated(`mkdir lib other; mount --bind lib /var/lib; mount -t tmpfs cache /var/cache
		mountfs status
		mountfs mount $URL $M; mountfs mount $URL/other other
		mountfs status | sed -n 1,2p | grep -c 'everything is stored' | grep -x 2
		echo one > $M/one; echo two > other/two
		pid=$(mountfs status $M --json | grep -oP '"pid": \K\d+'); kill -9 $pid
		while stat -f $M >/dev/null 2>&1; do sleep 0.02; done
		! mountfs status
		mountfs unmount --all; mountfs status --json`)),
		0, "Nothing is mounted.", "its daemon has died", "mountfs flush /var/lib/mountfs/mnt-", "[]\n")
	r.wantStored("one", "one\n")
	r.wantStored("other/two", "two\n")
}

func TestUnmountAllTakesOverFromADaemonThatGivesUp(t *testing.T) {
	r := newRig(t)
	allow := filepath.Dir(r.Dir) + "/allow"
	r.proxy.Set(testcluster.Faults{Error: 1, Only: func(req testcluster.Request) bool {
		_, err := os.Stat(allow)
		return req.Changes() && req.Key == "late" && err != nil
	}})
	want(t, r.Try(r.isolated(`mkdir lib; mount --bind lib /var/lib; mount -t tmpfs cache /var/cache
		mountfs mount $URL $M --drain-timeout 2s; echo first > $M/first; mountfs flush $M; echo late > $M/late
		pid=$(mountfs status $M --json | grep -oP '"pid": \K\d+'); kill $pid
		while findmnt $M >/dev/null; do sleep 0.02; done
		mountfs unmount --all --timeout 2m & all=$!
		while test -e /proc/$pid/exe; do sleep 0.02; done
		touch allow; wait $all`)), 0)
	r.wantStored("late", "late\n")
}
