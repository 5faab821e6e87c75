package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
)

// A journal file is its magic line and then frames, each little-endian:
//
//	| length u32 | synced u64 | record CRC u32 | header CRC u32 | record |
//
// synced is how much of the file was durable when the frame was written, which tells a torn tail from damage.
// The header's CRC also covers the frame's offset, so that bytes inside a record never pass for a frame.
const (
	magic      = "mountfs journal 1\n"
	magicStem  = "mountfs journal "
	headerSize = 20
)

// ErrDamaged means that bytes which had been synced are wrong or missing.
var ErrDamaged = errors.New("damaged")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func headerSum(header []byte, offset int64) uint32 {
	return crc32.Update(uint32(offset)^uint32(offset>>32)^0x6d667331, castagnoli, header[:headerSize-4])
}

// appendFrame frames record onto buf, whose first byte lies at offset base in the file.
func appendFrame(buf []byte, base, synced int64, record []byte) []byte {
	start := len(buf)
	buf = binary.LittleEndian.AppendUint32(buf, uint32(len(record)))
	buf = binary.LittleEndian.AppendUint64(buf, uint64(synced))
	buf = binary.LittleEndian.AppendUint32(buf, crc32.Checksum(record, castagnoli))
	buf = binary.LittleEndian.AppendUint32(buf, headerSum(buf[start:], base+int64(start)))
	return append(buf, record...)
}

func frameAt(file []byte, offset int) (record []byte, synced uint64, ok bool) {
	rest := file[offset:]
	if len(rest) < headerSize || binary.LittleEndian.Uint32(rest[16:]) != headerSum(rest, int64(offset)) {
		return nil, 0, false
	}
	length := binary.LittleEndian.Uint32(rest)
	if uint64(length) > uint64(len(rest)-headerSize) {
		return nil, 0, false
	}
	record = rest[headerSize:][:length]
	return record, binary.LittleEndian.Uint64(rest[4:]), crc32.Checksum(record, castagnoli) == binary.LittleEndian.Uint32(rest[12:])
}

// parse returns the records of a journal file, and the length of the torn tail that it left out.
func parse(file []byte) (records [][]byte, torn int, err error) {
	if !bytes.HasPrefix(file, []byte(magic)) {
		if bytes.HasPrefix(file, []byte(magicStem)) {
			return nil, 0, errors.New("its format is not one that this release knows: use the release that wrote it, or a later one")
		}
		return nil, 0, fmt.Errorf("%w at its start", ErrDamaged)
	}
	// A file gets its name only once it is synced, so its first frame's claim may reach beyond that frame.
	end, durable := len(magic), uint64(len(magic)+1)
	for {
		record, synced, ok := frameAt(file, end)
		if !ok {
			break
		}
		if len(record) > 0 {
			records = append(records, record)
		}
		end, durable = end+headerSize+len(record), max(durable, synced)
	}
	for at := end + 1; at < len(file) && durable <= uint64(end); at++ {
		if _, synced, ok := frameAt(file, at); ok {
			durable = max(durable, synced)
		}
	}
	if durable > uint64(end) {
		return nil, 0, fmt.Errorf("%w at byte %d", ErrDamaged, end)
	}
	return records, len(file) - end, nil
}
