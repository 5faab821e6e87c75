package faults

import (
	"net/http"
	"strings"
	"testing"

	"github.com/mountfs/mountfs/internal/testcluster"
)

func TestMvToWhereOneMayNotWriteKeepsItsSource(t *testing.T) {
	r, proxy := onS3(t)
	r.put("open/old", []byte("old"))
	r.put("closed/kept", []byte("kept"))
	proxy.Set(testcluster.Faults{Refuse: []string{"closed/"}})
	r.mount()
	r.Sh(`printf only > only; printf taken > taken; mkdir dir; printf deep > dir/deep`)
	for _, first := range []string{`true`, `mv taken $M/open/`, `printf root > $M/root`} {
		r.Sh(first)
		for _, source := range []string{"only", "dir", "$M/open/old", "$M/open"} {
			r.fails(`mv `+source+` $M/closed/`, "Permission denied")
		}
		r.prints(`cat only dir/deep $M/open/old`, "onlydeepold")
	}
	r.Flush()
	r.wantFiles("closed/kept", "open/old", "open/taken", "root")
	r.wantNoUploads()
}

func TestTheFirstDeleteChecksItsRight(t *testing.T) {
	r, proxy := onS3(t)
	r.put("f", []byte("kept"))
	proxy.Set(testcluster.Faults{Refuse: []string{""}, Only: func(q testcluster.Request) bool { return strings.HasPrefix(q.Op, "Delete") }})
	r.mount()
	r.fails(`rm $M/f`, "Permission denied")
	r.fails(`mv $M/f $M/g`, "Permission denied")
	r.Sh(`printf new > $M/.new; mv $M/.new $M/new; mountfs flush $M`)
	r.wantFiles("f", "new")
}

func TestMvToAnHDFSDirectoryOfAnotherUserKeepsItsSource(t *testing.T) {
	t.Parallel()
	d := newHDFSDir(t)
	r := newRig(t, d)
	r.put("open/old", []byte("old"))
	r.put("closed/kept", []byte("kept"))
	check(t, d.Client.Chmod(d.Join("open"), 0o777))
	r.mount("--hdfs-user", "guest")
	r.Sh(`printf only > only; printf taken > taken; mv taken $M/open/`)
	r.fails(`mv only $M/closed/`, "Permission denied")
	r.fails(`mv $M/open/old $M/closed/`, "Permission denied")
	r.fails(`rm -f $M/closed/kept`, "Permission denied")
	r.prints(`cat only $M/open/old; mountfs flush $M`, "onlyold")
	r.wantFiles("closed/kept", "open/old", "open/taken")
}

// overQuota lets the checks of rights pass, and refuses every byte, until the result is called.
func (r *rig) overQuota() (lift func()) {
	if d, isHDFS := r.store.(hdfsDir); isHDFS {
		r.Sh(`hadoop dfsadmin -setSpaceQuota 1 ` + d.URL)
		return func() { r.Sh(`hadoop dfsadmin -clrSpaceQuota ` + d.URL) }
	}
	proxy := r.store.(bucket).proxy
	proxy.Set(testcluster.Faults{
		Only: func(q testcluster.Request) bool { return q.Size > 0 && (q.Op == "PutObject" || q.Op == "UploadPart") },
		Intercept: func(w http.ResponseWriter, req *http.Request, _ testcluster.Request, _ http.Handler) {
			testcluster.Fail(w, req, http.StatusForbidden, "QuotaExceeded")
		},
	})
	return func() { proxy.Set(testcluster.Faults{}) }
}

func TestWhatIsRefusedLaterIsKeptUntilItIsStored(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		data := r.local("only", 10*mib)
		r.put("d/old", []byte("old"))
		lift := r.overQuota()
		r.mount()
		r.Sh(`cp only $M/d/f`)
		r.fails(`mountfs flush $M`, "not stored", "d/f", "mountfs queue retry")
		r.fails(`sync $M/d/f`)
		r.fails(`mountfs unmount $M`, "d/f")
		r.fails(`umount $M`, "busy")
		r.wantSaid("status", strings.ToLower(r.Try(`mountfs status $M`).Stdout), "d/f", "quota", "mountfs queue")
		for _, wouldWait := range []string{`echo > $M/d/next`, `rm $M/d/old`, `touch $M/_SUCCESS`} {
			r.fails(wouldWait)
		}
		r.wantFiles("d/old")

		r.Kill()
		r.Remount()
		r.awaitRefusal()
		r.Sh(`cmp only $M/d/f; mountfs queue export $M rescued; cmp only rescued/d/f`)
		lift()
		r.Sh(`mountfs queue retry $M; echo > $M/d/next; mountfs flush $M`)
		r.wantTree(map[string][]byte{"d/f": data, "d/old": []byte("old"), "d/next": []byte("\n")})
		r.wantNoUploads()
	})
}

func TestWhatIsRefusedCanBeGivenUp(t *testing.T) {
	r, _ := onS3(t)
	r.put("a/f", []byte("old"))
	r.put("a/source", []byte("safe"))
	r.mount()
	r.Sh(`printf x > $M/a/x; rm $M/a/x; cat $M/a/*; mkdir $M/b; mountfs flush $M`)
	r.outage(true)
	r.Sh(`cp $M/a/source $M/a/f; rm $M/a/source; printf new > $M/b/new; touch $M/b/_SUCCESS`)
	r.overQuota()
	r.fails(`mountfs flush $M`, "a/f", "a/source", "b/new", "_SUCCESS")
	r.wantSaid("discard", r.Sh(`mountfs queue discard $M`), "a/f", "a/source", "b/new", "_SUCCESS")
	r.Flush()
	r.wantTree(map[string][]byte{"a/f": []byte("old"), "a/source": []byte("safe")})
	r.wantMountShowsStore()

	r.fails(`printf again > $M/b/again; mountfs flush $M`, "b/again")
	r.Sh(`rm $M/b/again; mountfs unmount $M`)
	r.wantFiles("a/f", "a/source")
}

func TestMvBetweenStoresDeletesNothingUntilItsCopyIsStored(t *testing.T) {
	t.Parallel()
	from, to := newRig(t, newHDFSDir(t)), newRig(t, newBucket(t))
	from.put("only", []byte("only copy"))
	from.put("dir/deep", []byte("deep"))
	to.Start("from="+from.args()[0], "to="+to.args()[0], "--endpoint", "to="+to.args()[2])
	to.Sh(`touch $M/to/first; mountfs flush $M`)
	lift := to.overQuota()
	to.Sh(`mv $M/from/dir $M/to/`)
	to.fails(`mountfs flush $M`, "to/dir/deep")
	to.fails(`mv $M/from/only $M/to/`)
	from.wantFiles("dir/deep", "only")
	to.prints(`cat $M/to/dir/deep`, "deep")
	lift()
	to.Sh(`mountfs queue retry $M; mv $M/from/only $M/to/; mountfs flush $M`)
	from.wantFiles()
	to.wantTree(map[string][]byte{"first": {}, "only": []byte("only copy"), "dir/deep": []byte("deep")})
}

func TestUsersOfASharedMount(t *testing.T) {
	r, _ := onS3(t)
	r.Env = append(r.Env, "ONE=setpriv --reuid 60001 --regid 60001 --clear-groups", "TWO=setpriv --reuid 60002 --regid 60002 --clear-groups")
	needRoot(t, "act as other users")
	r.mount("--allow-other")
	r.Sh(`mkdir -m 1777 $M/shared; $ONE sh -c 'umask 077; echo private > $M/shared/one'; $TWO mountfs flush $M`)
	r.prints(`stat -c '%u %a' $M/shared/one; stat -c %a state cache/*`, "60001 600\n700\n700")
	r.fails(`$TWO cat $M/shared/one`, "Permission denied")
	r.fails(`$TWO rm -f $M/shared/one`, "not permitted")
	r.fails(`$TWO touch $M/top`, "Permission denied")
	r.fails(`$TWO ls state`, "Permission denied")

	lift := r.overQuota()
	r.Sh(`$ONE sh -c 'umask 077; echo private > $M/shared/secret-name'`)
	said := r.fails(`$TWO mountfs flush $M`, "other users")
	said += r.Try(`$TWO mountfs status $M; $TWO mountfs status --json $M`).Stdout
	said += r.fails(`$TWO mountfs queue discard $M`) + r.fails(`mkdir -m 777 out; $TWO mountfs queue export $M out`)
	if strings.Contains(said, "secret-name") {
		t.Errorf("another user was told of the file:\n%s", said)
	}
	r.fails(`$TWO mountfs unmount $M`)
	r.fails(`$ONE mountfs flush $M`, "secret-name")
	lift()
	r.Sh(`$ONE mountfs queue retry $M`)
	r.wantText("shared/secret-name", "private\n")
}
