package stores

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/storetest"
	"github.com/mountfs/mountfs/internal/demo"
)

func TestABucketInTheBlockFormatIsPointedOut(t *testing.T) {
	server, err := demo.Start() // versitygw has no keys that start with a slash
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	t.Setenv("HADOOP_CONF_DIR", t.TempDir())
	setAWS(t, map[string]string{"AWS_ACCESS_KEY_ID": server.AccessKey, "AWS_ENDPOINT_URL": server.Endpoint})
	t.Setenv("AWS_SECRET_ACCESS_KEY", server.SecretKey)
	open := func(scheme, path string) (s *Store, warned bool) {
		var log strings.Builder
		spec := Spec{URL: URL{Scheme: scheme, Host: server.Bucket, Path: path}}
		opened, err := OpenAll(t.Context(), []Spec{spec}, Options{Log: slog.New(slog.NewTextHandler(&log, nil))})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { opened[0].Close() })
		return opened[0], strings.Contains(log.String(), "write s3block://")
	}
	bucket, _ := open("s3", "")
	for _, step := range []struct {
		key    string
		blocks bool
	}{{backend.Name("") + "/user/f", false}, {"block_-7", true}} {
		if _, err := bucket.Put(t.Context(), backend.Target{Path: step.key, If: backend.Any()}, storetest.Body(nil)); err != nil {
			t.Fatal(err)
		}
		for path, want := range map[string]bool{"": step.blocks, "user": step.blocks, "other": false} {
			if _, warned := open("s3", path); warned != want {
				t.Errorf("with %s, at %q: warned is %t", step.key, path, warned)
			}
		}
	}
	if _, warned := open("s3a", ""); warned {
		t.Error("s3a:// always meant plain objects")
	}
}
