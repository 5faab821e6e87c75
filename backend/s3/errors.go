package s3

import (
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/mountfs/mountfs/backend"
)

var errMalformed = errors.New("malformed reply")

// interrupted returns the class of a request that got no verdict.
func interrupted(mayHaveChanged bool) error {
	if mayHaveChanged {
		return backend.ErrUnknownOutcome
	}
	return backend.ErrUnavailable
}

// malformed returns the error for a success that lacks what it must have. S3 can end a failed copy that way.
func malformed(r *request, why string) error {
	return fmt.Errorf("%w: %w: %s", interrupted(r.changes()), errMalformed, why)
}

// A refusal is an error that the server sent.
type refusal struct {
	Code, Message string
	Region        string // the bucket's, if the request was meant for another

	status  int
	classes []error
	signed  edition // of the credentials that were used
}

var expectedRegion = regexp.MustCompile(`expecting ['"]([\w-]+)['"]`)

func newRefusal(resp *http.Response, document []byte, changes bool) *refusal {
	r := &refusal{status: resp.StatusCode}
	_ = xml.Unmarshal(document, r) // HEAD and gateways send none; the status then decides
	if match := expectedRegion.FindStringSubmatch(r.Message); match != nil {
		r.Region = match[1]
	}
	r.Region = cmp.Or(resp.Header.Get("X-Amz-Bucket-Region"), r.Region)
	if resp.Request.Method == http.MethodHead && r.status == http.StatusNotFound {
		r.Code = "NotFound"
	}
	r.classify(changes)
	return r
}

// refusalIn returns the refusal in err, or an empty one.
func refusalIn(err error) *refusal {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r
	}
	return &refusal{}
}

func (r *refusal) Error() string { return fmt.Sprintf("%v (%s)", r.classes[0], r.detail()) }

func (r *refusal) Unwrap() []error { return r.classes }

// detail gives the server's words, except on credentials, where some servers quote them.
func (r *refusal) detail() string {
	code := cmp.Or(r.Code, fmt.Sprint(r.status, " ", http.StatusText(r.status)))
	if r.Message == "" || r.Message == r.Code || slices.Contains(r.classes, ErrBadCredentials) {
		return fmt.Sprintf("%.100q", code)
	}
	return fmt.Sprintf("%.400q", code+": "+r.Message)
}

// detail describes err without its class.
func detail(err error) string {
	if r := refusalIn(err); r.classes != nil {
		return r.detail()
	}
	return strings.TrimPrefix(err.Error(), backend.ErrUnavailable.Error()+": ")
}

// objectsTo reports whether the server may have refused a feature, which one of the words names, as unknown to it.
func (r *refusal) objectsTo(words ...string) bool {
	if r.status == http.StatusNotImplemented || r.Code == "NotImplemented" {
		return true
	}
	text := strings.ToLower(r.Code + " " + r.Message)
	return r.status == http.StatusBadRequest && !backend.Transient(r) &&
		slices.ContainsFunc(words, func(word string) bool { return strings.Contains(text, word) })
}

func (r *refusal) classify(changes bool) {
	switch {
	case r.Code == "AuthorizationHeaderMalformed" && r.Region != "", r.Code == "PermanentRedirect",
		r.Code == "IllegalLocationConstraintException", r.Code == "InvalidRegionName", r.status/100 == 3 && r.Region != "":
		r.classes = []error{ErrWrongRegion, fs.ErrPermission}
	case classesByCode[r.Code] != nil:
		r.classes = classesByCode[r.Code]
	case strings.HasPrefix(r.Code, "KMS.") && r.status/100 == 4:
		r.classes = []error{fs.ErrPermission}
	case r.status == http.StatusTooManyRequests, r.status == http.StatusServiceUnavailable && r.Code == "" && !changes:
		r.classes = []error{backend.ErrSlowDown}
	case classByStatus[r.status] != nil:
		r.classes = []error{classByStatus[r.status]}
	case r.status/100 == 3, r.status/100 == 4:
		r.classes = []error{syscall.EINVAL}
	default: // a server or a gateway that fails half way may have done the work
		r.classes = []error{interrupted(changes)}
	}
}

var classByStatus = map[int]error{
	http.StatusUnauthorized:                 fs.ErrPermission,
	http.StatusForbidden:                    fs.ErrPermission,
	http.StatusNotFound:                     backend.ErrUnavailable, // without S3's code for it, it is a gateway that has lost its route
	http.StatusMethodNotAllowed:             errors.ErrUnsupported,
	http.StatusRequestTimeout:               backend.ErrUnavailable,
	http.StatusConflict:                     backend.ErrUnavailable, // it lost a race, and the next attempt learns to whom
	http.StatusPreconditionFailed:           backend.ErrChanged,
	http.StatusRequestEntityTooLarge:        syscall.EFBIG,
	http.StatusRequestedRangeNotSatisfiable: backend.ErrChanged, // callers stay within the version that they name
	http.StatusNotImplemented:               errors.ErrUnsupported,
	http.StatusInsufficientStorage:          syscall.ENOSPC,
}

var classesByCode = func() map[string][]error {
	byCode := map[string][]error{}
	add := func(codes string, classes ...error) {
		for code := range strings.FieldsSeq(codes) {
			byCode[code] = classes
		}
	}
	add("SlowDown SlowDownRead SlowDownWrite Throttling ThrottlingException KMS.ThrottlingException RequestLimitExceeded "+
		"TooManyRequests", backend.ErrSlowDown)
	// A body that was damaged or cut on its way is worth sending again.
	add("RequestTimeout IncompleteBody BadDigest XAmzContentChecksumMismatch XAmzContentSHA256Mismatch "+
		"ConditionalRequestConflict OperationAborted XMinioServerNotInitialized", backend.ErrUnavailable)
	add("ExpiredToken InvalidToken TokenRefreshRequired InvalidAccessKeyId SignatureDoesNotMatch InvalidSecurity "+
		"InvalidTokenId XAdminUserNotFound", ErrBadCredentials, backend.ErrUnavailable)
	add("RequestTimeTooSkewed", ErrClockSkew, backend.ErrUnavailable)
	// Not fs.ErrNotExist: a missing bucket must not pass for a file that is gone, or for a delete that is done.
	add("NoSuchBucket InvalidBucketName", ErrNoBucket, syscall.ENODEV)
	add("NoSuchKey NotFound", fs.ErrNotExist)
	add("AccessDenied AllAccessDisabled AccountProblem", fs.ErrPermission)
	add("PreconditionFailed", backend.ErrChanged)
	add("NoSuchUpload InvalidPart", backend.ErrUploadGone)
	add("InvalidObjectState ObjectNotInActiveTierError", backend.ErrArchived)
	add("NotImplemented", errors.ErrUnsupported)
	add("QuotaExceeded XMinioAdminBucketQuotaExceeded", syscall.EDQUOT)
	add("XMinioStorageFull NoSpaceLeftOnDevice", syscall.ENOSPC)
	add("KeyTooLongError", syscall.ENAMETOOLONG)
	add("EntityTooLarge", syscall.EFBIG)
	add("MetadataTooLarge", syscall.E2BIG)
	// Servers that keep objects as files cannot hold both a and a/b.
	add("ExistingObjectIsDirectory XMinioObjectExistsAsDirectory", syscall.EISDIR)
	add("ObjectParentIsFile XMinioParentIsObject", syscall.ENOTDIR)
	add("DirectoryNotEmpty ErrDirectoryNotEmpty", syscall.ENOTEMPTY)
	return byCode
}()

// pinned returns the error of a call that named a version: for it, an object that is gone has changed.
func pinned(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w (it is gone)", backend.ErrChanged)
	}
	return err
}
