// Package disk is the state folder as the write-back queue sees it: a flat folder of files whose bytes and
// names outlive a power cut only once synced. Tests put a disk that can crash in its place.
package disk

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// ErrLocked means that another process holds the folder.
var ErrLocked = errors.New("in use by another mountfs process")

// Folder is a flat folder of files.
type Folder interface {
	// Create makes an empty file, in place of any of that name.
	Create(name string) (File, error)
	Open(name string) (File, error)
	Rename(from, to string) error
	Remove(name string) error
	Names() ([]string, error)
	// Sync makes the names durable.
	Sync() error
	// Space returns the bytes that are free on the folder's disk, and its size.
	Space() (free, total int64, err error)
	Close() error
}

// File is an open file. Calls may be concurrent, with Close too.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Size() (int64, error)
	// Sync makes the bytes durable.
	Sync() error
}

// Lock opens the folder at path, making it if need be, for this process alone.
func Lock(path string) (Folder, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(path)
	if err != nil {
		return nil, err
	}
	dir, err := root.Open(".")
	if err != nil {
		return nil, errors.Join(err, root.Close())
	}
	f := &folder{root: root, dir: dir}
	if err := f.claim(); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// MaxOpen returns how many files a folder may keep open. The other half of the process's limit is for connections.
func MaxOpen() int64 {
	limit := unix.Rlimit{Cur: 1024}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // it fails only for an unknown resource
	return int64(limit.Cur / 2)
}

type folder struct {
	root *os.Root
	dir  *os.File // holds the lock
}

func (f *folder) claim() error {
	var info unix.Stat_t
	if err := unix.Fstat(int(f.dir.Fd()), &info); err != nil {
		return err
	}
	if int(info.Uid) != os.Geteuid() {
		return fmt.Errorf("it belongs to user %d: run mountfs as that user, or name another folder", info.Uid)
	}
	if info.Mode&unix.S_ISVTX != 0 {
		return errors.New("it is shared with other users: name a folder of its own")
	}
	if err := f.dir.Chmod(0o700); err != nil {
		return err
	}
	err := unix.Flock(int(f.dir.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return ErrLocked
	}
	return err
}

func (f *folder) Create(name string) (File, error) { return f.open(name, os.O_CREATE|os.O_TRUNC) }
func (f *folder) Open(name string) (File, error)   { return f.open(name, 0) }
func (f *folder) Rename(from, to string) error     { return f.root.Rename(from, to) }
func (f *folder) Remove(name string) error         { return f.root.Remove(name) }
func (f *folder) Sync() error                      { return f.dir.Sync() }
func (f *folder) Close() error                     { return errors.Join(f.dir.Close(), f.root.Close()) }

func (f *folder) open(name string, flags int) (File, error) {
	opened, err := f.root.OpenFile(name, os.O_RDWR|flags, 0o600)
	if err != nil {
		return nil, err
	}
	return file{opened}, nil
}

func (f *folder) Names() ([]string, error) {
	entries, err := fs.ReadDir(f.root.FS(), ".")
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = e.Name()
	}
	return names, err
}

func (f *folder) Space() (free, total int64, err error) {
	var info unix.Statfs_t
	err = unix.Fstatfs(int(f.dir.Fd()), &info)
	return int64(info.Bavail) * info.Frsize, int64(info.Blocks) * info.Frsize, err
}

type file struct{ *os.File }

func (f file) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}
