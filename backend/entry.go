package backend

import (
	"maps"
	"time"
)

// Version names one state of a file's bytes. It is opaque: compare it, never parse it.
type Version string

// Token is stored with a write, so that a writer whose reply was lost can recognise its own work.
type Token string

// Ref names one version of one file.
type Ref struct {
	Path    string
	Version Version
}

// Kind is the type of an entry.
type Kind uint8

// The kinds of entry. A symlink's bytes are its target.
const (
	File Kind = iota
	Dir
	Symlink
)

// Tier says what reading a file costs.
type Tier uint8

// The tiers, from cheapest to dearest.
const (
	Hot      Tier = iota
	Metered       // readable at a fee for each byte, so never read on a guess
	Archived      // unreadable until restored
)

// Entry describes a file, directory or symlink in a store.
type Entry struct {
	Ref
	Size     int64
	Modified time.Time // when the store took it, by the store's clock
	// Attrs is nil when the request did not carry them, as in an S3 listing; a symlink then looks like a File.
	Attrs *Attrs
	Token Token
	Class string // the storage class, unless it is the store's usual one
	Kind  Kind
	Tier  Tier
	// Keyed is set on a directory of a flat store that is known to have an object of its own.
	Keyed bool
	// Foreign is how many bytes of an object's room for metadata other tools have taken, where Stat has seen it.
	Foreign uint16
}

// Field is a set of attributes.
type Field uint8

// The attributes that a store may or may not hold for an entry.
const (
	FieldMode Field = 1 << iota
	FieldUID
	FieldGID
	FieldMtime

	AllFields = FieldMode | FieldUID | FieldGID | FieldMtime
)

// Attrs are POSIX attributes. Once shared, by pointer or through Xattrs, they are never modified.
type Attrs struct {
	Has      Field
	Mode     uint32 // the low twelve bits of st_mode
	UID, GID uint32
	Mtime    time.Time
	// Xattrs are keyed by full name, such as "user.origin". Unless the store is flat, nil means that they were
	// not fetched, and on a write that the file keeps those it has.
	Xattrs map[string][]byte
	// Since is set on a directory of a flat store that was marked after others had filled it:
	// objects older than this carry no attributes worth a request.
	Since time.Time
}

// Over returns a with the fields that it lacks taken from defaults. A nil a lacks them all.
func (a *Attrs) Over(defaults Attrs) Attrs {
	if a == nil {
		return defaults
	}
	merged := *a
	merged.Has |= defaults.Has
	if a.Has&FieldMode == 0 {
		merged.Mode = defaults.Mode
	}
	if a.Has&FieldUID == 0 {
		merged.UID = defaults.UID
	}
	if a.Has&FieldGID == 0 {
		merged.GID = defaults.GID
	}
	if a.Has&FieldMtime == 0 {
		merged.Mtime = defaults.Mtime
	}
	return merged
}

// Equal reports whether a and b say the same.
func (a *Attrs) Equal(b *Attrs) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Has == b.Has && a.Mode == b.Mode && a.UID == b.UID && a.GID == b.GID && a.Mtime.Equal(b.Mtime) &&
		maps.EqualFunc(a.Xattrs, b.Xattrs, func(x, y []byte) bool { return string(x) == string(y) })
}
