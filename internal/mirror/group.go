package mirror

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/listing"
)

// A pack is an output that is made of files of the source. Which files, and in what order, follows from the
// source's listing and the options alone, so every shard and every rerun comes to the same packs.
type pack struct {
	inputs []backend.Entry
	size   int64 // of the inputs
}

func (k *pack) sources() []string {
	paths := make([]string, len(k.inputs))
	for i, e := range k.inputs {
		paths[i] = e.Path
	}
	return paths
}

// entry describes the output as if it were a file of the source. Its version is its recipe.
func (k *pack) entry(path string, codec Codec) backend.Entry {
	recipe := sha256.New()
	fmt.Fprintln(recipe, codec)
	attrs := backend.Attrs{Has: backend.FieldMtime, Mode: 0o666}
	for _, in := range k.inputs {
		fmt.Fprintf(recipe, "%q %q %d\n", in.Path, in.Version, in.Size)
		a := in.Attrs.Over(backend.Attrs{Mode: 0o666, Mtime: in.Modified.Truncate(time.Second)})
		attrs.Has |= a.Has & backend.FieldMode
		attrs.Mode &= a.Mode // nobody gets to read what they could not
		if a.Mtime.After(attrs.Mtime) {
			attrs.Mtime = a.Mtime
		}
	}
	if attrs.Has&backend.FieldMode == 0 {
		attrs.Mode = 0
	}
	version := backend.Version(fmt.Sprintf("1-%.16x", recipe.Sum(nil)))
	return backend.Entry{Path: path, Version: version, Size: k.size, Modified: attrs.Mtime, Attrs: &attrs}
}

// walkPacks is walk for a run that packs. It must see all of the source before it can say what the outputs are.
func (p *pass) walkPacks(visit func(pair) error) error {
	planned, dirs, groups := map[string]pair{}, map[string]*backend.Entry{}, map[string][]backend.Entry{}
	err := p.walk(false, func(found pair) error {
		e := found.src
		switch name, grouped := p.groupName(e); {
		case e.Kind == backend.Dir:
			dirs[e.Path] = e
		case p.filter.judge(e.Path, e.Kind) != chosen:
		case !grouped:
			planned[e.Path] = found
		case name == "" || path.Clean("/" + name)[1:] != name:
			return fmt.Errorf("--group-by names the output of %q %q: capture a file name or a relative path", e.Path, name)
		default:
			groups[name] = append(groups[name], *e)
		}
		return nil
	})
	p.extras.outputs = map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		p.extras.outputs[name] = p.GroupBy != nil
		err = cmp.Or(err, p.planGroup(planned, name, groups[name]))
	}
	if err = cmp.Or(err, planDirs(planned, dirs)); err != nil {
		return err
	}
	order := slices.SortedFunc(maps.Values(planned), func(a, b pair) int { return listing.Compare(*a.src, *b.src) })
	outputs := func(yield func(backend.Entry, error) bool) {
		for i := 0; i < len(order) && yield(*order[i].src, nil); i++ {
		}
	}
	return p.merge(outputs, p.destTree(""), func(found pair) error {
		if found.src != nil {
			found.pack = planned[found.src.Path].pack
		}
		return visit(found)
	})
}

// groupName returns the name, less any codec's suffix, of the output that e goes into.
func (p *pass) groupName(e *backend.Entry) (name string, grouped bool) {
	if e.Kind != backend.File || backend.IsMarker(e.Path) {
		return "", false
	}
	name = e.Path
	if p.GroupBy != nil {
		captured := p.GroupBy.FindStringSubmatch(e.Path)
		if captured == nil {
			return "", false
		}
		name = strings.Join(captured[1:], "")
	}
	return strings.TrimSuffix(name, codecOf(name).suffix()), true
}

// planGroup cuts a group into outputs. No input is split.
func (p *pass) planGroup(planned map[string]pair, name string, inputs []backend.Entry) error {
	codec, packs := cmp.Or(p.Codec, codecOf(inputs[0].Path)), []*pack{{}}
	for _, in := range inputs {
		if p.Codec == "" && codecOf(in.Path) != codec {
			return fmt.Errorf("%q and %q are of one group, but are not compressed alike: give --codec", inputs[0].Path, in.Path)
		}
		if k := packs[len(packs)-1]; p.TargetSize > 0 && len(k.inputs) > 0 && k.size+in.Size > p.TargetSize {
			packs = append(packs, &pack{})
		}
		k := packs[len(packs)-1]
		k.inputs, k.size = append(k.inputs, in), k.size+in.Size
	}
	if p.GroupBy == nil && len(inputs) > 1 {
		return fmt.Errorf("%q and %q would have one name: leave one out with --exclude", inputs[0].Path, inputs[1].Path)
	}
	for i, k := range packs {
		output := name
		if p.TargetSize > 0 {
			output = fmt.Sprintf("%s-%05d%s", strings.TrimSuffix(name, path.Ext(name)), i, path.Ext(name))
		}
		output += codec.suffix()
		if _, taken := planned[output]; taken {
			return fmt.Errorf("two outputs would be named %q: change --group-by", output)
		}
		planned[output] = pair{src: new(k.entry(output, codec)), pack: k}
	}
	return nil
}

var outputNumber = regexp.MustCompile(`-[0-9]{5}(\.[^./]*)?$`)

// groupOf returns the group of which path would be an output, under any --target-size and --codec.
func groupOf(path string) string {
	return outputNumber.ReplaceAllString(strings.TrimSuffix(path, codecOf(path).suffix()), "$1")
}

// planDirs adds the directories that the planned files lie in.
func planDirs(planned map[string]pair, inSource map[string]*backend.Entry) error {
	for _, file := range slices.Collect(maps.Keys(planned)) {
		for dir := backend.Parent(file); dir != ""; dir = backend.Parent(dir) {
			if taken, ok := planned[dir]; ok && taken.src.Kind != backend.Dir {
				return fmt.Errorf("%q would be both a file and a directory: change --group-by", dir)
			} else if ok {
				break
			}
			planned[dir] = pair{src: cmp.Or(inSource[dir], &backend.Entry{Path: dir, Kind: backend.Dir})}
		}
	}
	return nil
}
