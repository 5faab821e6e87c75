package demo

import (
	"bytes"
	"crypto/md5"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
	"github.com/tidwall/btree"
)

// An object is never modified once it is stored.
type object struct {
	data     []byte
	hash     []byte
	header   map[string]string
	modified time.Time
}

func newObject(data []byte, header map[string]string) *object {
	hash := md5.Sum(data)
	return (&object{data: data, hash: hash[:]}).with(header)
}

// with returns o as a new object with that header. gofakes3 would keep and replay the request's signature and checksums.
func (o *object) with(header map[string]string) *object {
	now := time.Now()
	header = maps.Clone(header)
	maps.DeleteFunc(header, func(name, _ string) bool {
		return !strings.HasPrefix(name, "X-Amz-Meta-") && name != "Content-Type" && name != "Content-Encoding" && name != "Content-Disposition"
	})
	header["Last-Modified"] = now.UTC().Format(http.TimeFormat)
	return &object{data: o.data, hash: o.hash, header: header, modified: now}
}

func (o *object) etag() string { return gofakes3.FormatETag(o.hash) }

// A bucket is a gofakes3.Backend for one bucket. It leaves conditions, copies and batches to the handler.
type bucket struct {
	gofakes3.Backend // for the calls on buckets

	mu      sync.Mutex // guards the fields below
	objects btree.Map[string, *object]
	size    int64
}

func newBucket() *bucket {
	b := &bucket{Backend: s3mem.New()}
	_ = b.CreateBucket(bucketName) // it fails only for one that exists
	return b
}

func (b *bucket) find(key string) *object {
	b.mu.Lock()
	defer b.mu.Unlock()
	o, _ := b.objects.Get(key)
	return o
}

// store puts o at key. A nil o deletes.
func (b *bucket) store(key string, o *object) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if old, ok := b.objects.Delete(key); ok {
		b.size -= int64(len(old.data))
	}
	if o != nil {
		b.objects.Set(key, o)
		b.size += int64(len(o.data))
	}
}

func (b *bucket) used() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.size
}

func (b *bucket) PutObject(_, key string, header map[string]string, body io.Reader, size int64, _ *gofakes3.PutConditions) (gofakes3.PutObjectResult, error) {
	data, err := gofakes3.ReadAll(body, size)
	if err == nil {
		b.store(key, newObject(data, header))
	}
	return gofakes3.PutObjectResult{}, err
}

func (b *bucket) DeleteObject(_, key string) (gofakes3.ObjectDeleteResult, error) {
	b.store(key, nil)
	return gofakes3.ObjectDeleteResult{}, nil
}

func (b *bucket) HeadObject(name, key string) (*gofakes3.Object, error) {
	return b.GetObject(name, key, nil)
}

func (b *bucket) GetObject(_, key string, wanted *gofakes3.ObjectRangeRequest) (*gofakes3.Object, error) {
	o := b.find(key)
	if o == nil {
		return nil, gofakes3.KeyNotFound(key)
	}
	data, size := o.data, int64(len(o.data))
	span, err := wanted.Range(size)
	if err != nil {
		return nil, err
	}
	if span != nil {
		data = data[span.Start : span.Start+span.Length]
	}
	return &gofakes3.Object{
		Name: key, Metadata: o.header, Size: size, Hash: o.hash, Range: span, Contents: io.NopCloser(bytes.NewReader(data)),
	}, nil
}

func (b *bucket) ListBucket(_ string, p *gofakes3.Prefix, page gofakes3.ListBucketPage) (*gofakes3.ObjectList, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	list := gofakes3.NewObjectList()
	last, listed := page.Marker, int64(0)
	b.objects.Ascend(max(p.Prefix, page.Marker), func(key string, o *object) bool {
		rest, ok := strings.CutPrefix(key, p.Prefix)
		if !ok {
			return false
		}
		first, _, common := strings.Cut(rest, p.Delimiter)
		if common = common && p.Delimiter != ""; common {
			key = p.Prefix + first + p.Delimiter
		}
		switch {
		case key <= last:
			return true
		case page.MaxKeys > 0 && listed == page.MaxKeys:
			list.IsTruncated, list.NextMarker = true, last
			return false
		case common:
			list.AddPrefix(key)
		default:
			list.Add(&gofakes3.Content{Key: key, LastModified: gofakes3.NewContentTime(o.modified), ETag: o.etag(), Size: int64(len(o.data))})
		}
		last, listed = key, listed+1
		return true
	})
	return list, nil
}

// An encodingBucket lists keys percent-encoded.
type encodingBucket struct{ *bucket }

func (b encodingBucket) ListBucket(name string, p *gofakes3.Prefix, page gofakes3.ListBucketPage) (*gofakes3.ObjectList, error) {
	list, err := b.bucket.ListBucket(name, p, page)
	if err != nil {
		return nil, err
	}
	for _, object := range list.Contents {
		object.Key = url.QueryEscape(object.Key)
	}
	for i, common := range list.CommonPrefixes {
		list.CommonPrefixes[i].Prefix = url.QueryEscape(common.Prefix)
	}
	return list, nil
}
