//go:build cluster

package cluster

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/hdfs"
	"github.com/mountfs/mountfs/backend/storetest"
)

// relay stands before the NameNodes, and records what they are sent. It changes the word "intact" on the way.
type relay struct {
	mu   sync.Mutex
	sent []*bytes.Buffer // one for each connection
}

// startRelay points cfg at a new relay.
func startRelay(t *testing.T, cfg hdfs.Config) *relay {
	t.Helper()
	r := &relay{}
	for _, id := range []string{"nn0", "nn1"} {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		t.Cleanup(func() { l.Close() })
		key := "dfs.namenode.rpc-address.pair." + id
		nameNode := cfg.Conf[key]
		cfg.Conf[key] = l.Addr().String()
		go func() {
			for client, err := l.Accept(); err == nil; client, err = l.Accept() {
				go r.carry(client, nameNode)
			}
		}()
	}
	return r
}

func (r *relay) carry(client net.Conn, nameNode string) {
	defer client.Close()
	server, err := net.Dial("tcp", nameNode)
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		_, _ = io.Copy(client, server) // either side may hang up
		client.Close()
	}()
	sent, buffer := &bytes.Buffer{}, make([]byte, 1<<16)
	r.mu.Lock()
	r.sent = append(r.sent, sent)
	r.mu.Unlock()
	for err == nil {
		var n int
		if n, err = client.Read(buffer); err == nil {
			r.mu.Lock()
			sent.Write(buffer[:n])
			r.mu.Unlock()
			_, err = server.Write(bytes.ReplaceAll(buffer[:n], []byte("intact"), []byte("broken")))
		}
	}
}

func (r *relay) saw(text string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.sent, func(sent *bytes.Buffer) bool { return bytes.Contains(sent.Bytes(), []byte(text)) })
}

func TestProtection(t *testing.T) {
	for _, test := range []struct {
		name, protection string
		readable, signed bool
	}{
		{"None", "authentication", true, false},
		{"Integrity", "integrity", true, true},
		{"Strongest", "authentication,privacy", false, true}, // TestKerberos has privacy alone
	} {
		t.Run(test.name, func(t *testing.T) {
			r := startRealm(t, "1h")
			c := r.startCluster(t, "hadoop.rpc.protection="+test.protection)
			cfg := c.config(t, c.mkdir(t))
			cfg.Conf["dfs.namenode.kerberos.principal"] = "hdfs/_HOST@MOUNTFS.TEST"
			wire := startRelay(t, cfg)
			r.enter(t)
			t.Setenv("KRB5KEYTAB", r.keytab("etl"))
			s := open(t, cfg)

			var writers errgroup.Group // each makes a connection
			for i := range 8 {
				writers.Go(func() error {
					_, err := put(t, s, fmt.Sprint("payroll-", i), large[:1000])
					return err
				})
			}
			must(t, writers.Wait())
			same(t, "a file", storetest.Content(t, s, "payroll-7"), large[:1000])
			c.holds(t, cfg.Root+"/payroll-0", large[:1000])
			if !wire.saw("hrpc") || wire.saw("payroll") != test.readable {
				t.Errorf("the relay saw a greeting: %v, and a path: %v", wire.saw("hrpc"), wire.saw("payroll"))
			}

			_, err := s.Mkdir(t.Context(), "intact", nil)
			if changed := strings.Contains(c.do(t, "fs", "-ls", "-C", cfg.Root), "broken"); changed == test.signed {
				t.Errorf("the NameNode obeyed a damaged request: %v", changed)
			}
			if backend.Transient(err) != (test.readable && test.signed) {
				t.Errorf("a request that the relay damages if it can read it: %v", err)
			}
			retried(t, func() error {
				_, err := s.Stat(t.Context(), "payroll-0", backend.File)
				return err
			})
		})
	}
}
