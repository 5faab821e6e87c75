package mirror

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/transfer"
)

const (
	// recipeAttr is the extended attribute in which an output says what it was made of.
	recipeAttr = "user.mountfs.recipe"
	// Outputs are built on the local disk: so many at once, and of inputs of this size in all, unless one is larger.
	packsAtOnce = 16
	packingRoom = 1 << 30
	// Each output has so many inputs on their way, if they are no larger than this.
	inputsAhead = 32
	smallInput  = 512 << 10
)

// bringPack is bring for an output.
func (p *pass) bringPack(t *task) error {
	want, err := p.wanted(*t.src)
	if err != nil {
		return err
	}
	if t.dst != nil && (p.number > 0 || !p.Overwrite && !p.Checksum && (t.last.sameBytes || !t.last.known)) {
		recipe, err := p.recipeOf(t.src.Path)
		if err != nil {
			return err
		}
		if recipe == t.src.Version {
			p.skip()
			p.memo.note(t.src, t.dst)
			return nil
		}
	}
	if p.DryRun {
		_, err := p.copy(t, backend.File, want, transfer.Source{Size: t.src.Size})
		return err
	}
	return p.build(t, func(built transfer.Source) error {
		got, err := p.storePack(t, want, built)
		if err == nil {
			p.memo.note(t.src, &got)
		}
		return err
	})
}

func (p *pass) storePack(t *task, want *backend.Attrs, built transfer.Source) (backend.Entry, error) {
	if t.dst != nil && !p.Overwrite {
		dst := *t.dst
		dst.Path = p.dest(dst.Path)
		if recipe, _ := p.recipeOf(t.src.Path); recipe == t.src.Version { // on an error, the copy will tell
			if same, _ := p.mover.Equal(p.ctx, built, p.Dest, dst); same {
				p.skip()
				return dst, nil
			}
		}
	}
	labelled := *want
	labelled.Xattrs = map[string][]byte{recipeAttr: []byte(t.src.Version)}
	got, err := p.copy(t, backend.File, &labelled, built)
	if errors.Is(err, errors.ErrUnsupported) { // then only the memo can tell a rerun that it is done
		return p.copy(t, backend.File, want, built)
	}
	return got, err
}

// recipeOf returns what the output at path was made of, or "" if there is none.
func (p *pass) recipeOf(path string) (backend.Version, error) {
	xattrs, err := p.Dest.Xattrs(p.ctx, p.dest(path))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, errors.ErrUnsupported) {
		return "", nil
	}
	return backend.Version(xattrs[recipeAttr]), err
}

// build lends use the output, in a file that has no name, and so cannot be left behind.
func (p *pass) build(t *task, use func(transfer.Source) error) error {
	room := min(max(t.pack.size, packingRoom/packsAtOnce), packingRoom)
	if err := p.packing.Acquire(p.ctx, room); err != nil {
		return err
	}
	defer p.packing.Release(room)
	f, err := os.CreateTemp(p.Cache, "mountfs-pack-")
	if err != nil {
		return err
	}
	defer f.Close()
	if err := os.Remove(f.Name()); err != nil {
		return err
	}
	out := bufio.NewWriterSize(f, 1<<20)
	if err := p.Codec.encode(out, func(w io.Writer) error { return p.join(w, t.pack.inputs) }); err != nil {
		return err
	}
	err = out.Flush()
	size, seekErr := f.Seek(0, io.SeekCurrent)
	if err := cmp.Or(err, seekErr); err != nil {
		return err
	}
	return use(transfer.Local(f, size))
}

// join writes the inputs to w in order, decompressed if a codec was chosen.
func (p *pass) join(w io.Writer, inputs []backend.Entry) error {
	var fetches sync.WaitGroup
	defer fetches.Wait()
	ctx, cancel := context.WithCancel(p.ctx)
	defer cancel()
	var ahead []func() (io.ReadCloser, error)
	for i, in := range inputs {
		for len(ahead) < inputsAhead && i+len(ahead) < len(inputs) {
			ahead = append(ahead, p.fetch(ctx, &fetches, inputs[i+len(ahead)]))
		}
		body, err := ahead[0]()
		if ahead = ahead[1:]; err == nil {
			codec := Plain
			if p.Codec != "" && in.Size > 0 {
				codec = codecOf(in.Path)
			}
			err = errors.Join(codec.decode(w, body), body.Close())
		}
		if err != nil {
			return fmt.Errorf("input %q: %w", in.Path, err)
		}
	}
	return nil
}

// fetch returns a way to open e, and if e is small starts to read it.
func (p *pass) fetch(ctx context.Context, fetches *sync.WaitGroup, e backend.Entry) func() (io.ReadCloser, error) {
	open := func() (io.ReadCloser, error) { return p.Source.Read(ctx, e.Ref, 0, e.Size) }
	if e.Size > smallInput {
		return open
	}
	whole := sync.OnceValues(func() (io.ReadCloser, error) {
		body, err := open()
		if err != nil {
			return nil, err
		}
		defer body.Close()
		data, err := io.ReadAll(body)
		return io.NopCloser(bytes.NewReader(data)), err
	})
	fetches.Go(func() { _, _ = whole() }) // the caller gets the result
	return whole
}
