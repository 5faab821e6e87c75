package hdfs_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/hdfs"
	"github.com/mountfs/mountfs/backend/storetest"
	"github.com/mountfs/mountfs/internal/hadoopconf"
	"github.com/mountfs/mountfs/internal/testcluster"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fails(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got %v, want %v", err, want)
	}
}

func open(t *testing.T, cfg hdfs.Config) *hdfs.Store {
	t.Helper()
	s, err := hdfs.Open(t.Context(), cfg)
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

// asGuest returns a store that acts as an ordinary user, who owns its root.
func asGuest(t *testing.T, dir *testcluster.HDFSDir) *hdfs.Store {
	t.Helper()
	cfg := dir.Config(t)
	cfg.User = "guest-of-mountfs"
	must(t, dir.Client.Chown(dir.Path, cfg.User, ""))
	return open(t, cfg)
}

func put(t *testing.T, s backend.Store, path, data string) backend.Entry {
	t.Helper()
	e, err := s.Put(t.Context(), backend.Target{Path: path, If: backend.Any()}, storetest.Body([]byte(data)))
	must(t, err)
	return e
}

// holdsOnly checks every name in the directory, hidden or not, and the bytes of each.
func holdsOnly(t *testing.T, dir *testcluster.HDFSDir, want map[string]string) {
	t.Helper()
	infos, err := dir.Client.ReadDir(dir.Path)
	must(t, err)
	if len(infos) != len(want) {
		t.Errorf("the directory holds %d files, want %d", len(infos), len(want))
	}
	for name, data := range want {
		if got, err := dir.Client.ReadFile(dir.Join(name)); err != nil || string(got) != data {
			t.Errorf("%s holds %.40q, %v; want %.40q", name, got, err, data)
		}
	}
}

func TestConformance(t *testing.T) {
	t.Parallel()
	storetest.Run(t, func(t *testing.T) backend.Store { return asGuest(t, testcluster.NewHDFSDir(t)) })
}

func TestOpenNamesTheRemedy(t *testing.T) {
	t.Parallel()
	dir := testcluster.NewHDFSDir(t)
	must(t, dir.Client.CreateEmptyFile(dir.Join("file")))
	must(t, dir.Client.MkdirAll(dir.Join("private/dir"), 0o700))
	for _, test := range []struct {
		cfg   hdfs.Config
		class error
		words string
	}{
		{hdfs.Config{Authority: dir.Authority, Root: dir.Join("missing")}, fs.ErrNotExist, "hadoop fs -mkdir"},
		{hdfs.Config{Authority: dir.Authority, Root: dir.Join("file")}, syscall.ENOTDIR, "name a directory"},
		{hdfs.Config{Authority: dir.Authority, Root: dir.Join("private/dir"), User: "guest"}, fs.ErrPermission, `user "guest"`},
		{hdfs.Config{Authority: newRelay(t, "").address}, hdfs.ErrUnreachable, "RPC port"},
		{hdfs.Config{Authority: dir.Config(t).Conf["dfs.namenode.http-address"]}, hdfs.ErrUnreachable, "RPC port"},
		// A name with an empty label is refused without a query.
		{hdfs.Config{Authority: "no..such", Conf: hadoopconf.Conf{"dfs.nameservices": "a,b"}}, hdfs.ErrUnreachable, "known: a, b"},
	} {
		if _, err := hdfs.Open(t.Context(), test.cfg); !errors.Is(err, test.class) || !strings.Contains(err.Error(), test.words) {
			t.Errorf("got %v, want %v and %q", err, test.class, test.words)
		}
	}
}

func TestRangesAcrossBlocksAtOnce(t *testing.T) {
	t.Parallel()
	cfg := testcluster.NewHDFSDir(t).Config(t)
	cfg.Conf["dfs.blocksize"] = "256k"
	s, data := open(t, cfg), string(storetest.Random(3, 1<<20))
	e := put(t, s, "f", data)
	var readers errgroup.Group
	for off := int64(0); off < e.Size; off += 65_537 {
		readers.Go(func() error {
			n := min(300_001, e.Size-off)
			body, err := s.Read(t.Context(), e.Ref, off, n)
			if err != nil {
				return err
			}
			defer body.Close()
			if got, err := io.ReadAll(body); err != nil || string(got) != data[off:off+n] {
				return errors.Join(fmt.Errorf("wrong bytes at %d", off), err)
			}
			return nil
		})
	}
	must(t, readers.Wait())
}

func TestSnapshotKeepsItsBytes(t *testing.T) {
	t.Parallel()
	dir := testcluster.NewHDFSDir(t)
	s := dir.Open(t)
	e := put(t, s, "f", "old")
	must(t, dir.Client.AllowSnapshots(dir.Path))
	_, err := dir.Client.CreateSnapshot(dir.Path, "s")
	must(t, err)
	defer func() { must(t, dir.Client.DeleteSnapshot(dir.Path, "s")) }()
	_, err = s.Append(t.Context(), e, storetest.Body([]byte(" and new")), nil)
	must(t, err)
	if got := storetest.Content(t, s, ".snapshot/s/f"); string(got) != "old" {
		t.Errorf("the snapshot holds %q", got)
	}
	fails(t, s.Check(t.Context(), ".snapshot/s/g", backend.Write), syscall.EROFS)
}

func TestLongListingIsInByteOrder(t *testing.T) {
	t.Parallel()
	dir := testcluster.NewHDFSDir(t)
	var want []string
	for i := range 1100 {
		want = append(want, []string{"é", "a", "aé", "z"}[i%4]+strconv.Itoa(i))
		must(t, dir.Client.Mkdir(dir.Join(want[i]), 0o755))
	}
	slices.Sort(want)
	s := dir.Open(t)
	for after, want := range map[string][]string{"": want, want[700]: want[701:]} {
		var got []string
		for page, err := range s.List(t.Context(), backend.Query{After: after}) {
			must(t, err)
			for _, item := range page.Items {
				got = append(got, item.Key)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("after %q: listed %d names, which are not the %d wanted in order", after, len(got), len(want))
		}
	}
}

func TestOneCreatorWins(t *testing.T) {
	t.Parallel()
	dir := testcluster.NewHDFSDir(t)
	s, winners := dir.Open(t), make(chan string, 8)
	var writers errgroup.Group
	for i := range cap(winners) {
		writers.Go(func() error {
			_, err := s.Put(t.Context(), backend.Target{Path: "f", If: backend.Absent()}, storetest.Body(fmt.Append(nil, i)))
			if err == nil {
				winners <- strconv.Itoa(i)
			} else if !errors.Is(err, backend.ErrChanged) {
				return err
			}
			return nil
		})
	}
	must(t, writers.Wait())
	if len(winners) != 1 {
		t.Fatalf("%d writers created one file", len(winners))
	}
	holdsOnly(t, dir, map[string]string{"f": <-winners})
}

func TestValidate(t *testing.T) {
	t.Parallel()
	s := asGuest(t, testcluster.NewHDFSDir(t))
	named := func(path string) backend.Entry { return backend.Entry{Path: path} }
	having := func(a backend.Attrs) backend.Entry { return backend.Entry{Path: "f", Attrs: &a} }
	for _, test := range []struct {
		entry backend.Entry
		want  error
	}{
		{named(strings.Repeat("n", 255)), nil},
		{named(strings.Repeat("é", 128)), syscall.ENAMETOOLONG},
		{named("12:00"), syscall.EINVAL},
		{named("\xff"), syscall.EILSEQ},
		{named(".snapshot"), syscall.EINVAL},
		{named(".mountfs-upload-" + strings.Repeat("0", 32)), syscall.EINVAL},
		{named(".mountfs-upload-notes"), nil},
		{backend.Entry{Kind: backend.Symlink}, syscall.EPERM},
		{backend.Entry{Size: 1 << 50}, syscall.EFBIG},
		{having(backend.Attrs{Has: backend.FieldUID | backend.FieldGID, UID: uint32(os.Getuid()), GID: uint32(os.Getgid())}), nil},
		{having(backend.Attrs{Has: backend.FieldUID, UID: 54321}), syscall.EPERM},
		{having(backend.Attrs{Has: backend.FieldGID, GID: 54321}), syscall.EPERM},
		{having(backend.Attrs{Xattrs: map[string][]byte{"user.a": make([]byte, 16383)}}), nil},
		{having(backend.Attrs{Xattrs: map[string][]byte{"user.a": make([]byte, 16384)}}), syscall.E2BIG},
		{having(backend.Attrs{Xattrs: map[string][]byte{"trusted.a": nil}}), syscall.EOPNOTSUPP},
	} {
		fails(t, s.Validate(test.entry), test.want)
		if test.want == nil {
			_, err := s.Put(t.Context(), backend.Target{Path: test.entry.Path, If: backend.Any(), Attrs: test.entry.Attrs}, storetest.Body(nil))
			must(t, err)
		}
	}
}

func TestOwnersAreStoredByName(t *testing.T) {
	t.Parallel()
	dir := testcluster.NewHDFSDir(t)
	s := dir.Open(t)
	nobody, err := user.Lookup("nobody")
	must(t, err)
	uid, err := strconv.Atoi(nobody.Uid)
	must(t, err)
	must(t, dir.Client.Chown(dir.Path, "", "team"))
	for want, attrs := range map[string]*backend.Attrs{
		"nobody:54321":     {Has: backend.FieldUID | backend.FieldGID, UID: uint32(uid), GID: 54321},
		s.User() + ":team": {Has: backend.FieldUID | backend.FieldGID, UID: uint32(os.Getuid()), GID: uint32(os.Getgid())},
	} {
		must(t, s.Validate(backend.Entry{Attrs: attrs}))
		_, err := s.Put(t.Context(), backend.Target{Path: "f", If: backend.Any(), Attrs: attrs}, storetest.Body(nil))
		must(t, err)
		e, err := s.Stat(t.Context(), "f", backend.File)
		must(t, err)
		got := ownerOf(t, dir, "f")
		if got != want || e.Attrs.UID != attrs.UID || e.Attrs.GID != attrs.GID {
			t.Errorf("stored as %s and shown as %d:%d; want %s and %d:%d", got, e.Attrs.UID, e.Attrs.GID, want, attrs.UID, attrs.GID)
		}
	}
}

func ownerOf(t *testing.T, dir *testcluster.HDFSDir, name string) string {
	t.Helper()
	info, err := dir.Client.Stat(dir.Join(name))
	must(t, err)
	st, _ := info.Sys().(interface {
		GetOwner() string
		GetGroup() string
	})
	return st.GetOwner() + ":" + st.GetGroup()
}

func TestReadOnlyFileTakesAttributes(t *testing.T) {
	t.Parallel()
	dir := testcluster.NewHDFSDir(t)
	must(t, dir.Client.Chown(dir.Path, "", "daemon")) // a group that this host knows, and the guest is not in
	s := asGuest(t, dir)
	attrs := backend.Attrs{
		Has: backend.AllFields, UID: uint32(os.Getuid()), GID: uint32(os.Getgid()),
		Mode: 0o444, Mtime: time.UnixMilli(1001), Xattrs: map[string][]byte{"user.empty": {}},
	}
	e, err := s.Put(t.Context(), backend.Target{Path: "f", If: backend.Absent(), Attrs: &attrs}, storetest.Body(nil))
	must(t, err)
	attrs.Mtime, attrs.Xattrs = time.UnixMilli(2002), nil
	_, err = s.SetAttrs(t.Context(), e, &attrs)
	must(t, err)
	if e, err = s.Stat(t.Context(), "f", backend.File); err != nil || e.Attrs.Mode != 0o444 || !e.Attrs.Mtime.Equal(attrs.Mtime) {
		t.Errorf("got %+v, %v", e.Attrs, err)
	}
	put(t, s, "f", "replaced")
	if xattrs, err := s.Xattrs(t.Context(), "f"); err != nil || len(xattrs) != 1 {
		t.Errorf("a replaced file has %q, %v", xattrs, err)
	}
}

func TestCheck(t *testing.T) {
	t.Parallel()
	dir := testcluster.NewHDFSDir(t)
	s := asGuest(t, dir)
	must(t, dir.Client.Mkdir(dir.Join("theirs"), 0o755))
	must(t, dir.Client.Mkdir(dir.Join("tmp"), 0o1777))
	must(t, dir.Client.CreateEmptyFile(dir.Join("tmp/theirs")))
	must(t, dir.Client.CreateEmptyFile(dir.Join("theirs/f")))
	put(t, s, "tmp/ours", "")
	for path, want := range map[string]error{"theirs/f": fs.ErrPermission, "tmp/theirs": fs.ErrPermission, "tmp/ours": nil} {
		fails(t, s.Check(t.Context(), path, backend.Delete), want)
		fails(t, s.Remove(t.Context(), backend.Ref{Path: path}, backend.File), want)
	}
}

func TestQuota(t *testing.T) {
	t.Parallel()
	dir := testcluster.NewHDFSDir(t)
	if output, err := exec.Command("hadoop", "dfsadmin", "-setSpaceQuota", "3m", dir.Path).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	cfg := dir.Config(t)
	cfg.Conf["dfs.blocksize"] = "1m"
	s, data := open(t, cfg), strings.Repeat("x", 1<<20)
	put(t, s, "f", data)
	_, err := s.Put(t.Context(), backend.Target{Path: "g", If: backend.Any()}, storetest.Body(make([]byte, 3<<20)))
	fails(t, err, syscall.EDQUOT)
	holdsOnly(t, dir, map[string]string{"f": data})
	if space, err := s.Space(t.Context(), "f"); err != nil || space != (backend.Space{Total: 3 << 20, Free: 2 << 20}) {
		t.Errorf("got %+v, %v", space, err)
	}
}

func TestTrash(t *testing.T) {
	t.Parallel()
	dir := testcluster.NewHDFSDir(t)
	cfg := dir.Config(t)
	cfg.Trash = true
	s := open(t, cfg)
	for _, data := range []string{"first", "second"} {
		must(t, s.Remove(t.Context(), put(t, s, "f", data).Ref, backend.File))
	}
	holdsOnly(t, dir, nil)
	trash := *dir
	trash.Path = "/user/" + s.User() + "/.Trash/Current" + dir.Path
	infos, err := dir.Client.ReadDir(trash.Path)
	must(t, err)
	holdsOnly(t, &trash, map[string]string{"f": "first", infos[len(infos)-1].Name(): "second"})
}
