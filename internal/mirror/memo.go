package mirror

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/mountfs/mountfs/backend"
)

const (
	// A memo's file is this line, its records in order of path, and a hash of all that.
	memoHeader = "mountfs sync memo 1\n"
	recordSize = 32
	// memoLife is how long the memo of a job that is no longer run is kept.
	memoLife = 60 * 24 * time.Hour
	// settling is how long after a change a flat store's times can be told from those of the next one.
	settling = 2 * time.Second
)

// A memo is how each pair looked in the listings when it was last known to match. It spares a rerun the request
// for each object's attributes, and shows up an edit that kept the size and the time. Losing it loses only that.
type memo struct {
	file     string
	src, dst backend.Store

	old  []record // sorted; never changed
	seen []bool   // for each of old, whether this run came by; belongs to the goroutine that walks

	mu    sync.Mutex // guards fresh
	fresh []record
}

// A record holds hashes, but for at.
type record struct {
	path, versions uint64
	attrs          uint32 // those that are listed, or the time at which they were set
	stamps         uint32 // when real files were last changed in any way
	at             int64  // Unix time by the destination's clock
}

// A recollection is what the memo says of a pair.
type recollection struct {
	known     bool
	sameBytes bool // neither has been written since
	unchanged bool // nor have their attributes changed
}

// cacheFile returns the start of the names of the files about this destination, or "" if there is no cache.
func (m *Mirror) cacheFile() string {
	if m.Cache == "" {
		return ""
	}
	return filepath.Join(m.Cache, fmt.Sprintf("%016x", xxhash.Sum64String(fmt.Sprint(m.Dest.Locate(m.Dir)))))
}

func (m *Mirror) loadMemo() *memo {
	mo := &memo{src: m.Source, dst: m.Dest}
	if m.Cache != "" {
		job := fmt.Sprint(m.Source.Locate(""), m.Shard)
		mo.file = fmt.Sprintf("%s-%016x.memo", m.cacheFile(), xxhash.Sum64String(job))
		data, _ := os.ReadFile(mo.file) // as good as empty
		mo.old = decodeMemo(data)
		mo.seen = make([]bool, len(mo.old))
	}
	return mo
}

func decodeMemo(data []byte) []record {
	end := len(data) - 8
	if end < len(memoHeader) || string(data[:len(memoHeader)]) != memoHeader || (end-len(memoHeader))%recordSize != 0 ||
		xxhash.Sum64(data[:end]) != binary.LittleEndian.Uint64(data[end:]) {
		return nil
	}
	records := make([]record, 0, end/recordSize)
	for b := range slices.Chunk(data[len(memoHeader):end], recordSize) {
		le := binary.LittleEndian
		records = append(records, record{le.Uint64(b), le.Uint64(b[8:]), le.Uint32(b[16:]), le.Uint32(b[20:]), int64(le.Uint64(b[24:]))})
	}
	return records
}

func encodeMemo(records []record) []byte {
	le := binary.LittleEndian
	b := append(make([]byte, 0, len(memoHeader)+len(records)*recordSize+8), memoHeader...)
	for _, r := range records {
		b = le.AppendUint64(le.AppendUint64(b, r.path), r.versions)
		b = le.AppendUint64(le.AppendUint32(le.AppendUint32(b, r.attrs), r.stamps), uint64(r.at))
	}
	return le.AppendUint64(b, xxhash.Sum64(b))
}

func (mo *memo) summarize(src, dst *backend.Entry) record {
	var space [2][96]byte
	attrs, stamps := space[0][:0], space[1][:0]
	add := func(b []byte, numbers ...int64) []byte {
		for _, n := range numbers {
			b = binary.LittleEndian.AppendUint64(b, uint64(n))
		}
		return b
	}
	real := func(e *backend.Entry) {
		a := e.Attrs.Over(backend.Attrs{})
		attrs, stamps = add(attrs, int64(a.Mode), int64(a.UID), int64(a.GID), a.Mtime.UnixNano()), add(stamps, e.Modified.UnixNano())
	}
	if mo.src.Caps("").Flat {
		attrs = add(attrs, src.Modified.Unix())
	} else {
		real(src)
	}
	if !mo.dst.Caps("").Flat { // a flat one does not tell a writer its time, so recall uses record.at
		real(dst)
	}
	r := record{
		path:     xxhash.Sum64String(src.Path),
		versions: xxhash.Sum64String(string(src.Version) + "\x00" + string(dst.Version)),
		attrs:    uint32(xxhash.Sum64(attrs)), stamps: uint32(xxhash.Sum64(stamps)),
	}
	if src.Kind == backend.Dir {
		r.path = ^r.path
	}
	return r
}

func byPath(a, b record) int { return cmp.Compare(a.path, b.path) }

func (mo *memo) recall(p pair) recollection {
	if p.dst == nil || len(mo.old) == 0 {
		return recollection{}
	}
	now := mo.summarize(p.src, p.dst)
	i, known := slices.BinarySearchFunc(mo.old, now, byPath)
	if !known {
		return recollection{}
	}
	mo.seen[i] = true
	then := mo.old[i]
	// A stamp that has moved is explained by new attributes. If there are none, the bytes are in doubt.
	sameBytes := now.versions == then.versions && (now.stamps == then.stamps || now.attrs != then.attrs)
	rewritten := mo.dst.Caps("").Flat && p.dst.Modified.Unix() > then.at
	return recollection{true, sameBytes, sameBytes && now.attrs == then.attrs && !rewritten}
}

// note records that src, as it was listed, matches dst. Either may be nil, for nothing.
func (mo *memo) note(src, dst *backend.Entry) {
	if mo.file == "" || src == nil || dst == nil {
		return
	}
	r, now := mo.summarize(src, dst), time.Now()
	r.at = now.Add(mo.dst.Caps("").ClockSkew).Unix() + 1 // the skew is known to a second
	if caps := mo.src.Caps(""); caps.Flat && now.Add(caps.ClockSkew).Sub(src.Modified) < settling {
		r.attrs = ^r.attrs
	}
	mo.mu.Lock()
	defer mo.mu.Unlock()
	mo.fresh = append(mo.fresh, r)
}

// save writes the memo if it can. After a run that saw everything, it leaves out what was not seen.
func (mo *memo) save(sawAll bool) {
	if mo.file == "" {
		return
	}
	if len(mo.fresh) == 0 && (!sawAll || !slices.Contains(mo.seen, false)) {
		_ = os.Chtimes(mo.file, time.Time{}, time.Now())
		return
	}
	slices.Reverse(mo.fresh) // of the records for one path the first stays
	records := slices.Grow(mo.fresh, len(mo.old))
	for i, r := range mo.old {
		if mo.seen[i] || !sawAll {
			records = append(records, r)
		}
	}
	slices.SortStableFunc(records, byPath)
	records = slices.CompactFunc(records, func(a, b record) bool { return a.path == b.path })
	_ = os.WriteFile(mo.file, encodeMemo(records), 0o600) // one that is torn fails its hash
	forgetUnused(filepath.Dir(mo.file))
}

func forgetUnused(cache string) {
	files, _ := os.ReadDir(cache)
	for _, f := range files {
		if info, err := f.Info(); err == nil && strings.HasSuffix(f.Name(), ".memo") && time.Since(info.ModTime()) > memoLife {
			_ = os.Remove(filepath.Join(cache, f.Name()))
		}
	}
}
