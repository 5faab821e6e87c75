package web_test

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/storetest"
	"github.com/mountfs/mountfs/backend/web"
)

// servers send a file whose age in seconds is its size.
var servers = map[string]func(http.ResponseWriter, *http.Request, []byte){
	"ranges": func(w http.ResponseWriter, r *http.Request, data []byte) {
		http.ServeContent(w, r, "", time.Unix(1e9-int64(len(data)), 0), bytes.NewReader(data))
	},
	"ranges without a version": func(w http.ResponseWriter, r *http.Request, data []byte) {
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
	},
	"no ranges": func(w http.ResponseWriter, _ *http.Request, data []byte) {
		w.Header().Set("Etag", strconv.Itoa(len(data)))
		w.Header().Set("Content-Length", strconv.Itoa(len(data)))
		_, _ = w.Write(data)
	},
	"no length": func(w http.ResponseWriter, _ *http.Request, data []byte) {
		_ = http.NewResponseController(w).Flush()
		_, _ = w.Write(data)
	},
}

func open(t *testing.T, handler http.HandlerFunc) (*web.Store, error) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	s, err := web.Open(t.Context(), strings.Replace(server.URL, "//", "//me:secret@", 1)+"/dir/f?key=secret")
	if err == nil {
		t.Cleanup(func() { s.Close() })
	}
	return s, err
}

func TestEveryKindOfServerGivesTheBytesOfOneVersion(t *testing.T) {
	for name, serve := range servers {
		for _, size := range []int64{0, 1, 100_000} {
			for _, replaced := range []bool{false, true} {
				var current atomic.Pointer[[]byte]
				data := storetest.Random(1, size)
				current.Store(&data)
				s, err := open(t, func(w http.ResponseWriter, r *http.Request) { serve(w, r, *current.Load()) })
				if err != nil {
					t.Fatal(name, err)
				}
				if replaced {
					current.Store(new(storetest.Random(2, size+1)))
				}
				e, _ := s.Stat(t.Context(), s.Name(), backend.File)
				var got []byte
				body, err := s.Read(t.Context(), e.Ref, size/2, size-size/2)
				if err == nil {
					got, err = io.ReadAll(body)
					body.Close()
				}
				if refused := replaced && errors.Is(err, backend.ErrChanged); e.Size != size || !refused && (err != nil || !bytes.Equal(got, data[size/2:])) {
					t.Errorf("%s, %d bytes, replaced %v: %+v, %v", name, size, replaced, e, err)
				}
			}
		}
	}
}

func TestErrorsSayWhatToDoAndKeepSecrets(t *testing.T) {
	const dropped = 0
	for status, want := range map[int]error{404: fs.ErrNotExist, 403: fs.ErrPermission, 429: backend.ErrSlowDown, 502: backend.ErrUnavailable, dropped: backend.ErrUnavailable} {
		_, err := open(t, func(w http.ResponseWriter, _ *http.Request) {
			if status == dropped {
				panic(http.ErrAbortHandler)
			}
			w.WriteHeader(status)
		})
		if !errors.Is(err, want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("status %d: %v", status, err)
		}
	}
}
