// Package hadoop runs Apache Hadoop and Spark over kernel mounts of a real S3 server and a real HDFS.
// The slow tests need the build tag "jobs": run them with scripts/test-jobs.
package hadoop
