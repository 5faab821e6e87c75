package term

import (
	"errors"
	"math"
	"strings"

	"github.com/dustin/go-humanize"
)

// Size is a number of bytes as a flag: 512MiB, 10GB, or for a rate 50MB/s.
type Size int64

// Set implements pflag.Value.
func (s *Size) Set(text string) error {
	n, err := humanize.ParseBytes(strings.TrimSuffix(strings.TrimSpace(text), "/s"))
	if err != nil || n > math.MaxInt64 {
		return errors.New("write a size such as 512MiB or 10GB")
	}
	*s = Size(n)
	return nil
}

func (s *Size) String() string {
	if *s == 0 {
		return "0"
	}
	return strings.ReplaceAll(Bytes(int64(*s)), " ", "")
}

// Type implements pflag.Value.
func (*Size) Type() string { return "SIZE" }
