package backend

import "errors"

// A store's errors wrap one of these, fs.ErrNotExist, fs.ErrPermission, errors.ErrUnsupported, or a
// syscall.Errno that says more (EDQUOT, ENOTEMPTY, ENOTDIR, ENAMETOOLONG...). They never hold a secret.
var (
	// ErrChanged means that a condition failed: the path does not hold the version that the caller named.
	ErrChanged = errors.New("changed by another writer")
	// ErrUnavailable means that the call was certainly not applied, and may work later.
	ErrUnavailable = errors.New("store unavailable")
	// ErrSlowDown is an ErrUnavailable that asks for fewer calls at once.
	ErrSlowDown error = slowDown{}
	// ErrUnknownOutcome means that a change may or may not have been applied.
	ErrUnknownOutcome = errors.New("outcome unknown")
	// ErrUploadGone means that an upload can no longer be committed. It may have been committed already.
	ErrUploadGone = errors.New("upload no longer exists")
	// ErrArchived means that a file must be restored before it can be read or copied.
	ErrArchived = errors.New("archived: restore it first")
)

type slowDown struct{}

func (slowDown) Error() string { return "store asks to slow down" }
func (slowDown) Unwrap() error { return ErrUnavailable }

// Transient reports whether trying again later, with nobody's help, may get past err.
func Transient(err error) bool {
	return errors.Is(err, ErrUnavailable) || errors.Is(err, ErrUnknownOutcome) || errors.Is(err, ErrUploadGone)
}
