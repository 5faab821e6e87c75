package writeback

import "slices"

// The rules of order. Each makes an op wait for earlier ones:
//
//	A. on the same path, an ancestor or a descendant, where the order can matter;
//	B. a delete for every write, and a replacement for every write of a new name;
//	C. a commit marker for everything;
//	D. everything for the removal of a commit marker.
var classRules = [...]struct{ waiter, awaited class }{
	{deletion, write},       // B
	{replacement, newWrite}, // B
	{markerWrite, anyOp},    // C
	{anyOp, markerRemoval},  // D
}

// blockerOf returns an op that must finish before o starts, or nil. It picks late ones, so that o is woken seldom.
func (x *index) blockerOf(o *op) *op {
	for _, rule := range classRules {
		if o.is(rule.waiter) {
			if earlier := x.before(rule.awaited, o.seq); earlier != nil {
				return earlier
			}
		}
	}
	var latest *op
	consider := func(ops []*op, matters func(*op) bool) {
		for _, other := range ops {
			if other.seq < o.seq && (latest == nil || other.seq > latest.seq) && matters(other) {
				latest = other
			}
		}
	}
	always := func(*op) bool { return true }
	if o.from != "" {
		consider(x.at(o.from), always)
	}
	for _, path := range o.paths() {
		consider(x.at(path), always)
		for dir := range ancestors(path) {
			consider(x.at(dir), (*op).precedesDescendants)
		}
	}
	if o.followsDescendants() {
		for _, ops := range x.beneath(o.path) {
			consider(ops, always)
		}
	}
	return latest
}

// On a flat store only the mark of a directory has a bearing on what is beneath it: that shows no attributes before.
func (o *op) precedesDescendants() bool {
	return o.action != keep && (o.action != dirAttrs || !o.flat)
}

func (o *op) followsDescendants() bool {
	return o.action == rmdir || o.action == keep || o.action == dirAttrs && !o.flat
}

// foldable reports whether o may give way to a later op that does its work too. That moves the work back in
// the queue, so nothing may be waiting for it, bar the ops that are leaving with it.
func (x *index) foldable(o *op, leaving ...*op) bool {
	switch {
	case o.started && (!o.refused() || o.unsure || o.phase == running || o.divert != ""):
		return false
	case o.urgent && !o.refused(), o.shed, o.needs != 0, o.action == move, o.is(markerRemoval):
		return false
	}
	stays := func(other *op) bool { return other.seq > o.seq && !slices.Contains(leaving, other) }
	for _, rule := range classRules {
		if !o.is(rule.awaited) {
			continue
		}
		for waiter := range x.after(rule.waiter, o.seq) {
			if stays(waiter) {
				return false
			}
		}
	}
	for dir := range ancestors(o.path) {
		if slices.ContainsFunc(x.at(dir), func(above *op) bool { return stays(above) && above.action == rmdir }) {
			return false
		}
	}
	if o.action == mkdir || o.action == dirAttrs && !o.flat {
		for _, ops := range x.beneath(o.path) {
			if slices.ContainsFunc(ops, stays) {
				return false
			}
		}
	}
	return true
}
