package meta

import "strings"

// The tasks of a job on several hosts hand over their files through staging directories. A driver that missed one
// would commit without it, so there no listing comes from the cache, nor the answer that a name is absent. What was
// found may: the driver lists before it looks, and a listing overrules all that is older.

// IsStaging reports whether path is a staging directory or lies in one.
func IsStaging(path string) bool {
	for name := range strings.SplitSeq(path, "/") {
		if name == "_temporary" || strings.HasPrefix(name, ".spark-staging") ||
			strings.HasPrefix(name, ".hive-staging") || strings.HasPrefix(name, ".distcp.tmp") {
			return true
		}
	}
	return false
}

// IsAttempt reports whether path is the directory of one attempt at a task, or lies in one. No other host uses what
// is there until the task renames it.
func IsAttempt(path string) bool { return strings.Contains(path, "/_temporary/attempt_") }

// IsShared reports whether another host's task may be about to put something at path that this one must see.
func IsShared(path string) bool {
	// Hadoop looks for a checksum file beside each file, and does without.
	return IsStaging(path) && !IsAttempt(path) && !strings.HasSuffix(path, ".crc")
}
