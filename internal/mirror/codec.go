package mirror

import (
	"errors"
	"io"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// Codec is a compression. In each, files that are put end to end are one valid file. The zero value is no choice.
type Codec string

// The codecs.
const (
	Plain Codec = "none"
	Gzip  Codec = "gzip"
	Zstd  Codec = "zstd"
)

// Set implements pflag.Value.
func (c *Codec) Set(text string) error {
	codec, ok := map[string]Codec{"none": Plain, "gzip": Gzip, "gz": Gzip, "zstd": Zstd, "zst": Zstd}[strings.ToLower(text)]
	if !ok {
		return errors.New("use gzip, zstd or none")
	}
	*c = codec
	return nil
}

func (c *Codec) String() string { return string(*c) }

// Type implements pflag.Value.
func (*Codec) Type() string { return "CODEC" }

// codecOf goes by the name, as Hadoop does.
func codecOf(path string) Codec {
	for _, c := range []Codec{Gzip, Zstd} {
		if strings.HasSuffix(path, c.suffix()) {
			return c
		}
	}
	return Plain
}

func (c Codec) suffix() string {
	switch c {
	case Gzip:
		return ".gz"
	case Zstd:
		return ".zst"
	}
	return ""
}

// decode writes what r stands for to w.
func (c Codec) decode(w io.Writer, r io.Reader) error {
	switch c {
	case Gzip:
		plain, err := gzip.NewReader(r)
		if err != nil {
			return err
		}
		r = plain
	case Zstd:
		plain, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return err
		}
		defer plain.Close()
		r = plain
	}
	_, err := io.Copy(w, r)
	return err
}

// encode writes to w, compressed, what fill writes.
func (c Codec) encode(w io.Writer, fill func(io.Writer) error) (err error) {
	var packed io.WriteCloser
	switch c {
	case Gzip:
		packed = gzip.NewWriter(w)
	case Zstd:
		if packed, err = zstd.NewWriter(w, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(2<<20), zstd.WithZeroFrames(true)); err != nil {
			return err
		}
	default:
		return fill(w)
	}
	return errors.Join(fill(packed), packed.Close())
}
