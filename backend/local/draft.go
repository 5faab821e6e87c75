package local

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mountfs/mountfs/backend"
)

const (
	draftPrefix = ".mountfs-draft-"
	copyStep    = 1 << 20
)

var buffers = sync.Pool{New: func() any { return new([copyStep]byte) }}

func isDraft(name string) bool { return strings.HasPrefix(name, draftPrefix) }

// A draft is a file on its way to its name. Its writer holds a lock on it, which the kernel drops when the writer
// dies: that is how sweep tells what was abandoned.
type draft struct {
	place  // the hidden one
	target backend.Target
	file   *os.File
	disk   *flusher
}

// newDraft starts the file that is to be at p.
func (s *Store) newDraft(p place, t backend.Target) (*draft, error) {
	if known, _ := s.swept.ContainsOrAdd(backend.Parent(p.path), struct{}{}); !known {
		s.sweep(p.sibling("."))
	}
	mode := uint32(0o666)
	if t.Attrs != nil && t.Attrs.Has&backend.FieldMode != 0 {
		mode = 0o600 // until it has its own, which may be as strict
	}
	d := &draft{place: p.sibling(s.prefix + strconv.FormatUint(rand.Uint64(), 36)), target: t, disk: s.disk}
	var err error
	if d.file, err = d.open(unix.O_RDWR|unix.O_CREAT|unix.O_EXCL, mode); err != nil {
		return nil, err
	}
	_ = unix.Flock(int(d.file.Fd()), unix.LOCK_EX) // where there are no locks, nothing is swept
	return d, nil
}

// sweep removes the drafts that dead processes left in a directory. It is housework, and fails no call.
func (s *Store) sweep(at place) {
	dir, err := at.open(unix.O_DIRECTORY, 0)
	if err != nil {
		return
	}
	defer dir.Close()
	for err == nil {
		var names []string
		names, err = dir.Readdirnames(pageSize)
		for _, name := range names {
			if isDraft(name) && !strings.HasPrefix(name, s.prefix) {
				place{fd: int(dir.Fd()), name: name}.removeAbandoned()
			}
		}
	}
}

func (p place) removeAbandoned() {
	f, err := p.open(unix.O_RDONLY, 0)
	if err == nil {
		defer f.Close()
		err = unix.Flock(int(f.Fd()), unix.LOCK_SH|unix.LOCK_NB)
	}
	if err == nil || errors.Is(err, unix.ELOOP) { // a symlink takes no lock; a live writer tries again
		_ = unix.Unlinkat(p.fd, p.name, 0)
	}
}

// write adds body to f.
func write(ctx context.Context, f *os.File, body *io.SectionReader) error {
	buffer, _ := buffers.Get().(*[copyStep]byte)
	defer buffers.Put(buffer)
	for off := int64(0); off < body.Size(); off += copyStep {
		step := buffer[:min(body.Size()-off, copyStep)]
		if n, err := body.ReadAt(step, off); n < len(step) {
			if errors.Is(err, io.EOF) {
				return io.ErrUnexpectedEOF
			}
			return err
		}
		if _, err := f.Write(step); err != nil || ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		}
	}
	return nil
}

// discard closes the draft, and removes it unless it was published.
func (d *draft) discard() {
	if d.name != "" {
		_ = unix.Unlinkat(d.fd, d.name, 0) // else the next process sweeps it
	}
	_ = d.file.Close() // what matters was synced
}

// publish gives the draft its attributes, and moves it to its name if cond holds there.
func (d *draft) publish(to place, cond backend.Cond) error {
	// The kernel's own stamps are so coarse that two files could get one version.
	attrs := d.target.Attrs.Over(backend.Attrs{Has: backend.FieldMtime, Mtime: time.Now()})
	if attrs.Xattrs == nil && !cond.Absent {
		attrs.Xattrs, _ = to.xattrs() // none, if there is no file or it is not ours to read
	}
	if len(attrs.Xattrs) == 0 {
		attrs.Xattrs = nil
	}
	var err error
	if d.target.Kind == backend.Symlink {
		err = d.becomeLink()
	}
	if err == nil {
		err = d.apply(d.target.Kind, &attrs)
	}
	if err == nil {
		err = d.disk.sync(d.file)
	}
	if err == nil {
		err = move(d.place, to, cond)
	}
	switch {
	case absent(err):
		return backend.ErrUploadGone
	case err == nil:
		d.name = ""
	}
	return err
}

// becomeLink replaces the draft with a symlink to what was written.
func (d *draft) becomeLink() error {
	target, err := io.ReadAll(io.NewSectionReader(d.file, 0, unix.PathMax))
	if err == nil {
		err = unix.Unlinkat(d.fd, d.name, 0)
	}
	if err != nil {
		return err
	}
	if len(target) == 0 {
		return unix.EINVAL
	}
	return unix.Symlinkat(string(target), d.fd, d.name)
}

// move renames from to to, if cond holds there.
func move(from, to place, cond backend.Cond) error {
	if cond == backend.Absent() {
		err := unix.Renameat2(from.fd, from.name, to.fd, to.name, unix.RENAME_NOREPLACE)
		if errors.Is(err, unix.EEXIST) {
			return backend.ErrChanged
		}
		if !errors.Is(err, unix.EINVAL) { // which is what a file system without the flag says, such as NFS
			return err
		}
	}
	if !cond.Any {
		old, err := to.stat()
		if err != nil && !absent(err) {
			return err
		}
		if !cond.Holds(old.Version) {
			return backend.ErrChanged
		}
	}
	return unix.Renameat(from.fd, from.name, to.fd, to.name)
}
