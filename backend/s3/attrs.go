package s3

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/aws/smithy-go/encoding/httpbinding"

	"github.com/mountfs/mountfs/backend"
)

// Attributes are user metadata, as s3fs writes them. The last two are mountfs's own.
const (
	metaPrefix = "X-Amz-Meta-"
	metaMode   = metaPrefix + "Mode"
	metaUID    = metaPrefix + "Uid"
	metaGID    = metaPrefix + "Gid"
	metaMtime  = metaPrefix + "Mtime"
	metaXattr  = metaPrefix + "Xattr"
	metaToken  = metaPrefix + "Mountfs-Token"
	metaSince  = metaPrefix + "Mountfs-Since"

	// fixedMetadata is the room kept for all of these but the value of metaXattr, and for s3fs's other times.
	fixedMetadata = 384
)

var ownMetadata = []string{metaMode, metaUID, metaGID, metaMtime, metaXattr, metaToken, metaSince}

var typeBits = map[backend.Kind]uint32{backend.File: syscall.S_IFREG, backend.Dir: syscall.S_IFDIR, backend.Symlink: syscall.S_IFLNK}

// setAttrs makes h say that kind, those attributes (nil for none) and that token, in place of any that it had.
func setAttrs(h http.Header, kind backend.Kind, attrs *backend.Attrs, token backend.Token) {
	a := attrs.Over(backend.Attrs{})
	if kind == backend.Symlink { // only the mode can say that it is one
		a = a.Over(backend.Attrs{Has: backend.FieldMode, Mode: 0o777})
	}
	for _, name := range ownMetadata {
		delete(h, name)
	}
	setNumber := func(name string, field backend.Field, n uint32) {
		if a.Has&field != 0 {
			h.Set(name, strconv.FormatUint(uint64(n), 10))
		}
	}
	setNumber(metaMode, backend.FieldMode, typeBits[kind]|a.Mode&0o7777)
	setNumber(metaUID, backend.FieldUID, a.UID)
	setNumber(metaGID, backend.FieldGID, a.GID)
	if a.Has&backend.FieldMtime != 0 {
		h.Set(metaMtime, formatTime(a.Mtime))
	}
	if len(a.Xattrs) > 0 {
		h.Set(metaXattr, encodeXattrs(a.Xattrs))
	}
	if !a.Since.IsZero() {
		h.Set(metaSince, formatTime(a.Since))
	}
	if token != "" {
		h.Set(metaToken, url.QueryEscape(string(token)))
	}
}

// parseAttrs reads the metadata of a file's or a directory's object. A value that makes no sense counts as absent:
// other tools use these names too.
func parseAttrs(h http.Header, kind backend.Kind) (backend.Kind, *backend.Attrs, backend.Token) {
	if kind != backend.Dir {
		kind = backend.File
	}
	a := &backend.Attrs{Xattrs: decodeXattrs(h.Get(metaXattr))}
	if mode, ok := parseMode(h.Get(metaMode), kind); ok {
		a.Has, a.Mode = backend.FieldMode, mode&0o7777
		if mode&syscall.S_IFMT == syscall.S_IFLNK {
			kind = backend.Symlink
		}
	}
	if uid, err := strconv.ParseUint(h.Get(metaUID), 10, 32); err == nil {
		a.Has, a.UID = a.Has|backend.FieldUID, uint32(uid)
	}
	if gid, err := strconv.ParseUint(h.Get(metaGID), 10, 32); err == nil {
		a.Has, a.GID = a.Has|backend.FieldGID, uint32(gid)
	}
	if mtime, ok := parseTime(h.Get(metaMtime)); ok {
		a.Has, a.Mtime = a.Has|backend.FieldMtime, mtime
	}
	a.Since, _ = parseTime(h.Get(metaSince))
	token, _ := url.QueryUnescape(h.Get(metaToken))
	return kind, a, backend.Token(token)
}

// foreignMetadata returns the size of the user metadata in h that setAttrs leaves alone.
func foreignMetadata(h http.Header) uint16 {
	size := 0
	for name := range h {
		if strings.HasPrefix(name, metaPrefix) && !slices.Contains(ownMetadata, name) {
			size += len(name) + len(h.Get(name))
		}
	}
	return uint16(min(size, maxMetadata))
}

// parseMode reads s3fs's decimal st_mode, or else rclone's octal one. The right base gives type bits that suit the key.
func parseMode(text string, kind backend.Kind) (uint32, bool) {
	for _, base := range []int{10, 8} {
		mode, err := strconv.ParseUint(text, base, 16)
		switch bits := mode & syscall.S_IFMT; {
		case err != nil:
		case kind == backend.Dir && bits == syscall.S_IFDIR,
			kind != backend.Dir && (bits == syscall.S_IFREG || bits == syscall.S_IFLNK):
			return uint32(mode), true
		}
	}
	// s3fs 1.90 leaves out the type of a directory that has had no chmod.
	mode, err := strconv.ParseUint(text, 10, 12)
	return uint32(mode), err == nil && kind == backend.Dir && !strings.HasPrefix(text, "0")
}

// formatTime gives a fraction all nine digits, as s3fs takes them for a count of nanoseconds.
func formatTime(t time.Time) string {
	if t.Nanosecond() == 0 {
		return strconv.FormatInt(t.Unix(), 10)
	}
	return fmt.Sprintf("%d.%09d", t.Unix(), t.Nanosecond())
}

// parseTime also reads rclone's times, which drop the zeros at the end.
func parseTime(text string) (time.Time, bool) {
	whole, fraction, _ := strings.Cut(text, ".")
	seconds, err := strconv.ParseInt(whole, 10, 64)
	if err != nil {
		return time.Time{}, false
	}
	nanoseconds, err := strconv.ParseUint((fraction + "000000000")[:9], 10, 32)
	if err != nil {
		return time.Time{}, false
	}
	return time.Unix(seconds, int64(nanoseconds)), true
}

// encodeXattrs returns percent-encoded JSON, from name to base64.
func encodeXattrs(xattrs map[string][]byte) string {
	values := make(map[string][]byte, len(xattrs))
	for name, value := range xattrs {
		values[name] = append([]byte{}, value...) // nil would become null
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(values) // it cannot fail on this type
	return httpbinding.EscapePath(strings.TrimSpace(text.String()), true)
}

func decodeXattrs(encoded string) map[string][]byte {
	if encoded == "" {
		return nil
	}
	var xattrs map[string][]byte
	if text, err := url.PathUnescape(encoded); err != nil || json.Unmarshal([]byte(text), &xattrs) != nil {
		return nil
	}
	return xattrs
}
