package hdfs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	gohdfs "github.com/colinmarc/hdfs/v2"

	"github.com/mountfs/mountfs/backend"
)

// Append implements backend.Store.
func (s *Store) Append(ctx context.Context, base backend.Entry, body *io.SectionReader, attrs *backend.Attrs) (backend.Entry, error) {
	return s.describe(ctx, "append", base.Path, func(c *client) (*status, error) {
		path := s.abs(base.Path)
		w, st, err := s.reopen(c, path, base, body)
		if err != nil {
			return nil, err
		}
		done := int64(st.GetLength()) - base.Size
		if err = w.copy(io.NewSectionReader(body, done, body.Size()-done)); err == nil {
			err = w.close()
		}
		if err != nil {
			w.abandon()
			return nil, unsure(err)
		}
		s.setAppender(path, "")
		id := st.GetFileId()
		if st, err = c.status(path); err == nil && (st.GetFileId() != id || int64(st.GetLength()) != base.Size+body.Size()) {
			err = backend.ErrChanged
		}
		if err == nil {
			err = s.apply(c, path, st, attrs, false)
		}
		return st, unsure(err)
	})
}

// reopen takes the lease of a file that holds base and then some start of body.
func (s *Store) reopen(c *client, path string, base backend.Entry, body *io.SectionReader) (w *writer, st *status, err error) {
	var recovering bool
	err = c.poll(silence, func() error {
		recovering = false
		if st, err = s.progress(c, path, base, body); err != nil {
			return err
		}
		file, err := opened(c, func() (*gohdfs.FileWriter, error) { return c.Append(path) })
		if err != nil {
			recovering, err = s.contend(c, path, err)
			return err
		}
		s.setAppender(path, c.Name())
		w = &writer{pool: s.pool, client: c, path: path, file: file}
		// Only now does the length stand still. The NameNode may have just closed the file for its last writer.
		now, err := c.status(path)
		if err == nil && now.GetFileId() == st.GetFileId() && now.GetLength() == st.GetLength() {
			return nil
		}
		if recovering = err == nil && w.close() == nil; !recovering {
			w.abandon()
		}
		return errors.Join(errors.New("the file changed while it was being opened"), err)
	}, func(error) bool { return recovering })
	return w, st, err
}

// contend deals with a refusal to reopen a file, and reports whether the NameNode is about to free it.
//
// The lease of a client that died in this process is taken back at once. Any other may belong to a live writer,
// and is left to the NameNode, which gives it to the next who asks once its holder has been silent for a minute.
func (s *Store) contend(c *client, path string, failure error) (recovering bool, err error) {
	if _, ok := exception(failure, "RecoveryInProgressException"); ok {
		return true, failure
	}
	message, held := exception(failure, "AlreadyBeingCreatedException")
	if !held {
		if errors.Is(outcome(failure), backend.ErrUnknownOutcome) {
			s.setAppender(path, c.Name())
		}
		c.abort() // it may have been given the lease
		return false, failure
	}
	if strings.Contains(message, "already the current lease holder") { // since it asked for the recovery
		return true, failure
	}
	s.mu.Lock()
	ours := s.appenders[path]
	s.mu.Unlock()
	if ours == "" || !strings.Contains(message, "owned by "+ours) {
		return false, fmt.Errorf("%w: another writer has the file open, or had within the last minute", backend.ErrUnavailable)
	}
	if _, err := c.RecoverLease(path); err != nil {
		return false, err
	}
	s.setAppender(path, "")
	return true, failure
}

func (s *Store) setAppender(path, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.appenders[path] = name; name == "" {
		delete(s.appenders, path)
	}
}

// progress checks that whatever follows base in the file is the start of body, which an earlier attempt wrote.
func (s *Store) progress(c *client, path string, base backend.Entry, body *io.SectionReader) (*status, error) {
	f, err := c.open(path)
	if missing(err) {
		return nil, backend.ErrChanged
	}
	if errors.Is(err, gohdfs.ErrErasureCoded) {
		return nil, errors.ErrUnsupported
	}
	if err != nil {
		return nil, err
	}
	defer f.Close()
	st := statusOf(f.Stat())
	if seemsOpen(st) {
		measure(f, st)
	}
	done := int64(st.GetLength()) - base.Size
	switch {
	case st.GetFileId() != decodeVersion(base.Version).id || done < 0 || done > body.Size():
		return nil, backend.ErrChanged
	case !s.appends:
		return nil, errors.ErrUnsupported
	case done == 0:
		return st, nil
	}
	if _, err := f.Seek(base.Size, io.SeekStart); err != nil {
		return nil, err
	}
	stored, ours := make([]byte, min(done, chunkSize)), make([]byte, min(done, chunkSize))
	for off := int64(0); off < done; off += chunkSize {
		n := min(chunkSize, done-off)
		if _, err := io.ReadFull(f, stored[:n]); err != nil {
			return nil, err
		}
		if err := fill(ours[:n], body, off); err != nil {
			return nil, err
		}
		if !bytes.Equal(stored[:n], ours[:n]) {
			return nil, backend.ErrChanged
		}
	}
	return st, nil
}
