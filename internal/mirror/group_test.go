package mirror

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/klauspost/compress/zstd"

	"github.com/mountfs/mountfs/backend"
)

func gzipped(text string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return b.String()
}

// text returns what an output holds, decompressed as its name says.
func (r *rig) text(path string) string {
	r.Helper()
	var in io.Reader = strings.NewReader(r.data(path))
	var err error
	if strings.HasSuffix(path, ".gz") {
		in, err = gzip.NewReader(in)
	} else if strings.HasSuffix(path, ".zst") {
		in, err = zstd.NewReader(in, zstd.WithDecoderConcurrency(1))
	}
	var text []byte
	if err == nil {
		text, err = io.ReadAll(in)
	}
	if err != nil {
		r.Fatalf("%q: %v", path, err)
	}
	return string(text)
}

func TestGroupsAreCutAndNeverDuplicated(t *testing.T) {
	for _, cached := range []bool{true, false} {
		eachPair(t, func(r *rig) {
			if !cached {
				r.Cache = ""
			}
			for i := range 5 {
				r.write(r.src, fmt.Sprint("logs/mon/", i), fmt.Sprint("mon", i, "\n"))
			}
			r.fill(r.src, "logs/tue/0", "logs/tue/_SUCCESS", "README")
			r.fill(r.dst, "out/logs/mon-00009.gz")
			r.GroupBy, r.TargetSize, r.Codec = regexp.MustCompile(`(logs/\w+)/`), 10, Gzip
			r.run(6)
			others := []string{"README", "logs/", "logs/tue/", "logs/tue/_SUCCESS", "logs/tue-00000.gz", "logs/mon-00009.gz"}
			r.holds(append(others, "logs/mon-00000.gz", "logs/mon-00001.gz", "logs/mon-00002.gz")...)
			if got := r.text("logs/mon-00001.gz"); got != "mon2\nmon3\n" {
				r.Errorf("the second output holds %q", got)
			}
			for _, r.Checksum = range []bool{true, false} {
				r.run(0)
				r.changedNothing()
			}

			r.write(r.src, "logs/mon/4", "MON4\n")
			r.run(1)
			if err := r.src.Remove(r.Context(), backend.Ref{Path: "logs/mon/2"}, backend.File); err != nil {
				r.Fatal(err)
			}
			r.run(1)
			r.holds(append(others, "logs/mon-00000.gz", "logs/mon-00001.gz")...)
			if got := r.text("logs/mon-00001.gz"); got != "mon3\nMON4\n" {
				r.Errorf("the second output holds %q", got)
			}
		})
	}
}

func TestCodecs(t *testing.T) {
	large := strings.Repeat("b", smallInput+1)
	for codec, output := range map[Codec]string{Plain: "x.log", Gzip: "x.log.gz", Zstd: "x.log.zst", "": "x.log.gz"} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, false, false)
			r.write(r.src, "1/x.log.gz", gzipped("a"))
			r.write(r.src, "3/x.log.gz", "")
			if codec == "" {
				r.write(r.src, "2/x.log.gz", gzipped(large))
			} else {
				r.write(r.src, "2/x.log", large)
			}
			r.GroupBy, r.Codec = regexp.MustCompile(`/(.*)`), codec
			r.run(1)
			r.holds(output)
			if got := r.text(output); got != "a"+large || len(r.events[len(r.events)-1].Sources) != 3 {
				t.Errorf("%q holds %.20q", output, got)
			}
		})
	}
}

func TestACodecAloneRecompressesEachFile(t *testing.T) {
	eachPair(t, func(r *rig) {
		r.write(r.src, "d/a.gz", gzipped("a"))
		r.fill(r.src, "d/b", "d/damaged.gz")
		r.Codec = Zstd
		if c, err := r.try(); err != nil || c.Failed != 1 || r.text("d/a.zst") != "a" || r.text("d/b.zst") != "d/b" {
			r.Errorf("%+v, %v", c, err)
		}
		r.holds("d/", "d/a.zst", "d/b.zst")
	})
}

func TestShardsShareTheGroups(t *testing.T) {
	eachPair(t, func(r *rig) {
		for i := range 30 {
			r.fill(r.src, fmt.Sprint(i%10, "/", i))
		}
		r.fill(r.dst, "out/old")
		r.GroupBy, r.Delete = regexp.MustCompile(`(.)/`), true
		var copied int64
		for i := range uint64(3) {
			r.Shard = Shard{i, 3}
			copied += r.run(-1).Copied
		}
		r.holds(strings.Fields("0 1 2 3 4 5 6 7 8 9")...)
		if copied != 10 || r.data("3") != "3/133/233/3" {
			r.Errorf("%d copies; %q", copied, r.data("3"))
		}
	})
}

func TestBadGroupsChangeNothing(t *testing.T) {
	for pattern, want := range map[string]string{
		`a`:          "needs a group",
		`(x?)`:       "capture a file name",
		`^d/a(\.\.)`: "capture a file name",
		`(d)/`:       "not compressed alike",
		`^d/(a)\.\.`: "two outputs",
		`^(d)/a`:     "both a file and a directory",
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, false, false)
			r.fill(r.src, "a", "d/a..", "d/b.gz")
			r.GroupBy = regexp.MustCompile(pattern)
			if _, err := r.try(); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want %q", pattern, err, want)
			}
			r.changedNothing()
		})
	}
}
