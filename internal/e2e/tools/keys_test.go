package tools

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/mountfs/mountfs/internal/testcluster"
)

func TestFileAndDirectoryOfOneName(t *testing.T) {
	t.Parallel()
	b := newLooseBucket(t)
	b.seed("x", "x/y")
	m := mountStore(t, b)
	for _, first := range []string{`ls -l $M`, `stat $M/x`, `cat $M/%mountfs%x`} {
		m.run(first)
		m.prints(`cd $M; stat -c '%n %F' *; cat x/y %mountfs%x`, "%mountfs%x regular file", "x directory", "x/y", "x")
		m.afresh()
	}
	m.run(`rm -r $M/x`)
	m.stores("x")
	m.afresh()
	m.prints(`ls $M; cat $M/x`, "x", "x")
}

func TestShadowedFileTakesBackItsName(t *testing.T) {
	t.Parallel()
	b := newLooseBucket(t)
	b.seed("x", "x/y", "z", "z/y")
	m := mountStore(t, b)
	m.prints(`cd $M; echo more >>%mountfs%z; rm -r x; mv z w; mv %mountfs%x x; mv %mountfs%z z; ls; cat x z`, "w", "x", "z", "x", "z", "more")
	m.stores("w/", "w/y", "x", "z")
	equal(t, "the edited file", string(b.Get("z")), "z\nmore\n")
}

// Web sites keep the page of a folder in the folder's own key.
func TestFolderObjectKeepsItsBytes(t *testing.T) {
	t.Parallel()
	b := newLooseBucket(t)
	b.seed("site/blog/post")
	b.Put("site/", []byte("home"))
	b.Put("site/blog/", []byte("blog"))
	m := mountStore(t, b)
	m.run(`touch $M/site/blog/new; chmod 750 $M/site`)
	m.afresh()
	m.prints(`stat -c %a $M/site; mv $M/site $M/moved`, "750")
	m.stores("moved/", "moved/blog/", "moved/blog/new", "moved/blog/post")
	equal(t, "the folders' bytes", string(b.Get("moved/"))+" "+string(b.Get("moved/blog/")), "home blog")
	m.afresh()
	m.prints(`stat -c %a $M/moved`, "750")
	m.run(`mkdir -p tree/blog; touch tree/blog/synced; chmod 700 tree/blog; mountfs sync tree ` + b.URL + `/moved`)
	equal(t, "the folders' bytes after a sync", string(b.Get("moved/"))+" "+string(b.Get("moved/blog/")), "home blog")
}

func TestFolderObjectWithBytesStaysInItsStore(t *testing.T) {
	t.Parallel()
	b := newLooseBucket(t)
	b.Put("site/blog/", []byte("blog"))
	m := newMountPoint(t, b)
	m.Start("lake="+b.URL, "disk=file://"+t.TempDir())
	m.fails(`mv $M/lake/site $M/disk/`, "Operation not permitted")
	m.stores("site/blog/")
}

func TestKeysThatAreNoPaths(t *testing.T) {
	t.Parallel()
	b := newLooseBucket(t)
	long := strings.Repeat("z", 300)
	keys := []string{"%mountfs%x", "/c", "d/../b", "d/./a", "d//a", "d/b", "d/" + long}
	b.seed(keys...)
	m := mountStore(t, b)
	m.prints(`find $M -type f -exec cat {} + | sort`, keys...)
	m.prints(`ls $M/d`, "%mountfs%", "%mountfs%.", "%mountfs%..", "b", long)
	m.fails(`touch $M/`+strings.Repeat("n", 256), "File name too long")
	m.run(`mv $M/d/` + long + ` $M/d/short; mv $M/d $M/e`)
	m.afresh()
	m.prints(`cp -r $M/e out; cd out; cat %mountfs%../b %mountfs%./a %mountfs%/a b short`, keys[2:]...)
	equal(t, "a moved key", string(b.Get("e//a")), "d//a\n")
	m.run(`rm -r $M/e`)
	m.stores(keys[:2]...)
}

func TestLegalNamesAreKeptByteForByte(t *testing.T) {
	t.Parallel()
	names := []string{"a\x13", "b", "b ", " b", "line\nbreak", "a+b", "a b", "a%20b", "100%", "?#&=;", `"<'>\`, "\u00e9", "e\u0301", "日本語"}
	each := func(script string) string { return `for name in "${names[@]}"; do ` + script + `; done;` }
	onBoth(t, func(t *testing.T, m *mount) {
		m.Env = append(m.Env, "NAMES="+strings.Join(names, "/"))
		stored := func(prefix string) {
			equal(t, "names in the store", len(m.store.names()), 1+len(names))
			for _, name := range names {
				equal(t, "the file "+prefix+name, string(m.store.read(prefix+name)), name+"\n")
			}
		}
		const read = `readarray -d / -t names < <(printf %s "$NAMES");`
		m.run(read + `mkdir local $M/d;` + each(`echo "$name" | tee "local/$name" >"$M/d/$name"`))
		m.afresh()
		stored("d/")
		m.run(read + `diff -r local $M/d;` + each(`mv local/{,new}"$name"; mv $M/d/{,new}"$name"`))
		m.afresh()
		stored("d/new")
		m.run(`diff -r local $M/d; rm $M/d/*`)
		m.stores("d/")
	})
}

func TestOtherToolsFolders(t *testing.T) {
	t.Parallel()
	b := newLooseBucket(t)
	b.seed("t/p=1_$folder$", "t/p=1/a.parquet", "t/p=2_$folder$", "d/f", "implied/deep/f")
	for key, contentType := range map[string]string{"d/": "text/plain", "e": "application/x-directory"} {
		_, err := b.Client.PutObject(t.Context(), &s3.PutObjectInput{Bucket: &b.Name, Key: &key, ContentType: &contentType})
		ok(t, err)
	}
	m := mountStore(t, b)
	m.prints(`cd $M; find t d e -printf '%p %y\n' | sort; stat -c %F d e; cat d/f`,
		"d d", "d/f f", "e f", "t d", "t/p=1 d", "t/p=1/a.parquet f", "t/p=2 d", "directory", "regular empty file", "d/f")
	m.run(`rm -r $M/t $M/implied/deep/f`)
	m.stores("d/", "d/f", "e", "implied/deep/")
	m.afresh()
	m.prints(`cd $M; find implied`, "implied", "implied/deep")
}

func TestRenameOfALargeDirectory(t *testing.T) {
	t.Parallel()
	b, files := newLooseBucket(t), scaled(1100, 2500)
	for i := range files {
		b.seed(fmt.Sprint("a/", i))
	}
	m := mountProxied(t, b, testcluster.Faults{})
	count := func(prefix string) int {
		return len(slices.DeleteFunc(b.Keys(prefix), func(key string) bool { return key == prefix }))
	}
	m.run(`mv $M/a $M/b`)
	m.Flush()
	equal(t, "files left", count("a/"), 0)
	equal(t, "files moved", count("b/"), files)

	m.proxy.Set(testcluster.Faults{
		Only: func(r testcluster.Request) bool { return r.Key == "c/777" && r.Changes() },
		Intercept: func(w http.ResponseWriter, r *http.Request, _ testcluster.Request, _ http.Handler) {
			testcluster.Fail(w, r, http.StatusForbidden, "AccessDenied")
		},
	})
	m.fails(`mv $M/b $M/c; mountfs flush $M >&2`, "c/777")
	equal(t, "files kept while one cannot be copied", count("b/"), files)
	m.prints(`cat $M/c/777`, "a/777")
	m.proxy.Set(testcluster.Faults{})
	m.Flush()
	equal(t, "files left", count("b/"), 0)
	equal(t, "files moved", count("c/"), files)
}

func TestWhatCannotBeStoredFailsInItsCall(t *testing.T) {
	t.Parallel()
	m, _, _ := mountBoth(t)
	deep := strings.Repeat(strings.Repeat("d", 250)+"/", 4)
	m.run(`mkdir -p $M/lake/` + deep + `; mkdir $M/lake/tree; touch $M/{lake,cluster}/f $M/lake/tree/a:b-and-a-name-of-some-length; ln -s f $M/lake/link`)
	for script, message := range map[string]string{
		`touch $M/lake/` + deep + `a-key-of-over-1024-bytes`:          "File name too long",
		`mkdir $M/lake/` + deep + `a-key-of-over-1024-bytes`:          "File name too long",
		`mv $M/lake/f $M/lake/` + deep + `a-key-of-over-1024-bytes`:   "File name too long",
		`mv $M/lake/tree $M/lake/` + deep:                             "File name too long",
		`touch $M/lake/$'\xff'`:                                       "Invalid or incomplete multibyte",
		`touch $M/cluster/$'\xff'`:                                    "Invalid or incomplete multibyte",
		`touch $M/lake/'x_$folder$'`:                                  "Invalid argument",
		`touch $M/lake/%mountfs%%41`:                                  "Invalid argument",
		`mkdir $M/lake/%mountfs%d`:                                    "Invalid argument",
		`touch $M/cluster/a:b`:                                        "Invalid argument",
		`mkdir $M/cluster/a:b`:                                        "Invalid argument",
		`mv $M/cluster/f $M/cluster/a:b`:                              "cannot move",
		`mv $M/lake/tree $M/cluster/`:                                 "cannot move",
		`mv $M/lake/link $M/cluster/`:                                 "Operation not permitted",
		`ln -s f $M/cluster/link`:                                     "Operation not permitted",
		`ln $M/lake/f $M/lake/hard`:                                   "Operation not permitted",
		`mkfifo $M/lake/pipe`:                                         "Operation not permitted",
		`setfattr -n user.a -v $(printf 'x%.0s' {1..2048}) $M/lake/f`: "No space left on device",
		`setfattr -n user.a -v $(seq -s x 9999) $M/cluster/f`:         "Argument list too long",
		`truncate -s 6T $M/lake/f`:                                    "File too large",
		`truncate -s 6T $M/cluster/f`:                                 "File too large",
		`echo | dd of=$M/lake/f bs=1M seek=6M conv=notrunc`:           "File too large",
		`touch $M/beside`:                                             "Read-only file system",
		`rmdir $M/cluster`:                                            "Read-only file system",
	} {
		m.fails(script, message)
	}
	m.afresh()
	m.prints(`cd $M; find . ! -type d -printf '%p %s\n' | sort`,
		"./cluster/f 0", "./lake/f 0", "./lake/link 1", "./lake/tree/a:b-and-a-name-of-some-length 0")
}

func TestChownThatTheNameNodeWouldRefuse(t *testing.T) {
	t.Parallel()
	d := newHDFSDir(t)
	ok(t, d.Client.Chown(d.Path, "bin", "bin"))
	m := mountStore(t, d, "--hdfs-user", "bin")
	m.run(`touch $M/f`)
	m.fails(`chown nobody $M/f`, "Operation not permitted")
	m.afresh()
	m.fails(`chown nobody $M/f`, "Operation not permitted")
	m.prints(`stat -c %U:%G $M/f`, "bin:bin")
	m.stores("f")
}

func TestImpliedDirectoryKeepsAMarkThatItGetsBetweenTwoRenames(t *testing.T) {
	t.Parallel()
	b := newBucket(t)
	b.seed("a/f")
	m := mountProxied(t, b, testcluster.Faults{Latency: 50 * time.Millisecond})
	m.run(`mv $M/a $M/b; chmod 600 $M/b/f; mv $M/b $M/c`)
	m.afresh()
	m.prints(`stat -c %a $M/c/f`, "600")
}
