package faults

import (
	"cmp"
	"fmt"
	"net/http"
	"sort"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mountfs/mountfs/internal/testcluster"
)

// crowd is how many programs use the mount at once.
const crowd = 200

// wantInsideBudget runs a script on a mount with 256 MiB, and checks the most that the daemon has had resident.
func (r *rig) wantInsideBudget(script string) {
	r.t.Helper()
	r.Limit = 20 * time.Minute
	r.mount("--memory", "256MiB")
	r.Sh(script)
	kib, err := strconv.Atoi(strings.TrimSpace(r.Sh(fmt.Sprintf("awk '/^VmHWM/ { print $2 }' /proc/%d/status", r.PID()))))
	check(r.t, err)
	if r.t.Logf("%s: peak resident memory: %d MiB", r.t.Name(), kib>>10); kib>>10 >= 350 {
		r.t.Error("that is over the budget")
	}
}

// atOnce returns a script that runs a command for each $i of the crowd. All have their files open before any starts.
func atOnce(command, redirection string) string {
	return fmt.Sprintf(`mkdir ready; exec 3> gate; flock 3
		for i in $(seq %d); do { : > ready/$i; flock -s gate %s; } %s 3>&- & pids+=($!); done
		until [ $(ls ready | wc -l) = %[1]d ]; do sleep 0.1; done; flock -u 3
		for pid in ${pids[@]}; do wait $pid; done`, crowd, command, redirection)
}

func TestManyWritersStayInsideTheMemoryBudget(t *testing.T) {
	onBoth(t, func(_ *testing.T, r *rig) {
		data := r.local("f", scaled(mib/4, 16*mib))
		r.wantInsideBudget(atOnce(`cat f`, `> $M/f$i`) + `; mountfs flush $M`)
		for i := range crowd {
			r.wantStored(fmt.Sprint("f", i+1), data)
		}
	})
}

func TestManyReadersStayInsideTheMemoryBudget(t *testing.T) {
	onBoth(t, func(_ *testing.T, r *rig) {
		data := r.local("f", scaled(mib/4, 16*mib))
		for i := range crowd {
			r.put(fmt.Sprint("f", i+1), data)
		}
		r.wantInsideBudget(atOnce(`cmp f`, `< $M/f$i`))
	})
}

// The test server reads a whole directory for each page, so the proxy lists this one itself.
func TestAHugeDirectoryStaysInsideTheMemoryBudget(t *testing.T) {
	r, proxy := onS3(t)
	count := scaled(20_000, 1_500_000)
	key := func(i int) string { return fmt.Sprintf("d/part-%07d-8f14e45f-ceea-467f-a0e6.parquet", i) }
	r.put(key(0), nil)
	proxy.Set(testcluster.Faults{
		Only: func(q testcluster.Request) bool {
			return q.Op == "ListObjects" && (strings.HasPrefix(q.Key, "d/") || !q.Query.Has("delimiter"))
		},
		Intercept: func(w http.ResponseWriter, _ *http.Request, q testcluster.Request, _ http.Handler) {
			after := cmp.Or(q.Query.Get("continuation-token"), q.Query.Get("start-after"))
			limit, _ := strconv.Atoi(q.Query.Get("max-keys"))
			first := sort.Search(count, func(i int) bool { return key(i) > after && key(i) >= q.Key })
			past := first + sort.Search(count-first, func(i int) bool { return !strings.HasPrefix(key(first+i), q.Key) })
			end := min(first+limit, past)
			fmt.Fprintf(w, `<ListBucketResult><EncodingType>url</EncodingType><IsTruncated>%t</IsTruncated>`, end < past)
			for i := first; i < end; i++ {
				fmt.Fprintf(w, `<Contents><Key>%s</Key><LastModified>2020-01-01T00:00:00Z</LastModified><ETag>"%032x"</ETag><Size>1</Size></Contents>`, key(i), i)
			}
			fmt.Fprintf(w, `<NextContinuationToken>%s</NextContinuationToken></ListBucketResult>`, key(end-1))
		},
	})
	r.wantInsideBudget(fmt.Sprintf(`for pass in 1 2; do [ $(find $M -name '*.parquet' | wc -l) = %d ]; done`, count))
}
