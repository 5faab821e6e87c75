// Package faults tests the promise of docs/durability.md: the real program, through a kernel mount, on real
// servers, under kills, outages, refusals, other writers and full disks.
//
// The sizes are small. MOUNTFS_TEST_FULL=1 raises them to 200 kills, 200 writers of 16 MiB and 1 GiB through a
// 200 MB disk, and adds the tests that wait for minutes. MOUNTFS_TEST_SEED repeats the calls of a run of kills.
package faults
