package hdfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"time"

	gohdfs "github.com/colinmarc/hdfs/v2"

	"github.com/mountfs/mountfs/backend"
)

const (
	// patience is how long an open file waits for the NameNode: to hear of a block, or to fail over.
	// No other layer can wait in its place, since a writer that has failed cannot go on.
	patience = 45 * time.Second
	// chunkSize is a few packets. The library copies what it is given.
	chunkSize = 256 << 10
)

var chunks = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// writer is a file whose lease a client holds. After any failure it must be abandoned.
type writer struct {
	pool   *pool
	client *client
	path   string
	file   *gohdfs.FileWriter
}

func (w *writer) copy(body *io.SectionReader) error {
	chunk, _ := chunks.Get().(*[chunkSize]byte)
	defer chunks.Put(chunk)
	for off := int64(0); off < body.Size(); off += chunkSize {
		p := chunk[:min(chunkSize, body.Size()-off)]
		if err := fill(p, body, off); err != nil {
			return err
		}
		err := w.persist(func() error {
			n, err := w.file.Write(p)
			p = p[n:]
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func fill(p []byte, body *io.SectionReader, off int64) error {
	if _, err := io.ReadFull(io.NewSectionReader(body, off, int64(len(p))), p); err != nil {
		return refusal{fmt.Errorf("read the bytes to store: %w", err)}
	}
	return nil
}

// close returns once the NameNode has closed the file.
func (w *writer) close() error { return w.persist(w.file.Close) }

// persist repeats a step for as long as it only waits for the NameNode.
func (w *writer) persist(step func() error) error {
	err := w.client.poll(patience, step, func(err error) bool {
		_, early := exception(err, "NotReplicatedYetException")
		_, starting := exception(err, "RetriableException")
		lost := w.client.lost.Load() && !gohdfs.IsErrWritePipelineFailed(err)
		return early || starting || lost || errors.Is(err, gohdfs.ErrReplicating)
	})
	if gohdfs.IsErrWritePipelineFailed(err) {
		w.pool.shunned.inspect(w.client, w.path, w.pool.options.UseDatanodeHostname)
	}
	if err = classify(err); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: the file was removed while it was being written", backend.ErrUnavailable)
	}
	return err
}

// abandon gives up the file, and with it the client, so that the lease runs out.
func (w *writer) abandon() {
	w.client.abort()
	w.file.Close() // with its sockets closed it only stops its goroutines
}

// poll repeats step while its error is one to wait out. Most such waits are over in a millisecond or two.
func (c *client) poll(limit time.Duration, step func() error, waitOut func(error) bool) error {
	deadline := time.Now().Add(limit)
	for pause := time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		err := step()
		if err == nil || !waitOut(err) || time.Now().After(deadline) {
			return err
		}
		select {
		case <-time.After(pause):
		case <-c.life.Done():
			return err
		}
	}
}
