package mirror

import (
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/mountfs/mountfs/backend"
)

// mostJobs keeps a slip of the finger from using up the process's files.
const mostJobs = 4096

// Options are the flags of `mountfs sync`, whose names their errors use.
type Options struct {
	Delete, DryRun, Checksum, Overwrite, Move bool

	Include, Exclude []string
	Files            []string // as ReadList returns them; nil for the whole source
	Jobs             int      // 0 leaves it to the stores
	Shard            Shard

	GroupBy    *regexp.Regexp
	TargetSize int64
	Codec      Codec
}

// packs reports whether files are joined or recompressed on their way.
func (o Options) packs() bool { return o.GroupBy != nil || o.Codec != "" }

// Check refuses options that are wrong whatever the stores hold.
func (o Options) Check() error {
	switch {
	case o.Move && o.Delete:
		return errors.New("--move cannot go with --delete: a rerun would delete the files that were moved")
	case o.Move && o.packs():
		return errors.New("--move cannot go with --group-by or --codec: a rerun would rebuild the outputs without the files that were moved")
	case o.Delete && o.Files != nil:
		return errors.New("--delete cannot go with --files-from, which says nothing of other files: use --include")
	case o.Checksum && o.Overwrite:
		return errors.New("--checksum cannot go with --overwrite, which compares nothing")
	case o.TargetSize > 0 && o.GroupBy == nil:
		return errors.New("--target-size needs --group-by")
	case o.GroupBy != nil && o.GroupBy.NumSubexp() == 0:
		return errors.New("--group-by needs a group in parentheses, whose text names the output")
	case o.Jobs < 0 || o.Jobs > mostJobs:
		return fmt.Errorf("--jobs must be from 1 to %d", mostJobs)
	}
	_, err := newFilter(o.Include, o.Exclude)
	return err
}

// Shard is one of several runs that share the work. The zero value is all of it.
type Shard struct{ index, count uint64 }

// Set implements pflag.Value. Shard N of N is shard 0, so that a scheduler may count from either.
func (s *Shard) Set(text string) error {
	first, second, _ := strings.Cut(text, "/")
	index, indexErr := strconv.ParseUint(strings.TrimSpace(first), 10, 32)
	count, countErr := strconv.ParseUint(strings.TrimSpace(second), 10, 32)
	if indexErr != nil || countErr != nil || count == 0 || index > count {
		return errors.New("write I/N, with I from 1 to N or from 0 to N-1")
	}
	*s = Shard{index % count, count}
	return nil
}

func (s *Shard) String() string {
	if !s.partial() {
		return ""
	}
	return fmt.Sprintf("%d/%d", s.index, s.count)
}

// Type implements pflag.Value.
func (*Shard) Type() string { return "I/N" }

func (s *Shard) partial() bool { return s.count > 0 }

// owns must give one answer on every host and in every release.
func (s *Shard) owns(path string) bool {
	return !s.partial() || xxhash.Sum64String(path)%s.count == s.index
}

// ReadList reads paths, one to a line, and returns them in order, without those that lie beneath others.
// A path is relative to the source, unless it starts with one of roots, which are ways to write the source.
func ReadList(r io.Reader, roots ...string) ([]string, error) {
	text, err := io.ReadAll(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return nil, err
	}
	names := []string{}
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)), "\n") {
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		name, err := listedPath(line, roots)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
		names = append(names, name+"/") // which sorts what lies beneath a name straight after it
	}
	slices.Sort(names)
	kept := names[:0]
	for _, name := range names {
		if name = name[:len(name)-1]; len(kept) == 0 || !backend.Within(name, kept[len(kept)-1]) {
			kept = append(kept, name)
		}
	}
	return kept, nil
}

func listedPath(line string, roots []string) (string, error) {
	for _, root := range roots {
		if root = strings.TrimSuffix(root, "/"); root != "" && backend.Within(line, root) {
			line = line[len(root):]
			break
		}
	}
	switch {
	case strings.Contains(line, "\x00"):
		return "", errors.New("it holds a NUL: write one path to a line, in UTF-8")
	case strings.Contains(line, "://"):
		return "", errors.New("that URL is not inside the source: write paths relative to it")
	case slices.Contains(strings.Split(line, "/"), ".."):
		return "", fmt.Errorf("%q leads out of the source: write paths without \"..\"", line)
	}
	return path.Clean("/" + line)[1:], nil
}
