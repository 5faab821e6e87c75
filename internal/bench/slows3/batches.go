package slows3

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"html"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

const pageSize = 1000

// A request for many keys takes longer: by this many latencies for a full page of them.
const (
	listingCost  = 3
	deletionCost = 20
)

func (s *Server) sleepFor(keys, cost int) {
	time.Sleep(s.link.Latency * time.Duration(keys*cost) / pageSize)
}

// An item is a line of a listing. A common prefix has no object.
type item struct {
	name string
	*object
}

// page returns the first n items that come after a name.
func (s *Server) page(prefix, delimiter, after string, n int) (items []item) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	keys := s.objects.Iter()
	for ok := keys.Seek(max(prefix, after+"\x00")); ok && len(items) < n && strings.HasPrefix(keys.Key(), prefix); {
		first, _, common := strings.Cut(keys.Key()[len(prefix):], delimiter)
		if !common || delimiter == "" {
			items, ok = append(items, item{keys.Key(), keys.Value()}), keys.Next()
			continue
		}
		name := prefix + first + delimiter
		if name != after {
			items = append(items, item{name: name})
		}
		ok = keys.Seek(name + "\xff")
	}
	return items
}

// list serves both versions of the call.
func (s *Server) list(w http.ResponseWriter, query url.Values) {
	limit, err := strconv.Atoi(query.Get("max-keys"))
	if err != nil || limit < 1 || limit > pageSize {
		limit = pageSize
	}
	var reply strings.Builder
	encode := html.EscapeString
	if query.Get("encoding-type") == "url" {
		encode = url.QueryEscape
		reply.WriteString("<EncodingType>url</EncodingType>")
	}
	token, _ := url.QueryUnescape(query.Get("continuation-token")) // a bad one starts again
	items := s.page(query.Get("prefix"), query.Get("delimiter"), cmp.Or(token, query.Get("start-after"), query.Get("marker")), limit+1)
	truncated := len(items) > limit
	if truncated {
		items = items[:limit]
		last := items[limit-1].name
		if query.Has("list-type") {
			fmt.Fprintf(&reply, "<NextContinuationToken>%s</NextContinuationToken>", url.QueryEscape(last))
		} else {
			fmt.Fprintf(&reply, "<NextMarker>%s</NextMarker>", encode(last))
		}
	}
	var prefixes strings.Builder
	for _, it := range items {
		if it.object == nil {
			fmt.Fprintf(&prefixes, "<CommonPrefixes><Prefix>%s</Prefix></CommonPrefixes>", encode(it.name))
			continue
		}
		fmt.Fprintf(&reply, "<Contents><Key>%s</Key><LastModified>%s</LastModified><ETag>%s</ETag><Size>%d</Size><StorageClass>STANDARD</StorageClass></Contents>",
			encode(it.name), it.modified.UTC().Truncate(time.Second).Format(timeFormat), it.etag, it.size)
	}
	s.sleepFor(len(items), listingCost)
	answer(w, "ListBucketResult", "<Name>%s</Name><Prefix>%s</Prefix><KeyCount>%d</KeyCount><MaxKeys>%d</MaxKeys><IsTruncated>%t</IsTruncated>%s%s",
		Bucket, encode(query.Get("prefix")), len(items), limit, truncated, &reply, &prefixes)
}

func (s *Server) deleteMany(w http.ResponseWriter, r *http.Request) *failure {
	var request struct {
		Quiet  bool
		Object []struct{ Key, ETag string }
	}
	if xml.NewDecoder(r.Body).Decode(&request) != nil || len(request.Object) > pageSize {
		return errInvalid
	}
	s.sleepFor(len(request.Object), deletionCost)
	var reply strings.Builder
	for _, doomed := range request.Object {
		if f := s.swap(doomed.Key, nil, doomed.ETag, ""); f != nil {
			fmt.Fprintf(&reply, "<Error><Key>%s</Key><Code>%s</Code></Error>", html.EscapeString(doomed.Key), f.code)
		} else if !request.Quiet {
			fmt.Fprintf(&reply, "<Deleted><Key>%s</Key></Deleted>", html.EscapeString(doomed.Key))
		}
	}
	answer(w, "DeleteResult", "%s", &reply)
	return nil
}
