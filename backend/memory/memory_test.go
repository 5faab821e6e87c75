package memory_test

import (
	"context"
	"errors"
	"maps"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/memory"
	"github.com/mountfs/mountfs/backend/storetest"
)

func TestConformance(t *testing.T) {
	for name, options := range map[string]memory.Options{
		"flat": {Flat: true, MinPart: 16, PageSize: 3},
		"tree": {PageSize: 3},
	} {
		t.Run(name, func(t *testing.T) {
			storetest.Run(t, func(*testing.T) backend.Store { return memory.New(options) })
		})
	}
}

func TestHooksRefuseCallsAndLoseReplies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memory.New(memory.Options{Flat: true, Latency: time.Second})
		fail := func(path string, err error) func(context.Context, memory.Call) error {
			return func(_ context.Context, c memory.Call) error {
				if c.Path == path {
					return err
				}
				return nil
			}
		}
		s.SetHooks(memory.Hooks{Before: fail("refused", backend.ErrUnavailable), After: fail("lost", backend.ErrUnknownOutcome)})
		start := time.Now()
		for path, want := range map[string]error{"refused": backend.ErrUnavailable, "lost": backend.ErrUnknownOutcome} {
			_, err := s.Put(t.Context(), backend.Target{Path: path, If: backend.Absent()}, storetest.Body([]byte("data")))
			if !errors.Is(err, want) {
				t.Errorf("%s: got %v, want %v", path, err, want)
			}
		}
		if files := s.Snapshot().Files; len(files) != 1 || string(files["lost"].Data) != "data" {
			t.Errorf("the store holds %v", files)
		}
		if calls := s.Calls(); !maps.Equal(calls, map[memory.Op]int{memory.Put: 2}) {
			t.Errorf("counted %v", calls)
		}
		if took := time.Since(start); took != 1500*time.Millisecond {
			t.Errorf("the calls took %v", took)
		}
	})
}
