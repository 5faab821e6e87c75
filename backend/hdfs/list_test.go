package hdfs

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/mountfs/mountfs/backend"
)

func signed(a, b string) int {
	return slices.CompareFunc([]byte(a), []byte(b), func(x, y byte) int { return int(int8(x)) - int(int8(y)) })
}

// listAfter lists names as List does, from a NameNode whose pages hold three.
func listAfter(names []string, key string) (listed []string, requests int) {
	var order sorter
	names = slices.SortedFunc(slices.Values(names), signed)
	for after, more := "", true; more; requests++ {
		rest := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return signed(name, after) <= 0 })
		for _, after = range rest[:min(3, len(rest))] {
			if after > key {
				order.add(backend.Item{Key: after})
			}
		}
		after, more = skip(after, key), len(rest) >= 3
		for _, item := range order.take(!more) {
			listed = append(listed, item.Key)
		}
	}
	return listed, requests
}

func TestSignedOrderBecomesByteOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	name := func() (name string) {
		for range 1 + random.IntN(4) {
			name += []string{"a", "b", "c", "é", "語"}[random.IntN(5)]
		}
		return name
	}
	for range 500 {
		var names []string
		for range random.IntN(40) {
			names = append(names, name())
		}
		slices.Sort(names)
		names = slices.Compact(names)
		key := name()
		key = key[:random.IntN(len(key)+1)]
		got, _ := listAfter(names, key)
		if want := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name <= key }); !slices.Equal(got, want) {
			t.Fatalf("%q after %q: got %q", names, key, got)
		}
	}
}

func TestListingSkipsToItsStart(t *testing.T) {
	var names []string
	for i := range 1000 {
		names = append(names, "part-"+string([]byte{byte('0' + i/100), byte('0' + i/10%10), byte('0' + i%10)}))
	}
	if listed, requests := listAfter(names, "part-998"); len(listed) != 1 || requests > 5 {
		t.Errorf("listed %q in %d requests", listed, requests)
	}
}
