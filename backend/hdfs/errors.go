package hdfs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"slices"
	"strings"
	"syscall"

	gohdfs "github.com/colinmarc/hdfs/v2"

	"github.com/mountfs/mountfs/backend"
)

// The reasons why a cluster cannot be used at all.
var (
	ErrUnreachable = errors.New("no NameNode answers")
	ErrStandby     = errors.New("the NameNode is a standby")
	ErrNoTicket    = errors.New("no valid Kerberos ticket")
)

// remoteError is an exception that the NameNode threw.
type remoteError interface {
	error
	gohdfs.Error
}

// refusal marks an error of our own as final. Any other that is not recognised is taken for a network's.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

func refuse(class error, format string, args ...any) error {
	return refusal{fmt.Errorf("%w: %s", class, fmt.Sprintf(format, args...))}
}

// classify gives an error of the library the class that package backend asks for. It can be applied twice.
func classify(err error) error {
	if _, final := errors.AsType[refusal](err); err == nil || final || backend.Transient(err) {
		return err
	}
	if wrapped, ok := err.(*fs.PathError); ok { //nolint:errorlint // only the library's outer layer, which may name a hidden file
		err = wrapped.Err
	}
	// An exception inside an unsent request's error is about one NameNode or its greeting, not about the request.
	if remote, ok := errors.AsType[remoteError](err); ok && !unsent(err) {
		return classifyRemote(remote.Exception(), remote.Message())
	}
	_, network := errors.AsType[net.Error](err)
	switch text := err.Error(); {
	case isFinal(err):
		return refusal{err}
	case unsent(err) && strings.Contains(text, "StandbyException"):
		return fmt.Errorf("%w: %w", backend.ErrUnavailable, ErrStandby)
	case unsent(err):
		return fmt.Errorf("%w: %w: %s", backend.ErrUnavailable, ErrUnreachable, strings.TrimPrefix(text, noNameNode))
	case strings.HasPrefix(text, "kms: ") && !network && !strings.Contains(text, "KMS: 5"):
		return refuse(fs.ErrPermission, "the key of the encryption zone: %q", text)
	case strings.HasPrefix(text, "not supported "), strings.HasPrefix(text, "fail to get KMS address"):
		return refuse(syscall.ENOKEY, "this encryption zone cannot be used: %s", text)
	}
	// Not wrapped: the errno of a socket says nothing about the file.
	return fmt.Errorf("%w: %s", backend.ErrUnavailable, err.Error())
}

// isFinal reports whether err is one that the library makes of an exception, or that this package returns bare.
func isFinal(err error) bool {
	return slices.Contains([]error{ // not errors.Is: wrapped, the same errors come from sockets
		fs.ErrNotExist, fs.ErrExist, fs.ErrPermission, fs.ErrInvalid, errors.ErrUnsupported, backend.ErrChanged,
		syscall.ENOTEMPTY, syscall.ENOTDIR, syscall.EISDIR, syscall.EEXIST, syscall.EINVAL, syscall.EPERM, context.Canceled,
	}, err)
}

func classifyRemote(exception, message string) error {
	name := exception[strings.LastIndexAny(exception, ".$")+1:]
	message, _, _ = strings.Cut(message, "\n") // a stack trace follows
	var class error = syscall.EIO
	switch name {
	case "SafeModeException", "RetriableException", "StandbyException", "ObserverRetryOnActiveException",
		"NotReplicatedYetException", "RecoveryInProgressException", "AlreadyBeingCreatedException",
		"LeaseExpiredException", "NoNamenodesAvailableException", "ConnectException":
		class = backend.ErrUnavailable
	case "DSQuotaExceededException", "NSQuotaExceededException", "QuotaByStorageTypeExceededException", "QuotaExceededException":
		class = syscall.EDQUOT
	case "FileNotFoundException":
		class = fs.ErrNotExist
	case "AccessControlException", "AuthorizationException", "RangerAccessControlException":
		class = fs.ErrPermission
	case "SnapshotAccessControlException":
		class = syscall.EROFS
	case "ParentNotDirectoryException":
		class = syscall.ENOTDIR
	case "PathComponentTooLongException":
		class = syscall.ENAMETOOLONG
	case "MaxDirectoryItemsExceededException":
		class = syscall.ENOSPC
	case "InvalidPathException":
		class = syscall.EINVAL
	case "UnsupportedOperationException", "RpcNoSuchMethodException":
		class = errors.ErrUnsupported
	default:
		class = classifyMessage(message, class)
	}
	return refuse(class, "%s: %q", name, message)
}

// classifyMessage tells apart the failures that the NameNode reports as a plain IOException.
func classifyMessage(message string, otherwise error) error {
	switch has := func(text string) bool { return strings.Contains(message, text) }; {
	case has("could only be written to"), has("could only be replicated to"):
		return backend.ErrUnavailable
	case has("can't be moved") && has("encryption zone"):
		return syscall.EXDEV
	case has("directory is not empty"):
		return syscall.ENOTEMPTY
	}
	return otherwise
}

func missing(err error) bool { return errors.Is(err, fs.ErrNotExist) }

// noNameNode starts the library's error for a request that no active NameNode has received.
const noNameNode = "no available namenodes: "

func unsent(err error) bool { return strings.Contains(err.Error(), noNameNode) }

// exception returns the NameNode's message if err is that exception.
func exception(err error, name string) (message string, ok bool) {
	remote, ok := errors.AsType[remoteError](err)
	if !ok || !strings.HasSuffix(remote.Exception(), "."+name) {
		return "", false
	}
	return remote.Message(), true
}

// outcome classifies the failure of one request that changes what others see.
func outcome(err error) error {
	if _, answered := errors.AsType[remoteError](err); err == nil || answered || unsent(err) {
		return classify(err)
	}
	return unsure(err)
}

// unsure classifies a failure that follows a change, or may have.
func unsure(err error) error {
	if err = classify(err); errors.Is(err, backend.ErrUnavailable) {
		return fmt.Errorf("%w: %s", backend.ErrUnknownOutcome, err.Error())
	}
	return err
}
