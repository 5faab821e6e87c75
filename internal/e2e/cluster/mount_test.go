//go:build cluster

package cluster

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mountfs/mountfs/backend/storetest"
	"github.com/mountfs/mountfs/internal/testcluster"
)

// build returns a PATH that has mountfs in it.
func build(t *testing.T) string {
	t.Helper()
	return "PATH=" + filepath.Dir(testcluster.Binary(t)) + ":" + os.Getenv("PATH")
}

// mount is a directory of a cluster at $H. Its scripts run in a scratch folder, where f holds the bytes of large.
type mount struct {
	*cluster
	root, scratch string
	messages      string // the daemon's log
	env, args     []string
	daemon        *exec.Cmd
}

func (c *cluster) mount(t *testing.T, env []string, args ...string) *mount {
	t.Helper()
	m := &mount{cluster: c, root: c.mkdir(t), scratch: filepath.Dir(local(t, large))}
	must(t, os.Rename(m.scratch+"/data", m.scratch+"/f"))
	m.env = slices.Concat(c.env, env, []string{"H=" + m.scratch + "/mnt"})
	m.args = slices.Concat([]string{"hdfs://pair" + m.root, "mnt", "--ttl=1s", "--state-dir=state", "--cache-dir=cache"}, args)
	m.sh(t, "mkdir mnt")
	m.start(t)
	return m
}

func (m *mount) start(t *testing.T) {
	t.Helper()
	m.daemon = exec.Command("env", slices.Concat(m.env, []string{"mountfs", "mount", "--foreground"}, m.args)...)
	m.daemon.Dir = m.scratch
	m.messages = serve(t, m.daemon)
	t.Cleanup(func() { _, _ = m.try("fusermount3 -uz $H") }) // it may be gone already
	eventually(t, func() error {
		_, err := m.try("mountfs status $H && mountpoint $H && ls $H")
		return err
	})
}

// remount starts afresh, so that the mount shows only what is stored.
func (m *mount) remount(t *testing.T) {
	t.Helper()
	m.sh(t, "mountfs unmount $H --timeout 2m && rm -r state cache")
	m.start(t)
}

func (m *mount) try(script string) (string, error) { return shell(m.env, "cd "+m.scratch+"\n"+script) }

func (m *mount) sh(t *testing.T, script string) string {
	t.Helper()
	output, err := m.try(script)
	must(t, err)
	return output
}

func (m *mount) refuses(t *testing.T, script, words string) {
	t.Helper()
	if output, err := m.try(script); err == nil || !strings.Contains(output, words) {
		t.Errorf("%s: got %q, %v; want a failure with %q", script, output, err, words)
	}
}

func (m *mount) awaits(t *testing.T, script string) {
	t.Helper()
	eventually(t, func() error {
		_, err := m.try(script)
		return err
	})
}

// background starts a script, and returns a function that waits for it to succeed.
func (m *mount) background(t *testing.T, script string) (wait func()) {
	done := make(chan error, 1)
	go func() {
		_, err := m.try(script)
		done <- err
	}()
	return func() { t.Helper(); must(t, <-done) }
}

func (m *mount) pending(t *testing.T) int {
	t.Helper()
	var status struct {
		Pending int `json:"pending_ops"`
	}
	must(t, json.Unmarshal([]byte(m.sh(t, "mountfs status --json $H")), &status))
	return status.Pending
}

func TestMount(t *testing.T) {
	t.Parallel()
	c := startCluster(t, nil, "hadoop.security.key.provider.path="+startKeyServer(t))
	c.env = append(c.env, build(t))
	for _, test := range []struct {
		name string
		run  func(*testing.T, *cluster)
	}{
		{"Failover", func(t *testing.T, c *cluster) { copyThrough(t, c, func() { c.failOver(t) }) }},
		{"Restart", func(t *testing.T, c *cluster) { copyThrough(t, c, func() { c.restartNameNode(t) }) }},
		{"SafeMode", copyThroughSafeMode},
		{"LostDataNode", copyWithoutDataNode},
		{"LateReports", copyWithLateReports},
		{"Lease", appendAcrossKill},
		{"ErasureCoding", copyStriped},
		{"EncryptionZone", copyEncrypted},
		{"OpenFile", catOpenFile},
		{"Quota", copyPastQuota},
		{"OrdinaryUser", actAsOrdinaryUser},
		{"Idle", listAfterIdling},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, c) })
	}
}

// copyThrough lets a fault strike while a tree is on its way, and then compares it with Hadoop's own client.
func copyThrough(t *testing.T, c *cluster, fault func()) {
	m := c.mount(t, nil, "--bandwidth=8MB")
	m.sh(t, "mkdir -p tree/{0..9} && cp f tree/0/large && cp f tree/9/large")
	for i := range 300 {
		must(t, os.WriteFile(fmt.Sprintf("%s/tree/%d/%d", m.scratch, i%10, i), storetest.Random(byte(i), int64(i)*300), 0o644))
	}
	wait := m.background(t, "cp -r tree $H/ && mountfs flush $H --timeout 3m")
	eventually(t, func() error {
		if files := strings.Fields(c.do(t, "fs", "-count", m.root))[1]; len(files) < 2 {
			return fmt.Errorf("only %s files have arrived", files)
		}
		return nil
	})
	if m.pending(t) == 0 {
		t.Fatal("the copy was over before the fault")
	}
	fault()
	wait()
	c.do(t, "fs", "-get", m.root+"/tree", m.scratch+"/stored")
	m.sh(t, "diff -r tree stored && diff -r tree $H/tree && mountfs unmount $H")
	c.isClean(t, m.root)
}

func copyThroughSafeMode(t *testing.T, c *cluster) {
	copyThrough(t, c, func() {
		c.do(t, "dfsadmin", "-safemode", "enter")
		time.Sleep(8 * time.Second)
		c.do(t, "dfsadmin", "-safemode", "leave")
	})
}

func copyWithoutDataNode(t *testing.T, c *cluster) {
	copyThrough(t, c, func() {
		c.do(t, "stop-datanode")
		t.Cleanup(func() { c.do(t, "start-datanode") })
	})
}

func copyWithLateReports(t *testing.T, c *cluster) {
	m := c.mount(t, nil)
	c.do(t, "hold-reports")
	_, early := m.try("cp f $H/f && mountfs flush $H --timeout 3s")
	c.do(t, "send-reports")
	if early == nil {
		t.Error("the file counted as stored before the NameNode had heard of its blocks")
	}
	m.sh(t, "mountfs flush $H --timeout 1m")
	c.holds(t, m.root+"/f", large)
	c.isClean(t, m.root)
}

func appendAcrossKill(t *testing.T, c *cluster) {
	m := c.mount(t, nil, "--bandwidth=1MB")
	c.do(t, "fs", "-put", m.scratch+"/f", m.root+"/log") // a small file would be rewritten, without a lease on it
	m.sh(t, "sleep 1.5; for i in $(seq 500); do echo $i >>$H/log; done; mountfs flush $H; cat f >>$H/log")
	eventually(t, func() error {
		if open := c.do(t, "dfsadmin", "-listOpenFiles", "-path", m.root); !strings.Contains(open, "/log") {
			return fmt.Errorf("the log is not being appended to: %s", open)
		}
		return nil
	})
	time.Sleep(time.Second)
	must(t, m.daemon.Process.Kill())
	m.awaits(t, "! stat -f $H")
	m.args = m.args[:len(m.args)-1]
	m.start(t)
	m.sh(t, "echo last >>$H/log; mountfs flush $H --timeout 3m; cmp $H/log <(cat f; seq 500; cat f; echo last)")
	c.holds(t, m.root+"/log", slices.Concat(large, []byte(m.sh(t, "seq 500")), large, []byte("last\n")))
	c.isClean(t, m.root)
}

// mountWithBucket mounts the cluster at $H/hdfs and a bucket at $H/s3.
func mountWithBucket(t *testing.T, c *cluster) *mount {
	t.Helper()
	m := c.mount(t, nil)
	m.args = slices.Concat([]string{"s3=" + testcluster.NewBucket(t).URL, "hdfs=" + m.args[0]}, m.args[1:])
	m.remount(t)
	return m
}

func copyStriped(t *testing.T, c *cluster) {
	c.putStriped(t, c.mkdir(t))
	m := mountWithBucket(t, c)
	m.sh(t, "cmp f $H/hdfs/f; cp $H/hdfs/f $H/s3/; cp f $H/hdfs/g; echo more >>$H/hdfs/f")
	m.remount(t)
	c.holds(t, m.root+"/g", large)
	c.holds(t, m.root+"/f", slices.Concat(large, []byte("more\n")))
	c.isClean(t, m.root)
	m.sh(t, "cmp f $H/s3/f")
}

func copyEncrypted(t *testing.T, c *cluster) {
	zone := c.mkdir(t) + "/zone"
	c.do(t, "fs", "-mkdir", zone)
	c.do(t, "crypto", "-createZone", "-keyName", "zone", "-path", zone)
	c.do(t, "fs", "-put", local(t, large), zone+"/f")
	m := mountWithBucket(t, c)
	m.sh(t, "cp $H/hdfs/zone/f $H/s3/; cp f $H/hdfs/zone/g; mv $H/hdfs/zone/f $H/hdfs/moved")
	m.remount(t)
	c.holds(t, zone+"/g", large)
	c.holds(t, m.root+"/moved", large)
	m.sh(t, "cmp f $H/s3/f; test ! -e $H/hdfs/zone/f")
}

func catOpenFile(t *testing.T, c *cluster) {
	m := c.mount(t, nil)
	c.do(t, "create", m.root+"/live")
	defer c.do(t, "close")
	flushed := 0
	for _, size := range []int{1_000_000, 1_500_000, 9_000_000} {
		c.do(t, "flush", local(t, large[flushed:size]))
		flushed = size
		c.holds(t, m.root+"/live", large[:size])
		m.sh(t, fmt.Sprintf("sleep 1.5; cat $H/live | cmp - <(head -c %d f)", size))
	}
}

func copyPastQuota(t *testing.T, c *cluster) {
	c.do(t, "dfsadmin", "-setSpaceQuota", "30m", c.mkdir(t))
	m := c.mount(t, nil)
	if size := strings.Fields(m.sh(t, "df -B1 --output=size $H"))[1]; size != fmt.Sprint(10<<20) {
		t.Errorf("df shows %s bytes for a quota of 30 MiB and three replicas", size)
	}
	m.refuses(t, "cp f $H/f && mountfs flush $H --timeout 1m", "quota exceeded")
	m.sh(t, "cmp f $H/f")
	c.do(t, "dfsadmin", "-clrSpaceQuota", m.root)
	m.awaits(t, "mountfs queue retry $H; mountfs flush $H")
	c.holds(t, m.root+"/f", large)
	c.isClean(t, m.root)
}

// actAsOrdinaryUser works among owners that this host knows, and that the user could not give a file to.
func actAsOrdinaryUser(t *testing.T, c *cluster) {
	root := c.mkdir(t)
	c.do(t, "fs", "-touchz", root+"/theirs")
	c.do(t, "fs", "-chown", "-R", "daemon:daemon", root)
	m := c.mount(t, nil, "--hdfs-user=etl")
	m.sh(t, `mkdir -p tree/d && cp f tree/d/ && chmod 444 tree/d/f && chmod 555 tree/d
		cp -a tree $H/; cp f $H/ours; mountfs flush $H --timeout 1m; sleep 1.5
		chmod 600 $H/ours; touch $H/ours; mv $H/ours $H/kept; mv $H/theirs $H/moved; mountfs flush $H --timeout 1m`)
	m.refuses(t, "chown daemon $H/kept", "not permitted")
	m.refuses(t, "ln -s kept $H/link", "not permitted")
	m.refuses(t, "touch $H/12:00", "Invalid argument")
	got := c.do(t, "fs", "-stat", "%u:%g %a", root+"/kept", root+"/moved", root+"/tree/d", root+"/tree/d/f")
	if want := "etl:daemon 600\ndaemon:daemon 644\netl:daemon 555\netl:daemon 444\n"; got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func listAfterIdling(t *testing.T, c *cluster) {
	m := c.mount(t, nil)
	c.do(t, "stand-by")
	c.do(t, "switch")
	c.do(t, "activate")
	c.do(t, "fs", "-touchz", m.root+"/new")
	m.sh(t, "sleep 120; ls $H | grep new")
}

func TestFiveMinuteTickets(t *testing.T) {
	t.Parallel()
	life := 5 * time.Minute
	if testing.Short() {
		life = 30 * time.Second
	}
	r := startRealm(t, fmt.Sprint(life.Seconds(), "s"))
	c := r.startCluster(t)
	c.env = append(c.env, build(t))
	login := func(cache, options string) []string {
		env := []string{"KRB5CCNAME=" + filepath.Join(r.dir, cache)}
		sh(t, slices.Concat(r.env, env), fmt.Sprintf("kinit -l %.0fs %s -kt %s etl", life.Seconds(), options, r.keytab("etl")))
		return env
	}
	mounts := map[string]*mount{
		"renewed": c.mount(t, login("renewed", "-r 1h")),
		"keytab":  c.mount(t, []string{"KRB5KEYTAB=" + r.keytab("etl")}),
		"expired": c.mount(t, login("expired", "")),
	}
	for name, m := range mounts {
		m.sh(t, "echo early >$H/"+name+"; mountfs flush $H")
	}
	time.Sleep(3 * life)
	c.restartNameNode(t)

	m := mounts["expired"]
	m.refuses(t, "ls $H", "Permission denied")
	m.sh(t, "grep kinit "+m.messages)
	login("expired", "")
	for _, name := range []string{"expired", "renewed", "keytab"} { // first the one whose new ticket runs out too
		m := mounts[name]
		m.sh(t, "grep early $H/"+name+"; cp f $H/"+name+"; mountfs unmount $H --timeout 2m")
		c.holds(t, m.root+"/"+name, large)
	}
}
