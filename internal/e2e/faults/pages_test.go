package faults

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/mountfs/mountfs/internal/testcluster"
)

// To drop a page that a read has yet to fill, a thread would wait in the kernel, where not all kernels let it be killed.
func TestWritesBesideAStalledReadLeaveNoThreadWaiting(t *testing.T) {
	needRoot(t, "free a daemon that is stuck")
	r, proxy := onS3(t)
	r.put("big", make([]byte, 69*mib))
	r.mount()
	r.Sh(`stat $M/big; touch $M/other; sync $M`)
	proxy.Set(testcluster.Faults{Latency: time.Minute, Only: func(q testcluster.Request) bool { return q.Op == "GetObject" }})
	reader := exec.Command("dd", "if="+r.Dir+"/big", "of=/dev/null", "bs=4096", "skip=16896", "count=1") // at 66 MiB
	check(t, reader.Start())
	defer reader.Wait() //nolint:errcheck // it fails with the mount
	eventually(t, "the read waits for the store", func() bool { return proxy.Count("GetObject") > 0 })
	writer, err := os.OpenFile(r.Dir+"/big", os.O_WRONLY, 0)
	check(t, err)
	defer writer.Close()
	const writes = 500
	for range writes {
		_, err = writer.WriteAt(make([]byte, 4096), 68*mib-4096)
		check(t, err)
	}
	time.Sleep(time.Second) // threads are started a while after the calls that need them
	threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", r.PID()))
	if check(t, err); len(threads) > writes/4 {
		t.Errorf("the daemon has %d threads", len(threads))
	}

	rescue := time.AfterFunc(10*time.Second, func() { _ = syscall.Unmount(r.Dir, syscall.MNT_FORCE) })
	if r.Kill(); !rescue.Stop() {
		t.Error("the daemon outlived SIGKILL until its mount was forced off")
	}
}
