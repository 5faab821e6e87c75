// Package journal keeps an ordered log of records in the state folder.
//
// A record outlives the process once Append returns, and a power cut once a later Sync returns. Reading gives
// a prefix of what was appended that includes all that was synced, or an error: never a log with a gap.
package journal

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"sync"

	"github.com/mountfs/mountfs/cache/writeback/disk"
)

const (
	fileName    = "journal"
	rewriteName = "journal.new"
)

// Read returns the records in folder, none if it has no journal, and the length of a torn tail that it left out.
func Read(folder disk.Folder) (records [][]byte, torn int, err error) {
	file, err := folder.Open(fileName)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, 0, nil
	}
	if err != nil {
		return nil, 0, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	size, err := file.Size()
	if err != nil {
		return nil, 0, err
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(io.NewSectionReader(file, 0, size), data); err != nil {
		return nil, 0, err
	}
	return parse(data)
}

// Journal appends to the log.
type Journal struct {
	folder disk.Folder

	syncing sync.Mutex // held by Sync and Rewrite, and taken before mu

	mu       sync.Mutex // guards the rest
	file     disk.File
	size     int64
	synced   int64
	dirty    bool     // a record was written since the last sync began
	notes    [][]byte // records that are not written yet
	forking  bool
	sinceCut [][]byte // the records since Cut, while forking
	broken   error    // a failed sync may have dropped any unsynced byte, so no later one can be trusted
	buf      []byte
}

// Create starts a journal that holds records, durably, in place of any that folder had.
func Create(folder disk.Folder, records [][]byte) (*Journal, error) {
	j := &Journal{folder: folder}
	return j, j.Rewrite(records)
}

// Append writes record, which must not be empty. After an error the record is not in the log.
func (j *Journal) Append(record []byte) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if err := j.writeLocked(record); err != nil {
		return err
	}
	j.keepLocked(record)
	return nil
}

// Note adds a record that cannot be refused, because it tells of something that has happened already.
// It is written ahead of the next record, or by the next Sync.
func (j *Journal) Note(record []byte) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.notes = append(j.notes, record)
	j.keepLocked(record)
}

func (j *Journal) keepLocked(record []byte) {
	if j.forking {
		j.sinceCut = append(j.sinceCut, record)
	}
}

// writeLocked writes the notes and then record. What a failed write leaves is overwritten by the next.
func (j *Journal) writeLocked(record []byte) error {
	if j.broken != nil {
		return j.broken
	}
	buf := j.buf[:0]
	for _, note := range j.notes {
		buf = appendFrame(buf, j.size, j.synced, note)
	}
	buf = appendFrame(buf, j.size, j.synced, record)
	if _, err := j.file.WriteAt(buf, j.size); err != nil {
		return fmt.Errorf("write the journal: %w", err)
	}
	j.size += int64(len(buf))
	j.dirty = j.dirty || len(j.notes) > 0 || len(record) > 0
	j.notes = nil
	if cap(buf) <= 64<<10 {
		j.buf = buf
	}
	return nil
}

// Sync makes every record so far durable. Appends go on meanwhile.
func (j *Journal) Sync() error {
	j.syncing.Lock()
	defer j.syncing.Unlock()
	j.mu.Lock()
	err := j.broken
	if len(j.notes) > 0 {
		err = j.writeLocked(nil)
	}
	size, dirty := j.size, j.dirty
	j.dirty = false
	j.mu.Unlock()
	if !dirty {
		return err
	}

	syncErr := j.file.Sync()
	j.mu.Lock()
	defer j.mu.Unlock()
	if syncErr != nil {
		j.broken = fmt.Errorf("sync the journal: %w", syncErr)
		return j.broken
	}
	j.synced = size
	// An empty frame bears witness to the sync. Without it damage would only be taken for a torn tail.
	_ = j.writeLocked(nil)
	return err
}

// Break makes every later Append fail with err.
func (j *Journal) Break(err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.broken = err
}

// Err returns the error that broke the journal, if any.
func (j *Journal) Err() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.broken
}

// Size returns the length of the log in bytes.
func (j *Journal) Size() int64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.size
}

// Cut marks the place up to which the next Rewrite replaces the log.
func (j *Journal) Cut() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.forking, j.sinceCut = true, nil
}

// Rewrite durably replaces the records before Cut with summary. After an error the old log stands.
func (j *Journal) Rewrite(summary [][]byte) error {
	j.syncing.Lock()
	defer j.syncing.Unlock()
	j.mu.Lock()
	defer j.mu.Unlock()
	records := slices.Concat(summary, j.sinceCut)
	j.forking, j.sinceCut = false, nil
	if j.broken != nil {
		return j.broken
	}

	size := int64(len(magic))
	for _, record := range records {
		size += int64(headerSize + len(record))
	}
	data := append(make([]byte, 0, size), magic...)
	for _, record := range records {
		data = appendFrame(data, 0, size, record)
	}
	file, err := j.publish(data)
	if err != nil {
		return fmt.Errorf("rewrite the journal: %w", err)
	}
	if j.file != nil {
		_ = j.file.Close() // nothing in it matters any more
	}
	j.file, j.size, j.synced, j.notes, j.dirty = file, size, size, nil, false
	if err := j.folder.Sync(); err != nil {
		j.broken = fmt.Errorf("sync the state folder: %w", err)
	}
	return j.broken
}

func (j *Journal) publish(data []byte) (disk.File, error) {
	file, err := j.folder.Create(rewriteName)
	if err != nil {
		return nil, err
	}
	if _, err = file.WriteAt(data, 0); err == nil {
		err = file.Sync()
	}
	if err == nil {
		err = j.folder.Rename(rewriteName, fileName)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close(), j.folder.Remove(rewriteName))
	}
	return file, nil
}

// Close closes the log without syncing it.
func (j *Journal) Close() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.broken = fs.ErrClosed
	return j.file.Close()
}
