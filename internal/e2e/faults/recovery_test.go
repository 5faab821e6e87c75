package faults

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/mountfs/mountfs/internal/testcluster"
)

// strand leaves a dead mount, whose state folder holds the synced files f1 to f3.
func (r *rig) strand() {
	r.mount()
	r.Sh(`touch $M/f1 $M/f2 $M/f3; mountfs flush $M`)
	r.outage(true)
	r.Sh(`for i in 1 2 3; do printf "data $i" > $M/f$i; done`)
	r.fails(`mountfs flush --timeout 200ms $M`, "f1", "f2", "f3")
	r.Kill()
	r.outage(false)
}

var stranded = map[string][]byte{"f1": []byte("data 1"), "f2": []byte("data 2"), "f3": []byte("data 3")}

// mountCommand is a `mountfs mount` of s with r's folders.
func (r *rig) mountCommand(s store) string {
	return "mountfs " + strings.Join(r.Args(s.args()...), " ")
}

func TestFlushDrainsAStateFolderThatHasNoMount(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		r.strand()
		r.Sh(`rm -r cache; mountfs flush state`)
		r.wantTree(stranded)
	})
}

func TestATornJournalTailIsDropped(t *testing.T) {
	r, _ := onS3(t)
	r.strand()
	r.Sh(`head -c 60 state/journal | tail -c 40 > tail; cat tail >> state/journal; head -c 5000 /dev/zero >> state/journal`)
	r.Remount()
	r.Flush()
	r.wantTree(stranded)
}

func TestOtherDamageIsRefusedAndNothingIsDeleted(t *testing.T) {
	r, _ := onS3(t)
	r.strand()
	r.Sh(`cp -a state intact`)
	const overwrite = `printf XXXX | dd conv=notrunc bs=1 status=none `
	for _, damage := range []string{
		overwrite + `of=state/journal seek=$(($(stat -c %s state/journal) / 2))`,
		overwrite + `of=state/journal`,
		`: > state/journal`,
		`rm state/journal`,
		`for f in state/data.*; do ` + overwrite + `of=$f seek=4097; done`,
		`truncate -s 100 state/data.*`,
		`rm state/data.*`,
	} {
		before := r.Sh(`rm -r state; cp -a intact state; ` + damage + `; md5sum state/*`)
		r.fails(r.mountCommand(r.store), "nothing was deleted")
		r.fails(`mountfs flush state`, "nothing was deleted")
		r.prints(`md5sum state/*`, strings.TrimSpace(before))
	}
	r.wantTree(map[string][]byte{"f1": {}, "f2": {}, "f3": {}})
	r.Sh(`rm -r state; cp -a intact state`)
	r.Remount()
	r.Flush()
	r.wantTree(stranded)
}

func TestAStateFolderServesOneDaemonAndOneStore(t *testing.T) {
	r, _ := onS3(t)
	other := newRig(t, newBucket(t))
	other.State = r.State
	r.strand()
	other.fails(other.mountCommand(other.store), "unstored changes", r.store.(bucket).Name)
	r.Remount()
	other.fails(other.mountCommand(r.store), "in use", fmt.Sprint(r.PID()))
	r.Unmount()
	r.Wait()
	r.wantTree(stranded)
	other.mount()
	other.Unmount()
	other.wantFiles()
}

// hangAfter lets n requests of a kind through, and holds the later ones until their client has gone.
// It returns how many have come.
func hangAfter(proxy *testcluster.Proxy, n int32, ops ...string) *atomic.Int32 {
	var seen atomic.Int32
	proxy.Set(testcluster.Faults{Intercept: func(w http.ResponseWriter, req *http.Request, info testcluster.Request, server http.Handler) {
		if !slices.Contains(ops, info.Op) || seen.Add(1) <= n {
			server.ServeHTTP(w, req)
			return
		}
		_, _ = io.Copy(io.Discard, req.Body) // only a server that has read the body sees its client go
		<-req.Context().Done()
	}})
	return &seen
}

func TestAnInterruptedDirectoryRenameGoesOn(t *testing.T) {
	t.Parallel()
	for stage, ops := range map[string][]string{"copies": {"CopyObject"}, "deletes": {"DeleteObject", "DeleteObjects"}} {
		t.Run(stage, func(t *testing.T) {
			r, proxy := onS3(t)
			want := map[string][]byte{"a/later": []byte("theirs")}
			for i := range scaled(30, 2500) {
				name := fmt.Sprintf("/d%d/f%d", i%3, i)
				if i == 0 {
					name = "/_SUCCESS"
				}
				r.put("a"+name, []byte(name))
				want["b"+name] = []byte(name)
			}
			r.put("first", nil)
			r.mount()
			r.Sh(`rm $M/first; mountfs flush $M`)
			passed := map[string]int32{"copies": 10, "deletes": 2}[stage]
			seen := hangAfter(proxy, passed, ops...)
			r.Sh(`mv $M/a $M/b`)
			eventually(t, "the rename is half done", func() bool { return seen.Load() > passed })
			r.Kill()
			for _, dir := range []string{"a/", "b/"} {
				files := slices.DeleteFunc(r.files(), func(name string) bool { return !strings.HasPrefix(name, dir) })
				if slices.Contains(files, dir+"_SUCCESS") && len(files) != len(want)-1 {
					t.Errorf("a marker stands for a tree that is not whole: %q", files)
				}
			}
			r.put("a/later", want["a/later"])
			r.Remount()
			r.prints(`find $M/b -type f | wc -l; cat $M/b/d2/f29`, fmt.Sprint(len(want)-1, "\n/d2/f29"))
			r.Kill()
			proxy.Set(testcluster.Faults{})
			r.Remount()
			r.Flush()
			r.wantTree(want)
		})
	}
}

func TestAnInterruptedUploadIsSentAgainAndOthersAreLeftAlone(t *testing.T) {
	r, proxy := onS3(t)
	r.store.(bucket).beginUpload(t, "theirs")
	data := r.local("big", 20*mib)
	r.mount()
	seen := hangAfter(proxy, 1, "UploadPart")
	r.Sh(`cp big $M`)
	eventually(t, "the upload is half done", func() bool { return seen.Load() > 1 })
	r.Kill()
	r.wantFiles()
	proxy.Set(testcluster.Faults{})
	r.Remount()
	r.Flush()
	r.wantStored("big", data)
	if left := r.uploads(); !slices.Equal(left, []string{"theirs"}) {
		t.Errorf("the unfinished uploads are %q", left)
	}
}

func TestAWriteWhoseReplyNeverCameIsNoConflict(t *testing.T) {
	r, proxy := onS3(t)
	r.put("old", []byte("old"))
	r.put("moved", []byte("moved"))
	data := r.local("big", 20*mib)
	r.mount()
	proxy.Set(testcluster.Faults{
		Only: func(q testcluster.Request) bool {
			return q.Op == "PutObject" && q.Size > 0 || q.Op == "CopyObject" || q.Op == "CompleteMultipartUpload"
		},
		Intercept: func(w http.ResponseWriter, req *http.Request, _ testcluster.Request, server http.Handler) {
			reply := httptest.NewRecorder()
			if server.ServeHTTP(reply, req); reply.Code == http.StatusOK {
				<-req.Context().Done()
			}
			w.WriteHeader(reply.Code)
			_, _ = reply.Body.WriteTo(w) // the client may have gone
		},
	})
	r.Sh(`printf new > $M/old; printf new > $M/new; mv $M/moved $M/here; cp big $M`)
	eventually(t, "the writes have landed", func() bool { return r.has("big") && r.has("here") && r.has("new") })
	r.Kill()
	proxy.Set(testcluster.Faults{})
	r.Remount()
	r.Flush()
	r.wantTree(map[string][]byte{"old": []byte("new"), "new": []byte("new"), "here": []byte("moved"), "big": data})
	r.wantNoUploads()
}

func TestAnInterruptedAppendOnHDFSAddsEachByteOnce(t *testing.T) {
	t.Parallel() // the NameNode keeps the dead daemon's lease for a minute
	d := newHDFSDir(t)
	r := newRig(t, d)
	r.put("log", []byte("first\n"))
	more := r.local("more", 3*mib)
	r.mount("--bandwidth", "256KiB")
	r.Sh(`cat more >> $M/log`)
	eventually(t, "the append is under way", func() bool { return r.Status().Stores[0].BytesWritten > mib/2 })
	r.Kill()
	r.mount()
	r.Sh(`echo last >> $M/log; mountfs flush --timeout 170s $M`)
	r.wantStored("log", slices.Concat([]byte("first\n"), more, []byte("last\n")))
}

func TestADamagedCacheIsNeverServed(t *testing.T) {
	r, proxy := onS3(t)
	r.put("f", r.local("f", 3*mib))
	r.mount()
	for _, damage := range []func(string, int64) error{
		func(name string, size int64) error { return writeFile(name, 0, size/2, []byte("damage")) },
		func(name string, size int64) error { return os.Truncate(name, size/2) },
		func(name string, _ int64) error { return os.Remove(name) },
	} {
		r.Sh(`mountfs warm $M/f; mountfs unmount $M`)
		r.Wait()
		damaged := 0
		check(t, filepath.Walk(r.Cache, func(name string, info os.FileInfo, err error) error {
			if err != nil || info.Size() < 64<<10 || info.IsDir() {
				return err
			}
			damaged++
			return damage(name, info.Size())
		}))
		r.Remount()
		proxy.Forget()
		if r.Sh(`cmp f $M/f`); damaged == 0 || proxy.Count("GetObject") == 0 {
			t.Fatalf("%d cache files were damaged, and %d requests made", damaged, proxy.Count("GetObject"))
		}
	}
	r.Sh(`rm -rf cache; printf new > $M/g; cp $M/f $M/h; mountfs flush $M; cmp f $M/h`)
}

func TestDamagedStagedDataIsNeverStored(t *testing.T) {
	r, _ := onS3(t)
	r.mount()
	r.Sh(`printf old > $M/f; mountfs flush $M`)
	p := r.program()
	p.do(`f = open("f", O_WRONLY|O_TRUNC); write(f, b"good" * 100)`)
	r.Sh(`for f in state/data.*; do printf evil | dd conv=notrunc bs=1 status=none of=$f seek=4200; done`)
	p.do(`close(f)`)
	r.fails(`mountfs flush $M`, "damaged")
	r.wantText("f", "old")
}
