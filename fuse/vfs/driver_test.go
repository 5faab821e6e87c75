package vfs_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/fuse/vfs"
)

// driver makes random calls, on the file system and on the model.
type driver struct {
	sim       *sim
	rig       *rig
	random    *rand.Rand
	tightDisk bool
	inodes    map[string]*inode
	handles   []*openFile
	returned  int // the last state whose call has returned; guarded by sim.mu
	written   int
}

type openFile struct {
	*inode
	node   vfs.NodeID
	handle vfs.HandleID
}

func (d *driver) step() error {
	calls := []func() error{
		d.writeFile, d.writeFile, d.writeFile, d.openFile, d.edit, d.edit, d.edit, d.closeDuplicate, d.closeOne, d.closeOne, d.fsync,
		d.chmod, d.makeDir, d.removeAny, d.removeAny, d.renameFile, d.renameFile, d.renameDir, d.pause, d.pause, d.compare, d.rarely,
	}
	err := calls[d.random.IntN(len(calls))]()
	d.callReturned()
	return err
}

func (d *driver) callReturned() {
	d.sim.mu.Lock()
	defer d.sim.mu.Unlock()
	if h := &d.sim.history; d.sim.wreck == nil {
		for ; d.returned < h.last(); d.returned++ {
			h.times[d.returned+1] = time.Now()
		}
	}
}

// accept records the model's accepted tree. It comes before the call that is to make it so.
func (d *driver) accept() {
	state := tree{}
	for path, n := range d.inodes {
		if n.accepted.exists {
			state[path] = n.accepted
		}
	}
	d.sim.mu.Lock()
	defer d.sim.mu.Unlock()
	if h := &d.sim.history; h.states == nil || !maps.Equal(state, h.states[h.last()]) {
		h.states, h.times = append(h.states, state), append(h.times, time.Now())
	}
}

func (d *driver) seal(n *inode) {
	if n.dirty {
		n.accepted, n.dirty, n.written = n.shown, false, false
		d.accept()
	}
}

func (d *driver) adopt(t tree) {
	clear(d.inodes)
	for path, v := range t {
		d.inodes[path] = &inode{shown: v, accepted: v, patched: true}
	}
}

func (d *driver) seedStore() {
	for _, path := range []string{"d/a", "d/e/b", "d/_SUCCESS", "c"} {
		if d.random.IntN(2) == 0 {
			d.sim.store.Seed(path, []byte(d.bytes()), nil)
		}
	}
	d.adopt(treeOf(d.sim.store.Snapshot()))
	d.accept()
}

// bytes returns data that no other write has.
func (d *driver) bytes() string {
	d.written++
	var b strings.Builder
	for i, size := 0, 1+d.random.IntN(10+290*d.random.IntN(2)); b.Len() < size; i++ {
		fmt.Fprintf(&b, "%d.%d ", d.written, i)
	}
	return b.String()
}

func (d *driver) pick(match func(string, *inode) bool) (string, *inode) {
	paths := slices.DeleteFunc(slices.Sorted(maps.Keys(d.inodes)), func(p string) bool { return !match(p, d.inodes[p]) })
	if len(paths) == 0 {
		return "", nil
	}
	path := paths[d.random.IntN(len(paths))]
	return path, d.inodes[path]
}

func isFile(_ string, n *inode) bool { return n.shown.isFile() }
func isDir(_ string, n *inode) bool  { return n.shown.isDir }

// anyPath returns a path in a directory that exists.
func (d *driver) anyPath() string {
	names := []string{"a", "b", "c", "d", "e", ".tmp", "_SUCCESS"}
	dir, _ := d.pick(func(p string, n *inode) bool { return isDir(p, n) && d.random.IntN(3) > 0 })
	return backend.Join(dir, names[d.random.IntN(len(names))])
}

func (d *driver) isEmpty(dir string) bool {
	_, child := d.pick(func(path string, _ *inode) bool { return backend.Parent(path) == dir })
	return child == nil
}

// mayHaveShed reports whether a file at or beneath path may have bytes that can be neither read nor moved.
func (d *driver) mayHaveShed(path string) bool {
	_, n := d.pick(func(p string, n *inode) bool { return backend.Within(p, path) && n.dirty })
	return d.tightDisk && n != nil
}

func (d *driver) open(path string, truncate bool) (f *openFile, err error) {
	f = &openFile{inode: d.inodes[path]}
	switch {
	case f.inode == nil:
		d.sim.logf("create %q", path)
		f.inode = &inode{shown: value{exists: true, mode: 0o644}, dirty: true}
		d.inodes[path] = f.inode
		f.node, f.handle, err = d.rig.create(path)
	case f.shown.isDir || f.writers > 0 && d.tightDisk:
		return nil, nil
	default:
		d.sim.logf("open %q, truncating: %v", path, truncate)
		var a vfs.Attr
		if a, err = d.rig.stat(path); err == nil {
			f.node = a.Node
			f.handle, err = d.rig.Open(ctx, user, a.Node, syscall.O_RDWR)
		}
		if truncate && err == nil {
			if f.shown.data, f.dirty = "", true; f.written {
				d.seal(f.inode)
			}
			_, err = d.rig.SetAttr(ctx, user, f.node, vfs.Change{Size: new(int64)})
		}
	}
	f.writers++
	d.handles = append(d.handles, f)
	return f, err
}

func (d *driver) openFile() error {
	_, err := d.open(d.anyPath(), d.random.IntN(3) == 0)
	return err
}

func (d *driver) writeFile() error {
	f, err := d.open(d.anyPath(), true)
	for i := 1 + d.random.IntN(4); i > 0 && f != nil && err == nil && f.writers > 0; i-- {
		err = d.write(f, len(f.shown.data))
	}
	if f == nil || err != nil || f.writers == 0 {
		return err
	}
	f.patched = f.patched && f.writers > 1
	return d.close(f)
}

func (d *driver) write(f *openFile, off int) error {
	p := d.bytes()
	d.sim.logf("write %d bytes %.8q at %d of node %x", len(p), p, off, f.node&0xfff)
	padded := f.shown.data + strings.Repeat("\x00", max(off+len(p)-len(f.shown.data), 0))
	f.patched = f.patched || f.accepted.exists
	f.shown.data, f.dirty, f.written = padded[:off]+p+padded[off+len(p):], true, true
	return d.maySpoil(f, d.rig.Write(ctx, user, f.handle, []byte(p), int64(off), false))
}

// maySpoil allows for an edit that fails on a full disk, after which the file must be as it was last accepted.
func (d *driver) maySpoil(f *openFile, err error) error {
	if err == nil || !d.tightDisk {
		return err
	}
	d.sim.logf("it fails: %v", err)
	if f.shown, f.dirty, f.written = f.accepted, false, false; !f.accepted.exists {
		maps.DeleteFunc(d.inodes, func(_ string, n *inode) bool { return n == f.inode })
	}
	if d.close(f) == nil {
		return fmt.Errorf("a close succeeded after %w", err)
	}
	return nil
}

func (d *driver) anyHandle(use func(*openFile) error) error {
	if len(d.handles) == 0 {
		return nil
	}
	return use(d.handles[d.random.IntN(len(d.handles))])
}

func (d *driver) edit() error {
	return d.anyHandle(func(f *openFile) error {
		size := len(f.shown.data)
		switch off := d.random.IntN(size + 30); d.random.IntN(4) {
		case 0:
			d.sim.logf("truncate node %x to %d", f.node&0xfff, off)
			f.shown.data = (f.shown.data + strings.Repeat("\x00", 30))[:off]
			f.dirty, f.written, f.patched = true, true, true
			_, err := d.rig.SetAttr(ctx, user, f.node, vfs.Change{Size: new(int64(off)), Handle: f.handle})
			return d.maySpoil(f, err)
		case 1:
			return d.write(f, off)
		default:
			return d.write(f, size)
		}
	})
}

func (d *driver) flush(f *openFile) error {
	if f.written {
		d.seal(f.inode)
	}
	return d.rig.CloseDescriptor(ctx, user, f.handle)
}

func (d *driver) closeDuplicate() error {
	return d.anyHandle(func(f *openFile) error {
		d.sim.logf("close a duplicate of node %x", f.node&0xfff)
		return d.flush(f)
	})
}

func (d *driver) close(f *openFile) error {
	d.sim.logf("close node %x", f.node&0xfff)
	err := d.flush(f)
	d.callReturned()
	if f.writers--; f.writers == 0 {
		d.seal(f.inode)
	}
	d.handles = slices.DeleteFunc(d.handles, func(other *openFile) bool { return other == f })
	return errors.Join(err, d.rig.Release(f.handle))
}

func (d *driver) closeOne() error { return d.anyHandle(d.close) }

func (d *driver) closeAll() (err error) {
	for len(d.handles) > 0 {
		err = errors.Join(err, d.closeOne())
	}
	return err
}

func (d *driver) fsync() error {
	return d.anyHandle(func(f *openFile) error {
		d.sim.logf("fsync node %x", f.node&0xfff)
		d.seal(f.inode)
		if err := d.rig.Fsync(ctx, f.node); err != nil {
			return err
		}
		path, _ := d.pick(func(_ string, n *inode) bool { return n == f.inode })
		if stored := treeOf(d.sim.store.Snapshot())[path]; path != "" && stored != f.accepted {
			return fmt.Errorf("after fsync the store has %v at %q, not %v", stored, path, f.accepted)
		}
		return nil
	})
}

func (d *driver) chmod() error {
	path, n := d.pick(isFile)
	if n == nil {
		return nil
	}
	n.shown.mode, n.patched = 0o400+(n.shown.mode+1)%0o100, true
	d.sim.logf("chmod %q %o", path, n.shown.mode)
	if !n.dirty {
		n.accepted = n.shown
		d.accept()
	}
	a, err := d.rig.stat(path)
	if err == nil {
		_, err = d.rig.SetAttr(ctx, user, a.Node, vfs.Change{Has: backend.FieldMode, Mode: n.shown.mode})
	}
	return err
}

func (d *driver) makeDir() error {
	path := d.anyPath()
	if d.inodes[path] != nil {
		return wantErrno(d.rig.mkdir(path), syscall.EEXIST)
	}
	d.sim.logf("mkdir %q", path)
	d.inodes[path] = &inode{shown: directory, accepted: directory}
	d.accept()
	return d.rig.mkdir(path)
}

func wantErrno(err error, want syscall.Errno) error {
	if !errors.Is(err, want) {
		return fmt.Errorf("a call that should fail with %w gave: %w", want, err)
	}
	return nil
}

func (d *driver) removeAny() error {
	path, n := d.pick(func(string, *inode) bool { return true })
	if n == nil {
		return nil
	}
	d.sim.logf("remove %q", path)
	if !d.isEmpty(path) {
		return wantErrno(d.rig.remove(path, true), syscall.ENOTEMPTY)
	}
	if err := d.closeIfStored(n); err != nil {
		return err
	}
	delete(d.inodes, path)
	d.accept()
	return d.rig.remove(path, n.shown.isDir)
}

// closeIfStored closes a file that is about to lose its name, unless the mount can promise to keep its bytes.
func (d *driver) closeIfStored(n *inode) error {
	for _, f := range slices.Clone(d.handles) {
		if f.inode == n && (n.accepted.exists || d.tightDisk) {
			if err := d.close(f); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *driver) renameFile() error {
	from, n := d.pick(isFile)
	to := d.anyPath()
	over := d.inodes[to]
	if n == nil || from == to || d.mayHaveShed(from) {
		return nil
	}
	d.sim.logf("rename %q %q", from, to)
	if over != nil && over.shown.isDir {
		return wantErrno(d.rig.rename(from, to), syscall.EISDIR)
	}
	if err := d.closeIfStored(over); err != nil {
		return err
	}
	if over != nil || !n.accepted.exists && !n.written {
		d.seal(n)
	}
	d.inodes[to], n.patched = n, true
	delete(d.inodes, from)
	d.accept()
	return d.rig.rename(from, to)
}

func (d *driver) renameDir() error {
	from, n := d.pick(isDir)
	to := d.anyPath()
	if n == nil || backend.Within(to, from) || d.inodes[to] != nil && (!d.inodes[to].shown.isDir || !d.isEmpty(to)) || d.mayHaveShed(from) {
		return nil
	}
	d.sim.logf("rename directory %q %q", from, to)
	for path, n := range maps.Clone(d.inodes) {
		if backend.Within(path, from) {
			d.inodes[backend.Rebase(path, from, to)], n.patched = n, true
			delete(d.inodes, path)
		}
	}
	d.accept()
	return d.rig.rename(from, to)
}

func (d *driver) pause() error {
	time.Sleep(time.Duration(1<<d.random.IntN(13)) * time.Millisecond)
	return nil
}

// compare checks all that the file system shows, through open handles too.
func (d *driver) compare() error {
	if d.mayHaveShed("") {
		return nil
	}
	want := tree{}
	for path, n := range d.inodes {
		want[path] = n.shown
	}
	shown, err := d.rig.tree()
	if diff := shown.diff(want); err == nil && diff != "" {
		err = fmt.Errorf("in the mount %s", diff)
	}
	for _, f := range d.handles {
		if data, failed := d.rig.readAll(f.handle); failed != nil || data != f.shown.data {
			err = errors.Join(err, failed, fmt.Errorf("node %x reads %.24q, not %v", f.node&0xfff, data, f.shown))
		}
	}
	return err
}

// rarely drains the queue, and has another writer replace a file, which must show within the TTL.
func (d *driver) rarely() error {
	if d.random.IntN(2) == 0 {
		return nil
	}
	d.sim.logf("flush")
	if err := d.sim.drain(); err != nil || d.sim.dead() {
		return err
	}
	path, n := d.pick(func(p string, n *inode) bool { return isFile(p, n) && n.writers == 0 })
	if n != nil {
		d.sim.logf("another writer replaces %q", path)
		n.shown = value{exists: true, data: d.bytes(), mode: 0o644}
		n.accepted = n.shown
		d.accept()
		d.sim.store.Seed(path, []byte(n.shown.data), &backend.Attrs{Has: backend.FieldMode, Mode: 0o644})
		d.callReturned()
		time.Sleep(ttl)
	}
	return nil
}
