package demo

import (
	"errors"
	"strings"
	"testing"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/s3"
	"github.com/mountfs/mountfs/backend/storetest"
)

func start(t *testing.T) s3.Config {
	t.Helper()
	server, err := Start()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { server.Close() })
	return s3.Config{Bucket: server.Bucket, Endpoint: server.Endpoint, AccessKey: server.AccessKey, SecretKey: server.SecretKey}
}

func open(t *testing.T, c s3.Config) *s3.Store {
	t.Helper()
	store, err := s3.Open(t.Context(), c)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { store.Close() })
	return store
}

func TestConformance(t *testing.T) {
	storetest.Run(t, func(t *testing.T) backend.Store {
		c := start(t)
		c.Prefix = "empty"
		store := open(t, c)
		t.Cleanup(func() {
			if store.Caps("").WeakConditions {
				t.Error("the server ignored a condition")
			}
		})
		return store
	})
}

func TestHoldsSamples(t *testing.T) {
	if text := storetest.Content(t, open(t, start(t)), "data/planets.csv"); !strings.Contains(string(text), "Earth") {
		t.Errorf("the sample holds %q", text)
	}
}

func TestRefusesOtherKeys(t *testing.T) {
	c := start(t)
	c.AccessKey = "another"
	if _, err := s3.Open(t.Context(), c); !errors.Is(err, s3.ErrBadCredentials) {
		t.Errorf("Open with another key: %v", err)
	}
}
