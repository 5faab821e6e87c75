package s3

import (
	"cmp"
	"context"
	"errors"
	"mime"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/mountfs/mountfs/backend"
)

const (
	headerClass  = "X-Amz-Storage-Class"
	headerSSE    = "X-Amz-Server-Side-Encryption"
	headerKMSKey = headerSSE + "-Aws-Kms-Key-Id"
	directory    = "application/x-directory"
)

// contentHeaders are what a writer can set on an object beside its user metadata, class, encryption and tags.
var contentHeaders = []string{
	"Cache-Control", "Content-Disposition", "Content-Encoding", "Content-Language", "Content-Type", "Expires",
	"X-Amz-Website-Redirect-Location",
}

// freshHeader returns the header of an object that takes nothing from another.
func (s *Store) freshHeader(contentType string) http.Header {
	h := http.Header{"Content-Type": {contentType}}
	s.place(h, backend.Origin{}, nil)
	return h
}

// typeOf returns the content type for a file's name. Its character set is not ours to guess.
func typeOf(name string) string {
	contentType, _, _ := strings.Cut(mime.TypeByExtension(path.Ext(name)), ";")
	return cmp.Or(contentType, "application/octet-stream")
}

// place sets in h the storage class and the encryption of an object that is made from src, whose header is model if
// known. Within a bucket it keeps the source's. Another bucket's KMS key may not be usable here.
func (s *Store) place(h http.Header, src backend.Origin, model http.Header) {
	set := func(name, value string) {
		if value != "" {
			h.Set(name, value)
		}
	}
	class := cmp.Or(model.Get(headerClass), src.Class)
	if bucket, _, _ := strings.Cut(src.Path, "/"); bucket != s.config.Bucket {
		class, model = cmp.Or(s.config.StorageClass, class), nil
	}
	set(headerClass, class)
	if sse := model.Get(headerSSE); strings.HasPrefix(sse, "aws:kms") || s.config.SSE == "" {
		for _, name := range []string{headerSSE, headerKMSKey, headerSSE + "-Bucket-Key-Enabled"} {
			set(name, model.Get(name))
		}
	} else {
		set(headerSSE, s.config.SSE)
		set(headerKMSKey, s.config.SSEKMSKey)
	}
}

// headerLike returns the header of an object that has all the properties of src, whose header is model, but its tags.
func (s *Store) headerLike(src backend.Origin, model http.Header) http.Header {
	h := http.Header{}
	for name, values := range model {
		if strings.HasPrefix(name, metaPrefix) || slices.Contains(contentHeaders, name) {
			h[name] = values
		}
	}
	s.place(h, src, model)
	return h
}

// headerFor returns the header of a new object with the bytes that the caller sends, and that of t.Like if it is
// still there. If it is not, nothing carries over: where that matters, a condition on the write fails.
func (s *Store) headerFor(ctx context.Context, t backend.Target) (h, model http.Header, err error) {
	if t.Like != nil && t.Like.Site == s.client.site {
		if model, err = s.headOrigin(ctx, *t.Like); err != nil && !errors.Is(err, backend.ErrChanged) {
			return nil, nil, err
		}
	}
	if model == nil {
		h = s.freshHeader(typeOf(t.Path))
		setAttrs(h, t.Kind, t.Attrs, t.Token)
		return h, nil, nil
	}
	h = s.headerLike(*t.Like, model)
	h.Del(metaPrefix + "Md5chksum") // rclone would hold the new bytes against it
	if t.Attrs == nil {
		t.Kind, t.Attrs, _ = parseAttrs(model, backend.File)
	}
	setAttrs(h, t.Kind, t.Attrs, t.Token)
	if count := model.Get("X-Amz-Tagging-Count"); count != "" && count != "0" {
		tags, err := s.tags(ctx, *t.Like)
		if err != nil {
			return nil, nil, err
		}
		h.Set("X-Amz-Tagging", tags)
	}
	return h, model, nil
}

// tags returns those of src, as a header has them.
func (s *Store) tags(ctx context.Context, src backend.Origin) (string, error) {
	type tagging struct {
		Tags []struct{ Key, Value string } `xml:"TagSet>Tag"`
	}
	var result tagging
	err := s.atOrigin(ctx, src, func(at *endpoint, key string) (err error) {
		result, _, err = call[tagging](ctx, s.client, &request{method: http.MethodGet, at: at, key: key, query: url.Values{"tagging": {""}}})
		return err
	})
	tags := url.Values{}
	for _, tag := range result.Tags {
		tags.Set(tag.Key, tag.Value)
	}
	return encodeQuery(tags), pinned(err)
}

// headOrigin returns the header of src, or ErrChanged.
func (s *Store) headOrigin(ctx context.Context, src backend.Origin) (h http.Header, err error) {
	err = s.atOrigin(ctx, src, func(at *endpoint, key string) (err error) {
		if at == nil {
			h, err = s.head(ctx, key)
		} else {
			h, _, err = s.client.fetch(ctx, &request{method: http.MethodHead, at: at, key: key})
		}
		return err
	})
	switch {
	case err != nil:
		return nil, pinned(err)
	case src.Version != "" && versionOf(h.Get("Etag")) != src.Version:
		return nil, backend.ErrChanged
	}
	return h, nil
}

// atOrigin calls ask with the endpoint and the key of src, and once more if its bucket turns out to be in another region.
func (s *Store) atOrigin(ctx context.Context, src backend.Origin, ask func(at *endpoint, key string) error) error {
	bucket, key, _ := strings.Cut(src.Path, "/")
	if bucket == s.config.Bucket {
		return ask(nil, key)
	}
	region := s.Region()
	if known, ok := s.client.regions.Load(bucket); ok {
		region = known.(string)
	}
	for second := false; ; second = true {
		at, err := resolve(ctx, s.client.rules, bucket, region)
		if err == nil {
			err = ask(at, key)
		}
		moved := refusalIn(err).Region
		if second || moved == "" || moved == region {
			return err
		}
		region = moved
		s.client.regions.Store(bucket, region)
	}
}
