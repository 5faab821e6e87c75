package main

import (
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"github.com/mountfs/mountfs/internal/process"
	"github.com/mountfs/mountfs/internal/testcluster"
)

func parseOptions(options string) (*mountRun, error) {
	m := (&app{log: process.NewLog()}).newMountRun()
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	m.addFlags(flags)
	return m, setOptions(flags, options)
}

func TestMountOptions(t *testing.T) {
	m, err := parseOptions("_netdev,nofail,noatime,x-systemd.mount-timeout=2min,,ro,allow_other,uid=7,gid=8,umask=0027,ttl=90,cache-size=1GiB,dev,suid")
	c := m.config
	if err != nil || !c.ReadOnly || !c.AllowOther || c.UID != 7 || c.GID != 8 || c.Umask != 0o27 || c.TTL != 90*time.Second || c.CacheSize != 1<<30 {
		t.Errorf("got %+v, %v", c, err)
	}
	for options, text := range map[string]string{
		"alow_other": "did you mean allow_other?", "noexec": "write exec after user", "memory": "memory=VALUE", "umask=9": "octal",
		"ttl=-1": "write a time", "ro,remount": "unmount it",
	} {
		if _, err := parseOptions(options); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("%s: %v; want %q", options, err, text)
		}
	}
}

func FuzzMountOptions(f *testing.F) {
	f.Add("rw,ttl=1e3,umask=777,endpoint=a=http://h,x-,=")
	f.Fuzz(func(t *testing.T, options string) {
		if m, err := parseOptions(options); err == nil && (m.config.TTL < 0 || m.config.Memory < 0 || m.config.Umask > 0o777) {
			t.Errorf("%q gave %+v", options, m.config)
		}
	})
}

func TestFstabWithALateServerAndAfterAKill(t *testing.T) {
	r := newRig(t)
	var requests atomic.Int32
	r.proxy.Set(testcluster.Faults{Intercept: func(w http.ResponseWriter, req *http.Request, _ testcluster.Request, server http.Handler) {
		if requests.Add(1) <= 16 { // more than the first attempts to open two stores make
			panic(http.ErrAbortHandler)
		}
		server.ServeHTTP(w, req)
	}})
	helper, _ := filepath.Abs("../../scripts/packaging/umount.fuse.mountfs")
	r.Env = append(r.Env, "UMOUNT_HELPER="+helper)
	r.bucket.Put("b/old", nil)
	want(t, r.Try(r.isolated(`mount --bind "$(dirname "$(which mountfs)")" /usr/local/sbin; mount -t tmpfs run /run
		echo "a=$URL/a,b=$URL/b $M fuse.mountfs _netdev,nofail,noatime,x-systemd.after=x,umask=027,state_dir=$PWD/state,cache_dir=$PWD/cache 0 0" > fstab
		mount_all() { env -u HOME mount --all --fstab fstab; }
		pid() { mountfs status $M --json | grep -oP '"pid": \K\d+'; }
		mount_all; stat -c 'mode %a' $M/b/old
		first=$(pid); mount_all; test $(pid) = $first
		echo one > $M/a/one; kill -9 $first
		while stat -f $M >/dev/null 2>&1; do sleep 0.02; done
		mount_all; echo two > $M/a/two; "$UMOUNT_HELPER" $M -n`)),
		0, "waiting for the store", "mode 640")
	r.wantStored("a/one", "one\n")
	r.wantStored("a/two", "two\n")
	r.wantNothingLeft()
}
