package testcluster

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
)

// Bucket is a new bucket on the test server. Its methods go straight to the server through the SDK's own client,
// as another user's tool would, and fail the test on an error.
type Bucket struct {
	Name     string
	URL      string // s3://NAME
	Endpoint string
	Region   string
	// The keys are those of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, which child processes inherit.
	AccessKey, SecretKey string
	Client               *s3.Client

	t testing.TB
}

// NewBucket makes a bucket on the server at MOUNTFS_TEST_S3, and removes it when the test ends.
func NewBucket(t testing.TB) *Bucket {
	t.Helper()
	b := &Bucket{
		Name:      "test-" + strings.ToLower(rand.Text()[:12]),
		Endpoint:  os.Getenv("MOUNTFS_TEST_S3"),
		Region:    cmp.Or(os.Getenv("AWS_REGION"), "us-east-1"),
		AccessKey: os.Getenv("AWS_ACCESS_KEY_ID"),
		SecretKey: os.Getenv("AWS_SECRET_ACCESS_KEY"),
	}
	if b.Endpoint == "" || b.AccessKey == "" {
		t.Fatal("MOUNTFS_TEST_S3 or AWS_ACCESS_KEY_ID is not set: run the tests with scripts/test")
	}
	b.Connect(t)
	_, err := b.Client.CreateBucket(context.Background(), &s3.CreateBucketInput{Bucket: &b.Name})
	b.check(err)
	t.Cleanup(b.remove)
	return b
}

// Connect makes b usable, given the name, endpoint, region and keys of a bucket that exists.
func (b *Bucket) Connect(t testing.TB) {
	b.t, b.URL = t, "s3://"+b.Name
	b.Client = s3.New(s3.Options{
		BaseEndpoint: &b.Endpoint, UsePathStyle: true, Region: b.Region,
		Credentials:                credentials.NewStaticCredentialsProvider(b.AccessKey, b.SecretKey, ""),
		RequestChecksumCalculation: aws.RequestChecksumCalculationWhenRequired,
		ResponseChecksumValidation: aws.ResponseChecksumValidationWhenRequired,
	})
}

func (b *Bucket) check(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatalf("%s: %v", b.URL, err)
	}
}

// Put stores an object with no metadata.
func (b *Bucket) Put(key string, data []byte) {
	b.t.Helper()
	_, err := b.Client.PutObject(context.Background(), &s3.PutObjectInput{Bucket: &b.Name, Key: &key, Body: bytes.NewReader(data)})
	b.check(err)
}

// Get returns the bytes of an object.
func (b *Bucket) Get(key string) []byte {
	b.t.Helper()
	out, err := b.Client.GetObject(context.Background(), &s3.GetObjectInput{Bucket: &b.Name, Key: &key})
	b.check(err)
	defer out.Body.Close()
	data, err := io.ReadAll(out.Body)
	b.check(err)
	return data
}

// Head describes an object, or returns nil if there is none.
func (b *Bucket) Head(key string) *s3.HeadObjectOutput {
	b.t.Helper()
	out, err := b.Client.HeadObject(context.Background(), &s3.HeadObjectInput{Bucket: &b.Name, Key: &key})
	if _, absent := errors.AsType[*types.NotFound](err); absent {
		return nil
	}
	b.check(err)
	return out
}

// Delete removes an object.
func (b *Bucket) Delete(key string) {
	b.t.Helper()
	_, err := b.Client.DeleteObject(context.Background(), &s3.DeleteObjectInput{Bucket: &b.Name, Key: &key})
	b.check(err)
}

// Keys returns all keys that start with prefix, directory markers included, in order.
func (b *Bucket) Keys(prefix string) []string {
	b.t.Helper()
	var keys []string
	pages := s3.NewListObjectsV2Paginator(b.Client, &s3.ListObjectsV2Input{Bucket: &b.Name, Prefix: &prefix, EncodingType: types.EncodingTypeUrl})
	for pages.HasMorePages() {
		page, err := pages.NextPage(context.Background())
		b.check(err)
		for _, object := range page.Contents {
			key := *object.Key
			if page.EncodingType == types.EncodingTypeUrl {
				key, err = url.QueryUnescape(key)
				b.check(err)
			}
			keys = append(keys, key)
		}
	}
	return keys
}

// Uploads returns the keys of the unfinished multipart uploads.
func (b *Bucket) Uploads() []string {
	b.t.Helper()
	out, err := b.Client.ListMultipartUploads(context.Background(), &s3.ListMultipartUploadsInput{Bucket: &b.Name})
	b.check(err)
	var keys []string
	for _, upload := range out.Uploads {
		keys = append(keys, *upload.Key)
	}
	return keys
}

// remove frees the server's disk. What it cannot remove goes with the server.
func (b *Bucket) remove() {
	ctx := context.Background()
	pages := s3.NewListObjectsV2Paginator(b.Client, &s3.ListObjectsV2Input{Bucket: &b.Name})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			break
		}
		var doomed types.Delete
		for _, v := range slices.Backward(page.Contents) {
			doomed.Objects = append(doomed.Objects, types.ObjectIdentifier{Key: v.Key})
		}
		_, _ = b.Client.DeleteObjects(ctx, &s3.DeleteObjectsInput{Bucket: &b.Name, Delete: &doomed})
	}
	_, _ = b.Client.DeleteBucket(ctx, &s3.DeleteBucketInput{Bucket: &b.Name})
}
