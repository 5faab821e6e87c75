package testcluster

import (
	"crypto/rand"
	"os"
	"os/user"
	"path"
	"testing"

	gohdfs "github.com/colinmarc/hdfs/v2"

	"github.com/mountfs/mountfs/backend/hdfs"
	"github.com/mountfs/mountfs/internal/hadoopconf"
)

// HDFSDir is an empty directory on the HDFS that scripts/test starts.
type HDFSDir struct {
	Authority string // HOST:PORT
	Path      string // absolute
	URL       string // hdfs://HOST:PORT/PATH
	// Client shares no code with mountfs. It acts as the superuser, and takes absolute paths: see Join.
	Client *gohdfs.Client
}

// NewHDFSDir makes a directory that is removed when the test ends.
func NewHDFSDir(t testing.TB) *HDFSDir {
	t.Helper()
	d := &HDFSDir{Authority: os.Getenv("MOUNTFS_TEST_HDFS"), Path: "/test/" + rand.Text()}
	if d.Authority == "" {
		t.Fatal("MOUNTFS_TEST_HDFS is not set: run the tests with scripts/test")
	}
	d.URL = "hdfs://" + d.Authority + d.Path
	me, err := user.Current()
	if err == nil {
		d.Client, err = gohdfs.NewClient(gohdfs.ClientOptions{Addresses: []string{d.Authority}, User: me.Username})
	}
	if err == nil {
		err = d.Client.MkdirAll(d.Path, 0o755)
	}
	if err != nil {
		t.Fatalf("make %s: %v", d.URL, err)
	}
	t.Cleanup(func() {
		defer d.Client.Close()
		if err := d.Client.RemoveAll(d.Path); err != nil {
			t.Errorf("remove %s: %v", d.URL, err)
		}
	})
	return d
}

// Join returns the absolute path of name in the directory.
func (d *HDFSDir) Join(name string) string { return path.Join(d.Path, name) }

// Config returns the settings of a store whose root is the directory.
func (d *HDFSDir) Config(t testing.TB) hdfs.Config {
	t.Helper()
	conf, err := hadoopconf.Load()
	if err != nil {
		t.Fatal(err)
	}
	return hdfs.Config{Authority: d.Authority, Root: d.Path, Conf: conf}
}

// Open returns a store whose root is the directory. It is closed when the test ends.
func (d *HDFSDir) Open(t testing.TB) *hdfs.Store {
	t.Helper()
	s, err := hdfs.Open(t.Context(), d.Config(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s
}
