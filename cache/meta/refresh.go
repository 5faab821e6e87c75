package meta

import "time"

const (
	burstGap = stamp(time.Second) // events further apart are not one program at work

	sweepAfter    = 3  // misses in a burst, from which a directory is listed ahead of them
	pagesPerMiss  = 8  // on a flat store
	missesPerPage = 16 // on others, where a miss costs far less than a page

	refreshAfter = 3   // hits on a page in the second half of its life
	manySpans    = 256 // a page cut into more has gained or lost many keys
)

// A burst counts events that follow each other closely.
type burst struct {
	count int
	last  stamp
	since stamp // when the guess that it led to began
}

func (b *burst) active(now stamp) bool { return b.count > 0 && now-b.last <= burstGap }

func (b *burst) add(now stamp) int {
	if !b.active(now) {
		*b = burst{}
	}
	b.count, b.last = b.count+1, max(b.last, now)
	return b.count
}

// missed notes that a lookup found nothing on key. A run of misses pays for a sweep of the directory.
func (c *Cache) missed(q *call, d *directory, key string, joined bool) {
	n := d.misses.add(q.began)
	if !q.cached || n < sweepAfter {
		return
	}
	pages := pagesPerMiss
	if !d.flat {
		if pages = 1; (n-sweepAfter)%missesPerPage != 0 {
			return
		}
	}
	// Scattered misses that outlast a sweep's first pages show that the directory is too large to keep.
	if d.flat && !joined && d.misses.since != 0 && q.began-d.misses.since > 2*c.ttl {
		return
	}
	if d.sweep != nil && !d.sweep.ended {
		d.sweep.allow(min(d.sweep.allowed+pages, d.sweep.pages+maxLead))
		return
	}
	d.sweep = c.scan(d, d.gapStart(key, q.oldest), endOfKeys, false, min(pages, 2))
	d.misses.since = q.began
}

// hit notes that a lookup used p, and fetches a busy page again before it expires.
func (c *Cache) hit(q *call, p *page) {
	q.rely(p.stamp)
	c.tree.touch(p)
	if p.firstHit == 0 {
		p.firstHit = q.began
	}
	// A program that passes through uses a page for a moment, and will not want it again.
	if p.source != listed || !q.cached || q.began-p.stamp < c.ttl/2 || q.began-p.firstHit < c.ttl/4 {
		return
	}
	if p.lateHits++; p.lateHits < refreshAfter {
		return
	}
	d := p.dir
	i := d.seek(p.lo)
	for d.spans[i].page != p {
		i++
	}
	lo := d.spans[i].lo
	// A reply that leaves part of p standing lets that part be refreshed. A failure leaves p to expire.
	p.lateHits = -1 << 30
	if p.spans > manySpans && c.scan(d, lo, p.hi, false, int(p.spans)) != nil {
		return
	}
	if d.flat || lo == "" || p.spans > manySpans {
		c.fetch(d, lo, p.hi, 0, func(*page) { p.lateHits = 0 })
	}
}
