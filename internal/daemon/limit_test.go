package daemon

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mountfs/mountfs/internal/control"
)

func TestWhenAWaitEnds(t *testing.T) {
	stall := control.Limit{Stall: 30 * time.Second}
	for name, c := range map[string]struct {
		limit control.Limit
		at    func(second int) headway
		ends  time.Duration // 0 for never
		cause string
	}{
		"an outage":            {stall, func(int) headway { return headway{failing: true} }, 30 * time.Second, "taken nothing"},
		"one call that fails":  {stall, func(s int) headway { return headway{errors: int64(s / 7)} }, 30 * time.Second, "taken nothing"},
		"writers in an outage": {stall, func(s int) headway { return headway{pending: s, failing: true} }, 30 * time.Second, "taken nothing"},
		"a later outage":       {stall, func(s int) headway { return headway{stored: int64(min(s, 100)), failing: true} }, 130 * time.Second, "taken nothing"},
		"a slow store":         {stall, func(int) headway { return headway{pending: 1} }, 0, ""},
		"a flaky store":        {stall, func(s int) headway { return headway{stored: int64(s / 20), errors: int64(s)} }, 0, ""},
		"flaky deletes":        {stall, func(s int) headway { return headway{pending: 1000 - s/20, errors: int64(s)} }, 0, ""},
		"a fixed time":         {control.Limit{Total: time.Minute}, func(int) headway { return headway{failing: true} }, time.Minute, "timed out after 1m"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				ctx, cancel := bound(t.Context(), c.limit, func() headway { return c.at(int(time.Since(start).Seconds())) })
				defer cancel()
				select {
				case <-ctx.Done():
					if took, cause := time.Since(start), context.Cause(ctx); took != c.ends || !strings.Contains(cause.Error(), c.cause) {
						t.Errorf("ended after %v: %v", took, cause)
					}
				case <-time.After(time.Hour):
					if c.ends != 0 {
						t.Error("never ended")
					}
				}
			})
		})
	}
}
