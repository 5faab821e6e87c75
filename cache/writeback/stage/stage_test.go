package stage

import (
	"errors"
	"syscall"
	"testing"

	"github.com/mountfs/mountfs/cache/writeback/disk/disktest"
)

func stageOne(t *testing.T, data string, room int) (*disktest.Folder, *Area, Chunk) {
	t.Helper()
	folder := disktest.New()
	area, err := Open(folder, 64, 100)
	if err != nil {
		t.Fatal(err)
	}
	chunk, err := area.Write([]byte(data), room)
	if err != nil {
		t.Fatal(err)
	}
	return folder, area, chunk
}

func read(c Chunk) (string, error) {
	p := make([]byte, c.Size())
	err := c.Read(p, 0)
	return string(p), err
}

func TestGrowingLeavesEarlierChunksAsTheyWere(t *testing.T) {
	_, _, short := stageOne(t, "abc", 5)
	long, n, err := short.Grow([]byte("defg"))
	if got, readErr := read(long); n != 2 || got != "abcde" || errors.Join(err, readErr) != nil {
		t.Errorf("grew by %d to %q: %v, %v", n, got, err, readErr)
	}
	if _, n, _ := short.Grow([]byte("X")); n != 0 {
		t.Error("a chunk grew over the bytes of a longer one")
	}
	if got, err := read(short); got != "abc" || err != nil {
		t.Errorf("the earlier chunk reads %q, %v", got, err)
	}
}

func TestDamageIsFoundByAReadOfOtherBytes(t *testing.T) {
	folder, _, chunk := stageOne(t, "abcdef", 0)
	file, err := folder.Open(segmentName(chunk.Place().Segment))
	if err == nil {
		_, err = file.WriteAt([]byte("X"), chunk.Place().Off+5)
	}
	if readErr := chunk.Read(make([]byte, 2), 0); err != nil || !errors.Is(readErr, ErrDamaged) {
		t.Errorf("got %v, %v", err, readErr)
	}
}

func TestOnlyUnheldSegmentsAreDeleted(t *testing.T) {
	_, area, chunk := stageOne(t, "abc", 0)
	if !area.Unheld().Empty() {
		t.Fatal("a held segment counts as garbage")
	}
	chunk.Release()
	if err := area.Delete(area.Unheld()); err != nil || !area.Empty() {
		t.Errorf("a segment stays: %v", err)
	}
}

func TestTheLastOfTheDiskIsLeftAlone(t *testing.T) {
	folder, area, _ := stageOne(t, "abc", 0)
	folder.Capacity = 2000
	var err error
	for err == nil {
		_, err = area.Write(make([]byte, 50), 0)
	}
	if free, _, _ := folder.Space(); !errors.Is(err, syscall.ENOSPC) || free < 100 || free > 200 {
		t.Errorf("stopped with %d bytes free: %v", free, err)
	}
}
