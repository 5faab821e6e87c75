// Package stores turns what a user typed (URLs and store flags) and the host's configuration into open stores.
//
// Keys that a URL carries stay in unexported fields: printing, logging or saving a [URL] leaves them out.
package stores

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/mountfs/mountfs/internal/term"
)

// Kind is a kind of store.
type Kind uint8

// The kinds of store.
const (
	S3 Kind = iota
	S3Block
	HDFS
	Local
)

// URL names a tree in a store. Its path is taken as typed, as the AWS and Hadoop tools take it: % ? and # are plain text.
type URL struct {
	Scheme string
	Host   string // the bucket, or the NameNode or nameservice; may be empty for HDFS
	Path   string // on S3 the prefix, with no slash at either end; elsewhere absolute

	accessKey, secretKey string
}

var (
	schemes    = []string{"s3", "s3a", "s3n", "s3block", "hdfs", "file"}
	bucketName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)
	hdfsHost   = regexp.MustCompile(`^(([A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?)?$`)
	// withKeys matches what has a colon in its authority: the start, the first word, and what follows the colon.
	withKeys = regexp.MustCompile(`(?s)^([^:]*:/+)([^/:\[]*):(.*)$`)
	port     = regexp.MustCompile(`^[0-9]{1,5}(/|$)`)
)

// Redact returns a command-line argument without the KEY:SECRET@ of the URLs in it, however malformed they are.
func Redact(arg string) string {
	urls := SplitSource(arg)
	for i, text := range urls {
		parts := withKeys.FindStringSubmatch(text)
		if parts == nil {
			continue
		}
		start, rest := parts[1], parts[3]
		authority, _, _ := strings.Cut(rest, "/")
		at := strings.LastIndexByte(authority, '@')
		if at < 0 { // a secret with a bare slash, or with no bucket after it; or only a port
			at = strings.LastIndexByte(rest, '@')
			if port.MatchString(rest) && (at < 0 || !strings.Contains(strings.ToLower(start), "s3")) {
				continue
			}
		}
		if urls[i] = start + "..."; at >= 0 {
			urls[i] = start + rest[at+1:]
		}
	}
	return strings.Join(urls, ",")
}

// Parse reads a store's URL.
func Parse(text string) (URL, error) {
	u, err := parse(text)
	if err != nil {
		return URL{}, fmt.Errorf("bad URL %q: %w", Redact(text), err)
	}
	return u, nil
}

func parse(text string) (URL, error) {
	scheme, rest, found := strings.Cut(text, "://")
	if !found {
		return URL{}, errors.New("write s3://BUCKET/PREFIX, hdfs://HOST:PORT/PATH or file:///PATH")
	}
	u := URL{Scheme: strings.ToLower(scheme)}
	switch {
	case u.Scheme == "http" || u.Scheme == "https":
		return URL{}, errors.New("write s3://BUCKET/PREFIX, and name the server with --endpoint")
	case !slices.Contains(schemes, u.Scheme):
		return URL{}, fmt.Errorf("the scheme must be one of %s%s", strings.Join(schemes, ", "), term.Suggest(scheme, schemes))
	}
	u.Host, u.Path, _ = strings.Cut(rest, "/")
	switch u.Kind() {
	case HDFS:
		if !hdfsHost.MatchString(u.Host) {
			return URL{}, errors.New("write hdfs://HOST:PORT/PATH, hdfs://NAMESERVICE/PATH or hdfs:///PATH; --hdfs-user names the user")
		}
	case Local:
		if u.Host != "" || rest == "" {
			return URL{}, errors.New("write file:///PATH, with three slashes")
		}
	default:
		return u.withBucket()
	}
	u.Path = path.Clean("/" + u.Path)
	return u, nil
}

// withBucket takes the keys out of Host, and checks what remains.
func (u URL) withBucket() (URL, error) {
	if keys, bucket, found := strings.CutLast(u.Host, "@"); found {
		key, secret, _ := strings.Cut(keys, ":")
		var keyErr, secretErr error
		u.accessKey, keyErr = url.PathUnescape(key)
		u.secretKey, secretErr = url.PathUnescape(secret)
		if keyErr != nil || secretErr != nil || key == "" || secret == "" {
			return URL{}, errors.New("write keys as KEY:SECRET@BUCKET, with %2F for a slash and %25 for a percent sign")
		}
		u.Host = bucket
	}
	u.Path = strings.TrimRight(u.Path, "/")
	switch {
	case strings.Contains(u.Host, ":") && strings.Contains(u.Path, "@"):
		return URL{}, errors.New("write each slash in the secret key as %2F")
	case strings.Contains(u.Host, ":"):
		return URL{}, errors.New("a bucket has no port: name the server with --endpoint")
	case !bucketName.MatchString(u.Host):
		return URL{}, fmt.Errorf("write %s://BUCKET/PREFIX; a bucket's name has only letters, digits, dots and dashes", u.Scheme)
	case strings.HasPrefix(u.Path, "/"):
		return URL{}, errors.New("put one slash after the bucket, not two")
	}
	return u, nil
}

// Kind returns the kind of store that u names.
func (u URL) Kind() Kind {
	switch u.Scheme {
	case "hdfs":
		return HDFS
	case "file":
		return Local
	case "s3block":
		return S3Block
	default:
		return S3
	}
}

// HasKeys reports whether u was typed with KEY:SECRET@.
func (u URL) HasKeys() bool { return u.secretKey != "" }

// String returns u without its keys.
func (u URL) String() string {
	if u.Path == "" || u.Path[0] == '/' {
		return u.Scheme + "://" + u.Host + u.Path
	}
	return u.Scheme + "://" + u.Host + "/" + u.Path
}

// MarshalText implements encoding.TextMarshaler. The keys are left out.
func (u URL) MarshalText() ([]byte, error) { return []byte(u.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (u *URL) UnmarshalText(text []byte) (err error) {
	*u, err = Parse(string(text))
	return err
}
