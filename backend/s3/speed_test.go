package s3

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/credentials"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/storetest"
)

// cannedServer answers as cheaply as it can, with data for any object and with 1,000 keys for any listing.
func cannedServer(b *testing.B, data []byte) string {
	var listing strings.Builder
	for i := range maxPage {
		fmt.Fprintf(&listing, "<Contents><Key>logs/part-%08d.parquet</Key><LastModified>2024-05-06T07:08:09.000Z</LastModified>"+
			"<ETag>&quot;%032x&quot;</ETag><Size>123456</Size><StorageClass>STANDARD</StorageClass></Contents>", i, i)
	}
	page := []byte("<ListBucketResult><EncodingType>url</EncodingType><IsTruncated>false</IsTruncated>" + listing.String() + "</ListBucketResult>")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Etag", `"v"`)
		if body := data; r.Method != http.MethodPut {
			if r.URL.Query().Has("list-type") {
				body = page
			}
			w.Header().Set("Content-Length", strconv.Itoa(len(body)))
			_, _ = w.Write(body)
		}
	}))
	b.Cleanup(server.Close)
	return server.URL
}

// BenchmarkRequests sets the cost of each common request, the server's share included, beside that of the SDK's client.
func BenchmarkRequests(b *testing.B) {
	ctx, data := b.Context(), storetest.Random(1, 16<<10)
	c := Config{Bucket: "bucket", Endpoint: cannedServer(b, data), AccessKey: "key", SecretKey: "secret"}
	s, key := open(b, c), "logs/f"
	sdk := awss3.New(awss3.Options{
		BaseEndpoint: &c.Endpoint, UsePathStyle: true, Region: defaultRegion, DisableLogOutputChecksumValidationSkipped: true,
		Credentials: credentials.NewStaticCredentialsProvider(c.AccessKey, c.SecretKey, ""),
	})
	drain := func(body io.ReadCloser, err error) error {
		if err == nil {
			defer body.Close()
			_, err = io.Copy(io.Discard, body)
		}
		return err
	}
	run := func(name string, call func() error) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := call(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	run("Put", func() error {
		_, err := s.Put(ctx, backend.Target{Path: key, If: backend.Any()}, storetest.Body(data))
		return err
	})
	run("PutSDK", func() error {
		_, err := sdk.PutObject(ctx, &awss3.PutObjectInput{Bucket: &c.Bucket, Key: &key, Body: bytes.NewReader(data)})
		return err
	})
	run("Head", func() error { _, err := s.Stat(ctx, key, backend.File); return err })
	run("HeadSDK", func() error {
		_, err := sdk.HeadObject(ctx, &awss3.HeadObjectInput{Bucket: &c.Bucket, Key: &key})
		return err
	})
	run("Get", func() error { return drain(s.Read(ctx, backend.Ref{Path: key, Version: "v"}, 0, int64(len(data)))) })
	run("List", func() (err error) {
		for _, err = range s.List(ctx, backend.Query{Dir: "logs"}) {
			break
		}
		return err
	})
	run("ListSDK", func() error {
		_, err := sdk.ListObjectsV2(ctx, &awss3.ListObjectsV2Input{Bucket: &c.Bucket})
		return err
	})
}
