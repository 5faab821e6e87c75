package s3

import (
	"encoding/xml"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/storetest"
	"github.com/mountfs/mountfs/internal/testcluster"
)

func keysOf(items []backend.Item) (keys []string) {
	for _, item := range items {
		keys = append(keys, item.Key)
	}
	return keys
}

// seed stores an object that holds its own key, whatever that key stands for.
func (r *rig) seed(key string) {
	r.Helper()
	_, err := r.store.put(r.Context(), write{key: r.store.prefix + key, cond: backend.Any()}, http.Header{}, storetest.Body([]byte(key)))
	r.ok(err)
}

func TestEveryListedKeyCanBeUsed(t *testing.T) {
	r := newDemoRig(t)
	keys := []string{"%mountfs%x", "/c", "d/../b", "d/./a", "d//a", "d/b", "nul\x00", "x", "x/y", strings.Repeat("z", 300)}
	for _, key := range keys {
		r.seed(key)
	}
	items, err := r.list(backend.Query{Deep: true, Limit: 3})
	if r.ok(err); !slices.Equal(keysOf(items), keys) {
		t.Fatalf("listed %q", keysOf(items))
	}
	for _, item := range items {
		if !fs.ValidPath(item.Path) || strings.Contains(item.Path, "\x00") {
			t.Errorf("key %q has path %q", item.Key, item.Path)
		}
		if text, err := r.read(r.must(r.copy(r.stat(item.Path), "copy", backend.Any()))); text != item.Key {
			t.Errorf("key %q reads as %q, %v", item.Key, text, err)
		}
		r.ok(r.store.Remove(t.Context(), item.Ref, item.Kind))
	}
	if left, _ := r.list(backend.Query{Deep: true}); len(left) != 1 {
		t.Errorf("left %q", keysOf(left))
	}
}

func TestMarkersAreDirectories(t *testing.T) {
	r := newDemoRig(t)
	for _, key := range []string{"t/", "t/p=1/", "t/p=1_$folder$"} {
		r.seed(key)
	}
	items, err := r.list(backend.Query{Dir: "t"})
	r.ok(err)
	var got []string
	for _, item := range items {
		got = append(got, fmt.Sprint(item.Path, " ", item.Kind == backend.Dir, " ", item.Keyed))
	}
	if want := []string{"t true true", "t/p=1 true false", "t/p=1 true true"}; !slices.Equal(got, want) {
		t.Errorf("listed %q, want %q", got, want)
	}
	for _, asFile := range []string{"t/p=1_$folder$", "t/" + backend.Name("")} {
		_, err = r.store.Stat(t.Context(), asFile, backend.File)
		r.fails("stat of a marker as a file", err, fs.ErrNotExist)
		r.costs(func() { r.ok(r.store.Remove(t.Context(), backend.Ref{Path: asFile}, backend.File)) })
	}
	r.ok(r.store.Remove(t.Context(), backend.Ref{Path: "t/p=1"}, backend.Dir))
	if left, _ := r.list(backend.Query{Deep: true}); !slices.Equal(keysOf(left), []string{"t/"}) {
		t.Errorf("left %q", keysOf(left))
	}
}

func TestControlCharactersAreRecovered(t *testing.T) {
	t.Run("encoded", func(t *testing.T) { listsControlCharacters(t, newRig(t)) })
	t.Run("garbled", func(t *testing.T) {
		r := newRig(t)
		r.intercept(func(w http.ResponseWriter, req *http.Request, _ testcluster.Request, server http.Handler) {
			if !req.URL.Query().Has("list-type") {
				server.ServeHTTP(w, req)
				return
			}
			reply := httptest.NewRecorder()
			server.ServeHTTP(reply, req)
			plain, _ := url.PathUnescape(strings.Replace(reply.Body.String(), "<EncodingType>url</EncodingType>", "", 1))
			fmt.Fprint(w, garble(plain))
		})
		listsControlCharacters(t, r)
	})
}

func listsControlCharacters(t *testing.T, r *rig) {
	keys := []string{"a\x01", "a\x02\x03", "a\x02\x03x", "a\x13", "ab", "a\uFFFD", "d\x05/f\x06", "d\x05/g", "e"}
	for _, key := range keys {
		r.seed(key)
	}
	for _, limit := range []int{0, 1, 3} {
		if items, err := r.list(backend.Query{Deep: true, Limit: limit}); !slices.Equal(keysOf(items), keys) {
			t.Errorf("with limit %d, listed %q, %v", limit, keysOf(items), err)
		}
	}
	if items, err := r.list(backend.Query{After: "b"}); !slices.Equal(keysOf(items), []string{"d\x05/", "e"}) {
		t.Errorf("listed %q, %v", keysOf(items), err)
	}
	if items, err := r.list(backend.Query{Dir: "d\x05"}); !slices.Equal(keysOf(items), []string{"f\x06", "g"}) {
		t.Errorf("listed %q, %v", keysOf(items), err)
	}
}

func TestPagingOfOtherServers(t *testing.T) {
	r := newRig(t)
	page := func(truncated bool, token string, keys ...string) string {
		text := fmt.Sprintf("<ListBucketResult><IsTruncated>%v</IsTruncated><NextContinuationToken>%s</NextContinuationToken>", truncated, token)
		for _, key := range keys {
			text += "<Contents><Key>" + key + "</Key></Contents>"
		}
		return text + "</ListBucketResult>"
	}
	for name, test := range map[string]struct {
		pages map[string]string // by token, or by the key to start after
		want  string
	}{
		"unsorted page": {map[string]string{"": page(false, "", "b", "a+")}, "[a+ b]"},
		"empty page":    {map[string]string{"": page(true, "1", "a"), "1": page(true, "2"), "2": page(false, "3", "b")}, "[a b]"},
		"no token":      {map[string]string{"": page(true, "", "a"), "a": page(false, "", "b")}, "[a b]"},
		"repeated key":  {map[string]string{"": page(true, "1", "a"), "1": page(false, "", "a", "b")}, "[a b]"},
		"no progress":   {map[string]string{"": page(true, "", "a"), "a": page(true, "", "a")}, "error"},
		"unsorted":      {map[string]string{"": page(true, "1", "b"), "1": page(false, "", "a")}, "error"},
	} {
		r.intercept(func(w http.ResponseWriter, _ *http.Request, info testcluster.Request, _ http.Handler) {
			fmt.Fprint(w, test.pages[info.Query.Get("continuation-token")+info.Query.Get("start-after")])
		})
		items, err := r.list(backend.Query{})
		if got := fmt.Sprint(keysOf(items)); got != test.want && (err == nil || test.want != "error") {
			t.Errorf("%s: listed %s, %v", name, got, err)
		}
	}
}

const samplePage = `<?xml version="1.0" encoding="UTF-8"?>
<ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/"><Name>b</Name><Prefix/><IsTruncated>true</IsTruncated>
<NextContinuationToken>a&amp;b</NextContinuationToken>
<Contents><Key>a+b%2B</Key><LastModified>2024-05-06T07:08:09.500Z</LastModified><ETag>&quot;e&#x74;ag&#34;</ETag><Size>12</Size>
<Owner><ID>1</ID></Owner><StorageClass>GLACIER</StorageClass></Contents>
<Contents><Key>r</Key><StorageClass>GLACIER</StorageClass><RestoreStatus><IsRestoreInProgress>false</IsRestoreInProgress></RestoreStatus></Contents>
<CommonPrefixes><Prefix>d/</Prefix></CommonPrefixes><EncodingType>url</EncodingType></ListBucketResult>`

func TestParsePage(t *testing.T) {
	p, err := parsePage([]byte(samplePage))
	want := []backend.Item{
		{
			Key: "a b+", Version: "etag", Size: 12, Modified: time.Date(2024, 5, 6, 7, 8, 9, 0, time.UTC),
			Class: "GLACIER", Tier: backend.Archived, Keyed: true,
		},
		{Key: "r", Class: "GLACIER", Tier: backend.Metered, Keyed: true},
		{Key: "d/"},
	}
	if err != nil || !slices.Equal(p.items, want) || !p.truncated || p.token != "a&b" {
		t.Errorf("got %+v, %v", p, err)
	}
	for n := range len(samplePage) {
		if _, err := parsePage([]byte(samplePage[:n])); err == nil {
			t.Fatalf("a page cut after %d bytes passes for a whole one", n)
		}
	}
}

// No input crashes the parser, and it reads back any key that encoding/xml writes.
func FuzzParsePage(f *testing.F) {
	f.Add(samplePage, "a<b>&\"c\"\r\n é")
	f.Add("<ListBucketResult/>", "+%")
	f.Fuzz(func(t *testing.T, document, key string) {
		_, _ = parsePage([]byte(document))
		if key == "" {
			return
		}
		for encoding, shown := range map[string]string{"url": url.QueryEscape(key), "": key} {
			type result struct {
				XMLName      xml.Name `xml:"ListBucketResult"`
				Key          string   `xml:"Contents>Key"`
				IsTruncated  bool
				EncodingType string
			}
			written, _ := xml.MarshalIndent(result{Key: shown, EncodingType: encoding}, "", " ")
			want := result{Key: key}
			if encoding == "" && xml.Unmarshal(written, &want) != nil {
				t.Fatalf("encoding/xml cannot read %s", written)
			}
			if p, err := parsePage(written); err != nil || p.items[0].Key != want.Key {
				t.Errorf("%s gives %+v, %v", written, p, err)
			}
		}
	})
}

// Each key has one path, which leads back to it.
func FuzzKeys(f *testing.F) {
	for _, key := range []string{"a/b", "/", "a//", "./..", "%mountfs%%2F", "a\x00", "_$folder$"} {
		f.Add(key)
	}
	s := &Store{prefix: "p/"}
	f.Fuzz(func(t *testing.T, key string) {
		path, kind := parseKey("", key)
		back, _ := s.objectKey(path, kind)
		if dir, old := strings.CutSuffix(key, folderSuffix); old {
			key = dir + "/"
		}
		if back != s.prefix+key {
			t.Errorf("key %q has path %q, whose key is %q", key, path, back)
		}
	})
}
