package hdfs

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"time"

	gohdfs "github.com/colinmarc/hdfs/v2"

	"github.com/mountfs/mountfs/backend"
)

// status is the NameNode's description of a file or directory.
type status = gohdfs.FileStatus

func statusOf(info fs.FileInfo) *status {
	st, _ := info.Sys().(*status)
	return st
}

func isDir(st *status) bool {
	const directory = 1
	return st.GetFileType() == directory
}

func modeOf(st *status) uint32 { return st.GetPermission().GetPerm() & modeBits }

// version is one state of a file. Its id survives a rename, and is never used again.
type version struct{ id, mtime, size uint64 }

func versionOf(st *status) version {
	if isDir(st) {
		return version{id: st.GetFileId()}
	}
	return version{st.GetFileId(), st.GetModificationTime(), st.GetLength()}
}

func (v version) encode() backend.Version {
	return backend.Version(fmt.Sprintf("%d-%d-%d", v.id, v.mtime, v.size))
}

// decodeVersion returns the zero version, which no file has, for one that another store made.
func decodeVersion(text backend.Version) (v version) {
	if _, err := fmt.Sscanf(string(text), "%d-%d-%d", &v.id, &v.mtime, &v.size); err != nil {
		return version{}
	}
	return v
}

func inodePath(id uint64) string { return fmt.Sprint("/.reserved/.inodes/", id) }

func (s *Store) entry(path string, st *status) backend.Entry {
	mtime := time.UnixMilli(int64(st.GetModificationTime()))
	e := backend.Entry{
		Path: path, Version: versionOf(st).encode(), Size: int64(st.GetLength()), Modified: mtime,
		Attrs: &backend.Attrs{
			Has: backend.AllFields, Mode: modeOf(st), Mtime: mtime,
			UID: s.owners.users.id(st.GetOwner()), GID: s.owners.groups.id(st.GetGroup()),
		},
	}
	if isDir(st) {
		e.Kind = backend.Dir
	}
	return e
}

// Stat implements backend.Store.
func (s *Store) Stat(ctx context.Context, path string, _ backend.Kind) (backend.Entry, error) {
	return s.describe(ctx, "stat", path, func(c *client) (*status, error) { return c.current(s.abs(path)) })
}

func (c *client) status(path string) (*status, error) {
	info, err := c.Stat(path)
	if err != nil {
		return nil, err
	}
	return statusOf(info), nil
}

// current is status, with the bytes that the writer of an open file has flushed.
func (c *client) current(path string) (*status, error) {
	st, err := c.status(path)
	if err == nil && seemsOpen(st) {
		c.measure(path, st)
	}
	return st, err
}

// seemsOpen reports whether a file's times are as they were at its creation: closing it changes one of them.
// To know for sure would cost a request for every file.
func seemsOpen(st *status) bool {
	return !isDir(st) && st.GetAccessTime() == st.GetModificationTime() && st.GetEcPolicy() == nil
}

// measure raises the length in st to what the DataNodes hold. If they cannot say, the NameNode's length stands.
func (c *client) measure(path string, st *status) {
	f, err := c.open(path)
	if err != nil {
		return
	}
	defer f.Close()
	if versionOf(statusOf(f.Stat())) == versionOf(st) {
		measure(f, st)
	}
}

func measure(f *gohdfs.FileReader, st *status) {
	if length, err := readable(f); err == nil {
		st.Length = new(uint64(length))
	}
}

// readable fetches the list of a file's blocks, and returns its length with what a writer has flushed.
func readable(f *gohdfs.FileReader) (int64, error) { return f.Seek(0, io.SeekEnd) }
