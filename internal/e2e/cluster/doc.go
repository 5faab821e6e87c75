// Package cluster tests mountfs against HDFS clusters that the tests start and then break.
// They are slow, and need the build tag "cluster": run them with scripts/test-cluster.
package cluster
