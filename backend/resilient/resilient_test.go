package resilient_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/memory"
	"github.com/mountfs/mountfs/backend/resilient"
	"github.com/mountfs/mountfs/backend/storetest"
)

type hook = func(context.Context, memory.Call) error

// failing returns a hook that gives the calls of one kind these results in turn, and then lets them through.
func failing(op memory.Op, results ...error) hook {
	var n atomic.Int64
	return func(_ context.Context, c memory.Call) error {
		if c.Op == op {
			if i := int(n.Add(1)) - 1; i < len(results) {
				return results[i]
			}
		}
		return nil
	}
}

func down(d time.Duration) hook {
	back := time.Now().Add(d)
	return func(context.Context, memory.Call) error {
		if time.Now().Before(back) {
			return backend.ErrUnavailable
		}
		return nil
	}
}

func wrapFlat(o resilient.Options) (*memory.Store, *resilient.Store) {
	inner := memory.New(memory.Options{Flat: true, PageSize: 1})
	return inner, resilient.Wrap(inner, o)
}

func put(ctx context.Context, s backend.Store, path string, cond backend.Cond, size int64) error {
	_, err := s.Put(ctx, backend.Target{Path: path, If: cond}, storetest.Body(storetest.Random(1, size)))
	return err
}

func TestConformanceOnAThrottlingStore(t *testing.T) {
	for _, flat := range []bool{true, false} {
		storetest.Run(t, func(*testing.T) backend.Store {
			inner := memory.New(memory.Options{Flat: flat, MinPart: 16, PageSize: 2})
			var n atomic.Int64
			inner.SetHooks(memory.Hooks{Before: func(_ context.Context, c memory.Call) error {
				if n.Add(1)%7 == 0 && (flat || c.Op != memory.WritePart) {
					return backend.ErrSlowDown
				}
				return nil
			}})
			return resilient.Wrap(inner, resilient.Options{})
		})
	}
}

func TestRidesOutAFailoverAndReportsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		inner, s := wrapFlat(resilient.Options{Log: slog.New(slog.NewTextHandler(&log, nil))})
		inner.Seed("f", nil, nil)
		inner.SetHooks(memory.Hooks{Before: down(time.Minute)})
		start, done := time.Now(), make(chan error)
		go func() { _, err := s.Stat(t.Context(), "f", backend.File); done <- err }()
		time.Sleep(30 * time.Second)
		if stats := s.Stats(); !stats.FailingSince.Equal(start) || !strings.Contains(stats.LastError, "unavailable") {
			t.Errorf("during the outage: %+v", stats)
		}
		if err := <-done; err != nil {
			t.Fatal(err)
		}
		stats, calls := s.Stats(), int64(inner.Calls()[memory.Stat])
		if !stats.FailingSince.IsZero() || stats.Requests["stat"] != calls || stats.Errors != calls-1 || calls > 45 {
			t.Errorf("after %d calls: %+v", calls, stats)
		}
		if lines := strings.Count(log.String(), "\n"); lines != 2 {
			t.Errorf("logged %q", &log)
		}
	})
}

func TestGivesUpInTimeOrWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner, s := wrapFlat(resilient.Options{})
		inner.SetHooks(memory.Hooks{Before: down(time.Hour)})
		start := time.Now()
		_, err := s.Stat(t.Context(), "f", backend.File)
		if took := time.Since(start); !errors.Is(err, backend.ErrUnavailable) || took < time.Minute || took > 2*time.Minute {
			t.Errorf("got %v after %v", err, took)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		start = time.Now()
		_, err = s.Stat(ctx, "f", backend.File)
		if took := time.Since(start); !errors.Is(err, context.DeadlineExceeded) || took != 10*time.Second {
			t.Errorf("got %v after %v", err, took)
		}
	})
}

func TestWhatIsRepeated(t *testing.T) {
	create := backend.Target{Path: "new", If: backend.Absent()}
	upload := func(ctx context.Context, s backend.Store, _ backend.Entry) error {
		u, err := s.Begin(ctx, create)
		if err == nil {
			err = u.WritePart(ctx, 0, storetest.Body([]byte("x")))
		}
		if err == nil {
			_, err = u.Commit(ctx, 1, create.If)
		}
		return err
	}
	second := func(_ backend.Entry, err error) error { return err }
	for _, test := range []struct {
		op            memory.Op
		flat          bool
		refused, lost bool // whether it is repeated then
		call          func(context.Context, backend.Store, backend.Entry) error
	}{
		{memory.Put, true, true, false, func(ctx context.Context, s backend.Store, _ backend.Entry) error {
			return put(ctx, s, "new", backend.Absent(), 1)
		}},
		{memory.Put, true, true, true, func(ctx context.Context, s backend.Store, _ backend.Entry) error {
			return put(ctx, s, "new", backend.Any(), 1)
		}},
		{memory.Copy, true, true, false, func(ctx context.Context, s backend.Store, e backend.Entry) error {
			return second(s.Copy(ctx, backend.OriginOf(s, e), create))
		}},
		{memory.Rename, false, true, false, func(ctx context.Context, s backend.Store, e backend.Entry) error {
			return second(s.Rename(ctx, e.Ref, create))
		}},
		{memory.SetAttrs, false, true, false, func(ctx context.Context, s backend.Store, e backend.Entry) error {
			return second(s.SetAttrs(ctx, e, &backend.Attrs{Has: backend.FieldMtime}))
		}},
		{memory.Append, false, true, true, func(ctx context.Context, s backend.Store, e backend.Entry) error {
			return second(s.Append(ctx, e, storetest.Body([]byte("x")), nil))
		}},
		{memory.Remove, true, true, true, func(ctx context.Context, s backend.Store, e backend.Entry) error {
			return s.Remove(ctx, e.Ref, e.Kind)
		}},
		{memory.WritePart, true, true, true, upload},
		{memory.WritePart, false, false, false, upload},
		{memory.Commit, true, true, false, upload},
	} {
		for fault, repeated := range map[error]bool{backend.ErrUnavailable: test.refused, backend.ErrUnknownOutcome: test.lost, fs.ErrPermission: false} {
			synctest.Test(t, func(t *testing.T) {
				inner := memory.New(memory.Options{Flat: test.flat})
				hooks := memory.Hooks{Before: failing(test.op, fault)}
				if errors.Is(fault, backend.ErrUnknownOutcome) {
					hooks = memory.Hooks{After: hooks.Before}
				}
				inner.SetHooks(hooks)
				err := test.call(t.Context(), resilient.Wrap(inner, resilient.Options{}), inner.Seed("old", []byte("data"), nil))
				if calls := inner.Calls()[test.op]; repeated && (err != nil || calls != 2) || !repeated && (!errors.Is(err, fault) || calls != 1) {
					t.Errorf("%s, flat %v, after %q: %d calls ended in %v", test.op, test.flat, fault, calls, err)
				}
			})
		}
	}
}

func TestAWriteThatMayHaveLandedIsNeverCalledUnapplied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner, s := wrapFlat(resilient.Options{})
		inner.SetHooks(memory.Hooks{After: func(context.Context, memory.Call) error {
			inner.SetHooks(memory.Hooks{Before: down(time.Hour)})
			return backend.ErrUnknownOutcome
		}})
		if err := put(t.Context(), s, "f", backend.Any(), 1); !errors.Is(err, backend.ErrUnknownOutcome) || errors.Is(err, backend.ErrUnavailable) {
			t.Errorf("got %v", err)
		}
	})
}

func TestListingResumesAtEveryPage(t *testing.T) {
	want := []string{"", "a", "b/", "c"}
	for page := range want {
		synctest.Test(t, func(t *testing.T) {
			inner, s := wrapFlat(resilient.Options{})
			for _, key := range want {
				inner.Seed("d/"+key, nil, nil)
			}
			inner.SetHooks(memory.Hooks{Before: failing(memory.List, append(make([]error, page), backend.ErrUnavailable)...)})
			var got []string
			for page, err := range s.List(t.Context(), backend.Query{Dir: "d"}) {
				if err != nil || len(page.Items) != 1 {
					t.Fatalf("got %v, %v", page, err)
				}
				got = append(got, page.Items[0].Key)
			}
			if !slices.Equal(got, want) {
				t.Errorf("after a fault at page %d: listed %q", page, got)
			}
		})
	}
}

// cutting ends each body after some bytes.
type cutting struct {
	*memory.Store
	after int64
}

func (c cutting) Read(ctx context.Context, r backend.Ref, off, n int64) (io.ReadCloser, error) {
	body, err := c.Store.Read(ctx, r, off, n)
	if err != nil || n <= c.after {
		return body, err
	}
	cut := fmt.Errorf("cut: %w", backend.ErrUnavailable)
	return io.NopCloser(io.MultiReader(io.LimitReader(body, c.after), iotest.ErrReader(cut))), nil
}

func TestCutBodies(t *testing.T) {
	data := storetest.Random(1, 100_000)
	for name, test := range map[string]struct {
		after   int64
		replace bool
		want    error
	}{
		"resume for as long as they make progress": {after: 10},
		"end when they make none":                  {want: backend.ErrUnavailable},
		"never go on with another version":         {after: 10, replace: true, want: backend.ErrChanged},
	} {
		synctest.Test(t, func(t *testing.T) {
			inner := memory.New(memory.Options{Flat: true})
			s := resilient.Wrap(cutting{inner, test.after}, resilient.Options{})
			e := inner.Seed("f", data, nil)
			body, err := s.Read(t.Context(), e.Ref, 5, e.Size-5)
			if err != nil {
				t.Fatal(err)
			}
			defer body.Close()
			if test.replace {
				inner.Seed("f", storetest.Random(2, e.Size), nil)
			}
			got, err := io.ReadAll(body)
			if !errors.Is(err, test.want) || !bytes.HasPrefix(data[5:], got) || err == nil && len(got) != len(data)-5 {
				t.Errorf("%s: got %d bytes and %v", name, len(got), err)
			}
			if counted := s.Stats().BytesRead; counted != int64(len(got)) {
				t.Errorf("%s: counted %d bytes of %d", name, counted, len(got))
			}
		})
	}
}
