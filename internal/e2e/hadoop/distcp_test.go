//go:build jobs

package hadoop

import (
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/mountfs/mountfs/internal/testcluster"
)

// s3a returns the options with which Hadoop's own client reaches the test server, and nothing else.
func s3a(flag, endpoint string) string {
	return flag + strings.Join([]string{
		"fs.s3a.endpoint=" + endpoint, "fs.s3a.endpoint.region=" + os.Getenv("AWS_REGION"), "fs.s3a.path.style.access=true",
		"fs.s3a.aws.credentials.provider=software.amazon.awssdk.auth.credentials.EnvironmentVariableCredentialsProvider",
	}, " "+flag)
}

// side is one end of a distcp.
type side struct {
	url    string
	change func(files tree, removed ...string)
	// stored returns what the store holds, and the files written to it since the last call, if it can tell.
	stored func() (tree, []string)
}

func hdfsSide(t *testing.T) side {
	d := testcluster.NewHDFSDir(t)
	return side{
		url: d.URL,
		change: func(files tree, removed ...string) {
			hadoop(t, "fs -put -f %s/t %s/", files.writeTo(t, t.TempDir()), d.URL)
			for _, name := range removed {
				ok(t, d.Client.RemoveAll(d.Join(name)))
			}
		},
		stored: func() (tree, []string) { return inHDFS(t, d), nil },
	}
}

func mountedBucketSide(t *testing.T) side {
	b := testcluster.NewBucket(t)
	h := newHost(t, b)
	return side{
		url: h.url,
		change: func(files tree, removed ...string) {
			files.writeTo(t, h.Dir)
			for _, name := range removed {
				ok(t, os.RemoveAll(h.Dir+"/"+name))
			}
			h.Flush()
		},
		stored: func() (tree, []string) {
			// The next run must find the same times, with nothing cached.
			h.Unmount()
			h.Wait()
			ok(t, os.RemoveAll(h.Cache))
			keys := append([]string{}, written(h.proxy)...)
			h.proxy.Forget()
			h.Remount()
			checkNoLitter(t, b)
			return inBucket(b, ""), keys
		},
	}
}

func TestDistcp(t *testing.T) {
	t.Run("HDFS to HDFS itself", func(t *testing.T) { distcp(t, hdfsSide(t), hdfsSide(t)) })
	t.Run("HDFS to a mounted bucket", func(t *testing.T) { distcp(t, hdfsSide(t), mountedBucketSide(t)) })
	t.Run("a mounted bucket to HDFS", func(t *testing.T) { distcp(t, mountedBucketSide(t), hdfsSide(t)) })
}

func distcp(t *testing.T, from, to side) {
	want := sample(t).under("t")
	run := func(flags string, copied ...string) {
		t.Helper()
		output := hadoop(t, "distcp %s%s/t %s/t", flags, from.url, to.url)
		if counter := "Files Copied=" + strconv.Itoa(len(copied)) + "\n"; !strings.Contains(output, counter) &&
			(len(copied) > 0 || strings.Contains(output, "Files Copied=")) {
			t.Errorf("distcp %sshould have copied %q:\n%s", flags, copied, output)
		}
		got, keys := to.stored()
		want.check(t, "after distcp "+flags+"the target", got)
		if keys != nil && !slices.Equal(keys, copied) {
			t.Errorf("distcp %swrote %q, want %q", flags, keys, copied)
		}
	}
	from.change(want)
	run("", want.names()...)
	run("-update ")

	changes := tree{"t/a.txt": "a longer alpha\n", "t/new/f": "new\n"}
	from.change(changes, "t/b.txt", "t/sub/deep")
	maps.Copy(want, changes)
	run("-update ", changes.names()...)
	delete(want, "t/b.txt")
	delete(want, "t/sub/deep/e.txt")
	run("-update -delete ")
	run("-overwrite ", want.names()...)
}

func TestMigratingAWarehouse(t *testing.T) {
	b, d, files := testcluster.NewBucket(t), testcluster.NewHDFSDir(t), sample(t)
	hadoop(t, "fs -put %s %s/t", files.writeTo(t, t.TempDir()), d.URL)
	m := testcluster.Mount(t, "s3="+b.URL, "hdfs="+d.URL)
	m.Sh("cp -a $M/hdfs/t $M/s3/ && diff -r $M/hdfs/t $M/s3/t")
	m.Flush()
	if output := hadoop(t, "distcp -update hdfs://%s/t file://%s/s3/t", d.Path, m.Dir); strings.Contains(output, "Files Copied") {
		t.Errorf("distcp found something to copy:\n%s", output)
	}

	// Both ends may be mounts.
	hadoop(t, "distcp file://%[1]s/s3/t file://%[1]s/hdfs/back", m.Dir)
	m.Unmount()
	out := t.TempDir()
	hadoop(t, "fs %s -get s3a://%s/t %s/s3a", s3a("-D", b.Endpoint), b.Name, out)
	files.check(t, "what s3a reads", inDir(t, out+"/s3a"))
	both := files.under("t")
	maps.Copy(both, files.under("back"))
	both.check(t, "HDFS", inHDFS(t, d))
}

func TestWordCount(t *testing.T) {
	b := testcluster.NewBucket(t)
	b.Put("in/a", []byte(strings.Repeat("to be or not to be\n", 1000)))
	b.Put("in/b", []byte("be quick\n"))
	h := newSlowHost(t, b)
	h.Sh("hadoop org.apache.hadoop.examples.WordCount file://$M/in file://$M/out")
	h.Kill()
	tree{"part-r-00000": "be\t2001\nnot\t1000\nor\t1000\nquick\t1\nto\t2000\n", "_SUCCESS": ""}.check(t, "the bucket", inBucket(b, "out/"))
	checkNoLitter(t, b)
}
