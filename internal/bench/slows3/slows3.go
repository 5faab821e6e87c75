// Package slows3 is an S3 server in memory that is as slow as a distant one, for the benchmark.
//
// It shares its cores with the tools under test, so it spends its time asleep: it checks no signatures or checksums,
// takes the MD5 of small objects only, and copies no bytes but those that cross a socket. The demo server does all three.
package slows3

import (
	"context"
	"crypto/md5"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidwall/btree"
)

// Bucket is the name of the only bucket.
const Bucket = "bench"

const (
	hashLimit = 256 << 10 // a larger object gets the ETag of a multipart upload, which no client can check
	burst     = 256 << 10 // bytes that move between two looks at the clock
)

// Link is how slow the server is.
type Link struct {
	Latency time.Duration // of each request
	Rate    float64       // bytes a second, for each request
}

// An object, or a part of one, is never modified once it is stored.
type object struct {
	pieces   [][]byte
	size     int64
	etag     string
	header   http.Header
	modified time.Time
}

// span returns the n bytes from off on.
func (o *object) span(off, n int64) (pieces [][]byte) {
	for _, piece := range o.pieces {
		size := int64(len(piece))
		if from, to := max(off, 0), min(off+n, size); from < to {
			pieces = append(pieces, piece[from:to])
		}
		off -= size
	}
	return pieces
}

type upload struct {
	header http.Header
	parts  map[string]*object // by part number
}

// Server is a running server.
type Server struct {
	Endpoint string
	// Requests and Bytes count what has been served. Bytes are those of objects, in either direction.
	Requests, Bytes atomic.Int64

	link   Link
	http   *http.Server
	serial atomic.Int64

	mu      sync.RWMutex // guards the fields below
	objects btree.Map[string, *object]
	uploads map[string]*upload
	changed time.Time
	spare   []byte
}

// Start starts a server on loopback. Uploads go into spare while it lasts, which saves them the cost of new memory.
func Start(link Link, spare []byte) (*Server, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &Server{Endpoint: "http://" + listener.Addr().String(), link: link, uploads: map[string]*upload{}, spare: spare}
	s.http = &http.Server{Handler: s}
	go func() { _ = s.http.Serve(listener) }() // it returns when the server is closed
	return s, nil
}

// Close stops the server, whose clients must have ended. Its spare memory is then free for another.
func (s *Server) Close() error { return s.http.Shutdown(context.Background()) }

// Put stores data, without copying it, as a plain upload of an hour ago.
func (s *Server) Put(key string, data []byte) {
	o := s.newObject([][]byte{data}, nil)
	o.modified = o.modified.Add(-time.Hour)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.objects.Set(key, o)
}

// Sizes returns the size of each object, without the markers of directories.
func (s *Server) Sizes() map[string]int64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	sizes := map[string]int64{}
	s.objects.Scan(func(key string, o *object) bool {
		if !strings.HasSuffix(key, "/") {
			sizes[key] = o.size
		}
		return true
	})
	return sizes
}

// Read returns the bytes at key, which are none if it is absent.
func (s *Server) Read(key string) io.Reader {
	var pieces net.Buffers
	if o := s.find(key); o != nil {
		pieces = slices.Clone(o.pieces)
	}
	return &pieces
}

// Changed returns when a request last changed an object.
func (s *Server) Changed() time.Time {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.changed
}

func (s *Server) find(key string) *object {
	s.mu.RLock()
	defer s.mu.RUnlock()
	o, _ := s.objects.Get(key)
	return o
}

func (s *Server) newObject(pieces [][]byte, header http.Header) *object {
	o := &object{pieces: pieces, header: header, modified: time.Now()}
	for _, piece := range pieces {
		o.size += int64(len(piece))
	}
	if len(pieces) == 1 && o.size <= hashLimit {
		o.etag = fmt.Sprintf(`"%x"`, md5.Sum(pieces[0]))
	} else {
		o.etag = fmt.Sprintf(`"%032x-%d"`, s.serial.Add(1), len(pieces))
	}
	return o
}

// swap puts o at key if the conditions hold. A nil o deletes.
func (s *Server) swap(key string, o *object, ifMatch, ifNoneMatch string) *failure {
	s.mu.Lock()
	defer s.mu.Unlock()
	old, _ := s.objects.Get(key)
	if f := check(old, ifMatch, ifNoneMatch); f != nil {
		return f
	}
	if o == nil {
		s.objects.Delete(key)
	} else {
		s.objects.Set(key, o)
	}
	s.changed = time.Now()
	return nil
}

func (s *Server) allocate(n int64) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n > int64(len(s.spare)) {
		return make([]byte, n)
	}
	taken := s.spare[:n:n]
	s.spare = s.spare[n:]
	return taken
}

// carry reads or writes the pieces at the link's rate.
func (s *Server) carry(pieces [][]byte, move func([]byte) (int, error)) error {
	due := time.Now()
	for _, piece := range pieces {
		for chunk := range slices.Chunk(piece, burst) {
			due = due.Add(s.timeFor(int64(len(chunk))))
			if wait := time.Until(due); wait > time.Millisecond { // a shorter sleep would overshoot
				time.Sleep(wait)
			}
			n, err := move(chunk)
			s.Bytes.Add(int64(n))
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Server) timeFor(bytes int64) time.Duration {
	return time.Duration(float64(bytes) / s.link.Rate * float64(time.Second))
}
