package hadoop

import (
	"bufio"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mountfs/mountfs/internal/testcluster"
)

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// tools is testdata/Tools.java, which all tests share. It ends with its input, and so with this process.
type tools struct {
	in  io.Writer
	out *bufio.Reader
}

var startTools = sync.OnceValues(func() (tools, error) {
	cmd := exec.Command("hadoop", "testdata/Tools.java")
	in, err := cmd.StdinPipe()
	if err != nil {
		return tools{}, err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return tools{}, err
	}
	cmd.Stderr = cmd.Stdout
	return tools{in, bufio.NewReader(out)}, cmd.Start()
})

// try runs a command of Tools.java, and returns its output and whether it succeeded.
func try(t testing.TB, format string, args ...any) (output string, succeeded bool) {
	t.Helper()
	jvm, err := startTools()
	ok(t, err)
	_, err = fmt.Fprintf(jvm.in, format+"\n", args...)
	ok(t, err)
	if output, err = jvm.out.ReadString(0); err != nil {
		t.Fatalf("Hadoop has ended: %v\n%s", err, output)
	}
	status, err := jvm.out.ReadString('\n')
	ok(t, err)
	return strings.TrimSuffix(output, "\x00"), status == "0\n"
}

// hadoop is try for a command that must succeed.
func hadoop(t testing.TB, format string, args ...any) string {
	t.Helper()
	output, succeeded := try(t, format, args...)
	if !succeeded {
		t.Fatalf("hadoop %s:\n%s", fmt.Sprintf(format, args...), output)
	}
	return output
}

// latency makes the store slow enough for Hadoop to get ahead of a mount that does not wait.
const latency = 25 * time.Millisecond

// host is a mount of a bucket, through a proxy of its own.
type host struct {
	*testcluster.Mounted
	proxy *testcluster.Proxy
	url   string // as Hadoop names the mount
}

func newHost(t testing.TB, b *testcluster.Bucket, flags ...string) host {
	t.Helper()
	proxy := testcluster.NewProxy(t, b.Endpoint)
	m := testcluster.Mount(t, append(flags, b.URL, "--endpoint", proxy.URL)...)
	return host{m, proxy, "file://" + m.Dir}
}

// newSlowHost caches for so long that it never sees another host's change by luck.
func newSlowHost(t testing.TB, b *testcluster.Bucket, flags ...string) host {
	t.Helper()
	h := newHost(t, b, append(flags, "--ttl", "1h")...)
	h.proxy.Set(testcluster.Faults{Latency: latency})
	return h
}

// written returns the key of each version of a file that went through a proxy, in order of keys.
func written(proxy *testcluster.Proxy) (keys []string) {
	for _, r := range proxy.Requests("PutObject", "CopyObject", "CompleteMultipartUpload") {
		if r.Status == 200 && !strings.HasSuffix(r.Key, "/") && !strings.Contains(r.Key, ".mountfs-") {
			keys = append(keys, r.Key)
		}
	}
	slices.Sort(keys)
	return keys
}

// tree maps the path of each file to its contents.
type tree map[string]string

func (want tree) check(t testing.TB, where string, got tree) {
	t.Helper()
	for _, name := range got.names() {
		if data, wanted := want[name]; !wanted {
			t.Errorf("%s has %s", where, name)
		} else if data != got[name] {
			t.Errorf("%s has %.40q in %s, want %.40q", where, got[name], name, data)
		}
	}
	for _, name := range want.names() {
		if _, found := got[name]; !found {
			t.Errorf("%s lacks %s", where, name)
		}
	}
}

func (want tree) names() []string { return slices.Sorted(maps.Keys(want)) }

func (want tree) under(dir string) tree {
	moved := tree{}
	for name, data := range want {
		moved[dir+"/"+name] = data
	}
	return moved
}

func (want tree) writeTo(t testing.TB, dir string) string {
	t.Helper()
	for name, data := range want {
		path := filepath.Join(dir, name)
		ok(t, os.MkdirAll(filepath.Dir(path), 0o755))
		ok(t, os.WriteFile(path, []byte(data), 0o644))
	}
	return dir
}

func inBucket(b *testcluster.Bucket, prefix string) tree {
	files := tree{}
	for _, key := range b.Keys(prefix) {
		if !strings.HasSuffix(key, "/") {
			files[strings.TrimPrefix(key, prefix)] = string(b.Get(key))
		}
	}
	return files
}

func inHDFS(t testing.TB, d *testcluster.HDFSDir) tree {
	t.Helper()
	return collect(t, d.Path, d.Client.Walk, d.Client.ReadFile)
}

func inDir(t testing.TB, dir string) tree {
	t.Helper()
	return collect(t, dir, filepath.Walk, os.ReadFile)
}

func collect(t testing.TB, root string, walk func(string, filepath.WalkFunc) error, read func(string) ([]byte, error)) tree {
	t.Helper()
	files := tree{}
	ok(t, walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil || info.IsDir() {
			return err
		}
		data, err := read(path)
		files[strings.TrimPrefix(path, root+"/")] = string(data)
		return err
	}))
	return files
}

// checkNoLitter looks for the directories and uploads that a tree does not show.
func checkNoLitter(t testing.TB, b *testcluster.Bucket) {
	t.Helper()
	for _, key := range b.Keys("") {
		if strings.Contains(key, "_temporary") || strings.Contains(key, ".spark-staging") || strings.Contains(key, ".distcp.tmp") {
			t.Errorf("the bucket has %s", key)
		}
	}
	if uploads := b.Uploads(); len(uploads) > 0 {
		t.Errorf("the bucket has unfinished uploads of %q", uploads)
	}
}
