package hdfs_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/hdfs"
	"github.com/mountfs/mountfs/backend/storetest"
	"github.com/mountfs/mountfs/internal/hadoopconf"
	"github.com/mountfs/mountfs/internal/testcluster"
)

// relay stands between a store and the NameNode.
type relay struct {
	address string
	trap    atomic.Pointer[trap]
	down    atomic.Bool // it hangs up on every request
}

// trap springs once, at the next request that holds method.
type trap struct {
	method  string
	deliver bool   // the NameNode gets the request, though its reply is lost
	sprung  func() // called before hanging up
	pause   func() // if set, the request only waits for it
}

func (r *relay) pause(method string, during func()) {
	r.trap.Store(&trap{method: method, pause: during})
}

func newRelay(t *testing.T, nameNode string) *relay {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	r := &relay{address: l.Addr().String()}
	var workers sync.WaitGroup
	t.Cleanup(func() { l.Close(); workers.Wait() })
	workers.Go(func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			workers.Go(func() { r.serve(conn, nameNode) })
		}
	})
	return r
}

func (r *relay) serve(client net.Conn, nameNode string) {
	defer client.Close()
	server, err := net.Dial("tcp", nameNode)
	if err != nil {
		return
	}
	defer server.Close()
	var caught atomic.Pointer[trap]
	go func() {
		defer server.Close()
		request := make([]byte, 1<<16)
		for n, err := client.Read(request); err == nil && !r.down.Load(); n, err = client.Read(request) {
			if trap := r.trap.Load(); trap != nil && bytes.Contains(request[:n], []byte(trap.method)) && r.trap.CompareAndSwap(trap, nil) {
				if trap.pause != nil {
					trap.pause()
				} else if caught.Store(trap); !trap.deliver {
					return
				}
			}
			if _, err := server.Write(request[:n]); err != nil {
				return
			}
		}
	}()
	reply := make([]byte, 1<<16)
	for n, err := server.Read(reply); err == nil && caught.Load() == nil; n, err = server.Read(reply) {
		if _, err := client.Write(reply[:n]); err != nil {
			return
		}
	}
	if trap := caught.Load(); trap != nil && trap.sprung != nil {
		trap.sprung()
	}
}

func relayed(t *testing.T) (*testcluster.HDFSDir, *relay, *hdfs.Store) {
	t.Helper()
	dir := testcluster.NewHDFSDir(t)
	r, cfg := newRelay(t, dir.Authority), dir.Config(t)
	cfg.Authority = r.address
	return dir, r, open(t, cfg)
}

func TestLostRenameReplyIsUnknown(t *testing.T) {
	t.Parallel()
	dir, r, s := relayed(t)
	r.trap.Store(&trap{method: "rename2", deliver: true})
	_, err := s.Put(t.Context(), backend.Target{Path: "f", If: backend.Absent()}, storetest.Body([]byte("data")))
	if !errors.Is(err, backend.ErrUnknownOutcome) || errors.Is(err, backend.ErrUnavailable) {
		t.Errorf("got %v", err)
	}
	holdsOnly(t, dir, map[string]string{"f": "data"})
}

// The library would repeat these without naming the block that it had finished.
func TestWriterRepeatsALostRequest(t *testing.T) {
	t.Parallel()
	dir := testcluster.NewHDFSDir(t)
	r, cfg := newRelay(t, dir.Authority), dir.Config(t)
	cfg.Authority, cfg.Conf["dfs.ha.namenodes.pair"], cfg.Conf["dfs.blocksize"] = "pair", "a,b,c", "1k"
	for _, id := range []string{"a", "b", "c"} {
		cfg.Conf["dfs.namenode.rpc-address.pair."+id] = r.address
	}
	data := storetest.Random(1, 2048)
	u, err := open(t, cfg).Begin(t.Context(), backend.Target{Path: "f"})
	must(t, err)
	must(t, u.WritePart(t.Context(), 0, storetest.Body(data[:1024])))
	r.trap.Store(&trap{method: "addBlock"})
	must(t, u.WritePart(t.Context(), 1, storetest.Body(data[1024:])))
	r.trap.Store(&trap{method: "complete"})
	_, err = u.Commit(t.Context(), 2, backend.Absent())
	must(t, err)
	holdsOnly(t, dir, map[string]string{"f": string(data)})
}

// The library repeats the request itself, and must be given the same page.
func TestALostPageOfAListingIsAskedForAgain(t *testing.T) {
	t.Parallel()
	dir, r, s := relayed(t)
	const count = 1001
	for i := range count {
		must(t, dir.Client.Mkdir(fmt.Sprintf("%s/%04d", dir.Path, i), 0o755))
	}
	var keys []string
	for page, err := range s.List(t.Context(), backend.Query{}) {
		must(t, err)
		for _, item := range page.Items {
			keys = append(keys, item.Key)
		}
		if len(keys) < count {
			r.trap.Store(&trap{method: "getListing", deliver: true})
		}
	}
	if len(keys) != count || r.trap.Load() != nil {
		t.Errorf("listed %d entries of %d; the trap is %v", len(keys), count, r.trap.Load())
	}
}

func TestADirectoryThatAnotherRemovesMeanwhileIsNoError(t *testing.T) {
	t.Parallel()
	dir, r, s := relayed(t)
	must(t, dir.Client.MkdirAll(dir.Join("d/child"), 0o755))
	r.pause("getListing", func() { _ = dir.Client.RemoveAll(dir.Join("d")) }) // if it fails, so does Remove
	must(t, s.Remove(t.Context(), backend.Ref{Path: "d"}, backend.Dir))
}

func TestRepeatedPutClearsItsLeftover(t *testing.T) {
	t.Parallel()
	dir, r, killed := relayed(t)
	target := backend.Target{Path: "f", If: backend.Absent(), Token: "token"}
	ctx, cancel := context.WithCancel(t.Context())
	r.trap.Store(&trap{method: "complete", sprung: func() { r.down.Store(true); cancel() }})
	_, err := killed.Put(ctx, target, storetest.Body([]byte("first")))
	fails(t, err, context.Canceled)
	if infos, err := dir.Client.ReadDir(dir.Path); err != nil || len(infos) != 1 || infos[0].Name() == "f" {
		t.Fatalf("the first attempt left %v, %v", infos, err)
	}
	_, err = dir.Open(t).Put(t.Context(), target, storetest.Body([]byte("second")))
	must(t, err)
	holdsOnly(t, dir, map[string]string{"f": "second"})
}

func TestCloseSweepsWhatAnOutageLeft(t *testing.T) {
	t.Parallel()
	dir, r, s := relayed(t)
	r.trap.Store(&trap{method: "rename2", sprung: func() { r.down.Store(true) }})
	_, err := s.Put(t.Context(), backend.Target{Path: "f", If: backend.Absent()}, storetest.Body(nil))
	fails(t, err, backend.ErrUnknownOutcome)
	_, err = s.Stat(t.Context(), "f", backend.File)
	fails(t, err, backend.ErrUnavailable)
	r.down.Store(false)
	must(t, s.Close())
	holdsOnly(t, dir, nil)
}

func TestUploadsOfADeadProcess(t *testing.T) {
	t.Parallel()
	dir := testcluster.NewHDFSDir(t)
	dead, s := dir.Open(t), dir.Open(t)
	_, err := s.Mkdir(t.Context(), "d", nil)
	must(t, err)
	var id backend.UploadID
	for _, path := range []string{"d/forgotten", "journaled"} {
		u, err := dead.Begin(t.Context(), backend.Target{Path: path})
		must(t, err)
		must(t, u.WritePart(t.Context(), 0, storetest.Body([]byte("data"))))
		id = u.ID()
	}
	must(t, dead.Close())
	must(t, s.Abort(t.Context(), id))
	kept := put(t, s, "d/kept", "")
	fails(t, s.Remove(t.Context(), backend.Ref{Path: "d"}, backend.Dir), syscall.ENOTEMPTY)
	must(t, s.Remove(t.Context(), kept.Ref, backend.File))
	must(t, s.Remove(t.Context(), backend.Ref{Path: "d"}, backend.Dir))
	holdsOnly(t, dir, nil)
}

func TestAppendRecoversItsOwnLease(t *testing.T) {
	t.Parallel()
	for _, method := range []string{"append", "updateBlockForPipeline", "complete"} {
		t.Run(method, func(t *testing.T) {
			t.Parallel()
			dir, r, s := relayed(t)
			base, tail := put(t, s, "log", "one\n"), storetest.Body([]byte("two\n"))
			ctx, cancel := context.WithCancel(t.Context())
			r.trap.Store(&trap{method: method, deliver: true, sprung: cancel})
			if _, err := s.Append(ctx, base, tail, nil); err == nil {
				t.Fatal("the trap did not spring")
			}
			_, err := s.Append(t.Context(), base, tail, nil)
			must(t, err)
			holdsOnly(t, dir, map[string]string{"log": "one\ntwo\n"})
		})
	}
}

func TestAppendLeavesOthersAlone(t *testing.T) {
	t.Parallel()
	dir := testcluster.NewHDFSDir(t)
	s := dir.Open(t)
	base, tail := put(t, s, "log", "one\n"), storetest.Body([]byte("two\n"))
	theirs, err := dir.Client.Append(dir.Join("log"))
	must(t, err)
	_, err = s.Append(t.Context(), base, tail, nil)
	fails(t, err, backend.ErrUnavailable)
	_, err = theirs.Write([]byte("2\n"))
	must(t, err)
	must(t, theirs.Close())
	_, err = s.Append(t.Context(), base, tail, nil)
	fails(t, err, backend.ErrChanged)
	holdsOnly(t, dir, map[string]string{"log": "one\n2\n"})
}

func TestReadIsPinnedBetweenItsRequests(t *testing.T) {
	t.Parallel()
	dir, r, s := relayed(t)
	e := put(t, s, "f", "old")
	other := dir.Open(t)
	r.pause("getBlockLocations", func() { put(t, other, "f", "new") })
	body, err := s.Read(t.Context(), e.Ref, 0, e.Size)
	if fails(t, err, backend.ErrChanged); err == nil {
		body.Close()
	}
}

func TestCancelEndsAWaitForTheNameNode(t *testing.T) {
	t.Parallel()
	_, r, s := relayed(t)
	ctx, cancel := context.WithCancel(t.Context())
	r.pause("getFileInfo", func() { cancel(); <-t.Context().Done() })
	_, err := s.Stat(ctx, "", backend.Dir)
	fails(t, err, context.Canceled)
}

func TestCancelledBodyDoesNotEndInEOF(t *testing.T) {
	t.Parallel()
	s := testcluster.NewHDFSDir(t).Open(t)
	e := put(t, s, "f", string(make([]byte, 16<<20)))
	ctx, cancel := context.WithCancel(t.Context())
	body, err := s.Read(ctx, e.Ref, 0, e.Size)
	must(t, err)
	defer body.Close()
	cancel()
	_, err = io.Copy(io.Discard, body)
	fails(t, err, context.Canceled)
}

func TestSilentNameNodeIsPassedOver(t *testing.T) {
	t.Parallel()
	dir := testcluster.NewHDFSDir(t)
	silent := newRelay(t, dir.Authority)
	silent.pause("getServerDefaults", func() { <-t.Context().Done() })
	open(t, hdfs.Config{Authority: "pair", Root: dir.Path, Conf: hadoopconf.Conf{
		"dfs.ha.namenodes.pair": "a,b", "dfs.namenode.rpc-address.pair.a": silent.address, "dfs.namenode.rpc-address.pair.b": dir.Authority,
	}})
}

// The library asks for the blocks again at each seek in a file that has none.
func TestAnOpenFileIsMeasuredWithOneRequest(t *testing.T) {
	t.Parallel()
	dir, r, s := relayed(t)
	theirs, err := dir.Client.Create(dir.Join("log"))
	must(t, err)
	defer theirs.Close()
	var asked atomic.Int32
	var count func()
	count = func() {
		asked.Add(1)
		r.pause("getBlockLocations", count)
	}
	r.pause("getBlockLocations", count)
	for _, text := range []string{"", "flushed"} {
		if text != "" {
			_, err = theirs.Write([]byte(text))
			must(t, errors.Join(err, theirs.Sync()))
		}
		e, err := s.Stat(t.Context(), "log", backend.File)
		must(t, err)
		if n := asked.Swap(0); e.Size != int64(len(text)) || n != 1 {
			t.Errorf("%q was found to have %d bytes, with %d requests for its blocks", text, e.Size, n)
		}
	}
}
