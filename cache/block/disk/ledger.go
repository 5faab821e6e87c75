package disk

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// The ledger is a file that holds the folder's size: the magic, 8 bytes, and a CRC of both. Every process adds to
// it, under its flock, before writing. It errs on the high side, and each sweep sets it right.
const (
	ledgerName = "ledger"
	ledgerSize = len(magic) + 8 + 4

	defaultLimit = 10 << 30
	// minCharge bounds the number of files, and with it the time and memory of a sweep.
	minCharge = 32 << 10
)

// ErrFull means that nothing more can be evicted to make room.
var ErrFull = errors.New("no room in the disk cache")

func formatLedger(used int64) []byte {
	record := binary.LittleEndian.AppendUint64([]byte(magic), uint64(used))
	return binary.LittleEndian.AppendUint32(record, crc32.ChecksumIEEE(record))
}

func parseLedger(record []byte) (used int64, ok bool) {
	if len(record) < ledgerSize {
		return 0, false
	}
	used = int64(binary.LittleEndian.Uint64(record[len(magic):]))
	if used < 0 || !slices.Equal(record[:ledgerSize], formatLedger(used)) {
		return 0, false
	}
	return used, true
}

// reserve makes room for n more bytes, within the limit and short of the disk's last 5%.
func (c *Cache) reserve(n int64) error {
	n = max(minCharge, n+2*headerSize)
	if n > c.limit {
		return ErrFull
	}
	fd, err := create(filepath.Join(c.dir, ledgerName))
	if err != nil {
		return fmt.Errorf("open the ledger of %q: %w", c.dir, err)
	}
	defer unix.Close(fd)
	if err := unix.Flock(fd, unix.LOCK_EX); err != nil {
		return fmt.Errorf("lock the ledger of %q: %w", c.dir, err)
	}
	free, total, err := c.space()
	if err != nil {
		return err
	}
	spare := free - total/20
	record := make([]byte, ledgerSize)
	_, _ = unix.Pread(fd, record, 0) // what cannot be read does not parse
	used, ok := parseLedger(record)
	if !ok || used > 0 && (used+n > c.limit || n > spare) {
		used, spare = c.sweep(n, spare)
	}
	fits := used+n <= c.limit && n <= spare
	if fits {
		used += n
	}
	c.used.Store(used)
	if _, err := unix.Pwrite(fd, formatLedger(used), 0); err != nil {
		return fmt.Errorf("write the ledger of %q: %w", c.dir, err)
	}
	if !fits {
		return ErrFull
	}
	return nil
}

func (c *Cache) space() (free, total int64, err error) {
	var st unix.Statfs_t
	if err := unix.Statfs(c.dir, &st); err != nil {
		return 0, 0, fmt.Errorf("measure the disk of %q: %w", c.dir, err)
	}
	return int64(st.Bavail) * st.Frsize, int64(st.Blocks) * st.Frsize, nil
}

// sweep counts the folder, and evicts until n bytes fit with a tenth to spare, so that sweeps are rare.
// It takes and returns the bytes that the disk can spare.
func (c *Cache) sweep(n, spare int64) (used, spareAfter int64) {
	spans := c.scan()
	for _, s := range spans {
		used += s.size
	}
	target := min(c.limit, used+spare)/10*9 - n
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.touched, b.touched) })
	for _, s := range spans {
		if used <= target {
			break
		}
		if err := unix.Unlink(filepath.Join(c.dir, s.name)); err == nil || errors.Is(err, unix.ENOENT) {
			used, spare = used-s.size, spare+s.size
		}
	}
	return used, spare
}

type span struct {
	name          string // within the cache's folder
	size, touched int64
}

// scan skips what it cannot read: files vanish under it.
func (c *Cache) scan() []span {
	var spans []span
	folders, _ := os.ReadDir(c.dir)
	for _, folder := range folders {
		if !folder.IsDir() {
			continue
		}
		files, _ := os.ReadDir(filepath.Join(c.dir, folder.Name()))
		for _, file := range files {
			var st unix.Stat_t
			name := filepath.Join(folder.Name(), file.Name())
			if file.Type().IsRegular() && unix.Lstat(filepath.Join(c.dir, name), &st) == nil {
				spans = append(spans, span{name, max(minCharge, st.Blocks*512), st.Mtim.Nano()})
			}
		}
	}
	return spans
}
