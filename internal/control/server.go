package control

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

const (
	maxRequest   = 64 << 10
	requestLimit = 10 * time.Second // for a caller to say what it wants
	replyGrace   = 5 * time.Second  // for a caller to take its last reply once the server closes
	maxGuests    = 256              // calls at once by other users, who must not use up the daemon's descriptors
	acceptPause  = 100 * time.Millisecond
)

// ErrEnded is why the calls under way give up when their daemon ends.
var ErrEnded = errors.New("the daemon has ended")

// Server answers for a Service.
type Server struct {
	service Service
	shared  bool
	guests  chan struct{}
	ctx     context.Context
	stop    context.CancelCauseFunc
	running sync.WaitGroup

	mu      sync.Mutex // guards waiting
	waiting []net.Conn // callers whose unmount succeeded, and who wait to be hung up on
}

// NewServer returns a server that listens nowhere yet. It serves root and this process's user, and other users
// only if the mount is shared.
func NewServer(service Service, shared bool) *Server {
	ctx, stop := context.WithCancelCause(context.Background())
	return &Server{service: service, shared: shared, guests: make(chan struct{}, maxGuests), ctx: ctx, stop: stop}
}

// Listen answers at an address until the server, or the channel until, is closed.
func (s *Server) Listen(a Address, until <-chan struct{}) error {
	listener, err := a.listen()
	if err != nil {
		return fmt.Errorf("open the control socket: %w", err)
	}
	s.running.Go(func() {
		defer listener.Close()
		select {
		case <-until:
		case <-s.ctx.Done():
		}
	})
	s.running.Go(func() {
		for {
			conn, err := listener.AcceptUnix()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil {
				time.Sleep(acceptPause) // out of descriptors
				continue
			}
			s.running.Go(func() {
				if leaving := s.serve(conn); !leaving {
					conn.Close()
					return
				}
				s.mu.Lock()
				defer s.mu.Unlock()
				s.waiting = append(s.waiting, conn)
			})
		}
	})
	return nil
}

// Close cancels the calls under way and waits for them. Then it calls teardown, and only after that lets an
// unmount return, so that whoever mounts next finds the folders free.
func (s *Server) Close(teardown func()) {
	s.stop(ErrEnded)
	s.running.Wait()
	teardown()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, conn := range s.waiting {
		conn.Close()
	}
}

// privileged reports whether a user may see and touch every user's changes.
func privileged(uid uint32) bool { return uid == 0 || uid == uint32(os.Geteuid()) }

func (s *Server) serve(conn *net.UnixConn) (leaving bool) {
	uid, err := peerUID(conn)
	if err != nil {
		return false
	}
	if !privileged(uid) {
		select {
		case s.guests <- struct{}{}:
			defer func() { <-s.guests }()
		default:
			return false
		}
	}
	_ = conn.SetReadDeadline(time.Now().Add(requestLimit))
	defer context.AfterFunc(s.ctx, func() { _ = conn.SetDeadline(time.Now().Add(replyGrace)) })()
	var req request
	if gob.NewDecoder(io.LimitReader(conn, maxRequest)).Decode(&req) != nil {
		return false
	}

	ctx, cancel := context.WithCancel(s.ctx)
	_ = conn.SetReadDeadline(time.Time{})
	defer func() { _ = conn.SetReadDeadline(time.Now()) }()
	s.running.Go(func() {
		defer cancel()
		_, _ = conn.Read(make([]byte, 1)) // returns when the caller hangs up, or the call is over
	})

	out := gob.NewEncoder(conn)
	last, err := s.answer(ctx, req, uid, out)
	if last.Last = true; err != nil {
		last.Error = err.Error()
	}
	_ = out.Encode(last) // a caller that left needs no answer
	return last.Leaving
}

func (s *Server) answer(ctx context.Context, req request, uid uint32, out *gob.Encoder) (r reply, err error) {
	guest := !privileged(uid)
	switch {
	case req.Protocol != protocol:
		return r, errors.New("the daemon is of another version of mountfs: use that version, or unmount with umount")
	case guest && (!s.shared || req.Verb == verbUnmount):
		return r, fmt.Errorf("the mount belongs to uid %d: run this as that user or as root", os.Geteuid())
	}
	switch req.Verb {
	case verbStatus:
		r.Status = s.service.Status(uid)
		for i, store := range r.Status.Stores {
			if guest && store.Problem != "" {
				r.Status.Stores[i].Problem = "calls are failing" // the cause may name another user's file
			}
		}
	case verbFlush:
		r.Report = s.service.Flush(ctx, req.Path, req.Limit, uid)
	case verbUnmount:
		r.Report, r.Leaving, err = s.service.Unmount(ctx, req.Limit)
	case verbRetry:
		r.Count = s.service.Retry(req.Path, uid)
	case verbDiscard:
		r.Changes, err = s.service.Discard(req.Path, uid)
	case verbExport:
		err = s.service.Export(ctx, req.Path, uid, func(c Change, body io.Reader) error { return sendChange(out, c, body) })
	case verbWarm:
		s.service.Recheck(req.Path)
		if r.Guest = guest; !guest {
			err = s.service.Warm(ctx, req.Path, func(p Progress) { _ = out.Encode(reply{Progress: p}) })
		}
	default:
		err = fmt.Errorf("the daemon does not know the request %q: it is of an older version", req.Verb)
	}
	return r, err
}

func sendChange(out *gob.Encoder, c Change, body io.Reader) error {
	if err := out.Encode(reply{Changes: []Change{c}}); err != nil {
		return err
	}
	if _, err := io.Copy(dataWriter{out}, body); err != nil {
		return err
	}
	return out.Encode(reply{})
}

type dataWriter struct{ out *gob.Encoder }

func (w dataWriter) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	return len(p), w.out.Encode(reply{Data: p})
}
