package s3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go/logging"
)

// Config names a bucket and says how to reach it. What is left empty comes from the AWS environment and files.
type Config struct {
	Bucket string
	Prefix string // the store's root, with no slash at either end

	Endpoint   string // the URL of a server other than AWS, or of a VPC endpoint; addressed in path style
	Region     string // if set it must be the bucket's; if not, the bucket is asked
	Accelerate bool   // use S3 Transfer Acceleration

	// The first of these that is set supplies the credentials: Anonymous, AccessKey, Profile, the SDK's chain.
	Anonymous                          bool
	AccessKey, SecretKey, SessionToken string
	Profile                            string
	RoleARN                            string // a role to assume with those credentials

	RequesterPays bool
	StorageClass  string // of new objects
	SSE           string // for new objects: AES256, aws:kms or aws:kms:dsse
	SSEKMSKey     string // implies aws:kms

	// Stall is how long a request may make no progress before it is given up. The default is 30 seconds.
	Stall time.Duration
}

const (
	defaultRegion  = "us-east-1"
	defaultStall   = 30 * time.Second
	accelerateHost = "s3-accelerate.amazonaws.com"
	// credentialTimeout bounds a request for credentials, which the SDK shares between callers and never cancels.
	credentialTimeout = 15 * time.Second
)

// checked returns c with its defaults filled in.
func (c Config) checked() (Config, error) {
	if c.SSEKMSKey != "" {
		c.SSE = cmp.Or(c.SSE, "aws:kms")
	}
	c.Stall = cmp.Or(c.Stall, defaultStall)
	if strings.TrimSuffix(c.Endpoint, "/") == "https://"+accelerateHost {
		c.Endpoint, c.Accelerate = "", true
	}
	switch {
	case c.Bucket == "" || strings.Contains(c.Bucket, "/"):
		return c, errors.New("name a bucket, as in s3://BUCKET/PREFIX")
	case strings.HasSuffix(c.Bucket, "--x-s3"):
		return c, errors.New("directory buckets (S3 Express) are not supported, as they list keys in no order: use a general purpose bucket")
	case !legal(c.Prefix + "/"):
		return c, errors.New("the prefix must be UTF-8 and shorter than 1,024 bytes")
	case (c.AccessKey == "") != (c.SecretKey == ""):
		return c, errors.New("give both an access key and a secret key, or neither")
	case c.SSEKMSKey != "" && !strings.HasPrefix(c.SSE, "aws:kms"):
		return c, fmt.Errorf("a KMS key cannot be used with %q encryption: use aws:kms", c.SSE)
	}
	return c, nil
}

// load reads the AWS environment and files as they are now. It sends no request.
func (c Config) load(ctx context.Context) (aws.Config, error) {
	options := []func(*config.LoadOptions) error{
		config.WithRegion(c.Region),
		config.WithDefaultRegion(defaultRegion),
		config.WithSharedConfigProfile(c.Profile),
		config.WithLogger(logging.Nop{}),
		config.WithHTTPClient(awshttp.NewBuildableClient().WithTimeout(credentialTimeout)),
		// Keys must not expire between being fetched and reaching the server.
		config.WithCredentialsCacheOptions(func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = 20 * time.Second }),
	}
	switch {
	case c.Anonymous:
		options = append(options, config.WithCredentialsProvider(aws.AnonymousCredentials{}))
	case c.AccessKey != "":
		options = append(options,
			config.WithCredentialsProvider(credentials.NewStaticCredentialsProvider(c.AccessKey, c.SecretKey, c.SessionToken)))
	}
	loaded, err := config.LoadDefaultConfig(ctx, options...)
	if err != nil {
		return loaded, fmt.Errorf("read the AWS configuration (the AWS_* variables, ~/.aws/config and ~/.aws/credentials): %w", err)
	}
	if c.RoleARN != "" && !c.Anonymous {
		loaded.Credentials = aws.NewCredentialsCache(stscreds.NewAssumeRoleProvider(sts.NewFromConfig(loaded), c.RoleARN))
	}
	return loaded, nil
}

// A vendor is a service whose ways are known without asking.
type vendor uint8

const (
	otherVendor vendor = iota
	amazon
	cloudflare
	google
)

func vendorOf(host string) vendor {
	for domain, v := range map[string]vendor{
		"r2.cloudflarestorage.com": cloudflare,
		"storage.googleapis.com":   google,
	} {
		if strings.HasSuffix("."+host, "."+domain) {
			return v
		}
	}
	// An EC2 host or a load balancer is under these domains too, and may run any server.
	underAWS := strings.HasSuffix(strings.TrimSuffix(host, ".cn"), ".amazonaws.com")
	if underAWS && (strings.Contains("."+host, ".s3.") || strings.Contains("."+host, ".s3-")) && !strings.Contains(host, ".elb.") {
		return amazon
	}
	return otherVendor
}

// An endpoint is where the requests for one bucket go.
type endpoint struct {
	url    url.URL // its path has no slash at the end
	region string
}

// endpointRules returns the SDK's rules for addressing a bucket, with all but the bucket and the region filled in.
func (c Config) endpointRules(loaded aws.Config) (awss3.EndpointParameters, error) {
	options := awss3.NewFromConfig(loaded).Options()
	rules := awss3.EndpointParameters{
		Accelerate:   &c.Accelerate,
		UseFIPS:      new(options.EndpointOptions.UseFIPSEndpoint == aws.FIPSEndpointStateEnabled),
		UseDualStack: new(options.EndpointOptions.UseDualStackEndpoint == aws.DualStackEndpointStateEnabled),
	}
	custom := strings.TrimRight(cmp.Or(c.Endpoint, aws.ToString(options.BaseEndpoint)), "/")
	if custom == "" {
		return rules, nil
	}
	if u, err := url.Parse(custom); err != nil || u.Host == "" || u.User != nil || u.Scheme != "http" && u.Scheme != "https" {
		return rules, errors.New("write the endpoint as https://HOST[:PORT] or http://HOST[:PORT]")
	}
	rules.Endpoint, rules.ForcePathStyle = &custom, new(true)
	return rules, nil
}

func resolve(ctx context.Context, rules awss3.EndpointParameters, bucket, region string) (*endpoint, error) {
	rules.Bucket, rules.Region = &bucket, &region
	resolved, err := awss3.NewDefaultEndpointResolverV2().ResolveEndpoint(ctx, rules)
	if err != nil {
		return nil, fmt.Errorf("check the endpoint and the region: %w", err)
	}
	resolved.URI.Path = strings.TrimSuffix(resolved.URI.Path, "/")
	return &endpoint{url: resolved.URI, region: region}, nil
}
