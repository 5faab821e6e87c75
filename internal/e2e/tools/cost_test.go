package tools

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/mountfs/mountfs/internal/testcluster"
)

// cost runs a script, and returns what it and the guesses that it led to have asked of the store.
func (m *mount) cost(script string) (requests int, bytes int64) {
	m.t.Helper()
	m.proxy.Forget()
	m.run(script)
	time.Sleep(300 * time.Millisecond)
	for _, r := range m.proxy.Requests() {
		requests, bytes = requests+1, bytes+r.Sent
	}
	return requests, bytes
}

func TestAColdCommandTakesAHandfulOfRequests(t *testing.T) {
	t.Parallel()
	b := newBucket(t)
	m := mountProxied(t, b, testcluster.Faults{})
	m.run(`mkdir -p $M/ours/b/c; for i in {0..9}; do echo $i > $M/ours/b/c/f$i; done`)
	for i := range 10 {
		b.seed(fmt.Sprint("f", i), fmt.Sprint("theirs/b/c/f", i))
	}
	for _, dir := range []string{"", "/theirs/b/c", "/ours/b/c"} {
		for _, script := range []string{"cat $M" + dir + "/f3", "ls $M" + dir} {
			m.afresh()
			requests, _ := m.cost(script)
			if t.Logf("%s: %d requests", script, requests); requests > 5+2*strings.Count(dir, "/") {
				t.Error("that is too many")
			}
		}
	}
}

func TestARandomReadMovesLittle(t *testing.T) {
	t.Parallel()
	const size = 64 * mib
	b := newBucket(t)
	b.Put("big", make([]byte, size))
	m := mountProxied(t, b, testcluster.Faults{})
	random := rand.New(rand.NewPCG(1, 1))
	for range 5 {
		page := random.IntN(size / 4096)
		_, bytes := m.cost(fmt.Sprintf(`dd if=$M/big of=/dev/null bs=4096 skip=%d count=1 status=none`, page))
		if t.Logf("page %d: %d bytes", page, bytes); bytes == 0 || bytes > mib {
			t.Error("want some, and at most 1 MiB")
		}
	}
}

func TestAnIdleMountSendsNothing(t *testing.T) {
	t.Parallel()
	m := mountProxied(t, newBucket(t), testcluster.Faults{})
	m.writeTree("tree", 40)
	m.writeNoise("tree/big", 20*mib)
	m.run(`cp -r tree $M`)
	m.afresh()
	m.cost(`diff -r tree $M/tree; ls -lR $M; echo more >> $M/tree/empty; cp tree/big $M; rm -r $M/tree/d1; mountfs flush $M`)
	if requests, _ := m.cost(fmt.Sprint("sleep ", scaled(6, 30))); requests > 0 {
		t.Errorf("it sent %+v", m.proxy.Requests())
	}
}
