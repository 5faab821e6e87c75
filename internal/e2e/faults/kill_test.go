package faults

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// killing is a mixed load on a mount whose daemon is killed again and again.
type killing struct {
	*rig
	random  *rand.Rand
	workers []*worker
	learned map[string]bool // the ids of uploads that the daemon is known to have had
	unknown int             // uploads whose id the daemon never learned
}

func TestKills(t *testing.T) {
	seed, err := strconv.ParseUint(os.Getenv("MOUNTFS_TEST_SEED"), 10, 64)
	if err != nil {
		seed = rand.Uint64N(uint64(scaled(1, 1e9)))
	}
	t.Logf("MOUNTFS_TEST_SEED=%d", seed)
	t.Parallel()
	for mount := range uint64(scaled(1, 4)) {
		t.Run(fmt.Sprint(mount), func(t *testing.T) {
			onBoth(t, func(_ *testing.T, r *rig) { newKilling(r, seed+mount).run(scaled(4, 25)) })
		})
	}
}

func (k *killing) run(kills int) {
	recoveries := 0
	for kill := 1; kill <= kills; kill++ {
		k.killUnderLoad()
		k.wantNothingTorn()
		if k.Remount(); k.random.IntN(4) == 0 {
			time.Sleep(time.Duration(k.random.IntN(200)) * time.Millisecond)
			k.kill()
			k.Remount()
			recoveries++
		}
		k.wantNothingLost()
		if kill == kills || k.random.IntN(3) == 0 {
			k.wantAllStored()
		}
	}
	calls := 0
	for _, w := range k.workers {
		calls += w.calls
	}
	resumed := strings.Count(k.Log(), "resuming queued changes")
	if resumed == 0 {
		k.t.Error("no kill left anything in the queue")
	}
	k.t.Logf("%s: %d kills under load and %d in recovery, %d with a queue to resume; %d changes accepted; %d uploads of unknown id",
		k.t.Name(), kills, recoveries, resumed, calls, k.unknown)
}

func newKilling(r *rig, seed uint64) *killing {
	k := &killing{rig: r, learned: map[string]bool{}, random: rand.New(rand.NewPCG(seed, 0))}
	r.Env = append(r.Env, "MOUNTFS_LOG=info")
	r.mount()
	pool := noise(seed, scaled(24, 90)*mib)
	for i := range uint64(3) {
		w := &worker{mount: r.Dir, home: fmt.Sprintf("w%d/", i), random: rand.New(rand.NewPCG(seed, i+1)), pool: pool}
		check(r.t, os.Mkdir(w.at(w.home), 0o755))
		w.accepted = tree{w.home: nil}
		k.workers = append(k.workers, w)
	}
	return k
}

// killUnderLoad kills the daemon at a random moment.
func (k *killing) killUnderLoad() {
	var killed atomic.Bool
	var working sync.WaitGroup
	var begun atomic.Int64
	for _, w := range k.workers {
		pause := time.Duration(k.random.IntN(20_000)) * time.Microsecond
		working.Go(func() {
			err := w.work(func() bool {
				time.Sleep(pause + time.Millisecond)
				begun.Add(1)
				return killed.Load()
			})
			if err != nil && !killed.Load() {
				k.t.Errorf("a change failed before the kill: %v", err)
			}
		})
	}
	enough := k.random.Int64N(120)
	eventually(k.t, "the load is under way", func() bool { return begun.Load() > enough || k.t.Failed() })
	time.Sleep(time.Duration(k.random.IntN(400)) * time.Millisecond)
	killed.Store(true)
	k.kill()
	if working.Wait(); k.t.Failed() {
		k.t.FailNow()
	}
}

// wantNothingTorn checks that each file in the store is as it stood at some close.
func (k *killing) wantNothingTorn() {
	time.Sleep(100 * time.Millisecond) // the server may be finishing the dead daemon's requests
	for _, name := range k.files() {
		data := k.get(name)
		if !slices.ContainsFunc(k.workers, func(w *worker) bool { return w.hasWritten(data) }) {
			k.t.Fatalf("%s is torn: no close left its %d bytes", name, len(data))
		}
	}
}

func (w *worker) hasWritten(data []byte) bool {
	return slices.ContainsFunc(w.history, func(s state) bool { return len(data) >= s.least && bytes.HasPrefix(s.data, data) })
}

// wantNothingLost checks that the mount shows all that was accepted, with or without the change that was cut short.
func (k *killing) wantNothingLost() {
	for _, w := range k.workers {
		shown := k.read(w.home)
		lost := differences(shown, w.accepted)
		if lost != nil && !w.explains(shown) {
			k.t.Fatalf("after the kill the mount differs from what was accepted:\n%s", strings.Join(lost, "\n"))
		}
		if w.doubtful = nil; lost != nil {
			w.accepted = shown
		}
	}
}

// explains reports whether shown is what the doubtful change would leave. A log is accepted as it grows.
func (w *worker) explains(shown tree) bool {
	return w.doubtful != nil && maps.EqualFunc(shown, w.doubtful, func(got, want []byte) bool {
		return bytes.Equal(got, want) || bytes.HasPrefix(want, got) && w.hasWritten(got)
	})
}

func (k *killing) read(dir string) tree {
	shown := tree{}
	check(k.t, filepath.WalkDir(filepath.Join(k.Dir, dir), func(at string, e fs.DirEntry, err error) error {
		if name := strings.TrimPrefix(at, k.Dir+"/"); err == nil && e.IsDir() {
			shown[name+"/"] = nil
		} else if err == nil {
			shown[name], err = os.ReadFile(at)
		}
		return err
	}))
	return shown
}

// wantAllStored drains the queue, and checks that the store has what was accepted and nothing else.
func (k *killing) wantAllStored() {
	k.Sh(`mountfs flush --timeout 170s $M`) // the NameNode keeps the lease of a killed append for a minute
	want, stored := tree{}, tree{}
	for _, w := range k.workers {
		maps.Copy(want, w.accepted)
		w.history = nil
		for _, data := range w.accepted {
			if data != nil {
				w.history = append(w.history, state{data, len(data)})
			}
		}
	}
	for _, name := range k.names() {
		if stored[name] = nil; !strings.HasSuffix(name, "/") {
			stored[name] = k.get(name)
		}
	}
	if wrong := differences(stored, want); wrong != nil {
		k.t.Fatalf("after a flush the store differs from what was accepted:\n%s", strings.Join(wrong, "\n"))
	}
	k.wantNoLitter()
}

func (k *killing) wantNoLitter() {
	eventually(k.t, "the staged data is deleted", func() bool {
		staged, err := filepath.Glob(k.State + "/data.*")
		return err == nil && staged == nil
	})
	left := k.uploads()
	if b, isS3 := k.store.(bucket); isS3 {
		left = b.uploadIDs(k.t)
		for _, request := range b.proxy.Requests("UploadPart", "UploadPartCopy") {
			k.learned[request.Query.Get("uploadId")] = true
		}
	} else if large := k.largeWrites(); len(left) > large {
		k.t.Fatalf("%d files were large enough for an upload, and these are left: %q", large, left)
	}
	if k.unknown = len(left); slices.ContainsFunc(left, func(id string) bool { return k.learned[path.Base(id)] }) {
		k.t.Fatalf("an upload whose id was known is left among %q", k.uploads())
	}
}

func (k *killing) largeWrites() (n int) {
	for _, w := range k.workers {
		n += w.largeWrites
	}
	return n
}

var hiddenName = regexp.MustCompile(regexp.QuoteMeta(hiddenPrefix) + `[0-9a-f]{32}`)

// kill kills the daemon, and notes the uploads to HDFS that its journal knows.
func (k *killing) kill() {
	k.Kill()
	journal, err := os.ReadFile(filepath.Join(k.State, "journal"))
	check(k.t, err)
	for _, id := range hiddenName.FindAll(journal, -1) {
		k.learned[string(id)] = true
	}
}

func differences(got, want tree) (lines []string) {
	for name, data := range want {
		if other, found := got[name]; !found {
			lines = append(lines, name+" is missing")
		} else if !bytes.Equal(other, data) {
			lines = append(lines, fmt.Sprintf("%s has %d bytes that are not the %d written", name, len(other), len(data)))
		}
	}
	for name := range got {
		if _, wanted := want[name]; !wanted {
			lines = append(lines, name+" should not be there")
		}
	}
	slices.Sort(lines)
	return lines
}
