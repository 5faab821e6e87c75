package s3

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"strings"
	"time"

	"github.com/mountfs/mountfs/backend"
)

// The causes for which Open fails. Denied access is fs.ErrPermission. Only ErrUnreachable is backend.Transient.
var (
	ErrNoCredentials  = errors.New("no credentials")
	ErrBadCredentials = errors.New("the server rejects the credentials")
	ErrWrongRegion    = errors.New("wrong region")
	ErrNoBucket       = errors.New("no such bucket")
	ErrClockSkew      = errors.New("this host's clock is wrong")
	ErrUntrusted      = errors.New("the server's certificate is not trusted")
	ErrUnreachable    = fmt.Errorf("%w", backend.ErrUnavailable)
)

const (
	openTimeout = 9 * time.Second
	// Open comes before the layer that retries, and one passing fault should not fail a mount.
	openAttempts = 5
	openPause    = 100 * time.Millisecond
)

// Open returns the store that c names, once it has listed its prefix. It asks for nothing outside the prefix.
// Within ten seconds it succeeds, or fails with an error that gives the cause and the remedy.
func Open(ctx context.Context, c Config) (*Store, error) {
	s := &Store{}
	if c.Prefix != "" {
		s.prefix = c.Prefix + "/"
	}
	var err error
	if s.config, err = c.checked(); err == nil {
		s.client, err = newClient(ctx, s.config)
	}
	if err != nil {
		return nil, s.failed("open", "", err)
	}
	if err := s.reach(ctx); err != nil {
		s.client.transport.CloseIdleConnections()
		return nil, s.failed("open", "", err)
	}
	s.refusesCRC.Store(s.client.vendor == google)
	if s.client.vendor == amazon {
		for _, g := range []*guard{&s.puts, &s.copies, &s.commits, &s.deletes, &s.batchDeletes} {
			g.create, g.replace = honoured, honoured
		}
	}
	return s, nil
}

// reach lists one key, and follows the server to the bucket's region.
func (s *Store) reach(parent context.Context) error {
	ctx, cancel := context.WithTimeout(parent, openTimeout)
	defer cancel()
	for attempt := 1; ; attempt++ {
		try, cancelTry := context.WithTimeout(ctx, openTimeout*2/3)
		first, err := s.firstKey(try, s.prefix)
		s.first = first
		cancelTry()
		if err == nil || parent.Err() != nil {
			return err
		}
		cause := s.diagnose(err)
		region := refusalIn(err).Region
		switch {
		case attempt == openAttempts || ctx.Err() != nil:
			return cause
		case errors.Is(cause, ErrWrongRegion) && s.config.Region == "" && region != "":
			if s.client.home, err = resolve(ctx, s.client.rules, s.config.Bucket, region); err != nil {
				return err
			}
		case errors.Is(cause, ErrUnreachable):
			select {
			case <-time.After(time.Duration(attempt) * openPause):
			case <-ctx.Done():
			}
		default:
			return cause
		}
	}
}

// InBlockFormat reports whether the store's root seems to be a directory of Hadoop's old block file system, whose
// keys are absolute paths and block_NUMBER. It asks nothing if Open found a plain key there.
func (s *Store) InBlockFormat(ctx context.Context) bool {
	if s.first != "" && !strings.HasPrefix(s.first, "/") {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	for _, prefix := range []string{"/" + s.prefix, "block_"} {
		if key, _ := s.firstKey(ctx, prefix); key == "" { // a failure only costs the advice
			return false
		}
	}
	return true
}

// diagnose turns the failure of the first request into its cause and remedy.
func (s *Store) diagnose(err error) error {
	server := s.client.home.url.Scheme + "://" + s.client.home.url.Host
	reply := refusalIn(err)
	var missing *missingCredentials
	var certificate *tls.CertificateVerificationError
	var notTLS tls.RecordHeaderError
	switch {
	case errors.As(err, &missing):
		return fmt.Errorf("%w: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, give --profile (after `aws sso login` if it "+
			"uses that), attach an instance role, or for a public bucket give --anonymous (%s)", ErrNoCredentials, missing.why)
	case errors.As(err, &certificate):
		return fmt.Errorf("%w: set AWS_CA_BUNDLE to a file with the authority that signed it (%s: %w)", ErrUntrusted, server, certificate.Err)
	case errors.As(err, &notTLS):
		return fmt.Errorf("%s does not speak TLS: start the endpoint with http://", server)
	case errors.Is(err, ErrWrongRegion) && reply.Region != "":
		return fmt.Errorf("%w: the bucket is in %q, not %q: correct --region or leave it out", ErrWrongRegion, reply.Region, s.Region())
	case errors.Is(err, ErrWrongRegion):
		return fmt.Errorf("%w: the bucket is not in %q: name its region with --region", ErrWrongRegion, s.Region())
	case errors.Is(err, ErrClockSkew):
		return fmt.Errorf("%w: it differs from the server's by %v: synchronise it, as with `timedatectl set-ntp true`",
			ErrClockSkew, s.Caps("").ClockSkew.Abs().Round(time.Second))
	case errors.Is(err, ErrBadCredentials):
		return fmt.Errorf("%w from %s (%s): correct or renew the access key and its secret", ErrBadCredentials, s.CredentialSource(), reply.Code)
	case errors.Is(err, ErrNoBucket):
		return fmt.Errorf("%w at %s: check its name and --endpoint, or create it", ErrNoBucket, server)
	case errors.Is(err, fs.ErrPermission) && s.config.Anonymous:
		return fmt.Errorf("%w: the bucket does not let everyone list it: leave out --anonymous", fs.ErrPermission)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w to credentials from %s: allow them s3:ListBucket on the prefix, or if the bucket charges "+
			"its readers give --requester-pays", fs.ErrPermission, s.CredentialSource())
	case errors.Is(err, context.DeadlineExceeded):
		err = errors.New("no answer")
	case errors.Is(err, errMalformed), reply.status == http.StatusNotFound, reply.status != 0 && !backend.Transient(err):
		return fmt.Errorf("%s does not answer as S3 does: check --endpoint, its scheme and its port (%s)", server, detail(err))
	}
	return fmt.Errorf("%w: cannot reach %s: check --endpoint, the network and HTTPS_PROXY (%s)", ErrUnreachable, server, detail(err))
}
