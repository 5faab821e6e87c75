package tools

import (
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mountfs/mountfs/internal/demo"
	"github.com/mountfs/mountfs/internal/testcluster"
)

const mib = 1 << 20

// scaled picks a size.
func scaled(small, full int) int {
	if os.Getenv("MOUNTFS_TEST_FULL") != "" {
		return full
	}
	return small
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %#v\nwant %#v", what, got, want)
	}
}

// A store is what a test mounts, as another client sees it.
type store interface {
	url() string
	// names returns every path, in order. That of a directory ends in a slash.
	names() []string
	read(name string) []byte
}

type bucket struct{ *testcluster.Bucket }

func newBucket(t *testing.T) bucket { return bucket{testcluster.NewBucket(t)} }

// newLooseBucket returns a bucket that takes any key. The real server keeps objects as files, and so cannot.
func newLooseBucket(t *testing.T) bucket {
	server, err := demo.Start()
	ok(t, err)
	t.Cleanup(func() { server.Close() })
	b := &testcluster.Bucket{
		Name: server.Bucket, Endpoint: server.Endpoint, Region: server.Region, AccessKey: server.AccessKey, SecretKey: server.SecretKey,
	}
	b.Connect(t)
	for _, key := range b.Keys("") {
		b.Delete(key)
	}
	return bucket{b}
}

func (b bucket) url() string             { return b.URL }
func (b bucket) names() []string         { return slices.Sorted(slices.Values(b.Keys(""))) }
func (b bucket) read(name string) []byte { return b.Get(name) }

// seed stores objects that each hold their own key, and markers that hold nothing.
func (b bucket) seed(keys ...string) {
	for _, key := range keys {
		if strings.HasSuffix(key, "/") || strings.HasSuffix(key, "_$folder$") {
			b.Put(key, nil)
		} else {
			b.Put(key, []byte(key+"\n"))
		}
	}
}

type hdfsDir struct {
	*testcluster.HDFSDir
	t *testing.T
}

func newHDFSDir(t *testing.T) hdfsDir { return hdfsDir{testcluster.NewHDFSDir(t), t} }

func (d hdfsDir) url() string { return d.URL }

func (d hdfsDir) names() (names []string) {
	ok(d.t, d.Client.Walk(d.Path, collect(d.Path, &names)))
	return slices.Sorted(slices.Values(names))
}

func (d hdfsDir) read(name string) []byte {
	data, err := d.Client.ReadFile(d.Join(name))
	ok(d.t, err)
	return data
}

func collect(root string, names *[]string) filepath.WalkFunc {
	return func(path string, info fs.FileInfo, err error) error {
		if name, beneath := strings.CutPrefix(path, root+"/"); beneath && err == nil {
			if info.IsDir() {
				name += "/"
			}
			*names = append(*names, name)
		}
		return err
	}
}

// A mount is a running daemon. Its scripts run in a local folder, and find the mount in $M.
type mount struct {
	*testcluster.Mounted
	t     *testing.T
	store store
	proxy *testcluster.Proxy // if there is one
}

func newMountPoint(t *testing.T, s store) *mount {
	m := &mount{Mounted: testcluster.NewMountPoint(t), t: t, store: s}
	m.Limit = time.Duration(scaled(2, 30)) * time.Minute
	m.Env = []string{"HOME=" + m.local(""), "GIT_CONFIG_NOSYSTEM=1", "TZ=UTC"}
	if b, isS3 := s.(bucket); isS3 {
		m.Env = append(m.Env, "AWS_ENDPOINT_URL="+b.Endpoint, "AWS_ACCESS_KEY_ID="+b.AccessKey, "AWS_SECRET_ACCESS_KEY="+b.SecretKey)
	}
	return m
}

func mountStore(t *testing.T, s store, flags ...string) *mount {
	m := newMountPoint(t, s)
	m.Start(append(flags, s.url())...)
	return m
}

// mountProxied mounts b through a proxy.
func mountProxied(t *testing.T, b bucket, faults testcluster.Faults, flags ...string) *mount {
	proxy := testcluster.NewProxy(t, b.Endpoint)
	proxy.Set(faults)
	m := mountStore(t, b, append(flags, "--endpoint", proxy.URL)...)
	m.proxy = proxy
	return m
}

// mountBoth mounts a bucket at $M/lake and a directory of HDFS at $M/cluster.
func mountBoth(t *testing.T) (*mount, bucket, hdfsDir) {
	lake, cluster := newBucket(t), newHDFSDir(t)
	m := newMountPoint(t, lake)
	m.Start("lake="+lake.URL, "cluster="+cluster.URL)
	return m, lake, cluster
}

// onBoth runs a test on a mount of each real server.
func onBoth(t *testing.T, test func(t *testing.T, m *mount)) {
	t.Run("S3", func(t *testing.T) { test(t, mountStore(t, newBucket(t))) })
	t.Run("HDFS", func(t *testing.T) { test(t, mountStore(t, newHDFSDir(t))) })
}

func (m *mount) onS3() bool {
	_, isS3 := m.store.(bucket)
	return isS3
}

func (m *mount) local(name string) string { return filepath.Join(filepath.Dir(m.Dir), name) }
func (m *mount) path(name string) string  { return filepath.Join(m.Dir, name) }

// afresh mounts again with nothing cached, as another machine would.
func (m *mount) afresh() {
	m.t.Helper()
	m.Unmount()
	equal(m.t, "the daemon's exit status", m.Wait(), 0)
	ok(m.t, os.RemoveAll(m.Cache))
	ok(m.t, os.RemoveAll(m.State))
	m.Remount()
}

// slowStart is what parallel says on a busy machine.
var slowStart = regexp.MustCompile(`parallel: Warning: (Starting \d+ processes took|Consider adjusting -j).*\n`)

// run runs a script that must succeed without a warning.
func (m *mount) run(script string) string {
	m.t.Helper()
	r := m.Try(`trap 'echo "line $LINENO failed: $BASH_COMMAND" >&2' ERR;` + script)
	if r.Code != 0 || slowStart.ReplaceAllString(r.Stderr, "") != "" {
		m.t.Fatalf("exit status %d\n%.4000s%.4000s", r.Code, r.Stdout, r.Stderr)
	}
	return r.Stdout
}

// prints runs a script that must print these lines.
func (m *mount) prints(script string, lines ...string) {
	m.t.Helper()
	equal(m.t, script, strings.TrimSuffix(m.run(script), "\n"), strings.Join(lines, "\n"))
}

// fails runs a script that must fail with a message.
func (m *mount) fails(script, message string) {
	m.t.Helper()
	if r := m.Try(script); r.Code == 0 || !strings.Contains(r.Stderr, message) {
		m.t.Errorf("%s: exit status %d and %q, want %q", script, r.Code, r.Stderr, message)
	}
}

// stores flushes, and checks that the store then has these names and no others.
func (m *mount) stores(names ...string) {
	m.t.Helper()
	m.Flush()
	equal(m.t, "the store's names", strings.Join(m.store.names(), " | "), strings.Join(names, " | "))
}

// writeNoise makes a local file of bytes that depend on its name.
func (m *mount) writeNoise(name string, size int) {
	m.t.Helper()
	var seed [32]byte
	copy(seed[:], filepath.Base(name))
	ok(m.t, os.MkdirAll(filepath.Dir(m.local(name)), 0o755))
	f, err := os.Create(m.local(name))
	ok(m.t, err)
	_, err = io.CopyN(f, rand.NewChaCha8(seed), int64(size))
	ok(m.t, err)
	ok(m.t, f.Close())
}

// writeTree makes a local tree of that many small files, an empty file and an empty directory.
func (m *mount) writeTree(dir string, files int) {
	m.t.Helper()
	for i := range files {
		m.writeNoise(fmt.Sprintf("%s/d%d/e%d/file %d.bin", dir, i%7, i%3, i), 1+i*1237%20_000)
	}
	m.writeNoise(dir+"/empty", 0)
	ok(m.t, os.Mkdir(m.local(dir+"/hollow"), 0o755))
}

// holds checks that what s has beneath dir is the local tree, name for name and byte for byte.
func (m *mount) holds(s store, dir, tree string) {
	m.t.Helper()
	var want, got []string
	ok(m.t, filepath.Walk(m.local(tree), collect(m.local(tree), &want)))
	for _, name := range s.names() {
		if rest, beneath := strings.CutPrefix(name, dir+"/"); beneath && rest != "" {
			got = append(got, rest)
		}
	}
	if slices.Sort(want); !slices.Equal(got, want) {
		m.t.Fatalf("%s/%s has %d names, want %d: %.20q", s.url(), dir, len(got), len(want), got[:min(len(got), 50)])
	}
	for _, name := range want {
		if strings.HasSuffix(name, "/") {
			continue
		}
		data, err := os.ReadFile(m.local(tree + "/" + name))
		if ok(m.t, err); !slices.Equal(s.read(dir+"/"+name), data) {
			m.t.Fatalf("%s/%s/%s has other bytes", s.url(), dir, name)
		}
	}
}
