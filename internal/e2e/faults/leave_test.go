package faults

import (
	"syscall"
	"testing"
)

func TestNoWayOfUnmountingLeavesAFileBehind(t *testing.T) {
	t.Parallel()
	for _, way := range []struct {
		name, script string
		waits        bool // for the store, and not just for the kernel
	}{
		{"umount", `cp -r tree $M/ && umount $M`, true},
		{"relative", `cp -r tree $M/ && until umount mnt; do sleep 0.1; done`, true},
		{"fusermount", `cp -r tree $M/ && until fusermount3 -u $M; do sleep 0.1; done`, true},
		{"unmount", `cp -r tree $M/ && mountfs unmount $M`, true},
		{"lazy", `cp -r tree $M/ && fusermount3 -uz $M`, false},
		{"SIGTERM", `cp -r tree $M/`, false},
	} {
		t.Run(way.name, func(t *testing.T) {
			onBoth(t, func(t *testing.T, r *rig) {
				want := r.localTree(12, 100_000)
				r.mount("--bandwidth", "300KB")
				if r.Sh(way.script); way.name == "SIGTERM" {
					r.Signal(syscall.SIGTERM)
				}
				if way.waits {
					r.Kill() // as the host goes
				} else if code := r.Wait(); code != 0 {
					t.Errorf("the daemon exits with %d", code)
				}
				if r.wantTree(want); r.IsMounted() {
					t.Error("it is still mounted")
				}
			})
		})
	}
}

func TestUmountRightAfterACloseNeverFailsOrLoses(t *testing.T) {
	r, _ := onS3(t)
	for _, name := range []string{"a", "b", "c", "d", "e"} {
		r.mount()
		r.Sh(`: > $M/` + name + `-empty; printf data > $M/` + name + `; umount $M`)
		r.Kill()
		r.wantText(name, "data")
		r.wantText(name+"-empty", "")
	}
}

func TestAFileThatIsOpenAtALazyUnmountIsStored(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		r.mount()
		p := r.program()
		p.do(`f = open("f", O_WRONLY|O_CREAT); write(f, b"before, "); fsync(f)`)
		r.Sh(`fusermount3 -uz $M`)
		p.do(`write(f, b"after"); close(f); f = open("g", O_WRONLY|O_CREAT); write(f, b"new")`)
		p.end()
		if code := r.Wait(); code != 0 {
			t.Errorf("the daemon exits with %d", code)
		}
		r.wantTree(map[string][]byte{"f": []byte("before, after"), "g": []byte("new")})
	})
}

func TestSIGTERMInAnOutageNamesWhatIsLeft(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		r.mount("--drain-timeout", "1s")
		p := r.program()
		p.do(`f = open("precious", O_WRONLY|O_CREAT)`)
		r.outage(true)
		p.do(`write(f, b"data")`)
		p.end()
		r.Signal(syscall.SIGTERM)
		if r.Wait() == 0 {
			t.Error("the daemon exits with 0")
		}
		r.wantSaid("the daemon", r.Log(), "not stored", "precious")
		r.outage(false)
		r.Sh(`mountfs flush state`)
		r.wantText("precious", "data")
	})
}

func TestSIGTERMPublishesNoFileThatIsHalfWritten(t *testing.T) {
	r, _ := onS3(t)
	r.put("f", []byte("old"))
	r.put("emptied", []byte("old"))
	r.mount()
	p := r.program()
	p.do(`write(open("f", O_WRONLY|O_TRUNC), b"half"); open("emptied", O_WRONLY|O_TRUNC); write(open("log", O_WRONLY|O_CREAT|O_APPEND), b"line")`)
	r.Signal(syscall.SIGTERM)
	r.Wait()
	r.wantTree(map[string][]byte{"f": []byte("old"), "emptied": []byte("old"), "log": []byte("line")})
}
