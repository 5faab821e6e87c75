package meta

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/mountfs/mountfs/backend"
)

// The attribute file is a sparse hash table of at most 64 MiB, which holds over a million records. A bucket is
//
//	format (1 byte) | CRC-32 of all that follows (4) | records, newest first | zeros
//
// and a record is its length (a varint), an identity and an encoded entry. An identity names a state of an object
// that never returns, so no record is ever out of date. Daemons share the file without locks: a bucket that is
// torn or damaged fails its checksum and counts as empty, and a lost update costs one request.
const (
	attrFileName = "attributes"
	attrFormat   = 1
	bucketSize   = 4096
	bucketHeader = 5
	buckets      = 16384
)

type identity [16]byte

func identify(at backend.Address, dir bool, e *backend.Entry) identity {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %t %q %d", at.Site, at.Path, dir, e.Version, e.Modified.Unix()))
	return identity(sum[:len(identity{})])
}

func (id identity) bucket() int64 { return int64(binary.LittleEndian.Uint32(id[:]) % buckets) }

type attrFile struct {
	file    *os.File
	log     *slog.Logger
	warning sync.Once
	writing [64]sync.Mutex // each guards the buckets with its remainder, within this process
}

func openAttrFile(dir string, log *slog.Logger) (*attrFile, error) {
	err := os.MkdirAll(dir, 0o700)
	var file *os.File
	if err == nil {
		file, err = os.OpenFile(filepath.Join(dir, attrFileName), os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	}
	if err != nil {
		return nil, fmt.Errorf("open the attribute cache (choose another cache folder, or delete this one): %w", err)
	}
	return &attrFile{file: file, log: log}, nil
}

func (a *attrFile) close() error { return a.file.Close() }

// read returns the records in the bucket of id.
func (a *attrFile) read(id identity) [][]byte {
	bucket := make([]byte, bucketSize)
	if _, err := a.file.ReadAt(bucket, id.bucket()*bucketSize); err != nil {
		return nil
	}
	return parseBucket(bucket)
}

func parseBucket(bucket []byte) (records [][]byte) {
	if len(bucket) < bucketHeader || bucket[0] != attrFormat ||
		binary.LittleEndian.Uint32(bucket[1:]) != crc32.ChecksumIEEE(bucket[bucketHeader:]) {
		return nil
	}
	for d := (decoder{rest: bucket[bucketHeader:]}); ; {
		record := d.text()
		if len(record) < len(identity{}) {
			return records
		}
		records = append(records, record)
	}
}

// formatBucket packs as many of records as fit.
func formatBucket(records [][]byte) []byte {
	bucket := make([]byte, bucketSize)
	body := bucket[bucketHeader:bucketHeader]
	for _, record := range records {
		if len(body)+binary.MaxVarintLen16+len(record) <= cap(body) {
			body = appendText(body, string(record))
		}
	}
	bucket[0] = attrFormat
	binary.LittleEndian.PutUint32(bucket[1:], crc32.ChecksumIEEE(bucket[bucketHeader:]))
	return bucket
}

func (a *attrFile) get(id identity) (backend.Entry, bool) {
	for _, record := range a.read(id) {
		if rest, ok := bytes.CutPrefix(record, id[:]); ok {
			d := decoder{rest: rest}
			e := d.entry()
			return e, !d.failed
		}
	}
	return backend.Entry{}, false
}

// put keeps e if it can. It leaves the last twentieth of the disk alone.
func (a *attrFile) put(id identity, e backend.Entry) {
	var disk unix.Statfs_t
	if unix.Fstatfs(int(a.file.Fd()), &disk) == nil && disk.Bavail < disk.Blocks/20 {
		return
	}
	a.replace(id, appendEntry(id[:], &e))
}

func (a *attrFile) drop(id identity) { a.replace(id) }

func (a *attrFile) replace(id identity, records ...[]byte) {
	mu := &a.writing[id.bucket()%int64(len(a.writing))]
	mu.Lock()
	defer mu.Unlock()
	for _, record := range a.read(id) {
		if !bytes.HasPrefix(record, id[:]) {
			records = append(records, record)
		}
	}
	if _, err := a.file.WriteAt(formatBucket(records), id.bucket()*bucketSize); err != nil {
		a.warning.Do(func() { a.log.Warn("cannot keep attributes on disk; they will be fetched again", "error", err) })
	}
}
