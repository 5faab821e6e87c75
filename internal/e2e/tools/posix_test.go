package tools

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// These tests make system calls themselves, so they do not run in parallel: the children of other tests would
// inherit their descriptors, and a page fault would stall those tests' proxies.

// watch ends the daemon if the test hangs in a call, which nothing else could interrupt.
func (m *mount) watch() {
	timer := time.AfterFunc(m.Limit, func() { m.Signal(syscall.SIGQUIT) })
	m.t.Cleanup(func() { timer.Stop() })
}

func (m *mount) open(name string, flags int) *os.File {
	m.t.Helper()
	f, err := os.OpenFile(m.path(name), flags, 0o644)
	ok(m.t, err)
	m.t.Cleanup(func() { f.Close() })
	return f
}

func refused(t *testing.T, what string, err error, want syscall.Errno) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("%s: got %v, want %v", what, err, want)
	}
}

func contents(t *testing.T, f *os.File) string {
	t.Helper()
	data, err := io.ReadAll(io.NewSectionReader(f, 0, mib))
	ok(t, err)
	return string(data)
}

func TestPOSIX(t *testing.T) {
	onBoth(t, func(t *testing.T, m *mount) {
		m.watch()
		for name, test := range map[string]func(*testing.T, *mount){
			"sizes": testSizes, "append": testAppend, "unlinked": testUseAfterUnlink, "renamed": testUseAfterRename,
			"inodes": testInodes, "rewinddir": testRewinddir, "locks": testLocks, "refusals": testRefusals, "df": testDf,
			"attributes": testAttributes,
		} {
			t.Run(name, func(t *testing.T) {
				sub := *m
				sub.t = t
				test(t, &sub)
			})
		}
	})
}

func testSizes(_ *testing.T, m *mount) {
	const steps = `
		printf abc | dd of=$f bs=1 seek=5000000 status=none; truncate -s 7M $f; sync $f
		truncate -s 5000001 $f; truncate -s 6M $f; fallocate -l 7M $f; fallocate -n -l 9M $f`
	m.run(`for f in sparse $M/sparse; do ` + steps + `; done`)
	m.fails(`fallocate --punch-hole -l 4096 $M/sparse`, "unsupported")
	m.afresh()
	m.run(`cmp sparse $M/sparse`)
}

func testAppend(_ *testing.T, m *mount) {
	m.run(`for writer in 0 1 2; do (for i in {1..30}; do echo $((writer * 30 + i)) >>$M/log; done) & done; wait; sync $M/log; echo 91 >>$M/log`)
	m.afresh()
	m.run(`sort -n $M/log | cmp - <(seq 91)`)
}

func testUseAfterUnlink(t *testing.T, m *mount) {
	m.run(`echo stored | tee $M/read >$M/replaced`)
	m.afresh()
	reader, replaced, writer := m.open("read", os.O_RDONLY), m.open("replaced", os.O_RDONLY), m.open("scratch", os.O_RDWR|os.O_CREATE)
	m.run(`rm $M/read $M/scratch; echo new >$M/new; mv $M/new $M/replaced; test ! -e $M/scratch`)
	_, err := writer.WriteString("written")
	ok(t, errors.Join(err, writer.Truncate(5), writer.Chmod(0o600), writer.Sync()))
	equal(t, "what they read", contents(t, reader)+contents(t, replaced)+contents(t, writer), "stored\nstored\nwritt")
	var stat unix.Stat_t
	ok(t, unix.Fstat(int(writer.Fd()), &stat))
	equal(t, "links and size", fmt.Sprint(stat.Nlink, stat.Size), "0 5")
	ok(t, errors.Join(reader.Close(), replaced.Close(), writer.Close()))
	m.afresh()
	m.prints(`test ! -e $M/read -a ! -e $M/scratch; cat $M/replaced`, "new")
}

func testUseAfterRename(_ *testing.T, m *mount) {
	m.run(`mkdir $M/from; seq 500000 | tee numbers >$M/from/r; echo one >$M/from/w`)
	m.afresh()
	m.run(`exec 3<$M/from/r 4>>$M/from/w; echo two >&4; mv $M/from/w $M/from/v; mv $M/from $M/to; sync $M; echo three >&4; cmp numbers <&3`)
	m.afresh()
	m.prints(`test ! -e $M/from; cd $M/to; ls; cat v`, "r", "v", "one", "two", "three")
}

func testInodes(t *testing.T, m *mount) {
	const inodes = `stat -c %i $M/ino $M/ino/kept`
	m.run(`mkdir $M/ino; touch $M/ino/kept`)
	first := m.run(inodes)
	m.run(`echo >>$M/ino/kept; touch $M/ino/a; i=$(stat -c %i $M/ino/a); mv $M/ino/{a,b}; touch $M/ino/a; sync $M
		test $(stat -c %i $M/ino/b) = $i; test ! $M/ino/a -ef $M/ino/b`)
	equal(t, "inodes after a write", m.run(inodes), first)
	m.afresh()
	equal(t, "inodes after a remount", m.run(inodes), first)
}

func testRewinddir(t *testing.T, m *mount) {
	m.run(`mkdir $M/many; touch $M/many/{1..20}`)
	dir := m.open("many", os.O_RDONLY)
	// A buffer this small takes a few entries at a time.
	list := func(from int64) (names []string, offsets []int64) {
		_, err := unix.Seek(int(dir.Fd()), from, io.SeekStart)
		for buf, n := make([]byte, 128), 1; n > 0 && err == nil; {
			if n, err = unix.Getdents(int(dir.Fd()), buf); err == nil {
				_, _, names = unix.ParseDirent(buf[:n], -1, names)
				from, err = unix.Seek(int(dir.Fd()), 0, io.SeekCurrent)
				offsets = append(offsets, from)
			}
		}
		ok(t, err)
		return names, offsets
	}
	all, offsets := list(0)
	equal(t, "entries", len(all), 20)
	rest, _ := list(offsets[1])
	if len(rest) == 0 || len(rest) == len(all) || !strings.HasSuffix(fmt.Sprint(all), fmt.Sprint(rest)[1:]) {
		t.Errorf("listed %q, and from an earlier offset %q", all, rest)
	}
	m.run(`touch $M/many/late`)
	all, _ = list(0)
	equal(t, "entries after a rewind", len(all), 21)
}

func testLocks(t *testing.T, m *mount) {
	a, b := m.open("lock", os.O_RDWR|os.O_CREATE).Fd(), m.open("lock", os.O_RDWR).Fd()
	ok(t, unix.Flock(int(a), unix.LOCK_EX))
	ok(t, unix.FcntlFlock(a, unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Len: 10}))
	m.run(`echo stored >>$M/lock; sync $M/lock`)
	m.fails(`flock --verbose -n $M/lock true`, "failed to get lock")
	refused(t, "fcntl", unix.FcntlFlock(b, unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Start: 5}), unix.EAGAIN)
	ok(t, unix.FcntlFlock(b, unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Start: 10}))
}

func testRefusals(t *testing.T, m *mount) {
	m.run(`mkdir -p $M/no/{full,empty}; touch $M/no/{f,g,full/f}`)
	f, g, full, empty := m.path("no/f"), m.path("no/g"), m.path("no/full"), m.path("no/empty")
	for range 2 { // queued, and then stored
		_, err := unix.Open(f, unix.O_CREAT|unix.O_EXCL, 0o644)
		refused(t, "O_EXCL", err, unix.EEXIST)
		_, err = unix.Open(empty, unix.O_TMPFILE|unix.O_RDWR, 0o644)
		refused(t, "O_TMPFILE", err, unix.EOPNOTSUPP)
		refused(t, "mkdir", unix.Mkdir(empty, 0o755), unix.EEXIST)
		refused(t, "rmdir", unix.Rmdir(full), unix.ENOTEMPTY)
		refused(t, "rename over a directory", unix.Rename(empty, full), unix.ENOTEMPTY)
		refused(t, "exchange", unix.Renameat2(unix.AT_FDCWD, f, unix.AT_FDCWD, g, unix.RENAME_EXCHANGE), unix.EINVAL)
		refused(t, "link", unix.Link(f, f+"2"), unix.EPERM)
		refused(t, "execute", unix.Access(f, unix.X_OK), unix.EACCES)
		refused(t, "a trusted attribute", unix.Setxattr(f, "security.a", []byte("b"), 0), unix.ENOTSUP)
		refused(t, "replace an absent attribute", unix.Setxattr(f, "user.a", []byte("b"), unix.XATTR_REPLACE), unix.ENODATA)
		refused(t, "remove an absent attribute", unix.Removexattr(f, "user.a"), unix.ENODATA)
		m.afresh()
	}
}

func testDf(_ *testing.T, m *mount) {
	// A bare df would wait for the mounts of other tests. It leaves out those that have no blocks.
	m.run(`df -t fuse.mountfs $M | grep -F $M; read -r blocks size inodes < <(stat -f -c '%a %S %d' $M); ((blocks * size > 1 << 28 && inodes > 1 << 30))`)
}

func testAttributes(_ *testing.T, m *mount) {
	m.run(`cd $M; touch x; setfattr -n user.empty x; setfattr -n user.gone -v 1 x; setfattr -n user.kept -v 1 x; chmod 640 x`)
	m.afresh()
	m.run(`cd $M; setfattr -x user.gone x; sync x; echo rewritten >x`)
	m.afresh()
	m.prints(`cd $M; stat -c %a x; getfattr -d x`, "640", "# file: x", `user.empty=""`, `user.kept="1"`, "")
}
