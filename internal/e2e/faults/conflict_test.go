package faults

import (
	"bytes"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mountfs/mountfs/internal/testcluster"
)

var conflictName = regexp.MustCompile(`(^|/)\.([^/]+)\.conflict-[^/]+-\d{8}T[\d.]+Z`)

// contents returns the store's files as text. A conflict's copy of NAME is under "ours:NAME".
func (r *rig) contents() string {
	var lines []string
	for _, name := range r.files() {
		lines = append(lines, fmt.Sprintf("%s=%.20s", conflictName.ReplaceAllString(name, "${1}ours:$2"), r.get(name)))
	}
	slices.Sort(lines)
	return strings.Join(lines, " ")
}

// Each case has a directory with the files f and g, which the mount has seen. Then the other writer comes, and
// then the program, whose mount does not look again.
var conflicts = []struct {
	name, before, theirs, ours, want string
}{
	{name: "create", theirs: "new", ours: `save("new", b"ours")`, want: "f=old g=other new=theirs ours:new=ours"},
	{name: "overwrite", theirs: "f", ours: `save("f", b"ours")`, want: "f=theirs g=other ours:f=ours"},
	{name: "patch", before: `f = open("f", O_WRONLY); write(f, b"O")`, theirs: "f", ours: `close(f)`, want: "f=theirs g=other ours:f=Old"},
	{name: "append", before: `f = open("f", O_WRONLY); pwrite(f, b"er", 3)`, theirs: "f", ours: `close(f)`, want: "f=theirs g=other ours:f=older"},
	{name: "overwrite-deleted", theirs: "-f", ours: `save("f", b"ours")`, want: "g=other ours:f=ours"},
	{name: "delete", theirs: "f", ours: `unlink("f")`, want: "f=theirs g=other"},
	{name: "chmod", theirs: "f", ours: `chmod("f", 0o600)`, want: "f=theirs g=other"},
	{name: "rename-source", theirs: "f", ours: `rename("f", "new")`, want: "f=theirs g=other"},
	{name: "rename-to-new", theirs: "new", ours: `rename("f", "new")`, want: "g=other new=theirs ours:new=old"},
	{name: "rename-over", theirs: "g", ours: `rename("f", "g")`, want: "g=theirs ours:g=old"},
	{name: "save-by-rename", theirs: "f", ours: `save(".t", b"ours"); rename(".t", "f")`, want: "f=theirs g=other ours:f=ours"},
}

const saveFunction = `
def save(name, data):
    f = open(name, O_WRONLY|O_CREAT|O_TRUNC)
    write(f, data)
    close(f)
`

func TestConflictsOfEveryKind(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		for _, c := range conflicts {
			r.put(c.name+"/f", []byte("old"))
			r.put(c.name+"/g", []byte("other"))
		}
		r.mount("--ttl", "1h")
		r.Sh(`ls -lR $M`)
		p := r.program()
		p.do(saveFunction)
		for _, c := range conflicts {
			p.do(fmt.Sprintf("chdir(sys.argv[1] + '/%s'); path.exists('new'); %s", c.name, c.before))
			if name, deletes := strings.CutPrefix(c.theirs, "-"); deletes {
				r.remove(c.name + "/" + name)
			} else {
				r.put(c.name+"/"+name, []byte("theirs"))
			}
			p.do(c.ours)
			if result := r.Try(`mountfs flush $M`); result.Code == 0 || !strings.Contains(result.Stderr, "conflict") {
				t.Errorf("%s: flush exits with %d: %s", c.name, result.Code, result.Stderr)
			}
		}
		r.Flush() // each has been reported

		all := strings.Fields(r.contents())
		for _, c := range conflicts {
			var got []string
			for _, line := range all {
				if rest, found := strings.CutPrefix(line, c.name+"/"); found {
					got = append(got, rest)
				}
			}
			if want := strings.Fields(c.want); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
				t.Errorf("%s: the store has %q, want %q", c.name, got, want)
			}
		}
		r.wantMountShowsStore()
	})
}

func (r *rig) wantMountShowsStore() {
	r.t.Helper()
	var want strings.Builder
	for _, name := range r.files() {
		fmt.Fprintf(&want, "%s=%s\n", name, r.get(name))
	}
	r.prints(`cd $M; find . -type f -printf '%P\n' | LC_ALL=C sort | while read -r f; do echo "$f=$(<"$f")"; done`, strings.TrimSpace(want.String()))
}

func TestAConflictIsReportedByFsyncStatusAndFlushEvenAfterAKill(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		r.put("f", []byte("old"))
		r.mount()
		p := r.program()
		p.do(`f = open("f", O_WRONLY|O_TRUNC); write(f, b"ours")`)
		r.put("f", []byte("theirs"))
		p.gets("EIO", `fsync(f)`)
		p.do(`write(f, b" and more"); close(f)`)
		eventually(t, "the later write is stored", func() bool { return r.Status().PendingOps == 0 })
		r.Kill()
		r.Remount()
		s := r.Status()
		if s.ConflictCount != 1 || s.Conflicts[0].Path != "f" {
			t.Fatalf("status has the conflicts %v", s.Conflicts)
		}
		r.fails(`mountfs flush $M`, "conflict", s.Conflicts[0].SavedAs)
		r.wantTree(map[string][]byte{"f": []byte("theirs"), s.Conflicts[0].SavedAs: []byte("ours and more")})
		r.Flush()
		r.prints(`cat $M/f`, "theirs")
	})
}

func TestAConflictOnALargeFile(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		r.put("patched", noise(1, 6*mib))
		r.mount()
		p := r.program()
		p.do(`a = open("patched", O_WRONLY); pwrite(a, b"edit", 1000); pwrite(a, b"more", 5000000)`)
		p.do(`b = open("multipart", O_WRONLY|O_CREAT); write(b, b"0123456789" * 2000000)`)
		r.put("patched", []byte("theirs"))
		r.put("multipart", []byte("theirs"))
		p.end()
		r.fails(`mountfs flush $M`, "2 conflicts")
		for _, name := range r.files() {
			switch conflictName.ReplaceAllString(name, "ours:$2") {
			case "ours:multipart":
				r.wantStored(name, bytes.Repeat([]byte("0123456789"), 2_000_000))
			case "ours:patched":
				r.wantText(name, "editmore")
			case "ours:patched.ranges":
				r.wantText(name, "mountfs ranges 1\nsize 6291456\n1000 4\n5000000 4\n")
			default:
				r.wantText(name, "theirs")
			}
		}
		if files := r.files(); len(files) != 5 {
			t.Errorf("the store has %q", files)
		}
		r.wantNoUploads()
	})
}

func TestRemovingATreeSparesAnotherWritersFile(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		r.put("d/ours", []byte("old"))
		r.mount("--ttl", "1h")
		r.Sh(`ls -lR $M`)
		r.put("d/theirs", []byte("theirs"))
		r.Try(`rm -r $M/d`) // it may or may not learn that the directory is not empty
		r.Flush()
		if got := r.files(); !slices.Equal(got, []string{"d/theirs"}) {
			t.Errorf("the store has %q", got)
		}
	})
}

func TestAServerThatIgnoresConditionsIsCheckedFirst(t *testing.T) {
	r, proxy := onS3(t)
	proxy.Set(testcluster.Faults{Intercept: func(w http.ResponseWriter, req *http.Request, info testcluster.Request, server http.Handler) {
		if info.Changes() {
			req.Header.Del("If-Match")
			req.Header.Del("If-None-Match")
			r.signAgain(req)
		}
		server.ServeHTTP(w, req)
	}})
	r.put("f", []byte("old"))
	r.mount("--ttl", "1h")
	r.Sh(`cat $M/f; printf a > $M/first; mountfs flush $M`)
	r.put("f", []byte("theirs"))
	r.fails(`printf ours > $M/f; mountfs flush $M`, "conflict")
	if got := r.contents(); got != "f=theirs first=a ours:f=ours" {
		t.Errorf("the store has %s", got)
	}
	r.wantSaid("status", r.Sh(`mountfs status $M || true`), "no conditional writes")
}

func TestOtherWritersChangesShowWithinTheTTL(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		for _, name := range []string{"same-size", "longer", "deleted", "held", "dir/old"} {
			r.put(name, []byte("0123456789"))
		}
		r.mount("--ttl", "1s")
		p := r.program()
		p.do(`held = open("held", O_RDONLY); m = mmap.mmap(held, 0, prot=mmap.PROT_READ); assert m[:] == b"0123456789"`)
		r.Sh(`cd $M; cat same-size longer deleted dir/*; [ ! -e added ]; printf 0123456789 > written; mountfs flush .; cat written`)
		for _, name := range []string{"same-size", "held", "written", "added", "dir/new"} {
			r.put(name, []byte("abcdefghij"))
		}
		r.put("longer", []byte("abcdefghij and more"))
		r.remove("deleted")
		r.remove("dir/old")
		if got := r.Sh(`cat $M/longer`); got != "0123456789" && got != "abcdefghij and more" {
			t.Errorf("within the TTL the file reads as %q", got)
		}
		r.Sh(`sleep 1.05`)
		r.wantMountShowsStore()
		p.do(`assert m[:] == b"0123456789"`)
	})
}

func TestAReaderGetsOneVersionOrESTALE(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		const size = 40 * mib
		r.put("big", bytes.Repeat([]byte("a"), size))
		r.mount("--ttl", "1s", "--memory", "32MiB")
		p := r.program()
		p.do(`f = open("big", O_RDONLY); assert read(f, 4096) == b"a" * 4096`)
		r.put("big", bytes.Repeat([]byte("b"), size))
		r.prints(`sleep 1.05; tr -d b < $M/big | wc -c; wc -c < $M/big`, fmt.Sprint("0\n", size))
		p.gets("ESTALE", `while data := read(f, 1 << 20): assert data == b"a" * len(data)`)
	})
}

func TestTwoHostsAppendToOneFile(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		r.put("log", []byte("old"))
		other := newRig(t, r.store)
		r.mount("--ttl", "1h")
		other.mount()
		r.Sh(`cat $M/log`)
		other.Sh(`printf +theirs >> $M/log; mountfs flush $M`)
		r.fails(`printf +ours >> $M/log`, "Stale file handle")
		eventually(t, "the kernel releases the file", func() bool { return len(r.Status().Open) == 0 })
		r.Sh(`printf +ours >> $M/log; mountfs flush $M`)
		r.wantTree(map[string][]byte{"log": []byte("old+theirs+ours")})
	})
}

func TestAnotherWriterTakesTheNameOfANewDirectory(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		r.mount("--ttl", "1h")
		r.Sh(`touch $M/first; mountfs flush $M; ls $M`)
		r.put("dir/theirs", []byte("theirs"))
		r.put("dir/both", []byte("theirs"))
		r.fails(`mkdir -p $M/dir; printf ours > $M/dir/ours; printf ours > $M/dir/both; mountfs flush $M`, "conflict", "dir/both")
		if got, want := r.contents(), "dir/both=theirs dir/ours:both=ours dir/ours=ours dir/theirs=theirs first="; got != want {
			t.Errorf("the store has %s, want %s", got, want)
		}
	})
}

func TestADirectoryRenameMeetsAnotherWriter(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		r.put("a/f", []byte("ours"))
		r.mount("--ttl", "1h")
		r.Sh(`ls -lR $M; [ ! -e $M/b ]`)
		r.put("b/f", []byte("theirs"))
		r.fails(`mv -T $M/a $M/b; mountfs flush $M`)
		if got := r.contents(); got != "a/f=ours b/f=theirs" && got != "b/f=theirs b/ours:f=ours" {
			t.Errorf("the store has %s", got)
		}
	})
}
