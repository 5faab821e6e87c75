package faults

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/mountfs/mountfs/internal/control"
	"github.com/mountfs/mountfs/internal/testcluster"
)

func TestARedirectionLeavesTheOldFileUntilItsCommandHasWritten(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		r.put("report", []byte("old"))
		r.mount()
		r.Sh(`mkfifo go; (exec > $M/report 2> $M/errors; read < go; printf new) &> /dev/null &`)
		eventually(t, "the command has started", func() bool { return len(r.Status().Open) == 2 })
		r.wantSaid("flush", r.Try(`mountfs flush $M`).Stderr, "still open", "report")
		r.wantFiles("report")
		r.wantText("report", "old")

		r.Sh(`echo > go`)
		eventually(t, "the command has ended", func() bool { return len(r.Status().Open) == 0 })
		r.Flush()
		r.wantTree(map[string][]byte{"report": []byte("new"), "errors": {}})
	})
}

func TestAKillUndoesWhatWasNotClosed(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		r.put("emptied", []byte("old"))
		r.put("patched", []byte("old"))
		r.mount()
		p := r.program()
		p.do(`write(open("emptied", O_WRONLY|O_TRUNC), b"half"); write(open("patched", O_WRONLY), b"n")`)
		p.do(`write(open("new", O_WRONLY|O_CREAT), b"12345")`)
		want := []control.OpenFile{{Path: "emptied", Unsaved: 4}, {Path: "new", Unsaved: 5}, {Path: "patched", Unsaved: 1}}
		if open := r.Status().Open; !slices.EqualFunc(open, want, func(a, b control.OpenFile) bool { return a.Path == b.Path && a.Unsaved == b.Unsaved }) {
			t.Errorf("status shows %v as open, want %v", open, want)
		}
		r.Kill()
		r.Remount()
		r.Flush()
		r.prints(`cd $M; ls; cat *`, "emptied\npatched\noldold")
		r.wantTree(map[string][]byte{"emptied": []byte("old"), "patched": []byte("old")})
	})
}

func TestAChildsCloseIsAcceptedButNotPublished(t *testing.T) {
	r, proxy := onS3(t)
	r.mount()
	p := r.program()
	p.do(`f = open("f", O_WRONLY|O_CREAT); write(f, b"one "); waitpid(fork() or _exit(0), 0)`)
	r.Sh(`echo later > $M/other`)
	eventually(t, "a later file is stored", func() bool { return r.has("other") })
	p.do(`write(f, b"two "); close(dup(f)); write(f, b"three"); close(f)`)
	r.Flush()
	r.wantText("f", "one two three")
	if n := countRequests(proxy, "PutObject", "f"); n != 1 {
		t.Errorf("the file was sent %d times", n)
	}

	p.do(`f = open("g", O_WRONLY|O_CREAT); write(f, b"closed"); close(dup(f)); write(f, b" and not")`)
	r.Kill()
	r.Remount()
	r.Flush()
	r.wantText("g", "closed")
}

func countRequests(proxy *testcluster.Proxy, op, key string) int {
	return len(slices.DeleteFunc(proxy.Requests(op), func(r testcluster.Request) bool { return r.Key != key }))
}

func TestWritesThroughAMappingAreStored(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		r.put("f", []byte(strings.Repeat(".", 10_000)))
		r.mount()
		p := r.program()
		p.do(`f = open("f", O_RDWR); m = mmap.mmap(f, 0); m[:5] = b"first"; m.flush()`)
		r.wantText("f", "first"+strings.Repeat(".", 9995))
		p.do(`close(f); m[-4:] = b"last"; m.close()`)
		eventually(t, "the kernel releases the file", func() bool { return len(r.Status().Open) == 0 })
		r.Flush()
		r.wantText("f", "first"+strings.Repeat(".", 9991)+"last")
	})
}

func TestAFileThatIsUnlinkedAndMadeAgainIsReplacedInOneStep(t *testing.T) {
	r, proxy := onS3(t)
	r.put("f", []byte("old"))
	r.put("first", nil)
	r.mount()
	r.Sh(`rm $M/first; echo > $M/second; mountfs flush $M`) // the checks of rights take time
	proxy.Forget()
	p := r.program()
	// On a busy machine the delete may leave before the name is made again, which is allowed.
	eventually(t, "the two calls come close together", func() bool {
		p.do(`unlink("f"); f = open("f", O_WRONLY|O_CREAT)`)
		r.Sh(`sleep 0.3`)
		kept := r.has("f")
		p.do(`write(f, b"new"); close(f)`)
		r.Flush()
		deletes := proxy.Count("DeleteObject", "DeleteObjects")
		proxy.Forget()
		return kept && deletes == 0
	})
	r.wantText("f", "new")
}

func TestOpenFilesFollowRenamesAndUnlinks(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		r.put("read", []byte("still here"))
		r.put("target", []byte("old"))
		r.mount()
		p := r.program()
		p.do(`mkdir("d"); a, b, c = (open(n, O_RDWR|O_CREAT) for n in ("d/a", "b", "c")); r = open("read", O_RDONLY)`)
		p.do(`write(a, b"1"); write(b, b"1"); write(c, b"1")`)
		p.do(`rename("d", "e"); unlink("b"); rename("c", "target"); unlink("read")`)
		p.do(`write(a, b"2"); write(b, b"2"); write(c, b"2")`)
		p.do(`assert pread(b, 9, 0) == b"12" and read(r, 99) == b"still here"`)
		p.end()
		r.Flush()
		r.wantTree(map[string][]byte{"e/a": []byte("12"), "target": []byte("12")})
	})
}

func TestAFileCanBeReopenedAtOnce(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		r.mount()
		r.Sh(`for i in $(seq 500); do echo $i > $M/f; read got < $M/f; [ $got = $i ]; echo $i >> $M/log; done`)
		r.Flush()
		r.wantText("f", "500\n")
		r.wantText("log", r.Sh(`seq 500`))
	})
}

func TestFsyncStores(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		r.mount()
		p := r.program()
		p.do(`f = open(".tmp", O_WRONLY|O_CREAT); write(f, b"one"); fsync(f)`)
		r.wantText(".tmp", "one")
		p.do(`write(f, b" two"); fdatasync(f)`)
		r.wantText(".tmp", "one two")
		r.Sh(`printf file > $M/.a; sync $M/.a`)
		r.wantText(".a", "file")
		r.Sh(`mkdir -p $M/d/e; printf deep > $M/d/e/.b; sync $M/d`)
		r.wantText("d/e/.b", "deep")
	})
}

func TestALogThatStaysOpen(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		r.put("log", []byte("0\n"))
		r.mount()
		p := r.program()
		p.do(`f = open("log", O_WRONLY|O_APPEND)`)
		want := "0\n"
		for i := 1; i <= 2; i++ {
			p.do(fmt.Sprintf(`write(f, b"%d\n")`, i))
			r.Flush()
			want += fmt.Sprintln(i)
			r.wantText("log", want)
		}
		p.do(`write(f, b"accepted\n")`)
		eventually(t, "the line is accepted", func() bool { return len(r.Status().Open) == 0 })
		r.Kill()
		r.Remount()
		r.Flush()
		r.wantText("log", want+"accepted\n")
	})
}

func TestWriteThrough(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		r.mount("--write-through")
		p := r.program()
		p.do(`mkdir("d")`)
		if !r.has("d/") {
			t.Fatal("mkdir returned before the directory was stored")
		}
		p.do(`f = open("d/.a", O_WRONLY|O_CREAT); write(f, b"data"); close(f)`)
		r.wantText("d/.a", "data")
		p.do(`rename("d/.a", "d/b")`)
		r.wantFiles("d/b")
		p.do(`truncate("d/b", 2)`)
		r.wantText("d/b", "da")
		p.do(`rename("d", "e")`)
		r.wantFiles("e/b")
		p.do(`unlink("e/b")`)
		r.wantFiles()

		p.gets("ENOENT", `stat("lock")`)
		r.put("lock", []byte("theirs"))
		p.gets("EEXIST", `open("lock", O_WRONLY|O_CREAT|O_EXCL)`)
		p.do(`f = open("e/mine", O_WRONLY|O_CREAT|O_EXCL)`)
		r.wantTree(map[string][]byte{"lock": []byte("theirs"), "e/mine": {}})
		r.Flush()
	})
}
