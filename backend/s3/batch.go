package s3

import (
	"context"
	"crypto/md5"
	"encoding/base64"
	"encoding/xml"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mountfs/mountfs/backend"
)

const (
	// A server takes longer over a batch the more keys it has, so several small ones at once beat a large one.
	batchSize = 100
	// batchLinger is how long a batch waits to fill. It is small beside a round trip.
	batchLinger = 3 * time.Millisecond
)

var errNoBatches = errors.New("the server deletes one key at a time")

// A batcher gathers concurrent deletes into DeleteObjects requests.
type batcher struct {
	mu   sync.Mutex // guards open, and every batch's keys and waiting
	open *batch
}

type batch struct {
	keys    map[string]backend.Version // fixed once the batch is no longer open
	waiting int
	cancel  context.CancelFunc // called when nobody is waiting
	full    chan struct{}

	done    chan struct{}
	results map[string]error // by key; set before done is closed
	err     error            // for keys without a result
}

// fitsXML reports whether every server reads key back from XML as it was written. Some trim spaces.
func fitsXML(key string) bool {
	return strings.TrimSpace(key) == key && !strings.ContainsFunc(key, func(r rune) bool { return r < ' ' || r == 0xFFFE || r == 0xFFFF })
}

// deleteInBatch deletes key if it is at version v, or v is empty.
func (s *Store) deleteInBatch(ctx context.Context, key string, v backend.Version) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	b := s.join(key, v)
	defer s.batcher.leave(b)
	select {
	case <-ctx.Done():
		return fmt.Errorf("%w: %w", backend.ErrUnknownOutcome, ctx.Err())
	case <-b.done:
	}
	if err, ok := b.results[key]; ok {
		return err
	}
	return b.err
}

// join adds a key to the open batch, or to a new one.
func (s *Store) join(key string, v backend.Version) *batch {
	q := &s.batcher
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.open != nil {
		if _, twice := q.open.keys[key]; twice { // the reply could not tell the two apart
			q.sealLocked(q.open)
		}
	}
	if q.open == nil {
		b := &batch{keys: map[string]backend.Version{}, full: make(chan struct{}), done: make(chan struct{})}
		var ctx context.Context
		ctx, b.cancel = context.WithCancel(context.Background())
		q.open = b
		s.errands.Go(func() { s.sendWhenDue(ctx, b) })
	}
	b := q.open
	b.keys[key] = v
	if b.waiting++; len(b.keys) == batchSize {
		q.sealLocked(b)
	}
	return b
}

func (q *batcher) leave(b *batch) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if b.waiting--; b.waiting == 0 {
		q.sealLocked(b)
		b.cancel()
	}
}

func (q *batcher) sealLocked(b *batch) {
	if q.open == b {
		q.open = nil
		close(b.full)
	}
}

func (s *Store) sendWhenDue(ctx context.Context, b *batch) {
	defer close(b.done)
	select {
	case <-b.full:
	case <-time.After(batchLinger):
	}
	s.batcher.mu.Lock()
	s.batcher.sealLocked(b)
	s.batcher.mu.Unlock()

	b.results, b.err = s.deleteObjects(ctx, b.keys)
	switch reply := refusalIn(b.err); {
	case errors.Is(reply, errors.ErrUnsupported), reply.status == http.StatusBadRequest && !backend.Transient(reply):
		s.refusesBatches.Store(true)
		b.err = errNoBatches
	case reply.status/100 == 4 && !backend.Transient(reply):
		b.err = errNoBatches // some servers refuse all keys for the sake of one, and each must get its own answer
	}
}

// deleteObjects returns the outcome for each key that the reply names, and an error for the others.
func (s *Store) deleteObjects(ctx context.Context, keys map[string]backend.Version) (map[string]error, error) {
	type object struct {
		Key  string
		ETag string `xml:",omitempty"`
	}
	var list struct {
		XMLName xml.Name `xml:"http://s3.amazonaws.com/doc/2006-03-01/ Delete"`
		Object  []object
	}
	for key, v := range keys {
		list.Object = append(list.Object, object{key, string(v)})
	}
	slices.SortFunc(list.Object, func(a, b object) int { return strings.Compare(a.Key, b.Key) })
	r := &request{method: http.MethodPost, query: url.Values{"delete": {""}}}
	var err error
	if r.document, err = xml.Marshal(list); err != nil {
		return nil, err
	}
	sum := md5.Sum(r.document) // the one checksum that every server takes here
	r.header = http.Header{"Content-Type": {"application/xml"}, headerMD5: {base64.StdEncoding.EncodeToString(sum[:])}}
	result, _, err := call[struct {
		Deleted []struct{ Key string }
		Error   []struct{ Key, Code, Message string }
	}](ctx, s.client, r)
	if err != nil {
		return nil, err
	}
	results := make(map[string]error, len(keys))
	for _, deleted := range result.Deleted {
		results[deleted.Key] = nil
	}
	for _, failed := range result.Error {
		reply := &refusal{Code: failed.Code, Message: failed.Message, status: http.StatusOK}
		reply.classify(true)
		results[failed.Key] = reply
	}
	return results, malformed(r, "it says nothing of this key")
}
