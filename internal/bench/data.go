package main

import (
	"fmt"
	"math/rand/v2"
	"time"
)

const (
	kib = 1 << 10
	mib = 1 << 20
	gib = 1 << 30
)

// A tree is the bytes of each file, by its path.
type tree map[string][]byte

func (t tree) size() (n int64) {
	for _, data := range t {
		n += int64(len(data))
	}
	return n
}

// A shape makes the files that a row starts with, all under data/. They depend on the seed and the scale alone.
type shape func(seed uint64, scale float64) tree

// A naming gives the path of the i-th file.
type naming func(i int, r *rand.Rand) string

// files makes n files, or more with the scale, whose sizes are spread around mean.
func files(n, mean int, name naming) shape {
	return func(seed uint64, scale float64) tree {
		return generate(seed, max(int(float64(n)*scale), 2), name, func(r *rand.Rand) int { return r.IntN(2*mean + 1) })
	}
}

// blobs makes n files of one size, which grows with the scale.
func blobs(n, size int) shape {
	return func(seed uint64, scale float64) tree {
		name := func(i int, _ *rand.Rand) string { return fmt.Sprint("blob", i) }
		return generate(seed, n, name, func(*rand.Rand) int { return max(int(float64(size)*scale), 8*kib) })
	}
}

func generate(seed uint64, n int, name naming, size func(*rand.Rand) int) tree {
	var key [32]byte
	copy(key[:], fmt.Sprint(seed))
	noise := rand.NewChaCha8(key)
	r, t := rand.New(noise), tree{}
	for i := range n {
		data := make([]byte, size(r))
		_, _ = noise.Read(data) // it cannot fail
		t["data/"+name(i, r)] = data
	}
	return t
}

// nested puts perDir files in each directory, two levels down.
func nested(perDir int) naming {
	return func(i int, r *rand.Rand) string {
		return fmt.Sprintf("d%d/d%d/%08x-%d.bin", i/perDir/10, i/perDir%10, r.Uint32(), i)
	}
}

func flat(i int, r *rand.Rand) string { return fmt.Sprintf("%08x-%d", r.Uint32(), i) }

func prefixed(i int, _ *rand.Rand) string {
	return fmt.Sprintf("warehouse-export-eu-central-1-customer-events-v2-part-%07d.json", i)
}

func stamped(i int, r *rand.Rand) string {
	at := time.Unix(1_700_000_000+int64(i*300+r.IntN(300)), 0)
	return "access-log-" + at.UTC().Format("2006-01-02T15-04-05Z")
}
