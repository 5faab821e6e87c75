package main

import (
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/mountfs/mountfs/internal/testcluster"
)

func TestBadInputGetsOneMessageAndLeavesNothing(t *testing.T) {
	t.Parallel()
	const mount = "timeout 15 mountfs mount $FLAGS "
	for name, c := range map[string]struct{ script, cause, remedy string }{
		"wrong URL":            {mount + "bucket $M", `bad URL "bucket"`, "write s3://BUCKET"},
		"missing bucket":       {mount + "$URL-gone $M", "no such bucket", "check its name"},
		"wrong secret":         {"AWS_SECRET_ACCESS_KEY=wrong " + mount + "$URL $M", "rejects the credentials", "correct or renew"},
		"wrong key":            {"AWS_ACCESS_KEY_ID=wrong " + mount + "$URL $M --foreground", "rejects the credentials", "correct or renew"},
		"unreachable endpoint": {mount + "$URL $M --endpoint http://$HANGS_UP", "cannot reach", "check --endpoint"},
		"silent endpoint":      {mount + "$URL $M --endpoint http://$SILENT", "cannot reach", "check --endpoint"},
		"unreachable NameNode": {mount + "hdfs://$HANGS_UP/ $M", "no NameNode answers", "check"},
		"one bad store of two": {mount + "a=$URL b=$URL-gone $M", "no such bucket", "check its name"},
		"unknown nameservice":  {"mkdir conf; HADOOP_CONF_DIR=conf " + mount + "hdfs:/// $M", "fs.defaultFS", "hdfs://"},
		"broken Hadoop XML":    {"mkdir conf; printf '<configuration>\\n<oops' >conf/core-site.xml; HADOOP_CONF_DIR=conf " + mount + "$URL $M", "core-site.xml", "2"},
		"shared HDFS":          {mount + "hdfs://$SILENT/ $M --allow-other", "one Hadoop user", "--hdfs-user"},
		"missing FUSE":         {"timeout 15 env PATH=/nowhere $(which mountfs) mount $FLAGS $URL $M", "fusermount3", "fuse3"},
		"missing mount point":  {mount + "$URL $M/absent", "does not exist", "mkdir -p"},
		"mount point in use":   {"touch $M/mine; " + mount + "$URL $M", "not empty", "name an empty folder"},
		"no mount point":       {mount + "a=$URL b=$URL", "the mount point comes last", "URL... DIR"},
		"cache under mount":    {mount + "$URL $M --cache-dir $M/c", "cache folder", "--cache-dir"},
		"state under mount":    {mount + "$URL $M --state-dir $M/s", "state folder", "--state-dir"},
		"state is a file":      {"touch file; " + mount + "$URL $M --state-dir file/s", "not a directory", "--state-dir"},
		"too little memory":    {mount + "$URL $M --memory 512", "too little", "at least 32 MiB"},
		"metrics port in use":  {mount + "$URL $M --metrics $SILENT", "address already in use", "name a free HOST:PORT"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.Env = append(r.Env, "SILENT="+listen(t).Addr().String(), "HANGS_UP="+serveEach(t, func(net.Conn) {}))
			result := r.Try(c.script)
			want(t, result, 1, c.cause, c.remedy)
			if strings.Count(result.Stdout+result.Stderr, "\n") != 1 {
				t.Errorf("want one line, got:\n%s%s", result.Stdout, result.Stderr)
			}
			r.wantNothingLeft()
		})
	}
}

func TestBackgroundMountOfBothStores(t *testing.T) {
	r := newRig(t)
	cluster := testcluster.NewHDFSDir(t)
	r.bucket.Put("raw/in", []byte("from S3"))
	// The pipe to cat ends only if the daemon has let go of its caller's output.
	r.Sh("mountfs mount $FLAGS lake=$URL/raw cluster=" + cluster.URL + " $M 2>&1 | cat; cp $M/lake/in $M/cluster/out")
	wantIn(t, r.Sh("findmnt -no SOURCE,FSTYPE $M"), "lake="+r.bucket.URL+"/raw,cluster="+cluster.URL, "fuse.mountfs")
	log := r.Status().LogFile
	r.Unmount()
	if got, err := cluster.Client.ReadFile(cluster.Join("out")); string(got) != "from S3" {
		t.Errorf("HDFS holds %q, %v", got, err)
	}
	wantIn(t, r.Sh("cat "+log), "msg=mounted")
	r.wantNothingLeft()
}

func TestASecondDaemonIsRefused(t *testing.T) {
	r := mounted(t)
	want(t, r.Try("mountfs mount $FLAGS $URL $M"), 1, "is busy", "mountfs unmount "+r.Dir)
	want(t, r.Try("mkdir other; mountfs mount $FLAGS $URL other"), 1, "is in use", "serves "+r.Dir, "--state-dir")
	if got := r.Sh("cat $M/first"); got != "first\n" {
		t.Errorf("the first mount reads %q", got)
	}
}

func TestTheSameCommandResumesAfterAKill(t *testing.T) {
	r := mounted(t)
	r.failWrites()
	r.Sh("echo queued > $M/file")
	r.Kill()
	want(t, r.Run("flush", r.Dir), 1, "its daemon has died", "same mount command")
	other := testcluster.NewBucket(t)
	want(t, r.Try("mountfs mount $FLAGS "+other.URL+" $M"), 1, "state folder", r.bucket.Name)
	r.mend()
	r.Sh("mountfs mount $FLAGS $URL $M && mountfs unmount $M")
	r.wantStored("file", "queued\n")
	r.wantNothingLeft()
}

func TestSignalsDrain(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
		t.Run(sig.String(), func(t *testing.T) {
			r := mounted(t)
			r.failWrites()
			r.Sh("echo queued > $M/file")
			r.Signal(sig)
			r.eventually("it unmounts", func() bool { return !r.IsMounted() })
			r.Sh("mountfs mount $URL $M --state-dir other --cache-dir cache; mountfs unmount $M") // perhaps with the same device number
			r.mend()
			if code := r.Wait(); code != 0 {
				t.Errorf("exit status %d", code)
			}
			r.wantStored("file", "queued\n")
		})
	}
}

func TestWhatASignalLeavesIsNamedAndFlushedLater(t *testing.T) {
	r := mounted(t, "--drain-timeout", "200ms")
	r.failWrites()
	r.Sh("echo queued > $M/file")
	r.Signal(syscall.SIGTERM)
	want(t, testcluster.Result{Code: r.Wait(), Stderr: r.Log()}, 1, "not stored: "+r.Dir+"/file", "timed out", "mountfs flush "+r.State)
	r.wantNothingLeft()
	want(t, r.Run("flush", r.State, "--timeout", "200ms"), 1, "not stored: "+r.Dir+"/file")
	r.mend()
	r.Sh("env -u AWS_ENDPOINT_URL mountfs flush " + r.State)
	r.wantStored("file", "queued\n")
}

func TestASecondCtrlCEndsTheWait(t *testing.T) {
	r := mounted(t, "--drain-timeout", "1h")
	r.failWrites()
	r.Sh("echo queued > $M/file")
	r.Signal(syscall.SIGINT)
	r.eventually("it unmounts", func() bool { return !r.IsMounted() })
	r.Signal(syscall.SIGINT)
	want(t, testcluster.Result{Code: r.Wait(), Stderr: r.Log()}, 1, "not stored: "+r.Dir+"/file", "interrupted")
}

func TestStoringGoesOnAfterALazyUnmount(t *testing.T) {
	r := mounted(t)
	r.failWrites()
	r.Sh("echo queued > $M/file; fusermount3 -uz $M")
	r.eventually("status says so", func() bool { return strings.Contains(r.Run("status", r.State).Stdout, "not stored yet") })
	want(t, r.Try("mountfs mount $FLAGS $URL $M"), 1, "is storing what it holds", "mountfs flush "+r.State)
	r.mend()
	if code := r.Wait(); code != 0 {
		t.Errorf("exit status %d", code)
	}
	r.wantStored("file", "queued\n")
}

func TestCommand(t *testing.T) {
	const mount = "mountfs mount $FLAGS $URL $M "
	r := newRig(t)
	r.bucket.Put("job", []byte("#!/bin/sh\ncat > $M/out"))
	want(t, r.Try("echo input | "+mount+"-- sh $M/job"), 0)
	r.wantStored("out", "input\n")
	want(t, r.Try(mount+"-- sh -c 'cp /bin/echo $M/echo; echo partial > $M/out; exit 7'"), 7)
	r.wantStored("out", "partial\n")
	want(t, r.Try(mount+"-- $M/echo --foreground is mine"), 0, "--foreground is mine")
	want(t, r.Try(mount+"-- no-such-program"), 127, "no-such-program")
	want(t, r.Try(mount+"-- sh -c 'kill -9 $$'"), 137)
	r.wantNothingLeft()
}

func TestCommandGetsSignalsAndMayStillWrite(t *testing.T) {
	r := newRig(t)
	r.Sh(`mkfifo started
		mountfs mount $FLAGS $URL $M -- bash -c 'trap "echo saved > $M/out; exit" TERM; echo > started; while sleep 0.05; do :; done' &
		read < started; kill $!; wait $!`)
	r.wantStored("out", "saved\n")
}

func TestCommandFailsIfItsFilesAreNotStored(t *testing.T) {
	r := newRig(t)
	r.proxy.Set(testcluster.Faults{Error: 1, Only: func(r testcluster.Request) bool { return r.Op == "PutObject" }})
	const mount = "mountfs mount $FLAGS $URL $M --drain-timeout 200ms "
	want(t, r.Try(mount+"-- sh -c 'echo result > $M/out'"), 1, "not stored: "+r.Dir+"/out")
	want(t, r.Try(mount+"-- sh -c 'exit 7'"), 7, "not stored: "+r.Dir+"/out")
	r.wantNothingLeft()
}

func TestKeysInAURLWinAndShowNowhere(t *testing.T) {
	r := newRig(t)
	withKeys := strings.Replace(r.bucket.URL, "s3://", "s3a://"+r.bucket.AccessKey+":"+strings.ReplaceAll(r.bucket.SecretKey, "-", "%2D")+"@", 1)
	r.Env = append(r.Env, "KEYED="+withKeys, "AWS_ACCESS_KEY_ID=wrong", "AWS_SECRET_ACCESS_KEY=wrong", "MOUNTFS_LOG=debug")
	mounting := r.Sh("mountfs mount $FLAGS $KEYED $M 2>&1")
	if strings.Count(mounting, "keys in a URL") != 1 {
		t.Errorf("want one warning, got:\n%s", mounting)
	}
	shown := mounting + r.Sh(`echo data > $M/file; mountfs flush $M; mountfs status $M; mountfs status $M --json; cat /proc/self/mountinfo
		cat /proc/$(mountfs status $M --json | grep -oP '"pid": \K\d+')/cmdline
		mountfs unmount $M; find state cache -type f -exec cat {} +
		mountfs mount $FLAGS $KEYED $M -- sh -c 'cat /proc/$PPID/cmdline' 2>&1
		for wrong in "$KEYED" "moutn $KEYED" "mount $FLAGS $KEYED-gone $M" "mount $M $KEYED" "mount --ttl $KEYED" "mount --ttl=$KEYED" \
			"flush $KEYED" "doctor $KEYED-gone"; do ! mountfs $wrong 2>&1; done`)
	wantIn(t, shown, "mount\x00--state-dir", "s3a://"+r.bucket.Name)
	for _, secret := range []string{r.bucket.SecretKey, strings.ReplaceAll(r.bucket.SecretKey, "-", "%2D")} {
		if at := strings.Index(shown, secret); at >= 0 {
			t.Errorf("the secret shows: %q", shown[max(at-100, 0):at+len(secret)])
		}
	}
	r.wantStored("file", "data\n")
}

func TestKeysAndEndpointFromHadoop(t *testing.T) {
	r := newRig(t)
	r.Sh(`mkdir conf; property() { echo "<property><name>fs.s3a.$1</name><value>$2</value></property>"; }
		echo "<configuration>$(property access.key $AWS_ACCESS_KEY_ID) $(property secret.key $AWS_SECRET_ACCESS_KEY)
			$(property endpoint $AWS_ENDPOINT_URL)</configuration>" > conf/core-site.xml
		unset AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_ENDPOINT_URL
		HADOOP_CONF_DIR=conf mountfs mount $FLAGS ${URL/s3/s3a} $M -- sh -c 'echo data > $M/file'`)
	r.wantStored("file", "data\n")
}

func TestDemo(t *testing.T) {
	r := newRig(t)
	r.Env = append(r.Env, "AWS_PROFILE=absent", "HADOOP_CONF_DIR=/absent")
	out := r.Sh(`mkdir tmp; rmdir $M; TMPDIR=$PWD/tmp mountfs demo mnt | tee greeting; grep '^  ' greeting | bash -e`)
	wantIn(t, out, "README.txt", "s3://", "state")
	r.wantNothingLeft()
	if left := r.Sh("find tmp mnt 2>/dev/null || true"); left != "tmp\n" || r.proxy.Count() > 0 {
		t.Errorf("the demo left %q, and sent the user's server %d requests", left, r.proxy.Count())
	}
}
