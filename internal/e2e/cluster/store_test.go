//go:build cluster

package cluster

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/hdfs"
	"github.com/mountfs/mountfs/backend/storetest"
)

// large has several blocks, the last of them short.
var large = storetest.Random(1, 20_000_000)

func put(t *testing.T, s backend.Store, path string, data []byte) (backend.Entry, error) {
	return s.Put(t.Context(), backend.Target{Path: path, If: backend.Any(), Token: "token"}, storetest.Body(data))
}

func read(t *testing.T, s backend.Store, path string, off, n int64) ([]byte, error) {
	e, err := s.Stat(t.Context(), path, backend.File)
	if err != nil {
		return nil, err
	}
	body, err := s.Read(t.Context(), e.Ref, off, n)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(body)
}

func fails(t *testing.T, err, want error, words string) {
	t.Helper()
	if !errors.Is(err, want) || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want %v and %q", err, want, words)
	}
}

// retried repeats try, and allows it only the failures that a caller would wait out.
func retried(t *testing.T, try func() error) {
	t.Helper()
	eventually(t, func() error {
		err := try()
		if err != nil && !backend.Transient(err) {
			t.Fatalf("not transient: %v", err)
		}
		return err
	})
}

// TestStore checks what the store makes of each state of a cluster, with no layer above it to retry.
func TestStore(t *testing.T) {
	c := startCluster(t, nil, "hadoop.security.key.provider.path="+startKeyServer(t))
	for _, test := range []struct {
		name string
		run  func(*testing.T, *cluster, hdfs.Config)
	}{
		{"Standby", standby},
		{"Settings", clusterSettings},
		{"SafeMode", safeMode},
		{"ErasureCoding", erasureCoding},
		{"EncryptionZone", encryptionZone},
		{"OpenFile", openFile},
		{"LateReports", lateReports},
		{"UploadAcrossFailover", uploadAcrossFailover},
		{"Restart", restart},
		{"LostDataNode", lostDataNode},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, c, c.config(t, c.mkdir(t))) })
	}
}

func standby(t *testing.T, _ *cluster, cfg hdfs.Config) {
	open(t, cfg) // the standby is listed first
	cfg.Authority = cfg.Conf["dfs.namenode.rpc-address.pair.nn0"]
	_, err := hdfs.Open(t.Context(), cfg)
	fails(t, err, hdfs.ErrStandby, "name the nameservice")
}

func clusterSettings(t *testing.T, c *cluster, cfg hdfs.Config) {
	for want, settings := range map[string][2]string{"3 4194304\n": {}, "2 2097152\n": {"2", "2m"}} {
		cfg.Conf["dfs.replication"], cfg.Conf["dfs.blocksize"] = settings[0], settings[1]
		_, err := put(t, open(t, cfg), "f", large)
		must(t, err)
		if got := c.do(t, "fs", "-stat", "%r %o", cfg.Root+"/f"); got != want {
			t.Errorf("replication and block size are %q, want %q", got, want)
		}
		c.holds(t, cfg.Root+"/f", large)
	}
}

func safeMode(t *testing.T, c *cluster, cfg hdfs.Config) {
	s := open(t, cfg)
	e, err := put(t, s, "f", []byte("data"))
	must(t, err)
	c.do(t, "dfsadmin", "-safemode", "enter")
	defer c.do(t, "dfsadmin", "-safemode", "leave")
	_, err = put(t, s, "g", nil)
	fails(t, err, backend.ErrUnavailable, "safe mode")
	_, err = s.Mkdir(t.Context(), "d", nil)
	fails(t, err, backend.ErrUnavailable, "safe mode")
	_, err = s.Append(t.Context(), e, storetest.Body([]byte("more")), nil)
	fails(t, err, backend.ErrUnavailable, "safe mode")
	fails(t, s.Remove(t.Context(), e.Ref, backend.File), backend.ErrUnavailable, "safe mode")
	same(t, "f", storetest.Content(t, s, "f"), []byte("data"))
}

func (c *cluster) putStriped(t *testing.T, dir string) {
	t.Helper()
	c.do(t, "ec", "-enablePolicy", "-policy", "XOR-2-1-1024k")
	c.do(t, "ec", "-setPolicy", "-policy", "XOR-2-1-1024k", "-path", dir)
	c.do(t, "fs", "-put", local(t, large), dir+"/f")
	if policy := c.do(t, "ec", "-getPolicy", "-path", dir+"/f"); !strings.Contains(policy, "XOR") {
		t.Fatalf("the file is not striped: %s", policy)
	}
}

func erasureCoding(t *testing.T, c *cluster, cfg hdfs.Config) {
	c.putStriped(t, cfg.Root)
	const odd = "a b+c%41?#;&é"
	s := open(t, cfg)
	e, err := s.Rename(t.Context(), backend.Ref{Path: "f"}, backend.Target{Path: odd, If: backend.Absent()})
	must(t, err)
	same(t, "all", storetest.Content(t, s, odd), large)
	got, err := read(t, s, odd, 1_000_000, 9_000_000)
	must(t, err)
	same(t, "a range", got, large[1_000_000:10_000_000])
	_, err = s.Append(t.Context(), e, storetest.Body([]byte("more")), nil)
	fails(t, err, errors.ErrUnsupported, "")

	_, err = put(t, s, "g", large)
	must(t, err)
	c.holds(t, cfg.Root+"/g", large)

	cfg.Conf["dfs.webhdfs.enabled"] = "false"
	_, err = read(t, open(t, cfg), odd, 0, 1)
	fails(t, err, syscall.EOPNOTSUPP, "erasure-coded")
	c.isClean(t, cfg.Root)
}

func encryptionZone(t *testing.T, c *cluster, cfg hdfs.Config) {
	zone := cfg.Root + "/zone"
	c.do(t, "fs", "-mkdir", zone)
	c.do(t, "crypto", "-createZone", "-keyName", "zone", "-path", zone)
	c.do(t, "fs", "-put", local(t, large), zone+"/theirs")
	cfg.Trash, cfg.Conf["fs.trash.interval"] = true, "60"
	s := open(t, cfg)
	got, err := read(t, s, "zone/theirs", 4_000_001, 5_000_000)
	must(t, err)
	same(t, "a range", got, large[4_000_001:9_000_001])

	e, err := put(t, s, "zone/ours", large[:9_000_001])
	must(t, err)
	e, err = s.Append(t.Context(), e, storetest.Body(large[9_000_001:]), nil)
	must(t, err)
	c.holds(t, zone+"/ours", large)
	_, err = s.Rename(t.Context(), e.Ref, backend.Target{Path: "outside", If: backend.Absent()})
	fails(t, err, syscall.EXDEV, "encryption zone")
	must(t, s.Remove(t.Context(), e.Ref, backend.File))
	c.holds(t, fmt.Sprintf("%s/.Trash/%s/Current%[1]s/ours", zone, s.User()), large)

	cfg.User = "outsider"
	_, err = read(t, open(t, cfg), "zone/theirs", 0, 1)
	fails(t, err, fs.ErrPermission, "encryption zone")
}

func openFile(t *testing.T, c *cluster, cfg hdfs.Config) {
	s := open(t, cfg)
	c.do(t, "create", cfg.Root+"/live")
	var e backend.Entry
	for _, size := range []int64{1_000_000, 1_500_000, 4 << 20, 9_000_000, 9_000_001} {
		c.do(t, "flush", local(t, large[e.Size:size]))
		before := e.Version
		for page, err := range s.List(t.Context(), backend.Query{}) {
			must(t, err)
			e = page.Items[0].Entry
		}
		if e.Size != size || e.Version == before {
			t.Fatalf("with %d bytes flushed, listed %+v", size, e)
		}
		same(t, "live", storetest.Content(t, s, "live"), large[:size])
	}
	_, err := s.Append(t.Context(), e, storetest.Body([]byte("ours")), nil)
	fails(t, err, backend.ErrUnavailable, "another writer")
	c.do(t, "flush", local(t, large[e.Size:]))
	c.do(t, "close")
	c.holds(t, cfg.Root+"/live", large)
}

// lateReports makes the NameNode refuse both a new block and the close, and not only the first time.
func lateReports(t *testing.T, c *cluster, cfg hdfs.Config) {
	s := open(t, cfg)
	for _, size := range []int{1000, 5 << 20, len(large)} {
		c.do(t, "hold-reports")
		done := make(chan error)
		go func() {
			_, err := put(t, s, "f", large[:size])
			done <- err
		}()
		select {
		case err := <-done:
			t.Errorf("Put ended before the NameNode had heard of its blocks: %v", err)
			c.do(t, "send-reports")
		case <-time.After(2 * time.Second):
			c.do(t, "send-reports")
			must(t, <-done)
		}
		c.holds(t, cfg.Root+"/f", large[:size])
		c.isClean(t, cfg.Root)
	}
}

func uploadAcrossFailover(t *testing.T, c *cluster, cfg hdfs.Config) {
	s := open(t, cfg)
	u, err := s.Begin(t.Context(), backend.Target{Path: "f"})
	must(t, err)
	parts := slices.Collect(slices.Chunk(large, 7_000_000))
	for n, part := range parts {
		must(t, u.WritePart(t.Context(), n, storetest.Body(part)))
		c.failOver(t)
	}
	retried(t, func() error {
		_, err := u.Commit(t.Context(), len(parts), backend.Absent())
		return err
	})
	c.holds(t, cfg.Root+"/f", large)
	c.isClean(t, cfg.Root)
}

func restart(t *testing.T, c *cluster, cfg hdfs.Config) {
	s := open(t, cfg)
	c.do(t, "stop-namenode")
	_, err := put(t, s, "f", large)
	if !backend.Transient(err) {
		t.Errorf("with no active NameNode: %v", err)
	}
	c.do(t, "start-namenode")
	c.do(t, "activate")
	retried(t, func() error {
		_, err := put(t, s, "f", large)
		return err
	})
	c.holds(t, cfg.Root+"/f", large)
	c.isClean(t, cfg.Root)
}

func lostDataNode(t *testing.T, c *cluster, cfg hdfs.Config) {
	s := open(t, cfg)
	_, err := put(t, s, "before", large)
	must(t, err)
	c.do(t, "stop-datanode")
	defer c.do(t, "start-datanode")
	same(t, "before", storetest.Content(t, s, "before"), large)
	_, err = put(t, s, "after", large)
	if err != nil { // the NameNode may not know yet
		fails(t, err, backend.ErrUnavailable, "pipeline")
		_, err = put(t, s, "after", large)
	}
	must(t, err)
	c.holds(t, cfg.Root+"/after", large)
	c.isClean(t, cfg.Root)
}
