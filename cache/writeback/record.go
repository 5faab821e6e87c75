package writeback

import (
	"time"

	"github.com/fxamacker/cbor/v2"

	"github.com/mountfs/mountfs/backend"
)

// record is one entry of the journal, applied whole or not at all. docs/durability.md describes the format:
// the keys below are part of it, and a change to their meaning needs a new version of the journal.
type record struct {
	Stores    []string         `cbor:"1,keyasint,omitempty"`
	Revs      []revRecord      `cbor:"2,keyasint,omitempty"`
	Add       []opRecord       `cbor:"3,keyasint,omitempty"`
	Drop      []uint64         `cbor:"4,keyasint,omitempty"` // folded into what is added
	Ended     []endRecord      `cbor:"5,keyasint,omitempty"`
	Amended   *amendRecord     `cbor:"6,keyasint,omitempty"`
	Begun     []uploadRecord   `cbor:"7,keyasint,omitempty"`
	Closed    []uploadRecord   `cbor:"8,keyasint,omitempty"`
	Conflicts []conflictRecord `cbor:"9,keyasint,omitempty"`
	Reported  []conflictRecord `cbor:"10,keyasint,omitempty"`
	DataSeq   uint64           `cbor:"11,keyasint,omitempty"` // staged data is synced for ops up to this one
}

type opRecord struct {
	_          struct{} `cbor:",toarray"`
	Seq        uint64
	Action     action
	Path, From string
	Rev        uint64
	Prior      *revLink
	Needs      uint64
	Token      backend.Token
	Divert     string
	Shed       bool
	UID        uint32
	Accepted   int64 // Unix nanoseconds
}

type revRecord struct {
	_       struct{} `cbor:",toarray"`
	ID      uint64
	Kind    backend.Kind
	Size    int64
	Attrs   *attrsRecord
	Extents []extentRecord
	Base    *revLink
	Limit   int64
}

// revLink names a layer by its id, or gives a stored rev in full. With neither, the rev is void.
type revLink struct {
	_      struct{} `cbor:",toarray"`
	ID     uint64
	Stored *entryRecord
}

type extentRecord struct {
	_        struct{} `cbor:",toarray"`
	Off, Len int64
	Skip     uint32
	// The chunk. Its size is 0 if the extent was shed.
	Segment   uint64
	At        int64
	Size, Sum uint32
}

type entryRecord struct {
	_        struct{} `cbor:",toarray"`
	Path     string
	Version  backend.Version
	Kind     backend.Kind
	Size     int64
	Modified timeRecord
	Attrs    *attrsRecord
	Class    string
}

type attrsRecord struct {
	_              struct{} `cbor:",toarray"`
	Has            backend.Field
	Mode, UID, GID uint32
	Mtime, Since   timeRecord
	Xattrs         map[string][]byte
}

type timeRecord struct {
	_         struct{} `cbor:",toarray"`
	Sec, Nsec int64
}

// endRecord says that an op is over. Unless it was void, its rev, if it has one, is Stored.
type endRecord struct {
	_      struct{} `cbor:",toarray"`
	Seq    uint64
	Void   bool
	Stored *entryRecord
}

// amendRecord gives an op the path that it goes to after a conflict, or the token of the upload that it takes over.
type amendRecord struct {
	_      struct{} `cbor:",toarray"`
	Seq    uint64
	Divert string
	Token  backend.Token
}

type uploadRecord struct {
	_            struct{} `cbor:",toarray"`
	Path, Handle string
}

type conflictRecord struct {
	_             struct{} `cbor:",toarray"`
	Path, SavedAs string
	UID           uint32
	At            int64 // Unix nanoseconds
}

// Names are bytes, which need not be UTF-8.
var (
	encoding, _ = cbor.EncOptions{String: cbor.StringToByteString}.EncMode()
	decoding, _ = cbor.DecOptions{
		ByteStringToString: cbor.ByteStringToStringAllowed,
		MaxArrayElements:   1<<31 - 1,
		ExtraReturnErrors:  cbor.ExtraDecErrorUnknownField,
	}.DecMode()
)

func (r *record) encode() []byte {
	data, err := encoding.Marshal(r)
	if err != nil {
		panic(err) // every value of the type has an encoding
	}
	return data
}

func (r *record) addOp(o *op) {
	rec := opRecord{
		Seq: o.seq, Action: o.action, Path: o.path, From: o.from, Prior: linkTo(o.prior.effective()), Needs: o.needs,
		Token: o.token, Divert: o.divert, Shed: o.shed, UID: o.uid, Accepted: o.accepted.UnixNano(),
	}
	if o.rev != nil {
		rec.Rev = o.rev.id
	}
	r.Add = append(r.Add, rec)
}

func (r *record) addRev(layer *rev) {
	f := layer.form.Load()
	rec := revRecord{
		ID: layer.id, Kind: layer.kind, Size: layer.size, Attrs: recordAttrs(layer.attrs),
		Extents: make([]extentRecord, len(f.extents)), Base: linkTo(f.base), Limit: f.limit,
	}
	for i, e := range f.extents {
		rec.Extents[i] = extentRecord{Off: e.off, Len: e.len()}
		if x := &rec.Extents[i]; !e.shed() {
			place := e.chunk.Place()
			x.Skip, x.Segment, x.At, x.Size, x.Sum = uint32(e.skip), place.Segment, place.Off, place.Size, place.Sum
		}
	}
	r.Revs = append(r.Revs, rec)
}

func linkTo(r *rev) *revLink {
	if r == nil {
		return nil
	}
	if f := r.form.Load(); !f.isLayer() {
		return &revLink{Stored: recordEntry(f.stored)}
	}
	return &revLink{ID: r.id}
}

func recordEntry(e *backend.Entry) *entryRecord {
	if e == nil {
		return nil
	}
	return &entryRecord{
		Path: e.Path, Version: e.Version, Kind: e.Kind, Size: e.Size, Modified: recordTime(e.Modified),
		Attrs: recordAttrs(e.Attrs), Class: e.Class,
	}
}

func (r *entryRecord) entry() *backend.Entry {
	if r == nil {
		return nil
	}
	return &backend.Entry{
		Path: r.Path, Version: r.Version, Kind: r.Kind, Size: r.Size, Modified: r.Modified.time(),
		Attrs: r.Attrs.attrs(), Class: r.Class,
	}
}

func recordAttrs(a *backend.Attrs) *attrsRecord {
	if a == nil {
		return nil
	}
	return &attrsRecord{
		Has: a.Has, Mode: a.Mode, UID: a.UID, GID: a.GID, Mtime: recordTime(a.Mtime), Since: recordTime(a.Since), Xattrs: a.Xattrs,
	}
}

func (r *attrsRecord) attrs() *backend.Attrs {
	if r == nil {
		return nil
	}
	return &backend.Attrs{
		Has: r.Has, Mode: r.Mode, UID: r.UID, GID: r.GID, Mtime: r.Mtime.time(), Since: r.Since.time(), Xattrs: r.Xattrs,
	}
}

func recordTime(t time.Time) timeRecord {
	return timeRecord{Sec: t.Unix(), Nsec: int64(t.Nanosecond())}
}
func (r timeRecord) time() time.Time { return time.Unix(r.Sec, r.Nsec) }

func recordUpload(id backend.UploadID) uploadRecord {
	return uploadRecord{Path: id.Path, Handle: id.Handle}
}

func (r uploadRecord) id() backend.UploadID { return backend.UploadID{Path: r.Path, Handle: r.Handle} }

func recordConflict(c Conflict) conflictRecord {
	return conflictRecord{Path: c.Path, SavedAs: c.SavedAs, UID: c.UID, At: c.At.UnixNano()}
}

func (r conflictRecord) conflict() Conflict {
	return Conflict{Path: r.Path, SavedAs: r.SavedAs, UID: r.UID, At: time.Unix(0, r.At)}
}
