// Package tools tests the mountfs program with the tools that people use, through a kernel mount of real servers.
//
// The sizes are small. MOUNTFS_TEST_FULL=1 raises them to 5,000 files, 100,000 objects, 100,000 random calls and
// a file of 6 GiB, which takes 30 GB of disk and `-timeout 1h`.
package tools
