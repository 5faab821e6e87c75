package control

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
)

// service records what reaches it. The calls that a test does not make are left to a nil Service.
type service struct {
	Service
	flushing, cancelled chan struct{}
	bodies              []io.Reader
	rechecked           atomic.Pointer[string]
}

func (*service) Status(by uint32) Status {
	return Status{Dir: "not \xff UTF-8", PID: int(by), Stores: []Store{{Problem: "put secret-plan.txt: 500"}}}
}

func (s *service) Flush(ctx context.Context, _ string, _ Limit, _ uint32) Report {
	close(s.flushing)
	<-ctx.Done()
	close(s.cancelled)
	return Report{}
}

func (s *service) Unmount(context.Context, Limit) (Report, bool, error) {
	close(s.flushing)
	return Report{}, true, nil
}

func (s *service) Export(_ context.Context, _ string, _ uint32, to func(Change, io.Reader) error) error {
	for _, body := range s.bodies {
		if err := to(Change{}, body); err != nil {
			return err
		}
	}
	return nil
}

func (s *service) Recheck(path string) { s.rechecked.Store(&path) }

func (*service) Warm(context.Context, string, func(Progress)) error { return nil }

func serve(t *testing.T) (*service, *Server, *Client) {
	t.Helper()
	s := &service{flushing: make(chan struct{}), cancelled: make(chan struct{})}
	server := NewServer(s, false)
	t.Cleanup(func() { server.Close(func() {}) })
	dir := t.TempDir()
	if _, err := DialState(t.Context(), dir); !errors.Is(err, ErrNoDaemon) {
		t.Fatalf("before anybody listens: %v", err)
	}
	address, err := StateAddress(dir)
	if err == nil {
		err = server.Listen(address, nil)
	}
	client, dialErr := DialState(t.Context(), dir)
	if err := errors.Join(err, dialErr); err != nil {
		t.Fatal(err)
	}
	return s, server, client
}

func TestDaemonKnowsItsCallerAndKeepsNames(t *testing.T) {
	_, _, client := serve(t)
	if s, err := client.Status(t.Context()); err != nil || s.PID != os.Geteuid() || s.Dir != "not \xff UTF-8" {
		t.Errorf("got %+v, %v", s, err)
	}
}

func TestClientTrustsOnlyTheOwner(t *testing.T) {
	_, _, client := serve(t)
	address := client.address
	address.Owner++
	if _, err := Dial(t.Context(), address); !errors.Is(err, ErrNoDaemon) {
		t.Errorf("got %v from a listener of another user", err)
	}
}

func TestTheNewestDaemonAnswers(t *testing.T) {
	_, _, old := serve(t)
	for range 10 {
		newer := &service{}
		server := NewServer(newer, false)
		t.Cleanup(func() { server.Close(func() {}) })
		if err := server.Listen(old.address, nil); err != nil {
			t.Fatal(err)
		}
		client, err := Dial(t.Context(), old.address)
		if err == nil {
			err = client.Warm(t.Context(), "asked", nil)
		}
		if err != nil || newer.rechecked.Load() == nil {
			t.Fatalf("an older daemon answered (%v)", err)
		}
	}
}

func TestWhatAnotherUserMayAsk(t *testing.T) {
	s, guest := &service{}, uint32(os.Geteuid()+1)
	ask := func(shared bool, v verb) (reply, error) {
		return NewServer(s, shared).answer(t.Context(), request{Protocol: protocol, Verb: v, Path: "p"}, guest, nil)
	}
	for _, v := range []verb{verbStatus, verbFlush, verbUnmount, verbRetry, verbDiscard, verbExport, verbWarm} {
		if _, err := ask(false, v); err == nil {
			t.Errorf("%s is allowed on a private mount", v)
		}
	}
	if _, err := ask(true, verbUnmount); err == nil {
		t.Error("unmount is allowed on a shared mount")
	}
	if r, err := ask(true, verbStatus); err != nil || strings.Contains(r.Status.Stores[0].Problem, "secret-plan") {
		t.Errorf("status: %+v, %v", r.Status, err)
	}
	if r, err := ask(true, verbWarm); err != nil || !r.Guest || *s.rechecked.Load() != "p" {
		t.Errorf("warm: %+v, %v", r, err)
	}
}

func TestHangingUpCancels(t *testing.T) {
	s, _, client := serve(t)
	ctx, cancel := context.WithCancel(t.Context())
	go func() { <-s.flushing; cancel() }()
	if _, err := client.Flush(ctx, "", Limit{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	<-s.cancelled
}

func TestUnmountReturnsAfterTeardown(t *testing.T) {
	s, server, client := serve(t)
	torn := filepath.Join(t.TempDir(), "torn")
	go func() {
		<-s.flushing
		server.Close(func() { _ = os.Mkdir(torn, 0o700) })
	}()
	if _, err := client.Unmount(t.Context(), Limit{}); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(torn); err != nil {
		t.Errorf("unmount returned before the teardown: %v", err)
	}
}

func TestExportNeverYieldsAShortFile(t *testing.T) {
	s, _, client := serve(t)
	big := strings.Repeat("0123456789", 20_000)
	broken := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(errors.New("bad disk")))
	s.bodies = []io.Reader{strings.NewReader(big), strings.NewReader(""), broken}
	var got []string
	err := client.Export(t.Context(), "", func(_ Change, body io.Reader) error {
		data, err := io.ReadAll(body)
		if err == nil {
			got = append(got, string(data))
		}
		return err
	})
	if err == nil || err.Error() != "bad disk" || strings.Join(got, "|") != big+"|" {
		t.Errorf("got %d files, then %v", len(got), err)
	}
}
