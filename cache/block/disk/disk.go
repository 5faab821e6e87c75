// Package disk keeps ranges of immutable files in a local folder.
//
// Each 16 MiB span of a file is one sparse local file, named by its key's hash:
//
//	0     magic, which holds the format's version
//	2048  a checksum of 4 bytes for each page of the span; 0 if the page is absent
//	4096  the pages, each at its own offset
//
// A page counts only if its CRC32C, which also covers the key and the offset, is right. So nothing is synced or
// renamed, anything may be damaged or deleted at any time, and processes that share the folder can only ever
// write the same bytes to the same place. There is no index to load.
//
// Large transfers bypass the page cache: filling it costs as much CPU as fetching the bytes did, and the kernel
// already holds them for the mount.
package disk

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// PageSize is the unit that is checksummed. Ranges start on a page, and end on one or at their file's end.
	PageSize = 32 << 10
	// SpanSize is the unit that is evicted. No buffer may cross a multiple of it.
	SpanSize = 16 << 20

	magic      = "mountfs blocks 1\n"
	folderName = "blocks-1"
	sumsAt     = 2048
	sumSize    = 4
	headerSize = 4096

	directAlign = 4096
	directMin   = 256 << 10
)

// Key names one version of one file.
type Key [sha256.Size]byte

// Cache is a bounded folder of pages. It is safe for concurrent use.
type Cache struct {
	dir   string
	limit int64
	used  atomic.Int64 // the ledger, as last seen
}

// Open prepares a cache of at most limit bytes under dir. A limit of 0 is 10 GiB, or a quarter of the free space
// if that is less.
func Open(dir string, limit int64) (*Cache, error) {
	c := &Cache{dir: filepath.Join(dir, folderName), limit: limit}
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return nil, err
	}
	if err := unix.Chmod(c.dir, 0o700); err != nil {
		return nil, fmt.Errorf("make %q private: %w", c.dir, err)
	}
	if record, err := os.ReadFile(filepath.Join(c.dir, ledgerName)); err == nil {
		used, _ := parseLedger(record)
		c.used.Store(used)
	}
	if limit == 0 {
		free, _, err := c.space()
		if err != nil {
			return nil, err
		}
		c.limit = min(defaultLimit, (free+c.Used())/4)
	}
	return c, nil
}

// Limit returns the most bytes that the cache will take.
func (c *Cache) Limit() int64 { return c.limit }

// Used returns about how many bytes it takes now.
func (c *Cache) Used() int64 { return c.used.Load() }

// Read fills bufs, which follow each other from off, as far as it has the bytes in that span, and returns how
// far that is. It may overwrite the rest.
func (c *Cache) Read(key Key, off int64, bufs ...[]byte) int {
	fd, err := unix.Open(c.path(key, off), unix.O_RDONLY|openFlags, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	sums := readSums(fd, off)
	if bufs = head(bufs, len(sums)*PageSize); len(bufs) == 0 {
		return 0
	}
	n, _ := transfer(fd, bufs, off, unix.Preadv) // a failure leaves n short
	_ = unix.Futimes(fd, nil)                    // only the order of eviction depends on it
	good := 0
	for _, buf := range bufs {
		for page := range slices.Chunk(buf, PageSize) {
			if good+len(page) > n || checksum(key, off+int64(good), page) != sums[good/PageSize] {
				return good
			}
			good += len(page)
		}
	}
	return good
}

// head returns the first n bytes of bufs.
func head(bufs [][]byte, n int) (first [][]byte) {
	for _, buf := range bufs {
		if n <= 0 {
			break
		}
		first, n = append(first, buf[:min(len(buf), n)]), n-len(buf)
	}
	return first
}

// Write stores bufs, which follow each other from off, and evicts what was used longest ago to make room.
func (c *Cache) Write(key Key, off int64, bufs ...[]byte) error {
	for len(bufs) > 0 {
		// A batch is kept small beside the limit, so that making room for it does not empty the cache.
		count, n := 1, int64(len(bufs[0]))
		for ; count < len(bufs) && (off+n)%SpanSize != 0 && n < c.limit/16; count++ {
			n += int64(len(bufs[count]))
		}
		if err := c.reserve(n); err != nil {
			return err
		}
		if err := c.writeSpan(key, off, bufs[:count], n); err != nil {
			return fmt.Errorf("write to %q: %w", c.dir, err)
		}
		off, bufs = off+n, bufs[count:]
	}
	return nil
}

func (c *Cache) writeSpan(key Key, off int64, bufs [][]byte, size int64) error {
	fd, err := create(c.path(key, off))
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if n, err := transfer(fd, bufs, off, unix.Pwritev); err != nil {
		return err
	} else if int64(n) < size {
		return io.ErrShortWrite
	}
	var sums []byte
	at := off
	for _, buf := range bufs {
		for page := range slices.Chunk(buf, PageSize) {
			sums = binary.LittleEndian.AppendUint32(sums, checksum(key, at, page))
			at += int64(len(page))
		}
	}
	if _, err := unix.Pwrite(fd, []byte(magic), 0); err != nil {
		return err
	}
	_, err = unix.Pwrite(fd, sums, sumAt(off))
	return err
}

func (c *Cache) path(key Key, off int64) string {
	return fmt.Sprintf("%s/%x/%x-%x", c.dir, key[:1], key[1:], off/SpanSize)
}

const openFlags = unix.O_CLOEXEC | unix.O_NOFOLLOW

// create opens path for writing, and makes whichever of it and its folders are missing.
func create(path string) (int, error) {
	const flags = unix.O_RDWR | unix.O_CREAT | openFlags
	fd, err := unix.Open(path, flags, 0o600)
	if !errors.Is(err, fs.ErrNotExist) {
		return fd, err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return -1, err
	}
	return unix.Open(path, flags, 0o600)
}

func sumAt(off int64) int64 { return sumsAt + off%SpanSize/PageSize*sumSize }

// readSums returns the checksums of the pages from off, up to the first that is absent.
func readSums(fd int, off int64) []uint32 {
	var header [headerSize]byte
	if got, _ := unix.Pread(fd, header[:], 0); got < headerSize || string(header[:len(magic)]) != magic {
		return nil
	}
	var sums []uint32
	for field := range slices.Chunk(header[sumAt(off):], sumSize) {
		sum := binary.LittleEndian.Uint32(field)
		if sum == 0 {
			break
		}
		sums = append(sums, sum)
	}
	return sums
}

// checksum is never 0.
func checksum(key Key, off int64, page []byte) uint32 {
	table := crc32.MakeTable(crc32.Castagnoli)
	place := binary.LittleEndian.AppendUint64(append(make([]byte, 0, len(key)+8), key[:]...), uint64(off))
	return max(1, crc32.Update(crc32.Checksum(place, table), table, page))
}

// transfer reads or writes the pages at off: directly if the buffers and the file system allow it.
func transfer(fd int, bufs [][]byte, off int64, call func(int, [][]byte, int64) (int, error)) (int, error) {
	at := headerSize + off%SpanSize
	if suitsDirect(bufs) && setFlags(fd, unix.O_DIRECT) == nil {
		n, err := call(fd, bufs, at)
		if err := setFlags(fd, 0); err != nil {
			return 0, err
		}
		if !errors.Is(err, unix.EINVAL) {
			return n, err
		}
	}
	return call(fd, bufs, at)
}

func setFlags(fd, flags int) error {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETFL, flags)
	return err
}

func suitsDirect(bufs [][]byte) bool {
	total := 0
	for _, buf := range bufs {
		if len(buf)%directAlign != 0 || uintptr(unsafe.Pointer(unsafe.SliceData(buf)))%directAlign != 0 {
			return false
		}
		total += len(buf)
	}
	return total >= directMin
}
