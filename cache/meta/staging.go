package meta

import (
	"regexp"
	"strings"

	"github.com/mountfs/mountfs/backend"
)

// The tasks of a job on several hosts hand over their files through staging directories. A driver that missed one
// would commit without it, so there no listing comes from the cache, nor the answer that a name is absent. What was
// found may: the driver lists before it looks, and a listing overrules all that is older.
//
// What a task has committed no longer changes, and the driver finds it by listing the job's directory. So that listing
// drops all that is known beneath it, and what is fetched there afterwards is cached as usual.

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

var attemptDir = regexp.MustCompile(`(?s)^(?:(.*)/)?_temporary/[^/]+/_temporary/attempt_([^_/]+_[^_/]+)_[^/]+$`)

// JobOf returns the output directory and the id of a job, if path is the directory of an attempt at one of its tasks.
func JobOf(path string) (output, id string, ok bool) {
	if !IsAttempt(path) { // which is cheaper
		return "", "", false
	}
	parts := attemptDir.FindStringSubmatch(path)
	if parts == nil {
		return "", "", false
	}
	return parts[1], parts[2], true
}

// IsShared reports whether another host's task may be about to put something at path that this one must see.
func IsShared(path string) bool {
	// Hadoop looks for a checksum file beside each file, and does without.
	return IsStaging(path) && !IsAttempt(path) && !strings.HasSuffix(path, ".crc")
}

// IsCommitted reports whether path is the directory into which a task has committed its files, or lies in one.
func IsCommitted(path string) bool {
	for ; path != ""; path = backend.Parent(path) {
		if dir, name := backend.Split(path); strings.HasPrefix(name, "task_") && isJobDir(dir) {
			return true
		}
	}
	return false
}

func isJobDir(path string) bool {
	_, parent := backend.Split(backend.Parent(path))
	return parent == "_temporary" && !IsAttempt(path)
}
