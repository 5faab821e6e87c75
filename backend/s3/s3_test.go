package s3

import (
	"testing"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/storetest"
	"github.com/mountfs/mountfs/internal/testcluster"
)

func configFor(b *testcluster.Bucket) Config {
	return Config{Bucket: b.Name, Endpoint: b.Endpoint, AccessKey: b.AccessKey, SecretKey: b.SecretKey}
}

func open(t testing.TB, c Config) *Store {
	t.Helper()
	s, err := Open(t.Context(), c)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s
}

func TestConformance(t *testing.T) {
	for name, prefix := range map[string]string{"Bucket": "", "Prefix": "some/pre fix+é"} {
		t.Run(name, func(t *testing.T) {
			storetest.Run(t, func(t *testing.T) backend.Store {
				c := configFor(testcluster.NewBucket(t))
				c.Prefix = prefix
				return open(t, c)
			})
		})
	}
}
