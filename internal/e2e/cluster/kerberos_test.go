//go:build cluster

package cluster

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/hdfs"
	"github.com/mountfs/mountfs/backend/storetest"
)

func TestKerberos(t *testing.T) {
	const life = 20 * time.Second
	r := startRealm(t, life.String())
	c := r.startCluster(t)
	cfg := c.config(t, c.mkdir(t))
	wire := startRelay(t, cfg)
	r.enter(t)
	kinit := func(cache, user, options string) {
		t.Setenv("KRB5CCNAME", filepath.Join(r.dir, cache))
		sh(t, nil, "kinit "+options+" -kt "+r.keytab(user)+" "+user)
	}
	works := func(s *hdfs.Store) {
		t.Helper()
		retried(t, func() error {
			_, err := put(t, s, "f", large)
			return err
		})
		same(t, "f", storetest.Content(t, s, "f"), large)
	}
	refused := func(s *hdfs.Store) {
		t.Helper()
		_, err := s.Stat(t.Context(), "f", backend.File)
		fails(t, err, hdfs.ErrNoTicket, "kinit")
	}

	_, err := hdfs.Open(t.Context(), cfg)
	fails(t, err, hdfs.ErrNoTicket, "kinit")
	simple := c.config(t, cfg.Root)
	delete(simple.Conf, "hadoop.security.authentication")
	_, err = hdfs.Open(t.Context(), simple)
	fails(t, err, fs.ErrPermission, "Kerberos")

	kinit("renewable", "etl", "-r 1h")
	renewed := open(t, cfg)
	kinit("plain", "etl", "-l "+life.String())
	expiring := open(t, cfg)
	t.Setenv("KRB5KEYTAB", r.keytab("etl"))
	keyed := open(t, cfg)
	must(t, os.Unsetenv("KRB5KEYTAB"))

	works(expiring)
	c.holds(t, cfg.Root+"/f", large)
	if owner := c.do(t, "fs", "-stat", "%u", cfg.Root+"/f"); owner != "etl\n" {
		t.Errorf("the file belongs to %q", owner)
	}
	c.do(t, "fs", "-mkdir", cfg.Root+"/striped")
	c.putStriped(t, cfg.Root+"/striped")
	same(t, "a striped file", storetest.Content(t, keyed, "striped/f"), large)

	time.Sleep(2 * life)
	c.restartNameNode(t)
	works(renewed)
	works(keyed)
	refused(expiring)
	_, err = hdfs.Open(t.Context(), cfg)
	fails(t, err, hdfs.ErrNoTicket, "expired")
	kinit("plain", "other", "")
	refused(expiring)
	kinit("plain", "etl", "-l "+life.String())
	works(expiring)
	if wire.saw(cfg.Root) {
		t.Error("a path was sent in the clear")
	}
}
