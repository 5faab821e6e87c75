package hadoopconf

import (
	"errors"
	"strings"
	"testing"
)

func TestS3(t *testing.T) {
	for name, test := range map[string]struct {
		conf Conf
		want S3
	}{
		"nothing": {nil, S3{}},
		"a bucket's own settings win": {
			Conf{
				"fs.s3a.access.key": "shared", "fs.s3a.secret.key": "shared", "fs.s3a.endpoint": "host:9000",
				"fs.s3a.bucket.my.lake.access.key": "key", "fs.s3a.bucket.my.lake.secret.key": "secret",
				"fs.s3a.bucket.my.lake.connection.ssl.enabled": "FALSE", "fs.s3a.bucket.my.endpoint.region": "another",
				"fs.s3n.awsAccessKeyId": "old", "fs.s3n.awsSecretAccessKey": "old",
			},
			S3{AccessKey: "key", SecretKey: "secret", Endpoint: "http://host:9000"},
		},
		"s3n before s3": {
			Conf{"fs.s3n.awsAccessKeyId": "n", "fs.s3n.awsSecretAccessKey": "n", "fs.s3.awsAccessKeyId": "o", "fs.s3.awsSecretAccessKey": "o"},
			S3{AccessKey: "n", SecretKey: "n"},
		},
		"s3":               {Conf{"fs.s3.awsAccessKeyId": "o", "fs.s3.awsSecretAccessKey": "p"}, S3{AccessKey: "o", SecretKey: "p"}},
		"default endpoint": {Conf{"fs.s3a.endpoint": "s3.amazonaws.com", "fs.s3a.endpoint.region": "eu-west-1"}, S3{Region: "eu-west-1"}},
		"anonymous":        {Conf{"fs.s3a.aws.credentials.provider": "org.apache.hadoop.fs.s3a.AnonymousAWSCredentialsProvider"}, S3{Anonymous: true}},
		"a role": {
			Conf{"fs.s3a.aws.credentials.provider": "org.apache.hadoop.fs.s3a.auth.AssumedRoleCredentialProvider", "fs.s3a.assumed.role.arn": "arn"},
			S3{RoleARN: "arn"},
		},
		"a bucket's encryption under its older name": {
			Conf{
				"fs.s3a.encryption.algorithm": "AES256", "fs.s3a.encryption.key": "key",
				"fs.s3a.bucket.my.lake.server-side-encryption-algorithm": "SSE-KMS",
			},
			S3{Encryption: "aws:kms", KMSKey: "key"},
		},
	} {
		if got, err := test.conf.S3("my.lake"); err != nil || got != test.want {
			t.Errorf("%s: got %+v, %v; want %+v", name, got, err, test.want)
		}
	}
}

func TestS3Refusals(t *testing.T) {
	for want, conf := range map[string]Conf{
		"CSE-KMS":     {"fs.s3a.bucket.b.encryption.algorithm": "CSE-KMS"},
		"SSE-C":       {"fs.s3a.encryption.algorithm": "SSE-C", "fs.s3a.encryption.key": "hunter2"},
		"is unknown":  {"fs.s3a.encryption.algorithm": "hunter2"},
		"only one of": {"fs.s3a.secret.key": "hunter2"},
		"is not set":  {"fs.s3a.access.key": "${env.NONE}", "fs.s3a.secret.key": "hunter2"},
		"JCEKS":       {"hadoop.security.credential.provider.path": "jceks://file/keys"},
	} {
		_, err := conf.S3("b")
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") ||
			errors.Is(err, ErrCredentialStore) != (want == "JCEKS") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
