package faults

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mountfs/mountfs/internal/testcluster"
)

func TestNoDeleteOrMarkerOvertakesAWrite(t *testing.T) {
	r, proxy := onS3(t)
	r.put("in/source", []byte("data"))
	r.put("in/replaced", []byte("old"))
	r.mount()
	proxy.Set(testcluster.Faults{
		Only: func(q testcluster.Request) bool { return q.Op == "PutObject" && q.Key == "out/part" },
		Intercept: func(w http.ResponseWriter, req *http.Request, _ testcluster.Request, _ http.Handler) {
			testcluster.Fail(w, req, http.StatusServiceUnavailable, "SlowDown")
		},
	})
	r.Sh(`cd $M; mkdir out; cp in/source out/part; rm in/source; printf new > in/replaced; touch out/_SUCCESS; printf free > free; sync free`)
	r.fails(`mountfs flush --timeout 1s $M`, "out/part", "in/source", "_SUCCESS")
	want := map[string][]byte{"in/source": []byte("data"), "in/replaced": []byte("old"), "free": []byte("free")}
	r.wantTree(want)
	r.Kill()
	r.Remount()
	r.fails(`mountfs flush --timeout 1s $M`, "out/part", "in/source", "_SUCCESS")
	r.wantTree(want)

	proxy.Set(testcluster.Faults{})
	r.Flush()
	r.wantTree(map[string][]byte{"out/part": []byte("data"), "out/_SUCCESS": {}, "in/replaced": []byte("new"), "free": []byte("free")})
}

func TestNothingOvertakesTheRemovalOfAMarker(t *testing.T) {
	r, proxy := onS3(t)
	for _, name := range []string{"first", "out/_SUCCESS", "out/part"} {
		r.put(name, []byte("old"))
	}
	r.mount()
	r.Sh(`rm $M/first; mountfs flush $M`)
	proxy.Set(testcluster.Faults{SlowDown: 1, Only: func(q testcluster.Request) bool { return strings.HasPrefix(q.Op, "Delete") }})
	r.Sh(`cd $M/out; rm _SUCCESS; printf new > part; printf new > more`)
	r.fails(`mountfs flush --timeout 1s $M`, "out/part", "out/more")
	r.wantTree(map[string][]byte{"out/_SUCCESS": []byte("old"), "out/part": []byte("old")})
	proxy.Set(testcluster.Faults{})
	r.Flush()
	r.wantTree(map[string][]byte{"out/more": []byte("new"), "out/part": []byte("new")})
}

// Each task's host is lost as soon as the task has reported that it is done.
func TestAJobOnSeveralHostsCommitsWhole(t *testing.T) {
	onBoth(t, func(t *testing.T, driver *rig) {
		driver.mount("--ttl", "1h")
		driver.Sh(`mkdir -p $M/out/_temporary/0; mountfs flush $M; ls -lR $M`)
		for _, task := range []string{"1", "2"} {
			host := newRig(t, driver.store)
			host.mount("--bandwidth", "100KB")
			p := host.program()
			p.do(saveFunction + `t = "` + task + `"; attempt = "out/_temporary/0/_temporary/attempt" + t; makedirs(attempt)`)
			p.do(`save(attempt + "/part" + t, t.encode() * 50000); rename(attempt, "out/_temporary/0/task" + t)`)
			// A table's task renames nothing. Hadoop's library is known by the checksum file that it writes alongside.
			p.do(`f, crc = (open("out/" + n, O_WRONLY|O_CREAT) for n in ("table" + t, ".table" + t + ".crc"))`)
			p.do(`write(f, b"t" * 50000); write(crc, b"crc\0sums"); close(crc); close(f)`)
			host.Kill()
		}
		driver.Sh(`cd $M/out; mv _temporary/0/task*/part* .; rm -r _temporary; touch _SUCCESS; mountfs flush $M`)
		if got, want := driver.names(), strings.Fields("out/ out/_SUCCESS out/part1 out/part2 out/table1 out/table2"); !slices.Equal(got, want) {
			t.Errorf("the store has %q, want %q", got, want)
		}
		driver.prints(`cat $M/out/{part,table}* | wc -c`, "200000")
	})
}

func TestWritersAreSlowedOnceMuchIsAtRisk(t *testing.T) {
	if !full() {
		t.Skip("it writes 512 MiB")
	}
	r, proxy := onS3(t)
	r.mount()
	r.Sh(`mkdir $M/d; mountfs flush $M`)
	proxy.Set(testcluster.Faults{SlowDown: 1, Only: func(q testcluster.Request) bool { return q.Size > 0 }})
	p := r.program()
	p.do(saveFunction)
	p.start(`for i in range(70): save(f"d/{i}", bytes(10 << 20))`)
	within(t, 5*time.Minute, "the queue is full", func() bool { return r.Status().PendingBytes > 512*mib })
	time.Sleep(5 * time.Second)
	if pending := r.Status().PendingBytes; pending > 530*mib {
		t.Errorf("%d MiB are at risk", pending/mib)
	}
	proxy.Set(testcluster.Faults{})
	if got := p.result(); got != "ok" {
		t.Fatalf("the writer got %s", got)
	}
	if r.Flush(); len(r.files()) != 70 {
		t.Errorf("%d files are stored", len(r.files()))
	}
}

func TestALogIsStoredEveryFiveMinutes(t *testing.T) {
	if !full() {
		t.Skip("it takes five minutes")
	}
	r, _ := onS3(t)
	r.mount()
	p := r.program()
	p.do(`f = open("log", O_WRONLY|O_CREAT|O_APPEND)`)
	within(t, 5*time.Minute, "the log is stored", func() bool {
		p.do(`write(f, b"line\n")`)
		return r.has("log")
	})
}
