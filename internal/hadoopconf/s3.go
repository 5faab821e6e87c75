package hadoopconf

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
)

// ErrCredentialStore means that a bucket's keys may be in a store that only Java can read.
var ErrCredentialStore = errors.New("JCEKS credential stores are not supported")

// S3 is what Hadoop's S3 connectors would use for one bucket. What is not configured is zero.
type S3 struct {
	AccessKey, SecretKey, SessionToken string

	Anonymous     bool
	RoleARN       string // a role to assume
	Endpoint      string // a URL; empty for AWS itself
	Region        string
	RequesterPays bool
	StorageClass  string // as S3 spells it
	Encryption    string // as S3 spells it: AES256, aws:kms or aws:kms:dsse
	KMSKey        string
}

// S3 returns the settings for a bucket: from fs.s3a.bucket.BUCKET.*, then fs.s3a.*, and for keys then fs.s3n.*
// and fs.s3.*. With ErrCredentialStore the settings are still whole, for a caller that has keys of its own.
func (c Conf) S3(bucket string) (S3, error) {
	own, shared := c.under("fs.s3a.bucket."+bucket+"."), c.under("fs.s3a.")
	all := c.under("fs.s3a.", "fs.s3a.bucket."+bucket+".")
	providers := all.List("aws.credentials.provider")
	s := S3{
		Anonymous:     len(providers) == 1 && strings.Contains(providers[0], ".Anonymous"),
		Endpoint:      endpointURL(all["endpoint"], all.Bool("connection.ssl.enabled", true)),
		Region:        all["endpoint.region"],
		RequesterPays: all.Bool("requester.pays.enabled", false),
		StorageClass:  strings.ToUpper(all["create.storage.class"]),
	}
	if strings.Contains(all["aws.credentials.provider"], "AssumedRoleCredentialProvider") {
		s.RoleARN = all["assumed.role.arn"]
	}
	if err := s.setEncryption(own, shared); err != nil {
		return S3{}, err
	}
	if s.Anonymous {
		return s, nil
	}
	if err := s.setKeys(c, all); err != nil {
		return S3{}, err
	}
	const stores = "security.credential.provider.path"
	if s.AccessKey == "" && cmp.Or(all[stores], c["hadoop."+stores]) != "" {
		return s, fmt.Errorf("%w (hadoop.%s or fs.s3a.%[2]s is set): give the keys in AWS_ACCESS_KEY_ID and "+
			"AWS_SECRET_ACCESS_KEY, or with --profile", ErrCredentialStore, stores)
	}
	return s, nil
}

// under returns the properties that start with a prefix, without it. A later prefix wins.
func (c Conf) under(prefixes ...string) Conf {
	found := Conf{}
	for _, prefix := range prefixes {
		for key, value := range c {
			if rest, ok := strings.CutPrefix(key, prefix); ok {
				found[rest] = value
			}
		}
	}
	return found
}

func (s *S3) setKeys(c, s3a Conf) error {
	for _, source := range []struct{ names, access, secret, session string }{
		{"fs.s3a.access.key and fs.s3a.secret.key", s3a["access.key"], s3a["secret.key"], s3a["session.token"]},
		{"fs.s3n.awsAccessKeyId and fs.s3n.awsSecretAccessKey", c["fs.s3n.awsAccessKeyId"], c["fs.s3n.awsSecretAccessKey"], ""},
		{"fs.s3.awsAccessKeyId and fs.s3.awsSecretAccessKey", c["fs.s3.awsAccessKeyId"], c["fs.s3.awsSecretAccessKey"], ""},
	} {
		switch {
		case variable.MatchString(source.access) || variable.MatchString(source.secret):
			return fmt.Errorf("%s use a ${variable} that is not set: set it, or remove them", source.names)
		case (source.access == "") != (source.secret == ""):
			return fmt.Errorf("only one of %s is set: set both, or neither (JCEKS stores are not read)", source.names)
		case source.access != "":
			s.AccessKey, s.SecretKey, s.SessionToken = source.access, source.secret, source.session
			return nil
		}
	}
	return nil
}

// setEncryption prefers a bucket's own setting, even under its older name, to the shared one.
func (s *S3) setEncryption(own, shared Conf) error {
	first := func(name, older string) string { return cmp.Or(own[name], own[older], shared[name], shared[older]) }
	switch algorithm := strings.ToUpper(first("encryption.algorithm", "server-side-encryption-algorithm")); algorithm {
	case "":
		return nil
	case "AES256":
		s.Encryption = algorithm
		return nil
	case "SSE-KMS":
		s.Encryption = "aws:kms"
	case "DSSE-KMS":
		s.Encryption = "aws:kms:dsse"
	case "CSE-KMS", "CSE-CUSTOM":
		return fmt.Errorf("fs.s3a.encryption.algorithm is %s: client-side encryption is not supported, "+
			"and mountfs would read ciphertext and write plaintext; use Hadoop's s3a:// client for this bucket", algorithm)
	case "SSE-C":
		return errors.New("fs.s3a.encryption.algorithm is SSE-C, which is not supported: use Hadoop's s3a:// client for this bucket")
	default:
		return errors.New("fs.s3a.encryption.algorithm is unknown: set it to AES256, SSE-KMS or DSSE-KMS")
	}
	s.KMSKey = first("encryption.key", "server-side-encryption.key")
	return nil
}

func endpointURL(endpoint string, tls bool) string {
	switch {
	case endpoint == "" || endpoint == "s3.amazonaws.com": // Hadoop's default, which stands for any region
		return ""
	case strings.Contains(endpoint, "://"):
		return endpoint
	case tls:
		return "https://" + endpoint
	}
	return "http://" + endpoint
}
