// Package testcluster gives tests their own corner of the real servers that scripts/test starts, and a proxy that
// puts faults between a test and the S3 server. A test whose server is missing fails.
package testcluster
