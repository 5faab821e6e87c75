package fuse

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"bazil.org/fuse"
	"golang.org/x/sys/unix"
)

const (
	devicePath = "/dev/fuse"
	// spinTime covers a caller's waking and making its next call. A sleep and its waking cost about as much.
	spinTime = 80 * time.Microsecond
	// After a spin in vain, up to this many requests are waited for asleep.
	longestRest = 256
)

// device is the descriptor through which the library talks to the kernel, for two things that it does not offer.
// It is valid until the connection is closed.
type device struct {
	fd   int
	rest atomic.Int32 // requests to sleep for before the next spin
	step atomic.Int32 // what rest will be after the next spin in vain
}

// openDevices returns this process's descriptors of the FUSE device.
func openDevices() (fds []int) {
	const dir = "/proc/self/fd/"
	entries, _ := os.ReadDir(dir) // identify reports that none was found
	for _, e := range entries {
		if target, _ := os.Readlink(dir + e.Name()); strings.TrimSuffix(target, " (deleted)") == devicePath {
			fd, _ := strconv.Atoi(e.Name())
			fds = append(fds, fd)
		}
	}
	return fds
}

// identify takes the one descriptor that has been opened since before.
func (d *device) identify(before []int) error {
	opened := slices.DeleteFunc(openDevices(), func(fd int) bool { return slices.Contains(before, fd) })
	if len(opened) != 1 {
		return fmt.Errorf("/proc/self/fd shows %d new descriptors of %s: check that /proc is mounted", len(opened), devicePath)
	}
	d.fd = opened[0]
	return nil
}

// spin polls for a moment before a reader sleeps, for as long as that tends to find a request.
func (d *device) spin() {
	if d.rest.Load() > 0 {
		d.rest.Add(-1)
		return
	}
	fds := []unix.PollFd{{Fd: int32(d.fd), Events: unix.POLLIN}}
	for began := time.Now(); time.Since(began) < spinTime; {
		if n, _ := unix.Poll(fds, 0); n > 0 {
			d.step.Store(d.step.Load() / 2)
			return
		}
	}
	d.rest.Store(d.step.Load())
	d.step.Store(min(2*d.step.Load()+1, longestRest))
}

// answer sends data from where it lies. The library would copy it into a new buffer.
func (d *device) answer(request fuse.Request, data []byte) {
	const headerSize, noError = 16, 0
	header := make(reply, 0, headerSize).u32(uint32(headerSize+len(data)), noError).u64(uint64(request.Hdr().ID))
	_, _ = unix.Writev(d.fd, [][]byte{header, data}) // it fails only if the caller or the mount has gone
	// This is how the library gets its buffer back without sending anything.
	(&fuse.ForgetRequest{Header: *request.Hdr()}).Respond()
}
