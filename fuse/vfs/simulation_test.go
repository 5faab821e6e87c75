package vfs_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/memory"
	"github.com/mountfs/mountfs/cache/writeback"
	"github.com/mountfs/mountfs/cache/writeback/disk/disktest"
)

// TestSimulation runs seeded histories of calls against a plain model, on a store that is slow and loses replies,
// and on a disk that crashes. MOUNTFS_SIM_HISTORIES sets how many, and MOUNTFS_SIM_SEED the first.
func TestSimulation(t *testing.T) {
	first, count := setting("MOUNTFS_SIM_SEED", 1), setting("MOUNTFS_SIM_HISTORIES", 1500)
	for seed := first; seed < first+count && !t.Failed(); seed++ {
		stuck := time.AfterFunc(stuckAfter, func() { panic(fmt.Sprint("seed ", seed, " does not end")) })
		synctest.Test(t, func(t *testing.T) {
			s := newSim(seed)
			if err := s.run(); err != nil {
				t.Errorf("seed %d: %v\n%s", seed, err, strings.Join(s.trace, "\n"))
			}
		})
		stuck.Stop()
	}
}

const stuckAfter = time.Minute

func setting(name string, otherwise uint64) uint64 {
	if n, err := strconv.ParseUint(os.Getenv(name), 10, 64); err == nil {
		return n
	}
	return otherwise
}

var errDead = errors.New("the process has died")

type sim struct {
	driver
	store     *memory.Store
	flat      bool
	sizes     writeback.Sizes
	faultRate float64
	slowest   time.Duration

	mu         sync.Mutex // guards the rest, which the hooks use too
	chance     *rand.Rand // for the hooks, so that their timing does not change the calls
	disk       *disktest.Folder
	history    history
	synced     int // the first state that a power cut may leave
	countdown  int // of calls to the disk or the store, until the crash; 0 for none
	wreck      *disktest.Folder
	restarting bool
	powerCut   bool // since the last check of a recovery
	unordered  bool // the history no longer says what the queue holds
	before     map[string]value
	violation  error
	trace      []string
	traced     int // how much of the trace led up to the violation
}

func newSim(seed uint64) *sim {
	random := rand.New(rand.NewPCG(seed, 1))
	oneOf := func(values ...int64) int64 { return values[random.IntN(len(values))] }
	s := &sim{
		flat: random.IntN(3) > 0, chance: rand.New(rand.NewPCG(seed, 2)), disk: disktest.New(), before: map[string]value{},
		faultRate: float64(oneOf(0, 0, 5, 15)) / 100, slowest: time.Duration(oneOf(1, 50, 3000)) * time.Millisecond,
		sizes: writeback.Sizes{
			Segment: oneOf(256, 1<<20), Small: oneOf(1, 100, 1<<20), Stream: oneOf(100, 1<<20), Backlog: oneOf(300, 1<<20),
			Journal: oneOf(1, 1<<20),
		},
	}
	s.driver = driver{sim: s, random: random, inodes: map[string]*inode{}}
	if s.tightDisk = random.IntN(8) == 0; s.tightDisk {
		s.sizes.Segment, s.disk.Capacity = 128, 900
	}
	if s.tightDisk && !s.flat {
		s.faultRate = 0 // a part that fails there ends the upload, and with it a file that has shed
	}
	s.history.anyMode = s.tightDisk || s.sizes.Stream < 1<<20
	s.store = memory.New(memory.Options{Flat: s.flat, PageSize: 3, MinPart: 40, MaxPart: oneOf(64, 1<<20), MaxCopy: 1 << 20})
	s.store.SetHooks(memory.Hooks{Before: s.beforeCall, After: s.afterCall})
	s.logf("flat %v, %+v, faults %v, slowest %v, tight disk %v", s.flat, s.sizes, s.faultRate, s.slowest, s.tightDisk)
	return s
}

func (s *sim) logf(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.trace = append(s.trace, time.Now().Format("04:05.000 ")+fmt.Sprintf(format, args...))
}

// tick counts towards the crash, and reports whether it has come.
func (s *sim) tick() (dead bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.countdown--; s.countdown == 0 && s.wreck == nil {
		// A second after a change it must be synced.
		for !s.restarting && s.synced < s.returned && time.Since(s.history.times[s.synced+1]) > time.Second {
			s.synced++
		}
		if s.wreck = s.disk.AfterKill(); s.chance.IntN(2) == 0 {
			s.wreck, s.powerCut = s.disk.AfterPowerCut(s.chance), true
		}
		s.trace = append(s.trace, fmt.Sprintf("%s CRASH; power cut: %v", time.Now().Format("04:05.000"), s.powerCut))
	}
	return s.wreck != nil
}

func (s *sim) roll() (fault bool, delay time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.chance.Float64() < s.faultRate, time.Duration(s.chance.Int64N(int64(s.slowest)))
}

func (s *sim) beforeCall(ctx context.Context, c memory.Call) error {
	if s.tick() {
		return errDead
	}
	fault, delay := s.roll()
	if !c.Op.Mutates() {
		delay /= 16
	}
	time.Sleep(delay) // a request that has left lands, whatever becomes of its sender
	if fault {
		return backend.ErrUnavailable
	}
	if c.Op.Mutates() {
		was := treeOf(s.store.Snapshot())[c.Path]
		s.mu.Lock()
		defer s.mu.Unlock()
		s.before[c.Path] = was
	}
	return ctx.Err()
}

func (s *sim) afterCall(_ context.Context, c memory.Call) error {
	if !c.Op.Mutates() {
		return nil
	}
	stored := treeOf(s.store.Snapshot())
	s.logf("    the store: %s %q %q, leaving %v", c.Op, c.From, c.Path, stored[c.Path])
	s.mu.Lock()
	was := s.before[c.Path]
	if now := stored[c.Path]; !s.unordered && s.violation == nil && was != now && (was.isFile() || now.isFile()) {
		s.violation, s.traced = s.history.checkOrder(stored, c.Path, was, s.flat), len(s.trace)
	}
	s.mu.Unlock()
	fault, delay := s.roll()
	if time.Sleep(delay); fault {
		return backend.ErrUnknownOutcome
	}
	return nil
}

func (s *sim) dead() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.wreck != nil
}

func (s *sim) crashWithin(calls int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.countdown = calls
}

// start mounts, again and again if the process dies while it recovers.
func (s *sim) start() (err error) {
	for {
		s.mu.Lock()
		if s.wreck != nil {
			s.disk, s.wreck, s.restarting = s.wreck, nil, true
			s.unordered = s.unordered || s.powerCut
			s.countdown = s.chance.IntN(2) * s.chance.IntN(20)
		}
		s.disk.Before = func() error {
			s.tick() // what a dead process writes is lost with its copy of the disk
			return nil
		}
		s.mu.Unlock()
		if s.rig, err = newRig(s.store, s.disk, s.sizes, false); err != nil {
			return fmt.Errorf("recover: %w", err)
		}
		time.Sleep(time.Duration(s.random.IntN(2)) * s.slowest)
		if s.crashWithin(0); !s.dead() {
			return nil
		}
		s.stop()
	}
}

func (s *sim) stop() {
	_ = s.rig.close() // nothing that a dead process says counts
	s.rig, s.handles = nil, nil
}

func (s *sim) run() (err error) {
	s.seedStore()
	if err := s.start(); err != nil {
		return err
	}
	defer func() {
		if s.rig != nil {
			s.stop()
		}
		if s.violation != nil {
			err, s.trace = s.violation, s.trace[:s.traced]
		}
	}()
	for range 10 + s.random.IntN(50) {
		if s.random.IntN(25) == 0 {
			s.crashWithin(1 + s.random.IntN(25))
		}
		if err = s.step(); s.dead() {
			err = s.recover()
		}
		if err != nil {
			return err
		}
	}
	if s.crashWithin(0); s.dead() {
		if err := s.recover(); err != nil {
			return err
		}
	}
	if s.flat && !s.tightDisk && s.random.IntN(3) == 0 {
		return s.endInConflict()
	}
	return s.end()
}

// recover restarts after a crash, checks what has survived, and goes on from there.
func (s *sim) recover() error {
	s.stop()
	if err := s.start(); err != nil {
		return err
	}
	if s.powerCut {
		// The store may be ahead of the journal, so only the two together say what has survived.
		if report := s.rig.Flush(ctx, "", 0); len(report.Unstored) > 0 {
			return fmt.Errorf("after a power cut: %+v", report)
		}
	}
	shown, err := s.rig.tree()
	if err != nil {
		return fmt.Errorf("after the crash: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if h := &s.history; s.powerCut {
		if err := s.checkPowerCut(shown); err != nil {
			return err
		}
		h.states, h.times, s.powerCut, s.unordered = []tree{shown}, []time.Time{time.Now()}, false, false
	} else {
		// The call in progress may or may not have been accepted.
		for h.last() > s.returned && !maps.Equal(shown, h.states[h.last()]) {
			h.states, h.times = h.states[:h.last()], h.times[:h.last()]
		}
		if diff := shown.diff(h.states[h.last()]); diff != "" {
			return fmt.Errorf("after a kill: %s", diff)
		}
	}
	s.synced, s.returned, s.restarting = s.history.last(), s.history.last(), false
	s.adopt(shown)
	return nil
}

func (s *sim) checkPowerCut(shown tree) error {
	all := maps.Clone(shown)
	maps.Copy(all, s.history.states[s.synced])
	for path := range all {
		// Without tokens, a change whose successor landed and was then lost looks like a conflict, and is saved as one.
		spare := !s.flat && strings.Contains(path, ".conflict-")
		if !spare && s.history.first(path, shown[path], s.synced) < 0 {
			return fmt.Errorf("after a power cut %q holds %v, though %v was synced", path, shown[path], s.history.states[s.synced][path])
		}
	}
	return nil
}

func (s *sim) end() error {
	if err := errors.Join(s.closeAll(), s.compare(), s.drain()); err != nil {
		return err
	}
	if err := s.rig.close(); err != nil {
		return err
	}
	s.rig = nil
	if names, _ := s.disk.Names(); !slices.Equal(names, []string{"journal"}) {
		return fmt.Errorf("the state folder is left with %q", names)
	}
	if uploads := s.store.Snapshot().Uploads; len(uploads) > s.unknownUploads() {
		return fmt.Errorf("uploads are left: %v", uploads)
	}
	return nil
}

// unknownUploads returns how many uploads may have begun without their ids reaching the journal.
func (s *sim) unknownUploads() int {
	if slices.ContainsFunc(s.trace, func(line string) bool { return strings.Contains(line, "CRASH") }) {
		return s.store.Calls()[memory.Begin]
	}
	return 0
}

// drain flushes, and checks that the store then holds what was accepted.
func (s *sim) drain() error {
	if report := s.rig.Flush(ctx, "", 0); len(report.Unstored)+len(report.Conflicts) > 0 {
		return fmt.Errorf("flush: %+v", report)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.wreck == nil {
		s.synced = s.history.last()
	}
	if diff := treeOf(s.store.Snapshot()).diff(s.history.states[s.history.last()]); diff != "" {
		return fmt.Errorf("after a flush, in the store %s", diff)
	}
	return nil
}

// endInConflict has another writer take some names while changes are queued. Neither side may lose its bytes.
func (s *sim) endInConflict() error {
	s.mu.Lock()
	s.unordered = true
	s.mu.Unlock()
	synctest.Wait()
	theirs, clobbered := tree{}, map[string]bool{}
	for path, n := range s.inodes {
		if n.shown.isFile() && s.random.IntN(2) == 0 {
			theirs[path] = value{exists: true, data: "theirs at " + path, mode: 0o644}
		}
	}
	for path, v := range treeOf(s.store.Snapshot()) {
		if v.isFile() && s.inodes[path] == nil && s.random.IntN(2) == 0 {
			theirs[path] = value{exists: true, data: "theirs at " + path, mode: 0o644}
		}
		clobbered[v.data] = clobbered[v.data] || theirs[path].exists
	}
	for path, v := range theirs {
		s.logf("another writer puts %q", path)
		s.store.Seed(path, []byte(v.data), nil)
	}
	if err := s.closeAll(); err != nil {
		return err
	}
	report := s.rig.Flush(ctx, "", 0)
	if len(report.Unstored) > 0 {
		return fmt.Errorf("flush: %+v", report)
	}
	snapshot, kept := s.store.Snapshot(), map[string]bool{}
	for path, o := range snapshot.Files {
		isCopy := strings.Contains(path, ".conflict-")
		kept[string(o.Data)] = kept[string(o.Data)] || isCopy
		if isCopy && len(report.Conflicts) == 0 {
			return fmt.Errorf("the conflict that made %q was not reported", path)
		}
	}
	for path, v := range theirs {
		if got := string(snapshot.Files[path].Data); got != v.data {
			return fmt.Errorf("another writer's %q now holds %.24q", path, got)
		}
	}
	for path, n := range s.inodes {
		data := n.accepted.data
		lostBase := n.patched && len(report.Conflicts) > 0
		if n.accepted.isFile() && string(snapshot.Files[path].Data) != data && !kept[data] && !clobbered[data] && !lostBase {
			return fmt.Errorf("our %q, %v, is nowhere: %+v", path, n.accepted, report)
		}
	}
	return nil
}
