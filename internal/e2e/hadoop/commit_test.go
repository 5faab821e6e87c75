package hadoop

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mountfs/mountfs/internal/testcluster"
)

func forEachAlgorithm(t *testing.T, test func(t *testing.T, algorithm int)) {
	for algorithm := 1; algorithm <= 2; algorithm++ {
		t.Run(fmt.Sprint("v", algorithm), func(t *testing.T) { test(t, algorithm) })
	}
}

// step takes a step of a job whose output is the directory "out" of a mount.
func step(t *testing.T, m *testcluster.Mounted, name string, algorithm int, args string) {
	t.Helper()
	hadoop(t, "%s %d file://%s/out %s", name, algorithm, m.Dir, args)
}

// runJob has tasks on both hosts, and one that is never committed. The worker is lost once it has reported.
func runJob(t *testing.T, algorithm int, driver, worker *testcluster.Mounted) (output tree) {
	step(t, driver, "setup-job", algorithm, "")
	step(t, driver, "run-task", algorithm, "0 0 day=1/part-0")
	step(t, driver, "run-task", algorithm, "1 0 part-1")
	step(t, driver, "commit-task", algorithm, "0 0")
	driver.Sh("ls -lR $M") // now its caches lack the worker's files
	step(t, worker, "run-task", algorithm, "1 1 part-1")
	step(t, worker, "run-task", algorithm, "2 0 day=1/part-2 day=2/part-2")
	step(t, worker, "commit-task", algorithm, "1 1")
	step(t, worker, "commit-task", algorithm, "2 0")
	worker.Kill()
	step(t, driver, "commit-job", algorithm, "")
	output = tree{
		"out/_SUCCESS": "", "out/day=1/part-0": "day=1/part-0 of attempt 0", "out/part-1": "part-1 of attempt 1",
		"out/day=1/part-2": "day=1/part-2 of attempt 0", "out/day=2/part-2": "day=2/part-2 of attempt 0",
	}
	output.check(t, "the driver's mount", inDir(t, driver.Dir))
	driver.Kill()
	return output
}

func TestAJobOnTwoHostsCommitsWholeOnS3(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, algorithm int) {
		b := testcluster.NewBucket(t)
		runJob(t, algorithm, newSlowHost(t, b).Mounted, newSlowHost(t, b).Mounted).check(t, "the bucket", inBucket(b, ""))
		for _, key := range b.Keys("out/_temporary") {
			t.Errorf("the bucket has %s", key)
		}
	})
}

func TestAJobOnTwoHostsCommitsWholeOnHDFS(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, algorithm int) {
		d := testcluster.NewHDFSDir(t)
		driver, worker := testcluster.Mount(t, d.URL, "--ttl", "1h"), testcluster.Mount(t, d.URL, "--ttl", "1h")
		runJob(t, algorithm, driver, worker).check(t, "HDFS", inHDFS(t, d))
	})
}

// Each job finds the worker's caches full of directories and files that the driver has since removed.
func TestOneJobAfterAnotherInTheSamePlace(t *testing.T) {
	run := func(t *testing.T, url string, stored func() tree) {
		forEachAlgorithm(t, func(t *testing.T, algorithm int) {
			driver, worker := testcluster.Mount(t, url, "--ttl", "1h"), testcluster.Mount(t, url, "--ttl", "1h")
			for i, before := range []string{"rm -rf $M/out", "rm -r $M/out", "true"} {
				driver.Sh(before)
				attempt := fmt.Sprint("0 ", i)
				step(t, driver, "setup-job", algorithm, "")
				step(t, worker, "run-task", algorithm, attempt+" part-0 day=1/part-0")
				step(t, worker, "commit-task", algorithm, attempt)
				step(t, driver, "commit-job", algorithm, "")
				tree{
					"out/_SUCCESS": "", "out/part-0": fmt.Sprint("part-0 of attempt ", i),
					"out/day=1/part-0": fmt.Sprint("day=1/part-0 of attempt ", i),
				}.check(t, fmt.Sprint("after job ", i, " the store"), stored())
			}
		})
	}
	t.Run("S3", func(t *testing.T) {
		b := testcluster.NewBucket(t)
		run(t, b.URL, func() tree { return inBucket(b, "") })
	})
	t.Run("HDFS", func(t *testing.T) {
		d := testcluster.NewHDFSDir(t)
		run(t, d.URL, func() tree { return inHDFS(t, d) })
	})
}

// Spark reads a table on the hosts that have just written it, and tells them the names.
func TestAWorkerReadsWhatOtherTasksHaveJustWritten(t *testing.T) {
	hosts := func(t *testing.T) (driver, worker *testcluster.Mounted) {
		b := testcluster.NewBucket(t)
		return testcluster.Mount(t, b.URL, "--ttl", "1h"), testcluster.Mount(t, b.URL, "--ttl", "1h")
	}
	forEachAlgorithm(t, func(t *testing.T, algorithm int) {
		driver, worker := hosts(t)
		step(t, driver, "setup-job", algorithm, "")
		step(t, worker, "run-task", algorithm, "0 0 day=1/part-0")
		step(t, worker, "commit-task", algorithm, "0 0")
		step(t, driver, "run-task", algorithm, "1 0 part-1 day=1/part-1 day=2/part-1")
		step(t, driver, "commit-task", algorithm, "1 0")
		step(t, driver, "commit-job", algorithm, "")
		worker.Sh("cd $M/out && cat part-1 day=1/part-0 day=1/part-1 day=2/part-1")
	})
	t.Run("final names", func(t *testing.T) {
		driver, worker := hosts(t)
		hadoop(t, "create file://%s/data/first rows", worker.Dir)
		hadoop(t, "create file://%s/data/second rows", driver.Dir)
		worker.Sh("cat $M/data/second")
	})
}

func TestATaskStoresItsFileOnceAndAsksLittle(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, algorithm int) {
		h := newHost(t, testcluster.NewBucket(t), "--ttl", "1h")
		hadoop(t, "setup-job %d %s/out", algorithm, h.url)
		h.proxy.Forget()
		hadoop(t, "run-task %d %s/out 0 0 part-0", algorithm, h.url)
		hadoop(t, "commit-task %d %s/out 0 0", algorithm, h.url)
		if got := written(h.proxy); len(got) != 1 {
			t.Errorf("wrote %q", got)
		}
		if n := h.proxy.Count(); n > 25 {
			t.Errorf("sent %d requests", n)
		}
	})
}

// What reaches _temporary after the driver has removed it stays for ever.
func TestATaskLeavesNothingQueuedForTheStagingDirectory(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, algorithm int) {
		h := newHost(t, testcluster.NewBucket(t))
		step(t, h.Mounted, "setup-job", algorithm, "")
		step(t, h.Mounted, "run-task", algorithm, "0 0 day=1/part-0")
		step(t, h.Mounted, "commit-task", algorithm, "0 0")
		h.proxy.Forget()
		h.Flush()
		for _, r := range h.proxy.Requests("PutObject", "CopyObject") {
			if strings.Contains(r.Key, "_temporary") {
				t.Errorf("%s was stored after the task's commit", r.Key)
			}
		}
	})
}

func TestATaskFailsIfItsOutputIsRefused(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, algorithm int) {
		b := testcluster.NewBucket(t)
		h := newHost(t, b)
		hadoop(t, "setup-job %d %s/out", algorithm, h.url)
		h.Flush()
		h.proxy.Set(testcluster.Faults{Refuse: []string{"out/"}, Only: func(r testcluster.Request) bool {
			return strings.HasSuffix(r.Key, "part-0") && !strings.Contains(r.Key, "attempt_")
		}})
		hadoop(t, "run-task %d %s/out 0 0 part-0", algorithm, h.url)
		// After a rename that fails Hadoop copies, and may take a target that exists for success.
		if output, succeeded := try(t, "commit-task %d %s/out 0 0", algorithm, h.url); succeeded {
			t.Errorf("the task committed, and the bucket has %q\n%s", b.Keys(""), output)
		}
	})
}

func TestAFileUnderItsFinalNameIsStoredWhenItsWriterIsDone(t *testing.T) {
	b := testcluster.NewBucket(t)
	h, want := newSlowHost(t, b), tree{}
	for _, step := range []struct{ command, name, data string }{
		{"create", "t/data/part-0.parquet", "rows"},
		{"create", "t/data/part-0.parquet", "again"},
		{"create", "t/data/empty", ""},
		{"publish", "t/_delta_log/00000000000000000000.json", "{}"},
		{"publish", "t/checkpoint/state/1.delta", "state"},
	} {
		hadoop(t, "%s %s/%s %s", step.command, h.url, step.name, step.data)
		want[step.name] = step.data
		want.check(t, "the bucket", inBucket(b, ""))
	}
}
