package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/mountfs/mountfs/internal/testcluster"
)

var (
	shellBlock = regexp.MustCompile("(?ms)^```sh\n(.*?)^```")
	// These scripts run this test, or take minutes.
	longScript = regexp.MustCompile(`(?m)^(scripts/(?:test|bench|package|soak)\S*).*`)
)

// TestREADME runs the README's commands as written, but for the addresses.
func TestREADME(t *testing.T) {
	r, cluster := newRig(t), testcluster.NewHDFSDir(t)
	readme, err := os.ReadFile("../../README.md")
	if err != nil {
		t.Fatal(err)
	}
	addresses := strings.NewReplacer("s3://bucket", r.bucket.URL, "hdfs://namenode:8020", cluster.URL, "~/data", r.Dir, "find logs", "find ~/logs")
	var script string
	for _, block := range shellBlock.FindAllStringSubmatch(string(readme), -1) {
		script += addresses.Replace(longScript.ReplaceAllString(block[1], "test -x $1"))
	}

	clone, _ := filepath.Abs("../..")
	r.Env = append(r.Env, "CLONE="+clone, "CLUSTER="+cluster.URL)
	r.Sh(`mkdir logs out; echo log > logs/a.gz; echo rows > out/part-0
		mountfs sync --cache-dir cache out $CLUSTER/user/etl/out`)
	// The default folders are to be this test's own, also for root.
	want(t, r.Try(r.isolated(`eval "$(go env | sed -nE 's/^GO(CACHE|ENV|MODCACHE|PATH)=/export &/p')"
		export HOME=$PWD GOBIN=$PWD/bin PATH=$PWD/bin:$PATH GOFLAGS="$(go env GOFLAGS) -buildvcs=false"
		mount -t tmpfs lib /var/lib; mount -t tmpfs cache /var/cache
		trap 'mountfs unmount ~/mountfs-demo' EXIT; cd "$CLONE"
		`+script)), 0, "is now a mount of an S3 server", "copied 1 file")
	r.wantStored("raw/out/part-0", "rows\n")
	r.wantStored("raw/a.gz", "log\n")
	r.wantStored("backup/part-0", "rows\n")
}
