package journal

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/mountfs/mountfs/cache/writeback/disk/disktest"
)

func numbered(from, to int) (records [][]byte) {
	for i := from; i < to; i++ {
		records = append(records, fmt.Appendf(nil, "record %d %s", i, strings.Repeat("x", i%40)))
	}
	return records
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// written returns a folder whose journal has synced records and then unsynced ones.
func written(t testing.TB, synced, unsynced int) *disktest.Folder {
	folder := disktest.New()
	j := must(Create(folder, numbered(0, 1)))
	for i, record := range numbered(1, synced+unsynced) {
		err := j.Append(record)
		if i+2 == synced {
			err = errors.Join(err, j.Sync())
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return folder
}

func contents(folder *disktest.Folder) []byte {
	file := must(folder.Open(fileName))
	data := make([]byte, must(file.Size()))
	must(file.ReadAt(data, 0))
	return data
}

func isPrefix(records [][]byte) bool {
	return slices.EqualFunc(records, numbered(0, len(records)), slices.Equal)
}

func TestPowerCutLeavesAPrefixWithAllThatWasSynced(t *testing.T) {
	lengths := map[int]bool{}
	for seed := range uint64(500) {
		records, _, err := Read(written(t, 5, 5).AfterPowerCut(rand.New(rand.NewPCG(seed, 0))))
		if err != nil || len(records) < 5 || !isPrefix(records) {
			t.Fatalf("seed %d: %q, %v", seed, records, err)
		}
		lengths[len(records)] = true
	}
	if len(lengths) != 6 {
		t.Errorf("the cuts left only these lengths: %v", lengths)
	}
}

func TestAnyDamageToSyncedBytesIsRefused(t *testing.T) {
	data := contents(written(t, 6, 0))
	for at := range len(data) - headerSize { // the last frame only bears witness to the sync
		damaged := slices.Clone(data)
		damaged[at] ^= 0x10
		if records, _, err := parse(damaged); err == nil {
			t.Fatalf("a flip in byte %d passes, with %d records", at, len(records))
		}
	}
}

func TestALaterFormatIsRefusedByName(t *testing.T) {
	_, _, err := parse([]byte("mountfs journal 2\n"))
	if err == nil || errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), "release") {
		t.Errorf("got %v", err)
	}
}

func TestRewriteKeepsWhatCameAfterTheCut(t *testing.T) {
	folder := disktest.New()
	j := must(Create(folder, [][]byte{[]byte("old")}))
	j.Cut()
	j.Note(numbered(2, 3)[0])
	if err := errors.Join(j.Append(numbered(3, 4)[0]), j.Rewrite(numbered(0, 2))); err != nil {
		t.Fatal(err)
	}
	records, _, err := Read(folder.AfterPowerCut(rand.New(rand.NewPCG(1, 1))))
	if err != nil || len(records) != 4 || !isPrefix(records) {
		t.Errorf("got %q, %v", records, err)
	}
}

func TestAFailedSyncRefusesAllLaterRecords(t *testing.T) {
	folder, failure := disktest.New(), errors.New("I/O error")
	j := must(Create(folder, numbered(0, 1)))
	if err := j.Append([]byte("a")); err != nil {
		t.Fatal(err)
	}
	folder.Before = func() error { return failure }
	syncErr := j.Sync()
	folder.Before = nil
	if err := j.Append([]byte("b")); !errors.Is(syncErr, failure) || !errors.Is(err, failure) {
		t.Errorf("the sync gave %v, and the append %v", syncErr, err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(contents(written(f, 3, 2)))
	f.Add([]byte(magic))
	f.Fuzz(func(t *testing.T, data []byte) {
		records, torn, err := parse(data)
		size := len(magic) + torn
		for _, record := range records {
			size += headerSize + len(record)
		}
		if err == nil && size > len(data) {
			t.Errorf("%d bytes came out of %d", size, len(data))
		}
	})
}
