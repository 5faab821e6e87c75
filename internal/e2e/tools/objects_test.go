package tools

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/mountfs/mountfs/internal/testcluster"
)

func TestS3fsAndMountfsReadEachOther(t *testing.T) {
	t.Parallel()
	b := newBucket(t)
	m := mountStore(t, b)
	m.writeSource()
	m.run(`find src -exec touch -h -d 2021-03-04 {} +; cp -a src $M/ours; mkdir peer`) // s3fs 1.90 keeps whole seconds
	m.Flush()
	m.Env = append(m.Env, "AWSACCESSKEYID="+b.AccessKey, "AWSSECRETACCESSKEY="+b.SecretKey)
	t.Cleanup(func() { _ = exec.Command("fusermount3", "-uzq", m.local("peer")).Run() }) // it may not have mounted
	m.run(fmt.Sprintf(`s3fs %s peer -o url=%s,endpoint=%s,use_path_request_style,use_xattr >s3fs.log 2>&1 || cat s3fs.log >&2`, b.Name, b.Endpoint, b.Region))
	m.run(describe + `diff <(describe src) <(describe peer/ours); diff -r --no-dereference src peer/ours; rsync -aX src/ peer/theirs`)
	m.afresh()
	m.run(describe + `diff <(describe src) <(describe $M/theirs); diff -r --no-dereference src $M/theirs`)
}

func TestObjectsKeepTheirProperties(t *testing.T) {
	t.Parallel()
	b := newBucket(t)
	scripts := map[string]string{
		"chmod": `chmod 600 $M/chmod`, "touch": `touch $M/touch`, "xattr": `setfattr -n user.a -v b $M/xattr`,
		"append": `echo more >>$M/append`, "move": `mv $M/move $M/moved`,
	}
	for key := range scripts {
		_, err := b.Client.PutObject(t.Context(), &s3.PutObjectInput{
			Bucket: &b.Name, Key: &key, Body: strings.NewReader("not gzip"), Tagging: new("team=lake"), ContentType: new("text/x-own"),
			ContentEncoding: new("gzip"), Metadata: map[string]string{"origin": "sensor", "mtime": "1600000000.5"}, // as rclone writes it
		})
		ok(t, err)
	}
	m := mountStore(t, b)
	m.prints(`stat -c %.3Y $M/chmod; cat $M/chmod`, "1600000000.500", "not gzip")
	for _, script := range scripts {
		m.run(script)
	}
	m.Flush()
	for _, key := range b.names() {
		h := b.Head(key)
		tags, err := b.Client.GetObjectTagging(t.Context(), &s3.GetObjectTaggingInput{Bucket: &b.Name, Key: &key})
		ok(t, err)
		equal(t, key, fmt.Sprintln(aws.ToString(h.ContentType), aws.ToString(h.ContentEncoding), h.Metadata["origin"], len(tags.TagSet)),
			"text/x-own gzip sensor 1\n")
	}

	m.run(`echo {} >$M/a.json; echo >page.html; rsync page.html $M/; echo >$M/.x.tmp; mv $M/.x.tmp $M/x.png`)
	m.Flush()
	for key, want := range map[string]string{"a.json": "application/json", "page.html": "text/html", "x.png": "image/png"} {
		equal(t, "the type of "+key, aws.ToString(b.Head(key).ContentType), want)
	}
}

// A copy of a bucket has the attributes of its files, but not the objects that mark its directories.
func TestAttributesThatAreNotShownAreKept(t *testing.T) {
	t.Parallel()
	b := newBucket(t)
	keys := []string{"d/appended", "d/moved", "d/touched"}
	stored := map[string]string{"mode": "33261", "uid": "7", "xattr": "%7B%22user.a%22%3A%22aGk%3D%22%7D"}
	for _, key := range []string{"d/appended", "d/move", "d/touched"} {
		_, err := b.Client.PutObject(t.Context(), &s3.PutObjectInput{Bucket: &b.Name, Key: &key, Body: strings.NewReader("old"), Metadata: stored})
		ok(t, err)
	}
	time.Sleep(markMargin)
	m := mountStore(t, b)
	m.prints(`cd $M/d; stat -c %a move; echo new >>appended; mv move moved; touch touched`, "644")
	m.Flush()
	for _, key := range keys {
		for name, want := range stored {
			equal(t, name+" of "+key, b.Head(key).Metadata[name], want)
		}
	}
}

func TestOtherMetadataLeavesLessRoomForAttributes(t *testing.T) {
	t.Parallel()
	b := newBucket(t)
	_, err := b.Client.PutObject(t.Context(), &s3.PutObjectInput{
		Bucket: &b.Name, Key: new("d/f"), Metadata: map[string]string{"note": strings.Repeat("n", 1400)},
	})
	ok(t, err)
	m := mountStore(t, b)
	m.run(`setfattr -n user.small -v 1 $M/d/f`)
	m.fails(`setfattr -n user.large -v $(printf 'x%.0s' {1..600}) $M/d/f`, "No space left on device")
	m.afresh()
	m.prints(`cd $M/d; getfattr -d f`, "# file: f", `user.small="1"`, "")
}

// markMargin is long enough for an object not to be covered by a later mark of its directory.
const markMargin = 3 * time.Second

func TestLongListingSendsNoRequestPerFile(t *testing.T) {
	t.Parallel()
	b, objects := newLooseBucket(t), scaled(2500, 100_000)
	for i := range objects {
		b.seed(fmt.Sprintf("logs/%06d.gz", i))
	}
	time.Sleep(markMargin)
	m := mountProxied(t, b, testcluster.Faults{})
	list := func(when string, want int) {
		t.Helper()
		m.proxy.Forget()
		m.prints(`ls -l $M/logs | grep -c ^-`, fmt.Sprint(want))
		// The directory itself is looked at again after each TTL, so that count depends on the time taken.
		ofFiles := slices.DeleteFunc(m.proxy.Requests("HeadObject", "GetObject"), func(r testcluster.Request) bool { return !strings.HasSuffix(r.Key, ".gz") })
		if t.Logf("%s: %d requests, %d of them for files", when, m.proxy.Count(), len(ofFiles)); m.proxy.Count() > objects/10 || len(ofFiles) > 0 {
			t.Error("that is too many")
		}
	}
	list("at first", objects)
	m.run(`touch $M/logs/new; chmod 600 $M/logs/new`)
	list("after a touch", objects+1)
	m.afresh()
	list("after a remount", objects+1)
	m.prints(`stat -c %a $M/logs/{new,000000.gz}`, "600", "644")
}

func TestToolsMakeOneVersion(t *testing.T) {
	t.Parallel()
	m := mountProxied(t, newBucket(t), testcluster.Faults{})
	m.run(`base64 /dev/urandom | head -c 20M >file || true; touch -d 2020-01-01 file; mkdir $M/d`)
	m.Flush()
	for _, step := range []struct{ script, key string }{
		{`cp file $M/d/a`, "d/a"},
		{`cp file $M/d/a`, "d/a"},
		{`cp -p file $M/d/b`, "d/b"},
		{`cp -p file $M/d/b`, "d/b"},
		{`cp -p file copy; mv copy $M/d/b`, "d/b"},
		{`mv $M/d/b $M/d/c`, "d/c"},
		{`rsync -t file $M/d/e`, "d/e"},
		{`touch file; rsync -a file $M/d/e`, "d/e"},
		{`sed -i 1d $M/d/e`, "d/e"},
	} {
		m.proxy.Forget()
		m.run(step.script)
		m.Flush()
		var made []string
		for _, r := range m.proxy.Requests("PutObject", "CopyObject", "CompleteMultipartUpload") {
			if r.Status == http.StatusOK {
				made = append(made, r.Key)
			}
		}
		equal(t, "versions made by "+step.script, strings.Join(made, " "), step.key)
	}
	m.stores("d/", "d/a", "d/c", "d/e")
	want, err := os.ReadFile(m.local("file"))
	ok(t, err)
	equal(t, "whether d/c is the file", string(m.store.read("d/c")) == string(want), true)
}
