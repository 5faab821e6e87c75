package meta

import (
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/mountfs/mountfs/backend"
)

func sampleEntries() []backend.Entry {
	const digest = "0123456789abcdef0123456789abcdef"
	entries := []backend.Entry{
		{Kind: backend.Dir, Keyed: true, Attrs: &backend.Attrs{Since: time.Unix(5, 0)}},
		{Size: 1 << 50, Modified: time.Unix(-1, 999), Class: "GLACIER", Tier: backend.Archived},
		{Kind: backend.Symlink, Attrs: &backend.Attrs{
			Has: backend.AllFields, Mode: 0o7777, UID: 1<<32 - 1, GID: 7, Mtime: time.Unix(0, 0),
			Xattrs: map[string][]byte{"user.a": {0, 255}, "user.empty": {}},
		}},
	}
	for _, v := range []backend.Version{digest, `"` + digest + `"`, `"` + digest + `-2"`, "0123456789ABCDEF0123456789abcdef", `""`} {
		entries = append(entries, backend.Entry{Version: v})
	}
	return entries
}

func TestEntryRoundTrip(t *testing.T) {
	for _, want := range sampleEntries() {
		data := appendEntry(nil, &want)
		d := decoder{rest: data}
		if got := d.entry(); d.failed || len(d.rest) > 0 || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
		for n := range data {
			d = decoder{rest: data[:n]}
			if d.entry(); !d.failed {
				t.Errorf("%d of the %d bytes of %+v were accepted", n, len(data), want)
			}
		}
	}
}

func FuzzEntry(f *testing.F) {
	for _, e := range sampleEntries() {
		f.Add(appendEntry(nil, &e))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		d := decoder{rest: data}
		e := d.entry()
		if d.failed {
			return
		}
		d = decoder{rest: appendEntry(nil, &e)}
		again := d.entry()
		if d.failed || again.Ref != e.Ref || again.Size != e.Size || !again.Modified.Equal(e.Modified) || !again.Attrs.Equal(e.Attrs) {
			t.Errorf("%+v came back as %+v", e, again)
		}
	})
}

func FuzzBucket(f *testing.F) {
	f.Add([]byte("an identity and an entry"), uint16(9))
	f.Add(formatBucket([][]byte{make([]byte, 40)}), uint16(0))
	f.Fuzz(func(t *testing.T, data []byte, at uint16) {
		parseBucket(data)
		bucket := formatBucket([][]byte{data})
		if got := parseBucket(bucket); len(got) > 1 || len(got) == 1 && !slices.Equal(got[0], data) {
			t.Errorf("%q came back as %q", data, got)
		}
		if bucket[at%bucketSize]++; parseBucket(bucket) != nil {
			t.Errorf("damage at %d went unnoticed", at%bucketSize)
		}
	})
}
