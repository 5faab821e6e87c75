package tools

import (
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"
)

func TestTreesTravelInEveryDirection(t *testing.T) {
	t.Parallel()
	m, lake, cluster := mountBoth(t)
	m.writeTree("tree", scaled(60, 5000))
	m.writeNoise("tree/big", scaled(20*mib, 1024*mib))
	const listing = `listing() (cd "$1"; ls -lR | awk '/^-/ { print $5, $9, $10 } /^d/ { print $9 } /:$/');`
	same := func(dirs string) {
		t.Helper()
		m.run(listing + `for d in ` + dirs + `; do diff -r tree $d; diff <(listing tree) <(listing $d); done`)
	}

	m.run(`cp -r tree $M/lake/in; cp -r tree $M/cluster/in`)
	same(`$M/*/in`)
	m.afresh()
	m.holds(lake, "in", "tree")
	m.run(`hadoop fs -get ` + cluster.URL + `/in fetched; diff -r tree fetched; rm -r fetched`)
	m.run(`for s in lake cluster; do cp -r $M/$s/in out; diff -r tree out; rm -r out; cat $M/$s/in/big | cmp - tree/big; done`)

	m.run(`cp -r $M/cluster/in $M/lake/across; cp -r $M/lake/in $M/cluster/across`)
	m.run(`for s in lake cluster; do mv $M/$s/across $M/$s/renamed; rm -r $M/$s/in; done`)
	same(`$M/*/renamed`)
	m.afresh()
	m.holds(lake, "renamed", "tree")
	m.holds(cluster, "renamed", "tree")

	m.run(`mv $M/lake/renamed $M/cluster/moved; mv $M/cluster/renamed $M/lake/moved`)
	same(`$M/*/moved`)
	m.afresh()
	m.holds(lake, "moved", "tree")
	m.holds(cluster, "moved", "tree")
	m.prints(`cd $M; echo */*`, "cluster/moved lake/moved")

	m.run(`rm -r $M/*/moved`)
	m.stores()
	equal(t, "names left on HDFS", len(cluster.names()), 0)
	equal(t, "unfinished uploads", len(lake.Uploads()), 0)
}

func TestParallelCopies(t *testing.T) {
	t.Parallel()
	m, lake, cluster := mountBoth(t)
	m.writeTree("tree", scaled(40, 5000))
	spread := fmt.Sprintf(`spread() { mkdir $2; find $1 -type f -print0 | parallel -0 -j32 -n%d cp {} $2/; };`, scaled(1, 20))
	m.run(spread + `spread tree flat; spread tree $M/lake/in; spread tree $M/cluster/in`)
	m.afresh()
	m.run(spread + `spread $M/lake/in $M/cluster/across; spread $M/cluster/in $M/lake/across`)
	m.afresh()
	m.run(spread + `for s in lake cluster; do spread $M/$s/across $s; diff -r flat $s; done`)
	for _, dir := range []string{"in", "across"} {
		m.holds(lake, dir, "flat")
		m.holds(cluster, dir, "flat")
	}
}

func TestHugeFileStaysInsideTheMemoryBudget(t *testing.T) {
	t.Parallel()
	m := mountStore(t, newBucket(t))
	m.writeNoise("huge", scaled(80*mib, 6144*mib))
	withinBudget := func(step string) {
		t.Helper()
		kib, err := strconv.Atoi(m.run(fmt.Sprintf(`awk '/VmHWM/ { printf $2 }' /proc/%d/status`, m.PID())))
		ok(t, err)
		if t.Logf("peak RSS after %s: %d MiB", step, kib>>10); kib > 512<<10 {
			t.Error("that is more than the default --memory")
		}
	}
	m.run(`cp huge $M/first`)
	m.stores("first")
	m.run(`mv $M/first $M/second`)
	m.stores("second")
	withinBudget("writing and renaming")
	m.afresh()
	m.run(`cmp huge $M/second`)
	withinBudget("reading")
}

func TestKilledDaemonLosesNoClosedFile(t *testing.T) {
	t.Parallel()
	test := func(m *mount, road *sync.RWMutex) {
		m.writeTree("tree", scaled(60, 5000))
		m.writeNoise("tree/big", 12*mib)
		m.run(`ls $M; echo >$M/first`) // the first write asks the store for its rights
		m.Flush()
		road.Lock()
		reopen := sync.OnceFunc(road.Unlock)
		defer reopen()
		m.run(`cp -r tree $M/in`)
		if pending := m.Status().PendingOps; pending < 60 {
			m.t.Errorf("only %d changes are queued", pending)
		}
		m.Kill()
		reopen()
		m.Remount()
		m.run(`diff -r tree $M/in`)
		m.Unmount()
		m.holds(m.store, "in", "tree")
	}
	t.Run("S3", func(t *testing.T) {
		b := newBucket(t)
		address, road := relay(t, strings.TrimPrefix(b.Endpoint, "http://"))
		test(mountStore(t, b, "--ttl", "1h", "--endpoint", "http://"+address), road)
	})
	t.Run("HDFS", func(t *testing.T) {
		d := newHDFSDir(t)
		address, road := relay(t, d.Authority)
		m := newMountPoint(t, d)
		m.Start("--ttl", "1h", "hdfs://"+address+d.Path)
		test(m, road)
	})
}

// relay passes connections on to server. While road is locked, nothing reaches it.
func relay(t *testing.T, server string) (address string, road *sync.RWMutex) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	ok(t, err)
	t.Cleanup(func() { listener.Close() })
	road = new(sync.RWMutex)
	pass := func(to io.Writer, from, other net.Conn) {
		_, _ = io.Copy(to, from) // either end may hang up
		other.Close()
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			upstream, err := net.Dial("tcp", server)
			if err != nil {
				client.Close()
				continue
			}
			go pass(client, upstream, client)
			go pass(gated{upstream, road}, client, upstream)
		}
	}()
	return listener.Addr().String(), road
}

type gated struct {
	to   io.Writer
	road *sync.RWMutex
}

func (g gated) Write(p []byte) (int, error) {
	g.road.RLock()
	defer g.road.RUnlock()
	return g.to.Write(p)
}
