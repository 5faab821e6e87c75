package writeback

import (
	"context"
	"encoding/hex"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mountfs/mountfs/backend/memory"
	"github.com/mountfs/mountfs/backend/transfer"
	"github.com/mountfs/mountfs/cache/meta"
	"github.com/mountfs/mountfs/cache/writeback/disk"
	"github.com/mountfs/mountfs/cache/writeback/disk/disktest"
	"github.com/mountfs/mountfs/cache/writeback/journal"
)

// A state folder in format 1, as a kill left it. Every later release must store what it holds: a new directory d,
// a new file d/new, four bytes appended to old, and the rename of from to to.
const (
	format1Journal = `
		6d6f756e746673206a6f75726e616c20310a0f0000004a00000000000000aa33444bdc95618ba101814b73333a2f2f6275636b6574010000004a
		00000000000000f7e636f0e371da7aa0520000004a0000000000000018b090cdc1bc2adca202818701010087011901ed0000823b0000000e7791
		f6ff00823b0000000e7791f6ff00f680f60003818c020441644001f60052434f534d415941334c3737323743364a2d3240f4001b0d234ccf5243
		0000690000004a0000000000000066e05e6d7c3bea85a2028187030005870f1901a00708821a386d438000823b0000000e7791f6ff00a1467573
		65722e6b4176818700050001191000051a9a71bb4cf60003818c040145642f6e65774003f60052434f534d415941334c3737323743364a2d3440
		f4001b0d234ccf52430000e80000004a00000000000000c320110a1be76179a202818705000b8708000000821a386d438000823b0000000e7791
		f6ff00f6818707040001191005041a076d4bad820087436f6c6458183935613430333963623632666439623731353964346439340007821a386d
		4380008700000000823b0000000e7791f6ff00823b0000000e7791f6ff00f6400703818c0601436f6c644005820087436f6c6458183935613430
		333963623632666439623731353964346439340007821a386d4380008700000000823b0000000e7791f6ff00823b0000000e7791f6ff00f64000
		52434f534d415941334c3737323743364a2d3640f4001b0d234ccf524300000a0100004a000000000000004f6593ee00b2798fa2028187070007
		8708000000821a386d438000823b0000000e7791f6ff00f6808200874466726f6d58183031376539653231376166386262623733326539316433
		660007821a386d4380008700000000823b0000000e7791f6ff00823b0000000e7791f6ff00f6400703828c080142746f4466726f6d07f6005243
		4f534d415941334c3737323743364a2d3840f4001b0d234ccf524300008c09034466726f6d40008200874466726f6d5818303137653965323137
		6166386262623733326539316433660007821a386d4380008700000000823b0000000e7791f6ff00823b0000000e7791f6ff00f6400852434f53
		4d415941334c3737323743364a2d3940f4001b0d234ccf52430000`
	format1Data = "hellotail"
)

func format1(t testing.TB) *disktest.Folder {
	data, err := hex.DecodeString(strings.Join(strings.Fields(format1Journal), ""))
	if err != nil {
		t.Fatal(err)
	}
	folder := disktest.New()
	putFile(t, folder, "journal", data)
	putFile(t, folder, "data.0000000000000001", append(append([]byte("mountfs data 1\n"), make([]byte, 4096-15)...), format1Data...))
	return folder
}

func putFile(t testing.TB, folder disk.Folder, name string, data []byte) {
	file, err := folder.Create(name)
	if err == nil {
		_, err = file.WriteAt(data, 0)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func seeded() *memory.Store {
	store := memory.New(memory.Options{Flat: true})
	store.Seed("old", []byte("stored "), nil)
	store.Seed("from", []byte("renamed"), nil)
	return store
}

func configFor(t testing.TB, store *memory.Store, folder disk.Folder) Config {
	cache, err := meta.New(store, meta.Options{TTL: time.Second})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cache.Close() })
	return Config{
		Folder: folder, Stores: []string{"s3://bucket"}, Store: store, Mover: transfer.New(transfer.Options{}), Meta: cache,
		Sizes: Sizes{Small: 1},
	}
}

func TestFormat1IsStillStored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := seeded()
		q, err := Open(configFor(t, store, format1(t)))
		if err != nil {
			t.Fatal(err)
		}
		report := q.Flush(context.Background(), "", 0)
		if err := q.Close(); err != nil || len(report.Unstored)+len(report.Conflicts) > 0 {
			t.Fatal(report, err)
		}
		files := store.Snapshot().Files
		for path, want := range map[string]string{"d/new": "hello", "old": "stored tail", "to": "renamed", "from": ""} {
			if got := string(files[path].Data); got != want {
				t.Errorf("%s holds %q, not %q", path, got, want)
			}
		}
		if a := files["d/new"].Attrs; a.Mode != 0o640 || a.UID != 7 || string(a.Xattrs["user.k"]) != "v" {
			t.Errorf("d/new has %+v", a)
		}
	})
}

func TestAFolderOfOtherStoresIsRefusedAndKept(t *testing.T) {
	folder := format1(t)
	c := configFor(t, seeded(), folder)
	c.Stores = []string{"s3://another"}
	_, err := Open(c)
	if names, _ := folder.Names(); err == nil || !strings.Contains(err.Error(), "s3://bucket") || len(names) != 2 {
		t.Errorf("got %v, leaving %q", err, names)
	}
}

// FuzzRecord puts bytes that pass the journal's checksums in place of each of its records.
func FuzzRecord(f *testing.F) {
	records, _, err := journal.Read(format1(f))
	if err != nil {
		f.Fatal(err)
	}
	for i, record := range records {
		f.Add(uint(i), record)
	}
	f.Fuzz(func(t *testing.T, at uint, record []byte) {
		folder, changed := format1(t), slices.Clone(records)
		changed[at%uint(len(records))] = record
		if _, err := journal.Create(folder, changed); err != nil {
			t.Fatal(err)
		}
		q, err := open(configFor(t, seeded(), folder))
		if names, _ := folder.Names(); len(names) != 2 {
			t.Errorf("recovery left %q: %v", names, err)
		}
		if err == nil {
			q.Status(0)
		}
	})
}
