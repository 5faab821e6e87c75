package meta

import (
	"encoding/binary"
	"encoding/hex"
	"strings"
	"time"

	"github.com/mountfs/mountfs/backend"
)

// An encoded entry starts with a byte that holds its Kind, its Tier and these flags. It has no Path or Token.
const (
	kindMask  = 3
	tierShift = 2

	flagKeyed  = 1 << 4
	flagAttrs  = 1 << 5
	flagDigest = 1 << 6 // the version is an MD5 in hex, kept as 16 bytes
	flagQuoted = 1 << 7 // and has quotes around it

	digestSize = 16
)

func appendEntry(b []byte, e *backend.Entry) []byte {
	at := len(b)
	b = append(b, byte(e.Kind)|byte(e.Tier)<<tierShift)
	if e.Keyed {
		b[at] |= flagKeyed
	}
	version, quoted := string(e.Version), byte(0)
	if n := len(version); n > 2 && version[0] == '"' && version[n-1] == '"' {
		version, quoted = version[1:n-1], flagQuoted
	}
	if len(version) == 2*digestSize && strings.Trim(version, "0123456789abcdef") == "" {
		b[at] |= flagDigest | quoted
		b, _ = hex.AppendDecode(b, []byte(version))
	} else {
		b = appendText(b, string(e.Version))
	}
	b = appendText(appendTime(binary.AppendVarint(b, e.Size), e.Modified), e.Class)
	if a := e.Attrs; a != nil {
		b[at] |= flagAttrs
		for _, n := range [...]uint32{uint32(a.Has), a.Mode, a.UID, a.GID} {
			b = binary.AppendVarint(b, int64(n))
		}
		b = appendTime(appendTime(b, a.Mtime), a.Since)
		if a.Xattrs == nil {
			return binary.AppendVarint(b, -1)
		}
		b = binary.AppendVarint(b, int64(len(a.Xattrs)))
		for name, value := range a.Xattrs {
			b = appendText(appendText(b, name), string(value))
		}
	}
	return b
}

func appendText(b []byte, s string) []byte {
	return append(binary.AppendVarint(b, int64(len(s))), s...)
}

func appendTime(b []byte, t time.Time) []byte {
	if t.IsZero() {
		return binary.AppendVarint(b, -1)
	}
	return binary.AppendVarint(binary.AppendVarint(b, int64(t.Nanosecond())), t.Unix())
}

// A decoder reads what the append functions wrote. On bad input it sets failed and returns zeros.
type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) bytes(n int64) []byte {
	if n < 0 || n > int64(len(d.rest)) {
		d.rest, d.failed = nil, true
		return nil
	}
	b := d.rest[:n]
	d.rest = d.rest[n:]
	return b
}

func (d *decoder) number() int64 {
	n, size := binary.Varint(d.rest)
	if size <= 0 {
		size = -1
	}
	d.bytes(int64(size))
	return n
}

func (d *decoder) text() []byte { return d.bytes(d.number()) }

func (d *decoder) time() time.Time {
	nanos := d.number()
	if nanos < 0 {
		return time.Time{}
	}
	return time.Unix(d.number(), nanos)
}

// entry shares no memory with the input, so that one kept entry does not keep a page alive.
func (d *decoder) entry() (e backend.Entry) {
	head := d.bytes(1)
	if d.failed {
		return e
	}
	flags := head[0]
	e.Kind, e.Tier, e.Keyed = backend.Kind(flags&kindMask), backend.Tier(flags>>tierShift&3), flags&flagKeyed != 0
	if flags&flagDigest == 0 {
		e.Version = backend.Version(d.text())
	} else {
		var buf [2*digestSize + 2]byte
		version := append(hex.AppendEncode(append(buf[:0], '"'), d.bytes(digestSize)), '"')
		if flags&flagQuoted == 0 {
			version = version[1 : len(version)-1]
		}
		e.Version = backend.Version(version)
	}
	e.Size, e.Modified, e.Class = d.number(), d.time(), string(d.text())
	if flags&flagAttrs != 0 {
		e.Attrs = d.attrs()
	}
	return e
}

func (d *decoder) attrs() *backend.Attrs {
	a := &backend.Attrs{
		Has: backend.Field(d.number()), Mode: uint32(d.number()), UID: uint32(d.number()), GID: uint32(d.number()),
		Mtime: d.time(), Since: d.time(),
	}
	if n := d.number(); n >= 0 {
		a.Xattrs = map[string][]byte{}
		for ; n > 0 && !d.failed; n-- {
			name := string(d.text())
			a.Xattrs[name] = append([]byte{}, d.text()...)
		}
	}
	return a
}
