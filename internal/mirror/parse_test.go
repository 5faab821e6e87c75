package mirror

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/mountfs/mountfs/backend"
)

func TestListsAsPeopleSaveThem(t *testing.T) {
	for _, text := range []string{
		"a b\nd/é\n",
		"\ufeffa b\r\n\r\nd/é",
		"  ./a b \t\rd//é/\r",
		"\xff\xfea\x00 \x00b\x00\r\x00\n\x00d\x00/\x00\xe9\x00",
		"s3://bucket/in/d/é\n/a b\na b\nd/é/beneath\n",
	} {
		if got, err := ReadList(strings.NewReader(text), "s3://bucket/in"); err != nil || !slices.Equal(got, []string{"a b", "d/é"}) {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
	for _, line := range []string{"../x", "a/../../x", "s3://bucket/inside", "a\x00b"} {
		if _, err := ReadList(strings.NewReader("ok\r\n"+line), "s3://bucket/in"); err == nil || !strings.HasPrefix(err.Error(), "line 2") {
			t.Errorf("%q: got %v", line, err)
		}
	}
}

func TestShardsAreTheSameInEveryRelease(t *testing.T) {
	var owners string
	for _, path := range []string{"a", "b", "c", "d/e", "part-00000"} {
		for i := range 3 {
			var s Shard
			if err := s.Set(fmt.Sprint(i+1, "/3")); err != nil {
				t.Fatal(err)
			}
			if s.owns(path) {
				owners += fmt.Sprint(i + 1)
			}
		}
	}
	if owners != "23212" {
		t.Errorf("the paths belong to shards %s", owners)
	}
	for _, bad := range []string{"", "1", "4/3", "-1/3", "0/0", "1/3/5"} {
		if new(Shard).Set(bad) == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}

func FuzzReadList(f *testing.F) {
	f.Add("\ufeffa\r\n./b/\n/root/c\na/d")
	f.Fuzz(func(t *testing.T, text string) {
		names, _ := ReadList(strings.NewReader(text), "/root")
		for i, name := range names {
			if strings.Contains("/"+name+"/", "/../") || strings.HasPrefix(name, "/") || i > 0 && backend.Within(name, names[i-1]) {
				t.Errorf("got %q", names)
			}
		}
	})
}

// Whatever is chosen must lie in directories that are listed.
func FuzzPattern(f *testing.F) {
	f.Add("a/**/*.gz", "a/b/c.gz")
	f.Add("{a/b,c}/d", "a/b/d")
	f.Add("[a/]*/c", "ab/c")
	f.Fuzz(func(t *testing.T, text, path string) {
		filter, err := newFilter([]string{text}, nil)
		if err != nil || slices.Contains(strings.Split(path, "/"), "") || filter.judge(path, backend.File) != chosen {
			return
		}
		for dir := backend.Parent(path); dir != ""; dir = backend.Parent(dir) {
			if filter.judge(dir, backend.Dir) == excluded {
				t.Errorf("%q takes %q but not %q", text, path, dir)
			}
		}
	})
}

func FuzzMemo(f *testing.F) {
	f.Add(encodeMemo([]record{{1, 2, 3, 4, 5}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		if records := decodeMemo(data); records != nil && !bytes.Equal(encodeMemo(records), data) {
			t.Errorf("%q was taken for %v", data, records)
		}
	})
}

func FuzzUploadLog(f *testing.F) {
	f.Add("a \"b\"\n\xff", "handle", `"torn`)
	f.Fuzz(func(t *testing.T, path, handle, tail string) {
		ids := parseUploads(uploadsHeader + fmt.Sprintf("%q %q\n", path, handle) + tail)
		if len(ids) == 0 || ids[0] != (backend.UploadID{Path: path, Handle: handle}) {
			t.Errorf("got %q", ids)
		}
	})
}
