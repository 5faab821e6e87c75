// Package backend is the contract between mountfs and the stores that hold its files.
//
// A path is relative to the store's root, which is "". Its names are joined by single slashes, and none is
// empty, "." or "..": a store shows such keys under the escapes of [Name].
//
// A store makes one attempt at each call and says how it ended (see errors.go). It never waits without
// bound on a silent server, and returns soon after its context ends. All methods are safe for concurrent use.
package backend

import (
	"context"
	"io"
	"iter"
	"time"
)

// Store is a tree of plain files.
type Store interface {
	// Caps says what the store can do at path. It sends no request.
	Caps(path string) Caps
	// Locate returns the address of path. It sends no request.
	Locate(path string) Address
	// Validate returns an error that wraps a syscall.Errno if e (its path, kind, size and attributes) could
	// never be stored. It sends no request.
	Validate(e Entry) error
	// Check asks the store whether it would allow an access to path, whose directory exists. It leaves nothing behind.
	Check(ctx context.Context, path string, access Access) error
	// Space returns the capacity at path. An idle S3 mount must stay silent, so flat stores send no request.
	Space(ctx context.Context, path string) (Space, error)

	// Stat describes path, with its attributes and token. On a flat store it looks at one object and nothing
	// else: the file's, or with kind Dir the directory's own. Other stores ignore kind.
	Stat(ctx context.Context, path string, kind Kind) (Entry, error)
	// Xattrs returns the user attributes of path, which only a flat store's Stat carries.
	Xattrs(ctx context.Context, path string) (map[string][]byte, error)
	// List yields pages in order of key until the last or an error; a failure is never a short listing.
	// It fetches a page only when asked for it. A missing directory is fs.ErrNotExist, or on a flat store empty.
	List(ctx context.Context, q Query) iter.Seq2[Page, error]
	// Read returns exactly n bytes of that version from off, which the caller keeps within its size, or
	// ErrChanged if the version is gone. A body that is cut short ends in ErrUnavailable, never in io.EOF.
	Read(ctx context.Context, r Ref, off, n int64) (io.ReadCloser, error)

	// Put stores body whole or not at all. The parent directory must exist, unless the store is flat.
	Put(ctx context.Context, t Target, body *io.SectionReader) (Entry, error)
	// Begin starts an upload. Its condition is the one given to Commit, not t.If.
	Begin(ctx context.Context, t Target) (Upload, error)
	// Abort discards an upload, which an earlier process may have begun. One that is gone already is no error.
	Abort(ctx context.Context, id UploadID) error
	// Append adds body in place to base, and then applies attrs unless nil. It can be repeated after any
	// failure: it goes on from where an earlier attempt stopped. It needs Caps.Append.
	Append(ctx context.Context, base Entry, body *io.SectionReader, attrs *Attrs) (Entry, error)
	// Copy copies on the server, or returns errors.ErrUnsupported. With nil t.Attrs the copy keeps the
	// source's attributes and token. If the source is gone or changed, that is ErrChanged too. With t.Kind Dir
	// it copies the own object of a directory, which a flat store may have given a size.
	Copy(ctx context.Context, src Origin, t Target) (Entry, error)
	// Rename moves a file or a whole tree atomically. It needs Caps.Rename, and is never emulated.
	// A directory's version is ignored.
	Rename(ctx context.Context, src Ref, t Target) (Entry, error)
	// SetAttrs replaces the attributes of a file and keeps all else. Past Caps.MaxCopy a flat store
	// returns errors.ErrUnsupported.
	SetAttrs(ctx context.Context, e Entry, attrs *Attrs) (Entry, error)
	// Mkdir makes a directory, or gives one that exists these attributes. With nil attrs it leaves them alone.
	Mkdir(ctx context.Context, path string, attrs *Attrs) (Entry, error)
	// Remove deletes a file if it is at that version (an empty one matches any), or with kind Dir an empty
	// directory; a flat store deletes just the directory's own objects. What is absent already is no error.
	// A store may gather concurrent calls into one request, so callers with many to make make them at once.
	Remove(ctx context.Context, r Ref, kind Kind) error

	// Close releases connections. No call may follow it.
	Close() error
}

// Upload is a file that is sent in parts, and that nobody sees until Commit.
type Upload interface {
	ID() UploadID
	// WritePart sends part n, counted from 0. Sending a part again replaces it. With Caps.OrderedParts the
	// parts come one at a time, in order and once each, and any failure is the end of the upload.
	WritePart(ctx context.Context, n int, body *io.SectionReader) error
	// CopyPart fills part n on the server, or returns errors.ErrUnsupported.
	CopyPart(ctx context.Context, n int, src Origin, off, size int64) error
	// Commit publishes parts 0 to parts-1 if cond holds.
	Commit(ctx context.Context, parts int, cond Cond) (Entry, error)
}

// UploadID names an upload across restarts: where it goes, and the store's own handle on it.
type UploadID struct{ Path, Handle string }

// Caps is what a store can do. It is data, not a set of optional interfaces, so that wrappers cannot hide it.
type Caps struct {
	Root string // the path of the store's root: "", unless it is one of several in a mount
	// Flat stores hold keys, not directories. They list deeply and from any key, and their listings carry no attributes.
	Flat         bool
	ReadOnly     bool
	Rename       bool
	Append       bool
	OrderedParts bool
	EqualParts   bool // all parts but the last must have one size
	// WeakConditions means that a condition is checked just before the write, not atomically with it.
	// It may turn true once the store has found out.
	WeakConditions bool
	MinPart        int64 // of every part but the last
	MaxPart        int64
	MaxParts       int
	MaxSize        int64
	MaxCopy        int64         // of one Copy; 0 if the store cannot copy
	Concurrency    int           // how many small calls it is worth having in flight
	TimeGrain      time.Duration // to which it keeps Attrs.Mtime
	ClockSkew      time.Duration // its clock less ours, as last seen
}

// Address names a file beyond one mount. Stores with one Site can copy from each other.
type Address struct {
	Site string // such as "s3 https://host" or "hdfs://nameservice"; never holds a secret
	Path string // within the site, such as "bucket/key"
}

// Origin is the source of a copy.
type Origin struct {
	Address
	Version Version
	Size    int64
	Class   string // Entry.Class, where the caller has it
}

// Access is a right that Check asks about.
type Access uint8

// The rights that a mount checks before it accepts a change.
const (
	Write Access = iota
	Delete
)

// Space is a store's capacity in bytes.
type Space struct{ Total, Free int64 }

// Target says where to write and what must be there now.
type Target struct {
	Path  string
	Kind  Kind // File or Symlink, but see Copy
	If    Cond
	Attrs *Attrs // nil leaves them to the source of a copy, to Like, or to the store
	Token Token
	// Like is an object whose content type, other metadata, tags, storage class and encryption carry over.
	Like *Origin
}

// Cond is what a path must hold for a write to go ahead. The zero value allows nothing.
type Cond struct {
	Version Version // this version, unless empty
	Absent  bool    // nothing
	Any     bool    // whatever it holds
}

// Absent allows a write only to a new name.
func Absent() Cond { return Cond{Absent: true} }

// Is allows a write only over version v.
func Is(v Version) Cond { return Cond{Version: v} }

// Any allows every write.
func Any() Cond { return Cond{Any: true} }

// Holds reports whether c allows a write over version v, which is empty if the path holds nothing.
func (c Cond) Holds(v Version) bool {
	return c.Any || c.Absent && v == "" || v != "" && c.Version == v
}

// Query asks for the entries of a directory.
type Query struct {
	Dir string
	// After skips the entries up to this key. It need not be the key of any entry.
	After string
	// Deep asks a flat store for every object beneath Dir, in place of its children.
	Deep bool
	// Limit is the most entries wanted in a page; 0 leaves it to the store.
	Limit int
}

// Page is part of a listing.
//
// A flat store reports its keys as they are. So the directory itself is an item (with key "") if it has an
// object, a deep listing leaves out directories that have none, a directory with two markers comes twice,
// and a file and a directory can have one path. Package listing sorts that out.
type Page struct {
	Items []Item
	More  bool // if set, Items is not empty
}

// Item is a listed entry.
type Item struct {
	// Key is the entry's place in the listing, in byte order, relative to Query.Dir. On a flat store it is the
	// rest of the object's key, unescaped, so a directory's ends in a slash or another marker's suffix.
	// Elsewhere it is the name.
	Key string
	Entry
}

// OriginOf returns e, an entry of s, as the source of a copy.
func OriginOf(s Store, e Entry) Origin {
	return Origin{Address: s.Locate(e.Path), Version: e.Version, Size: e.Size, Class: e.Class}
}
