//go:build jobs

package hadoop

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mountfs/mountfs/internal/testcluster"
)

const rows = 100_000

// prepareSpark writes a table of events with pyarrow, and returns the command that runs testdata/etl.py.
func prepareSpark(t testing.TB, h host, options string) string {
	t.Helper()
	if os.Getenv("MOUNTFS_TEST_SPARK") == "" {
		t.Fatal("MOUNTFS_TEST_SPARK is not set: run the tests with scripts/test-jobs")
	}
	testdata, err := filepath.Abs("testdata")
	ok(t, err)
	h.Limit = 15 * time.Minute
	h.Env = append(h.Env, "TESTDATA="+testdata, "SPARK_HOME="+os.Getenv("MOUNTFS_TEST_SPARK"), "SPARK_LOCAL_IP=127.0.0.1",
		"SPARK_LOCAL_HOSTNAME=localhost", "JAVA_TOOL_OPTIONS=-XX:+UseSerialGC -XX:TieredStopAtLevel=1")
	h.Sh(fmt.Sprintf(`mkdir $M/events
		python3 -c "import pyarrow as a, pyarrow.parquet as p; p.write_table(a.table({'id': range(%d)}), '$M/events/e.parquet')"`, rows))
	h.Flush()
	return "$SPARK_HOME/bin/spark-submit -c spark.ui.enabled=false -c spark.log.level=WARN " + options + " $TESTDATA/etl.py"
}

// checkRows takes what etl.py printed, and returns how many seconds it took to write.
func checkRows(t testing.TB, output string) (seconds float64) {
	t.Helper()
	var counted int
	if _, err := fmt.Sscan(output, &counted, &seconds); err != nil || counted != rows {
		t.Fatalf("Spark printed %q, want %d rows", output, rows)
	}
	return seconds
}

func parts(keys []string) []string {
	return slices.DeleteFunc(keys, func(key string) bool {
		return !strings.HasPrefix(key, "out/day=") || !strings.HasSuffix(key, ".parquet")
	})
}

// twoHosts runs the driver as root on the first host. Spark itself is moved to where another user can read it.
const twoHosts = `mkdir -p lake spark $SPARK_HOME/work && chmod 777 $M
	export LAKE=$PWD/lake HOST0=$M JAVA=$JAVA_HOME/bin/java SPARK_SCALA_VERSION=2.13
	unshare --mount bash -ec '
		mount --bind $SPARK_HOME spark && mount -t tmpfs work spark/work && mount --bind $M lake
		export SPARK_HOME=$PWD/spark
		%s file://$LAKE/events file://$LAKE/out'`

func TestSparkOnTwoHostsWithExecutorsOfAnotherUser(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, algorithm int) {
		b := testcluster.NewBucket(t)
		hosts := []host{newHost(t, b, "--allow-other"), newHost(t, b, "--allow-other")}
		var atSuccess atomic.Int64
		for _, h := range hosts {
			h.proxy.Set(testcluster.Faults{
				Latency: latency,
				Intercept: func(w http.ResponseWriter, r *http.Request, info testcluster.Request, server http.Handler) {
					if info.Key == "out/_SUCCESS" && info.Op == "PutObject" {
						atSuccess.CompareAndSwap(0, int64(1+len(parts(b.Keys("out/")))))
					}
					server.ServeHTTP(w, r)
				},
			})
		}
		driver := hosts[0]
		driver.Env = append(driver.Env, "HOST1="+hosts[1].Dir)
		submit := prepareSpark(t, driver, fmt.Sprint(`--master "local-cluster[2,1,1024]" -c spark.task.maxFailures=1`,
			" -c spark.executorEnv.JAVA_HOME=$TESTDATA/host -c spark.hadoop.fs.permissions.umask-mode=000",
			" -c spark.hadoop.mapreduce.fileoutputcommitter.algorithm.version=", algorithm))
		checkRows(t, driver.Sh(fmt.Sprintf(twoHosts, submit)))

		if n := atSuccess.Load() - 1; n != 100 {
			t.Errorf("_SUCCESS came when the bucket had %d parts of 100", n)
		}
		for i, h := range hosts {
			if !slices.ContainsFunc(h.proxy.Requests("PutObject"), func(r testcluster.Request) bool {
				return strings.Contains(r.Key, "/part-") && r.Header.Get("X-Amz-Meta-Uid") == "65534"
			}) {
				t.Errorf("host %d stored no part of the other user", i)
			}
			h.Kill()
		}
		if files := inBucket(b, "out/"); len(files) != 101 {
			t.Errorf("the bucket has %q", files.names())
		}
		checkNoLitter(t, b)
		count := `python3 -c "import pyarrow.dataset as d; print(d.dataset('$M/out', partitioning='hive').to_table(columns=['id']).num_rows)"`
		if got := testcluster.Mount(t, b.URL).Sh(count); got != fmt.Sprintln(rows) {
			t.Errorf("pyarrow counts %s", got)
		}
	})
}
