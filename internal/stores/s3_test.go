package stores

import (
	"errors"
	"maps"
	"testing"

	"github.com/mountfs/mountfs/backend/s3"
	"github.com/mountfs/mountfs/internal/hadoopconf"
)

func TestOrderOfPrecedence(t *testing.T) {
	hadoop := hadoopconf.Conf{
		"fs.s3a.access.key": "hadoop-key", "fs.s3a.secret.key": "hadoop-secret", "fs.s3a.endpoint": "hadoop",
		"fs.s3a.endpoint.region": "eu-west-1", "fs.s3a.encryption.algorithm": "SSE-KMS", "fs.s3a.encryption.key": "hadoop-kms",
	}
	fromHadoop := s3.Config{
		Bucket: "b", Endpoint: "https://hadoop", Region: "eu-west-1", SSE: "aws:kms", SSEKMSKey: "hadoop-kms",
		AccessKey: "hadoop-key", SecretKey: "hadoop-secret",
	}
	for name, c := range map[string]struct {
		url    string
		spec   Spec
		env    map[string]string
		change func(*s3.Config)
	}{
		"Hadoop alone": {change: func(*s3.Config) {}},
		"variables": {
			env: map[string]string{"AWS_ACCESS_KEY_ID": "k", "AWS_ENDPOINT_URL": "http://env", "AWS_REGION": "us-west-2"},
			change: func(c *s3.Config) {
				c.AccessKey, c.SecretKey, c.Endpoint, c.Region = "", "", "http://env", ""
			},
		},
		"flags": {
			spec: Spec{Profile: "p", Endpoint: "http://flag", Region: "ap-south-1", SSE: "AES256"},
			env:  map[string]string{"AWS_ENDPOINT_URL": "http://env"},
			change: func(c *s3.Config) {
				*c = s3.Config{Bucket: "b", Profile: "p", Endpoint: "http://flag", Region: "ap-south-1", SSE: "AES256"}
			},
		},
		"the URL": {
			url: "url-key:url%2Fsecret@", spec: Spec{Anonymous: true}, env: map[string]string{"AWS_ACCESS_KEY_ID": "k"},
			change: func(c *s3.Config) { c.AccessKey, c.SecretKey = "url-key", "url/secret" },
		},
	} {
		t.Run(name, func(t *testing.T) {
			setAWS(t, c.env)
			c.spec.URL, _ = Parse("s3a://" + c.url + "b")
			want := fromHadoop
			c.change(&want)
			if got, err := c.spec.s3Config(hadoop); err != nil || got != want {
				t.Errorf("got  %+v, %v\nwant %+v", got, err, want)
			}
		})
	}
}

func TestWhatHadoopAsksForIsNeverIgnored(t *testing.T) {
	setAWS(t, nil)
	conf := hadoopconf.Conf{"hadoop.security.credential.provider.path": "jceks://file/keys"}
	spec := Spec{URL: URL{Scheme: "s3", Host: "b"}}
	if _, err := spec.s3Config(conf); !errors.Is(err, hadoopconf.ErrCredentialStore) {
		t.Errorf("a credential store and no other keys: %v", err)
	}
	spec.Profile = "mine"
	if _, err := spec.s3Config(conf); err != nil {
		t.Errorf("a credential store and a profile: %v", err)
	}
	maps.Copy(conf, hadoopconf.Conf{"fs.s3a.encryption.algorithm": "CSE-KMS"})
	if _, err := spec.s3Config(conf); err == nil {
		t.Error("client-side encryption was accepted")
	}
}

func setAWS(t *testing.T, env map[string]string) {
	for _, name := range []string{
		"AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_REGION", "AWS_DEFAULT_REGION",
	} {
		t.Setenv(name, env[name])
	}
}
