package s3

import (
	"context"
	"strings"

	"github.com/mountfs/mountfs/backend"
)

// A server that cannot percent-encode a listing, such as an older versitygw, shows U+FFFD for each character that XML cannot
// carry. A name read that way would open nothing, so the store asks which character it is. That takes up to 32
// requests for each, and no request for any other key.

const (
	replacement = "\uFFFD"
	// suspects are the characters that U+FFFD may stand for, in the order of their keys.
	suspects = "\x01\x02\x03\x04\x05\x06\x07\x08\x0b\x0c\x0e\x0f\x10\x11\x12\x13\x14\x15\x16\x17\x18\x19\x1a\x1b\x1c\x1d\x1e\x1f" +
		"\uFFFD\uFFFE\uFFFF"
)

// garble returns key as such a server shows it.
func garble(key string) string {
	return strings.Map(func(r rune) rune {
		if strings.ContainsRune(suspects, r) {
			return '\uFFFD'
		}
		return r
	}, key)
}

// respell gives the items of p, the page at c, their true keys. It drops those that have gone since.
func (s *Store) respell(ctx context.Context, c *cursor, p *page) error {
	shownPrefix := garble(c.prefix)
	previous := map[bool]string{true: c.after, false: c.after} // objects are in order, and so are common prefixes
	kept := p.items[:0]
	for _, item := range p.items {
		if rest, ok := strings.CutPrefix(item.Key, shownPrefix); ok && strings.Contains(item.Key, replacement) {
			var err error
			if item.Key, err = s.spell(ctx, c.prefix, rest, previous[item.Keyed], item); err != nil {
				return err
			}
		}
		if item.Key != "" {
			kept, previous[item.Keyed] = append(kept, item), item.Key
		}
	}
	p.items = kept
	return nil
}

// spell returns the first key past after that is shown as item is, and starts with known; rest is what follows that.
func (s *Store) spell(ctx context.Context, known, rest, after string, item backend.Item) (string, error) {
	plain, rest, found := strings.Cut(rest, replacement)
	if known += plain; !found {
		return known, nil
	}
	following, _, more := strings.Cut(rest, replacement)
	for _, suspect := range suspects {
		start := known + string(suspect) + following
		if start <= after && (!more || !strings.HasPrefix(after, start)) {
			continue
		}
		p, err := s.fetchPage(ctx, s.listRequest(&cursor{prefix: start, deep: true, limit: 1}))
		if err != nil {
			return "", err
		}
		if len(p.items) == 0 || !more && item.Keyed && p.items[0].Key != item.Key {
			continue
		}
		if key, err := s.spell(ctx, known+string(suspect), rest, after, item); key != "" || err != nil {
			return key, err
		}
	}
	return "", nil
}
