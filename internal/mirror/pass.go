package mirror

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/mountfs/mountfs/backend"
)

const (
	// backlog is how far the listing may run ahead of the copying. The further, the sooner the total is known.
	backlog = 100_000
	// mostOutages is how many files may wait in vain for a store before the run stops trying others.
	mostOutages = 16
)

// errInTheWay is about a file where a directory should be, or the reverse.
var errInTheWay = errors.New("give --delete to replace it")

// A pass goes over both trees once. A run takes another only if deletions have made room for more copies, or were
// too many to remember.
type pass struct {
	*Mirror
	ctx    context.Context
	stop   context.CancelCauseFunc
	number int
	// roomToCome says that what is in the way of a copy may yet be deleted. It changes only between stages.
	roomToCome bool

	// These belong to the goroutine that walks.
	tasks    chan *task
	dirs     chan *dir
	stack    []*dir // from the root to the directory last visited
	markers  []*task
	extras   extras
	matched  bool // the source has something that was chosen
	anyFile  bool // and not only directories
	disorder bool // a listing was out of order, so an entry may have missed its twin

	outages atomic.Int64
	blocked atomic.Bool         // a copy has to wait for a deletion
	packing *semaphore.Weighted // the room on the disk for outputs

	mu     sync.Mutex // guards opened
	opened []*dir     // real directories, which are to get their attributes
}

func newPass(ctx context.Context, m *Mirror, number int) *pass {
	p := &pass{Mirror: m, number: number, tasks: make(chan *task, backlog), dirs: make(chan *dir, backlog), packing: semaphore.NewWeighted(packingRoom)}
	p.roomToCome = m.Delete && number == 0
	m.restart()
	p.ctx, p.stop = context.WithCancelCause(ctx)
	p.stack = []*dir{p.newDir(nil, "")}
	return p
}

// run reports whether another pass is needed.
func (p *pass) run() (again bool, err error) {
	defer p.stop(nil)
	p.copyFiles()
	if p.sound() {
		removed := p.removeExtras()
		p.roomToCome = false
		again = !p.DryRun && (p.blocked.Load() || p.extras.overflow && removed)
	}
	if again = again && p.sound(); p.sound() && !again {
		p.copyMarkers()
	}
	deepestFirst(p.ctx, p.Jobs, p.opened, func(d *dir) string { return d.path }, func(d *dir) { p.fail(d.path, d.finish()) })
	return again, context.Cause(p.ctx)
}

// sound reports whether nothing has gone wrong so far.
func (p *pass) sound() bool { return p.ctx.Err() == nil && p.failed.Load() == 0 }

func (p *pass) copyFiles() {
	var workers sync.WaitGroup
	for range p.Jobs {
		workers.Go(func() {
			for t := range p.tasks {
				p.do(t)
			}
		})
		// Directories have workers of their own, so that they are ready by the time their files come up.
		workers.Go(func() {
			for d := range p.dirs {
				if p.ctx.Err() == nil {
					p.fail(d.path, d.bring())
				}
			}
		})
	}
	var err error
	if p.packs() {
		err = p.walkPacks(p.visit)
	} else {
		err = p.walk(true, p.visit)
	}
	switch {
	case err != nil:
		p.stop(err)
	case p.Only != "" && !p.matched && p.Files == nil:
		p.stop(ErrNoSource)
	case p.Delete && !p.anyFile && len(p.extras.files) > 0: // as when a failed job has left only its directories
		p.stop(errEmptySource)
	case p.takesAll() && !p.destUsed:
		p.dirs <- p.stack[0]
	}
	p.listed.Store(true)
	close(p.tasks)
	close(p.dirs)
	workers.Wait()
}

// visit decides what is to be done about one pair.
func (p *pass) visit(found pair) error {
	e := found.either()
	in, verdict := p.enter(backend.Parent(e.Path)), p.filter.judge(e.Path, e.Kind)
	if found.pack != nil || found.src != nil && p.packs() && verdict == excluded {
		verdict = chosen // an output, or a directory that one needs
	}
	if found.src != nil && verdict == chosen {
		p.matched, p.anyFile = true, p.anyFile || e.Kind != backend.Dir
		if err := p.checkName(e.Path); err != nil {
			return err
		}
	}
	if e.Kind == backend.Dir {
		in = p.newDir(in, e.Path)
		in.pair, in.listed = found, true
		p.stack = append(p.stack, in)
	}
	switch {
	case found.src == nil:
		p.noteExtra(in, found.dst, verdict)
	case verdict != chosen:
	case p.nested != "" && backend.Within(e.Path, p.nested):
		p.fail(e.Path, errors.New("its copy would land inside the source: choose another destination"))
	case e.Kind != backend.Dir:
		p.queue(&task{pair: found, in: in})
	default:
		if in.settled = p.memo.recall(found).unchanged; !in.settled {
			p.dirs <- in
		}
	}
	return context.Cause(p.ctx)
}

// enter returns the directory at path, and makes it the top of the stack.
func (p *pass) enter(path string) *dir {
	for !backend.Within(path, p.stack[len(p.stack)-1].path) {
		p.stack = p.stack[:len(p.stack)-1]
	}
	if top := p.stack[len(p.stack)-1]; top.path == path {
		return top
	}
	d := p.newDir(p.enter(backend.Parent(path)), path)
	p.stack = append(p.stack, d)
	return d
}

func (p *pass) queue(t *task) {
	marker := backend.IsMarker(t.src.Path)
	if !p.Shard.owns(t.src.Path) || marker && p.Shard.partial() {
		return
	}
	if t.last = p.memo.recall(t.pair); t.last.unchanged && !p.Checksum && !p.Overwrite && !p.Move {
		p.skip()
		return
	}
	p.files.Add(1)
	p.bytes.Add(t.src.Size)
	if marker {
		p.markers = append(p.markers, t)
	} else {
		p.tasks <- t
	}
}

// skip counts a file that needs nothing, unless an earlier pass has counted it.
func (p *pass) skip() {
	if p.number == 0 {
		p.unchanged.Add(1)
	}
}

// copyMarkers copies those of one directory in order, as a table's log must be, and stops at the first failure.
func (p *pass) copyMarkers() {
	byDir := map[string][]*task{}
	for _, t := range p.markers {
		byDir[t.in.path] = append(byDir[t.in.path], t)
	}
	deepestFirst(p.ctx, p.Jobs, slices.Collect(maps.Keys(byDir)), func(dir string) string { return dir }, func(dir string) {
		// By length, v10.metadata.json follows v9.metadata.json. The names that point to others go last.
		rank := func(t *task) int {
			if !strings.HasSuffix(t.src.Path, ".json") {
				return 1 << 30
			}
			return len(t.src.Path)
		}
		slices.SortStableFunc(byDir[dir], func(a, b *task) int { return cmp.Compare(rank(a), rank(b)) })
		for _, t := range byDir[dir] {
			if p.sound() {
				p.do(t)
			}
		}
	})
}

// fail reports err, unless it is nil or only an echo of the end of the run.
func (p *pass) fail(path string, err error) {
	switch {
	case err == nil, p.ctx.Err() != nil:
	case errors.Is(err, errInTheWay) && p.roomToCome:
		p.blocked.Store(true)
	default:
		p.tell(Event{Action: Fail, Path: path, Err: err})
		if backend.Transient(err) && p.outages.Add(1) == mostOutages {
			p.stop(fmt.Errorf("gave up, as a store keeps failing: %w", err))
		}
	}
}

// deepestFirst is each, but it ends all the items of one depth before it starts those above them.
func deepestFirst[T any](ctx context.Context, jobs int, items []T, path func(T) string, do func(T)) {
	layers := map[int][]T{}
	for _, item := range items {
		depth := strings.Count(backend.Join(".", path(item)), "/")
		layers[depth] = append(layers[depth], item)
	}
	for _, depth := range slices.Backward(slices.Sorted(maps.Keys(layers))) {
		each(ctx, jobs, layers[depth], do)
	}
}
