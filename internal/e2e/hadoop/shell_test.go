package hadoop

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mountfs/mountfs/internal/testcluster"
)

func sample(t *testing.T) tree {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	fmt.Fprintln(w, "unpacked")
	ok(t, w.Close())
	return tree{
		"a.txt": "alpha\n", "b.txt": "beta\n", "c.gz": packed.String(), "empty": "", "größe=1/d.txt": "delta\n",
		"sub/large": strings.Repeat("0123456789", 30_000), "sub/deep/e.txt": "epsilon\n",
	}
}

// session is what a user types, with $R for the place under test, $IN for a sample and $OUT for an empty folder.
const session = `-mkdir -p $R/x/y $R/vacant
-put $IN $R/t
-put $IN/a.txt $R/x/y/
-put $IN/b.txt $R/x/y/a.txt
-put -f $IN/b.txt $R/x/y/a.txt
-cat $R/x/y/a.txt $R/t/*.txt
-cat $R/missing
-text $R/t/c.gz
-cp $R/t/sub $R/copy
-mv $R/t/b.txt $R/x/moved.txt
-mv $R/copy $R/x/
-touchz $R/x/zero
-chmod -R 750 $R/x
-chmod 600 $R/t/a.txt
-ls -R $R/x $R/t
-ls $R/{t,x}/[am]*.txt
-du $R/t/*.txt $R/t/sub/large
-count $R/t/sub/deep
-get $R/t $OUT/got
-getmerge $R/t/*.txt $R/x/*.txt $OUT/merged
-rmdir $R/x
-rm -r -skipTrash $R/t/sub $R/x/y
-rm -skipTrash $R/t/*.gz
-ls -R $R`

// Owners, times, replication and the sizes of directories differ between HDFS and any local disk.
var listed = regexp.MustCompile(`^(?:(d\S{9}).*|(-\S{9}) .* (\d+ )\S+ \S+) (\S+)$`)

// transcript runs the session at root, and returns what each command printed, and the files that it fetched.
func transcript(t *testing.T, root, in string) (printed, fetched tree) {
	t.Helper()
	printed, out := tree{}, t.TempDir()
	for line := range strings.SplitSeq(session, "\n") {
		output, succeeded := try(t, "fs %s", strings.NewReplacer("$R", root, "$IN", in, "$OUT", out).Replace(line))
		lines := strings.Split(strings.ReplaceAll(output, root, "$R"), "\n")
		for i := range lines {
			lines[i] = strings.Join(strings.Fields(listed.ReplaceAllString(lines[i], "$1$2 $3$4")), " ")
		}
		if strings.HasPrefix(line, "-ls") {
			slices.Sort(lines)
		}
		printed[line] = fmt.Sprintln(succeeded, strings.Join(lines, "\n"))
	}
	return printed, inDir(t, out)
}

func TestTheShellDoesWhatItDoesOnHDFS(t *testing.T) {
	in, reference := sample(t).writeTo(t, t.TempDir()), testcluster.NewHDFSDir(t)
	printed, fetched := transcript(t, reference.URL, in)
	stored := inHDFS(t, reference)
	if stored["x/moved.txt"] != "beta\n" || fetched["merged"] != "alpha\nbeta\n" {
		t.Fatalf("the session went wrong on HDFS itself: %q", printed)
	}
	compare := func(t *testing.T, m *testcluster.Mounted) {
		gotPrinted, gotFetched := transcript(t, "file://"+m.Dir, in)
		for line, want := range printed {
			if gotPrinted[line] != want {
				t.Errorf("hadoop fs %s printed\n%s\nand on HDFS\n%s", line, gotPrinted[line], want)
			}
		}
		fetched.check(t, "the local folder", gotFetched)
		m.Flush()
	}
	t.Run("S3", func(t *testing.T) {
		b := testcluster.NewBucket(t)
		compare(t, testcluster.Mount(t, b.URL))
		stored.check(t, "the bucket", inBucket(b, ""))
		checkNoLitter(t, b)
	})
	t.Run("HDFS", func(t *testing.T) {
		d := testcluster.NewHDFSDir(t)
		compare(t, testcluster.Mount(t, d.URL))
		stored.check(t, "HDFS", inHDFS(t, d))
	})
}

func TestTheShellCopiesAndMovesBetweenAnyTwoStores(t *testing.T) {
	b, d, local := testcluster.NewBucket(t), testcluster.NewHDFSDir(t), t.TempDir()
	m := testcluster.Mount(t, "s3="+b.URL, "hdfs="+d.URL)
	places := map[string]string{"s3": m.Dir + "/s3", "hdfs": m.Dir + "/hdfs", "local": local}
	want := map[string]tree{"s3": {}, "hdfs": {}, "local": {}}
	for from, source := range places {
		for to, target := range places {
			if from == to {
				continue
			}
			tree{"away/sub/f": from}.writeTo(t, source)
			m.Flush()
			hadoop(t, "fs -cp -p file://%s/away file://%s/copied-%s", source, target, from)
			hadoop(t, "fs -mv file://%s/away file://%s/moved-%s", source, target, from)
			want[to]["copied-"+from+"/sub/f"], want[to]["moved-"+from+"/sub/f"] = from, from
		}
	}
	m.Flush()
	want["s3"].check(t, "the bucket", inBucket(b, ""))
	want["hdfs"].check(t, "HDFS", inHDFS(t, d))
	onDisk := inDir(t, local)
	for name := range onDisk {
		if strings.HasSuffix(name, ".crc") {
			delete(onDisk, name)
		}
	}
	want["local"].check(t, "the local folder", onDisk)
}

func TestPutStoresEachFileOnceUnderItsOwnName(t *testing.T) {
	b, files := testcluster.NewBucket(t), sample(t).under("t")
	h, in := newHost(t, b), files.writeTo(t, t.TempDir())+"/t"
	for _, flags := range []string{"-put", "-put -f", "-put -f -p"} {
		h.proxy.Forget()
		hadoop(t, "fs %s %s %s/", flags, in, h.url)
		h.Flush()
		if got := written(h.proxy); !slices.Equal(got, files.names()) {
			t.Errorf("%s wrote %q", flags, got)
		}
		files.check(t, "the bucket", inBucket(b, ""))
	}
}

func TestAFileThatAnotherToolRewroteGivesNoChecksumException(t *testing.T) {
	b, local := testcluster.NewBucket(t), t.TempDir()
	h := newHost(t, b, "--ttl", "0")
	hadoop(t, "create %s/here first", h.url)
	hadoop(t, "create %s/there first", h.url)
	h.Sh("printf other >$M/here")
	b.Put("there", []byte("other"))

	// A side file from a local disk is stored, since Hadoop did not write it here.
	hadoop(t, "create file://%s/copied first", local)
	h.Sh("cp -r " + local + "/. $M && printf other | tee $M/copied " + local + "/copied")
	if output, _ := try(t, "fs -cat file://%s/copied", local); !strings.Contains(output, "Checksum error") {
		t.Fatalf("on a local disk Hadoop printed %q", output)
	}

	for _, name := range []string{"here", "there", "copied"} {
		if got := hadoop(t, "fs -cat %s/%s", h.url, name); got != "other" {
			t.Errorf("%s has %q", name, got)
		}
	}
	h.Sh("cmp $M/.copied.crc " + local + "/.copied.crc")
}

func TestAUsersFileThatLooksLikeASideFileIsStored(t *testing.T) {
	b := testcluster.NewBucket(t)
	h := newHost(t, b)
	h.Sh(`cd $M
		printf data >f && printf mine >.f.crc
		printf 'crc\0alone' >.g.crc
		{ printf data >&3 && printf 'cafe' >&4; } 3>h 4>.h.crc`)
	hadoop(t, "fs -cat %s/f", h.url)
	h.Flush()
	tree{"f": "data", ".f.crc": "mine", ".g.crc": "crc\x00alone", "h": "data", ".h.crc": "cafe"}.check(t, "the bucket", inBucket(b, ""))
}

// distcp refuses a copy whose checksum differs from its source's.
func TestAFileWrittenThroughAMountHasHadoopsChecksum(t *testing.T) {
	d, in := testcluster.NewHDFSDir(t), sample(t).writeTo(t, t.TempDir())+"/sub/large"
	hadoop(t, "fs -put %s %s/theirs", in, d.URL)
	m := testcluster.Mount(t, d.URL)
	m.Sh("cp " + in + " $M/ours")
	m.Flush()
	ours, theirs := hadoop(t, "fs -checksum %s/ours", d.URL), hadoop(t, "fs -checksum %s/theirs", d.URL)
	if !strings.Contains(ours, "CRC32C") || strings.Replace(ours, "/ours", "/theirs", 1) != theirs {
		t.Errorf("the checksums are\n%s%s", ours, theirs)
	}
}
