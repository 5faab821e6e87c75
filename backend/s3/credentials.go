package s3

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/credentials/endpointcreds"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/credentials/ssocreds"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"

	"github.com/mountfs/mountfs/backend"
)

// reloadInterval keeps keys that stay bad from flooding their source.
const reloadInterval = time.Second

// An edition tells one set of credentials from the next without holding a secret.
type edition int

// A keyring supplies credentials. Once the server has rejected them it goes through the whole chain again: the
// SDK's cache trusts keys until they expire, and never reads a credentials file twice.
type keyring struct {
	config Config

	mu       sync.Mutex // guards the fields below
	provider aws.CredentialsProvider
	last     aws.Credentials
	edition  edition // of last
	stale    bool
	reloaded time.Time
}

func (k *keyring) get(ctx context.Context) (aws.Credentials, edition, error) {
	k.mu.Lock()
	if k.stale && time.Since(k.reloaded) >= reloadInterval {
		k.reloaded = time.Now()
		// A file that is being rewritten may not parse. The old keys then fail again, which leads back here.
		if loaded, err := k.config.load(ctx); err == nil {
			k.provider, k.stale = loaded.Credentials, false
		}
	}
	provider := k.provider
	k.mu.Unlock()

	keys, err := provider.Retrieve(ctx)

	k.mu.Lock()
	defer k.mu.Unlock()
	if err != nil {
		k.stale = k.stale || ctx.Err() == nil
		return keys, 0, missing(err)
	}
	if keys.AccessKeyID != k.last.AccessKeyID || keys.SecretAccessKey != k.last.SecretAccessKey || keys.SessionToken != k.last.SessionToken {
		k.last = keys
		k.edition++
	}
	return keys, k.edition, nil
}

// missingCredentials is the failure to get any. It is transient: a role's service or a login can come back.
type missingCredentials struct{ why string }

func missing(err error) error {
	why := err.Error()
	if strings.Contains(why, "process output") { // the SDK quotes the output, keys and all
		why = "the output of credential_process is not valid"
	}
	return &missingCredentials{why}
}

func (m *missingCredentials) Error() string { return ErrNoCredentials.Error() + ": " + m.why }
func (m *missingCredentials) Unwrap() []error {
	return []error{ErrNoCredentials, backend.ErrUnavailable}
}

// reject notes that the server has refused an edition.
func (k *keyring) reject(e edition) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.stale = k.stale || e == k.edition
}

// replaced reports whether other credentials have taken the place of an edition.
func (k *keyring) replaced(e edition) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return e != k.edition
}

func (k *keyring) source() string {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.config.Anonymous {
		return "nowhere (anonymous access)"
	}
	if file, ok := strings.CutPrefix(k.last.Source, "SharedConfigCredentials: "); ok {
		return "the file " + file
	}
	words, ok := map[string]string{
		config.CredentialsSourceName:      "the environment (AWS_ACCESS_KEY_ID)",
		credentials.StaticCredentialsName: "the URL or Hadoop's configuration",
		ec2rolecreds.ProviderName:         "the EC2 instance role",
		endpointcreds.ProviderName:        "the container's role",
		processcreds.ProviderName:         "the profile's credential_process",
		ssocreds.ProviderName:             "single sign-on",
		stscreds.ProviderName:             "an assumed role",
		stscreds.WebIdentityProviderName:  "a web identity token",
	}[k.last.Source]
	if !ok {
		return k.last.Source
	}
	return words
}
