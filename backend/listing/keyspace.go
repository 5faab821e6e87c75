package listing

import (
	"iter"
	"math/big"
	"slices"
	"strings"
	"unicode"

	"github.com/mountfs/mountfs/backend"
)

const (
	samplesPerPage = 24
	maxSamples     = 768
	maxPlaces      = 256 // characters of a key that guesses look at
	// strideFill is the percentage of a page that a guess aims at. An overlap wastes part of a request, a gap all of one.
	strideFill = 88
)

// A sample remembers some recent keys, to learn which characters occur at each place in a key.
type sample struct {
	keys   []string
	places keyspace // nil when keys has changed
}

func (s *sample) add(items []backend.Item) {
	// The odd offsets keep the sample from falling in step with a pattern in the keys.
	step := len(items)/samplesPerPage + 1
	for i := 0; i < len(items); i += 1 + step/2 + (i*7+len(s.keys))%step {
		s.keys = append(s.keys, items[i].Key)
	}
	s.keys = append(s.keys, items[len(items)-1].Key)
	s.keys = s.keys[max(0, len(s.keys)-maxSamples):]
	s.places = nil
}

// strides yields rising keys beyond from, as far apart as the ends of page nearly are.
func (s *sample) strides(page []backend.Item, from string) iter.Seq[string] {
	return func(yield func(string) bool) {
		if s.places == nil {
			s.places = learn(s.keys)
		}
		stride := s.places.number(page[len(page)-1].Key)
		stride.Sub(stride, s.places.number(page[0].Key))
		stride.Mul(stride, big.NewInt(strideFill)).Div(stride, big.NewInt(100))
		for n := s.places.number(from); stride.Sign() > 0; {
			key, ok := s.places.key(n.Add(n, stride))
			if !ok || key <= from || !yield(key) {
				return
			}
			from = key
		}
	}
}

// A keyspace reads keys as numbers with a different base at each place. It holds each place's sorted digits.
type keyspace [][]rune

func (ks keyspace) number(key string) *big.Int {
	n, runes := new(big.Int), []rune(key)
	for i, digits := range ks {
		digit := 0
		if i < len(runes) {
			var known bool
			if digit, known = slices.BinarySearch(digits, runes[i]); !known {
				runes = nil // rounded up to the next digit, so the rest counts as zero
			}
		}
		n.Mul(n, big.NewInt(int64(len(digits)))).Add(n, big.NewInt(int64(digit)))
	}
	return n
}

// key undoes number, unless n is past the last key.
func (ks keyspace) key(n *big.Int) (string, bool) {
	runes, rest, digit := make([]rune, len(ks)), new(big.Int).Set(n), new(big.Int)
	for i, digits := range slices.Backward(ks) {
		rest.DivMod(rest, big.NewInt(int64(len(digits))), digit)
		runes[i] = digits[digit.Int64()]
	}
	key := string(runes)
	// Servers that keep objects as files refuse or misread keys that are not clean paths.
	for _, unclean := range []string{"//", "/./", "/../"} {
		if i := strings.Index("/"+key, unclean); i >= 0 {
			key = key[:i]
		}
	}
	return key, rest.Sign() == 0
}

// learn returns a keyspace in which keys like these are spread about evenly.
func learn(keys []string) keyspace {
	var ks keyspace
	var previous []rune
	lead := maxPlaces // the first place that varies; those after it have been seen to start over
	for _, key := range slices.Sorted(slices.Values(keys)) {
		runes := []rune(key)
		for i, r := range runes[:min(len(runes), maxPlaces)] {
			if !unicode.IsPrint(r) {
				break
			}
			if i == len(ks) {
				ks = append(ks, nil)
			}
			if at, known := slices.BinarySearch(ks[i], r); !known {
				ks[i] = slices.Insert(ks[i], at, r)
			}
			if i < lead && i < len(previous) && previous[i] != r {
				lead = i
			}
		}
		previous = runes
	}
	var next []rune
	for i, seen := range slices.Backward(ks) {
		ks[i] = widen(seen, next, i <= lead, i == lead)
		next = ks[i]
	}
	return ks
}

// widen adds the characters that a place is likely to hold besides those seen. A leading place has not shown
// its range yet, so it borrows that of the next place, or takes its whole class.
func widen(seen, next []rune, leading, varies bool) []rune {
	digits := slices.Clone(seen)
	if leading && len(next) >= 10 && slices.Contains(next, seen[0]) {
		digits = append(digits, next...)
		varies = false
	}
	for _, class := range [][2]rune{{'0', '9'}, {'A', 'Z'}, {'a', 'z'}} {
		from, _ := slices.BinarySearch(seen, class[0])
		to, _ := slices.BinarySearch(seen, class[1]+1)
		if from == to {
			continue
		}
		switch low, high := seen[from], seen[to-1]; {
		case leading && (varies || class[0] == '0'):
		case class[0] == '0':
			class = [2]rune{low, high}
		default:
			continue
		}
		for r := class[0]; r <= class[1]; r++ {
			digits = append(digits, r)
		}
	}
	slices.Sort(digits)
	return slices.Compact(digits)
}
