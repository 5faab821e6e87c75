package faults

import (
	"errors"
	"io"
	"io/fs"
	"net"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/mountfs/mountfs/internal/testcluster"
)

// store is a place on a real server. Its methods go straight to the server, as another writer's tools would.
type store interface {
	// args are the arguments that mount it.
	args() []string
	put(name string, data []byte)
	get(name string) []byte
	remove(name string)
	// names returns everything in it, in order. A directory's name ends in a slash.
	names() []string
	// uploads returns the unfinished uploads.
	uploads() []string
	// outage cuts the mount off from the server, or ends that.
	outage(on bool)
}

type bucket struct {
	*testcluster.Bucket
	proxy *testcluster.Proxy
}

func newBucket(t *testing.T) bucket {
	b := testcluster.NewBucket(t)
	return bucket{b, testcluster.NewProxy(t, b.Endpoint)}
}

func (b bucket) args() []string               { return []string{b.URL, "--endpoint", b.proxy.URL} }
func (b bucket) put(name string, data []byte) { b.Put(name, data) }
func (b bucket) get(name string) []byte       { return b.Get(name) }
func (b bucket) remove(name string)           { b.Delete(name) }
func (b bucket) names() []string              { return b.Keys("") }
func (b bucket) uploads() []string            { return b.Uploads() }
func (b bucket) outage(on bool)               { b.proxy.Set(testcluster.Faults{Outage: on}) }

func (b bucket) beginUpload(t *testing.T, key string) {
	_, err := b.Client.CreateMultipartUpload(t.Context(), &s3.CreateMultipartUploadInput{Bucket: &b.Name, Key: &key})
	check(t, err)
}

func (b bucket) uploadIDs(t *testing.T) (ids []string) {
	out, err := b.Client.ListMultipartUploads(t.Context(), &s3.ListMultipartUploadsInput{Bucket: &b.Name})
	check(t, err)
	for _, upload := range out.Uploads {
		ids = append(ids, *upload.UploadId)
	}
	return ids
}

// hiddenPrefix starts the name of an unfinished upload on HDFS.
const hiddenPrefix = ".mountfs-upload-"

type hdfsDir struct {
	*testcluster.HDFSDir
	t     *testing.T
	relay *relay
}

func newHDFSDir(t *testing.T) hdfsDir {
	d := testcluster.NewHDFSDir(t)
	return hdfsDir{d, t, newRelay(t, d.Authority)}
}

func (d hdfsDir) args() []string { return []string{"hdfs://" + d.relay.Addr().String() + d.Path} }
func (d hdfsDir) outage(on bool) { d.relay.cut(on) }

func (d hdfsDir) put(name string, data []byte) {
	d.t.Helper()
	draft := d.Join(name + "._COPYING_")
	check(d.t, d.Client.MkdirAll(path.Dir(draft), 0o755))
	w, err := d.Client.Create(draft)
	check(d.t, err)
	_, err = w.Write(data)
	check(d.t, err)
	eventually(d.t, "HDFS closes "+name, func() bool { return w.Close() == nil })
	check(d.t, d.Client.Rename(draft, d.Join(name)))
}

func (d hdfsDir) get(name string) []byte {
	d.t.Helper()
	data, err := d.Client.ReadFile(d.Join(name))
	check(d.t, err)
	return data
}

func (d hdfsDir) remove(name string) {
	d.t.Helper()
	check(d.t, d.Client.RemoveAll(d.Join(name)))
}

func (d hdfsDir) names() []string { return slices.DeleteFunc(d.walk(), isHidden) }

func (d hdfsDir) uploads() []string {
	return slices.DeleteFunc(d.walk(), func(name string) bool { return !isHidden(name) })
}

func isHidden(name string) bool { return strings.HasPrefix(path.Base(name), hiddenPrefix) }

func (d hdfsDir) walk() (names []string) {
	d.t.Helper()
	check(d.t, d.Client.Walk(d.Path, func(at string, info fs.FileInfo, err error) error {
		if errors.Is(err, fs.ErrNotExist) {
			return nil // the mount is at work
		}
		if name, below := strings.CutPrefix(at, d.Path+"/"); err == nil && below && info.IsDir() {
			names = append(names, name+"/")
		} else if err == nil && below {
			names = append(names, name)
		}
		return err
	}))
	slices.Sort(names)
	return names
}

// relay passes connections on to the NameNode, unless it is cut.
type relay struct {
	net.Listener

	mu    sync.Mutex // guards the fields below
	isCut bool
	open  []net.Conn
}

func newRelay(t *testing.T, target string) *relay {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	r := &relay{Listener: listener}
	t.Cleanup(func() {
		listener.Close()
		r.cut(true)
	})
	go func() {
		for client, err := r.Accept(); err == nil; client, err = r.Accept() {
			r.join(client, target)
		}
	}()
	return r
}

func (r *relay) join(client net.Conn, target string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isCut {
		client.Close()
		return
	}
	server, err := net.Dial("tcp", target)
	if err != nil {
		client.Close()
		return
	}
	r.open = append(r.open, client, server)
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, from) // either way, the connection is over
		to.Close()
	}
	go pass(client, server)
	go pass(server, client)
}

func (r *relay) cut(on bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isCut = on; on {
		for _, c := range r.open {
			c.Close()
		}
		r.open = nil
	}
}
