package stores

import (
	"cmp"
	"errors"
	"os"

	"github.com/mountfs/mountfs/backend/s3"
	"github.com/mountfs/mountfs/internal/hadoopconf"
)

// s3Config takes each setting from the first place that has it: the URL, the flags, the AWS_* variables, Hadoop's
// configuration. What is left empty, the AWS SDK looks up in its files and in the instance's metadata.
func (s Spec) s3Config(conf hadoopconf.Conf) (s3.Config, error) {
	hadoop, err := conf.S3(s.URL.Host)
	ownKeys := s.URL.HasKeys() || s.Anonymous || s.Profile != "" || firstSet("AWS_ACCESS_KEY_ID", "AWS_PROFILE") != ""
	if err != nil && (!ownKeys || !errors.Is(err, hadoopconf.ErrCredentialStore)) {
		return s3.Config{}, err
	}
	c := s3.Config{
		Bucket: s.URL.Host, Prefix: s.URL.Path,
		AccessKey: s.URL.accessKey, SecretKey: s.URL.secretKey, Anonymous: s.Anonymous && !s.URL.HasKeys(), Profile: s.Profile,
		Endpoint:      cmp.Or(s.Endpoint, firstSet("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"), hadoop.Endpoint),
		Region:        s.Region,
		RequesterPays: s.RequesterPays || hadoop.RequesterPays,
		StorageClass:  cmp.Or(s.StorageClass, hadoop.StorageClass),
		SSE:           s.SSE, SSEKMSKey: s.SSEKMSKey,
	}
	// The variables' region is only where the search for the bucket starts, so it is left to the SDK.
	if c.Region == "" && firstSet("AWS_REGION", "AWS_DEFAULT_REGION") == "" {
		c.Region = hadoop.Region
	}
	if c.SSE == "" && c.SSEKMSKey == "" {
		c.SSE, c.SSEKMSKey = hadoop.Encryption, hadoop.KMSKey
	}
	if !ownKeys {
		c.AccessKey, c.SecretKey, c.SessionToken = hadoop.AccessKey, hadoop.SecretKey, hadoop.SessionToken
		c.Anonymous, c.RoleARN = hadoop.Anonymous, hadoop.RoleARN
	}
	return c, nil
}

// firstSet returns the value of the first of these variables that has one.
func firstSet(names ...string) string {
	for _, name := range names {
		if value := os.Getenv(name); value != "" {
			return value
		}
	}
	return ""
}
