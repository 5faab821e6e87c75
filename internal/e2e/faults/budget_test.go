package faults

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"
)

// smallDisk puts the state and cache folders on a disk of their own, and returns its size.
func (r *rig) smallDisk() int {
	needRoot(r.t, "mount a small disk")
	size := scaled(60e6, 200e6)
	disk, err := os.MkdirTemp("", "disk")
	check(r.t, err)
	check(r.t, syscall.Mount("tmpfs", disk, "tmpfs", 0, fmt.Sprint("size=", size)))
	r.t.Cleanup(func() {
		check(r.t, syscall.Unmount(disk, syscall.MNT_DETACH))
		check(r.t, os.Remove(disk))
	})
	r.State, r.Cache, r.Limit = filepath.Join(disk, "state"), filepath.Join(disk, "cache"), 20*time.Minute
	return size
}

func TestAFileMayBeLargerThanTheDisk(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		r.smallDisk()
		data := r.local("big", scaled(100*mib, 1024*mib))
		r.mount()
		r.Sh(`cp -p big $M/`)
		r.Kill() // such a file's close waits for the store
		r.wantStored("big", data)
		r.Remount()
		r.Sh(`cmp big $M/big; [ $(stat -c %Y big) = $(stat -c %Y $M/big) ]; mountfs flush $M`)
		r.wantNoUploads()
	})
}

func TestManyFilesMayBeLargerThanTheDisk(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		count := 3 * r.smallDisk() / 2 / (5 * mib)
		data := r.local("f", 5*mib)
		r.mount()
		r.Sh(fmt.Sprintf(`seq %d | xargs -P 3 -I N cp f $M/N; mountfs flush $M`, count))
		for i := range count {
			r.wantStored(fmt.Sprint(i+1), data)
		}
	})
}

func TestAWriteThatCannotBeStreamedFailsAndPublishesNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		size := r.smallDisk()
		r.put("old", []byte("old"))
		r.mount()
		p := r.program()
		for _, name := range []string{"old", "new"} {
			p.do(`f = open("` + name + `", O_WRONLY|O_CREAT|O_TRUNC)`)
			p.gets("ENOSPC", fmt.Sprintf(`for off in range(%d, 0, -1 << 20): pwrite(f, b"x" * 900000, off)`, 2*size))
			p.gets("ENOSPC", `close(f)`)
		}
		r.Sh(`printf after > $M/after; mountfs flush $M`)
		r.wantTree(map[string][]byte{"old": []byte("old"), "after": []byte("after")})
		r.wantMountShowsStore()
		r.wantNoUploads()
	})
}

func TestBytesThatHaveLeftTheDiskCannotBeRewritten(t *testing.T) {
	r, _ := onS3(t)
	size := r.smallDisk()
	r.mount()
	p := r.program()
	fill := fmt.Sprintf(`f = open(name, O_RDWR|O_CREAT)
for _ in range(%d): write(f, b"x" * 1000000)`, size/1e6+10)
	p.do(`name = "header"; ` + fill)
	p.do(`pwrite(f, b"header", 0); close(f)`)
	r.wantStored("header", slices.Concat([]byte("header"), bytes.Repeat([]byte("x"), size+10e6-6)))

	p.do(`name = "middle"; ` + fill)
	p.do(`posix_fadvise(f, 0, 0, POSIX_FADV_DONTNEED)`)
	p.gets("EIO", `pread(f, 1, 10 << 20)`)
	p.gets("EIO", `pwrite(f, b"y", 10 << 20)`)
	p.gets("EIO", `close(f)`)
	r.Flush()
	r.wantFiles("header")
	eventually(t, "the upload is aborted", func() bool { return r.uploads() == nil })
}

func TestALargeFileLeavesWhileItIsWritten(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		r.mount()
		p := r.program()
		begin := func(name string) {
			p.do(`f = open("` + name + `", O_WRONLY|O_CREAT)
for _ in range(66): write(f, b"x" * (1 << 20))`)
			eventually(t, "parts are stored", func() bool { return r.Status().StoredBytes > 0 && r.uploads() != nil })
		}
		begin("f")
		r.wantFiles()
		p.do(`pwrite(f, b"again", 9 << 20); fchmod(f, 0o600); close(f); rename("f", "g")`)
		r.Flush()
		want := bytes.Repeat([]byte("x"), 66*mib)
		copy(want[9*mib:], "again")
		r.wantTree(map[string][]byte{"g": want})

		begin("never-closed")
		r.Kill()
		r.Remount()
		r.prints(`mountfs flush $M; stat -c %a $M/*`, "600")
		r.wantNoUploads()
	})
}

func TestADiskThatAnotherProgramFillsLosesNothing(t *testing.T) {
	r, _ := onS3(t)
	r.smallDisk()
	r.Env = append(r.Env, "FILLER="+filepath.Join(filepath.Dir(r.State), "filler"))
	want := map[string][]byte{"old": []byte("old"), "accepted": r.local("accepted", 100_000)}
	r.put("old", want["old"])
	r.mount("--ttl", "1h")
	r.Sh(`touch $M/accepted; mountfs flush $M; cat $M/old`)
	r.outage(true)
	r.Sh(`cp accepted $M`)
	r.fails(`cat /dev/zero > $FILLER`, "No space")
	r.outage(false)
	r.fails(`cp accepted $M/old`, "No space")
	// The journal fills up too, and from then on changes fail.
	r.fails(`for i in $(seq 1000); do mkdir $M/d$i; done`, "No space")
	r.Try(`mountfs flush $M`)
	r.wantTree(want)

	r.Sh(`rm $FILLER; printf after > $M/after; mountfs flush $M`)
	r.Kill()
	r.Remount()
	r.Flush()
	want["after"] = []byte("after")
	r.wantTree(want)
}

func TestTheCacheFolderStaysInsideItsSize(t *testing.T) {
	r, _ := onS3(t)
	r.put("f", r.local("f", 40*mib))
	r.mount("--cache-size", "16MiB")
	r.Sh(`cmp f $M/f; mountfs unmount $M`)
	r.Wait()
	var used int
	if _, err := fmt.Sscan(r.Sh(`du -sm cache`), &used); err != nil || used < 2 || used > 17 {
		t.Errorf("the cache takes %d MiB (%v)", used, err)
	}
}
