//go:build jobs

package hadoop

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mountfs/mountfs/internal/testcluster"
)

// compareWithS3A runs a job on a slow store, through a mount and through Hadoop's own client.
func compareWithS3A(b *testing.B, job func(b *testing.B, h host, url string)) {
	for _, way := range []string{"mount", "s3a"} {
		b.Run(way, func(b *testing.B) {
			bucket := testcluster.NewBucket(b)
			h := newHost(b, bucket)
			h.proxy.Set(testcluster.Faults{Latency: latency})
			job(b, h, map[string]string{"mount": h.url, "s3a": "s3a://" + bucket.Name}[way])
			counts := map[string]float64{}
			for _, r := range h.proxy.Requests() {
				counts[r.Op]++
			}
			for op, n := range counts {
				b.ReportMetric(n/float64(b.N), op+"/op")
			}
		})
	}
}

func BenchmarkPutSmallFiles(b *testing.B) {
	files := tree{}
	for i := range 1000 {
		files[fmt.Sprintf("f%04d", i)] = strings.Repeat("x", 4096)
	}
	in := files.writeTo(b, b.TempDir())
	compareWithS3A(b, func(b *testing.B, h host, url string) {
		hadoop(b, "fs %s -ls %s/", s3a("-D", h.proxy.URL), url) // Java loads its classes
		for i := 0; b.Loop(); i++ {
			hadoop(b, "fs %s -put %s %s/%d", s3a("-D", h.proxy.URL), in, url, i)
			h.Flush()
		}
	})
}

func BenchmarkSpark(b *testing.B) {
	for algorithm := 1; algorithm <= 2; algorithm++ {
		b.Run(fmt.Sprint("v", algorithm), func(b *testing.B) {
			compareWithS3A(b, func(b *testing.B, h host, url string) {
				submit := prepareSpark(b, h, fmt.Sprint(`--master "local[2]" --driver-class-path $MOUNTFS_TEST_S3A_CLASSPATH `,
					s3a("-c spark.hadoop.", h.proxy.URL), " -c spark.hadoop.mapreduce.fileoutputcommitter.algorithm.version=", algorithm))
				var writing float64
				for b.Loop() {
					writing += checkRows(b, h.Sh(fmt.Sprintf("%s %[2]s/events %[2]s/out", submit, url)))
				}
				b.ReportMetric(writing/float64(b.N), "write-sec/op")
			})
		})
	}
}
