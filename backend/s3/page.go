package s3

import (
	"bytes"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"time"

	"github.com/mountfs/mountfs/backend"
)

// A page is one reply to ListObjectsV2.
type page struct {
	// items have whole keys and no paths, and come in the server's order. Keyed tells objects from common prefixes.
	items     []backend.Item
	truncated bool
	token     string
	encoded   bool // whether the keys came percent-encoded
}

func parsePage(document []byte) (page, error) {
	s := &scanner{rest: document}
	if root, _ := s.root(); string(root) != "ListBucketResult" {
		return page{}, errors.New("it is not a listing")
	}
	p := page{items: make([]backend.Item, 0, min(bytes.Count(document, []byte("</Key>")), maxPage))}
	var truncated, encoding string
	for name, ok := s.child(); ok; name, ok = s.child() {
		switch string(name) {
		case "Contents", "CommonPrefixes":
			p.items = append(p.items, backend.Item{})
			if err := parseItem(s, &p.items[len(p.items)-1]); err != nil {
				return page{}, err
			}
		case "IsTruncated":
			truncated = s.text()
		case "NextContinuationToken":
			p.token = s.text()
		case "EncodingType":
			encoding = s.text()
		default:
			s.skip()
		}
	}
	if s.err != nil {
		return page{}, s.err
	}
	var err error
	if p.truncated, err = strconv.ParseBool(truncated); err != nil {
		return page{}, errors.New("it does not say whether it is the last page")
	}
	if p.encoded = encoding == "url"; p.encoded { // a server that ignores the request for it says nothing, and sends keys as they are
		for i := range p.items {
			if p.items[i].Key, err = url.QueryUnescape(p.items[i].Key); err != nil {
				return page{}, err
			}
		}
	}
	return p, nil
}

func parseItem(s *scanner, item *backend.Item) error {
	var class string
	var restored bool
	var err error
	for name, ok := s.child(); ok && err == nil; name, ok = s.child() {
		switch string(name) {
		case "Key":
			item.Key, item.Keyed = s.text(), true
		case "Prefix":
			item.Key = s.text()
		case "ETag":
			item.Version = versionOf(s.text())
		case "Size":
			item.Size, err = strconv.ParseInt(string(s.raw()), 10, 64)
		case "LastModified":
			err = item.Modified.UnmarshalText(s.raw())
		case "StorageClass":
			if raw := s.raw(); string(raw) != "STANDARD" {
				class = string(raw)
			}
		case "RestoreStatus":
			restored = parseRestoreStatus(s)
		default:
			s.skip()
		}
	}
	switch {
	case s.err != nil:
		return s.err
	case err != nil || item.Key == "" || item.Size < 0:
		return fmt.Errorf("the entry for key %q makes no sense", item.Key)
	}
	item.Modified = item.Modified.Truncate(time.Second).UTC() // as a HEAD gives it
	item.Class, item.Tier = classOf(class, restored)
	return nil
}

func parseRestoreStatus(s *scanner) (restored bool) {
	for name, ok := s.child(); ok; name, ok = s.child() {
		if string(name) == "IsRestoreInProgress" {
			restored = s.text() == "false"
		} else {
			s.skip()
		}
	}
	return restored
}
