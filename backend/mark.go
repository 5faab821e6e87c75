package backend

import "time"

// A Mark says which entries of a flat store's directory have attributes worth a request.
type Mark struct {
	Set   bool
	Since time.Time
}

// MarkOf returns the mark of a directory whose own object has attributes a, which may be nil.
func MarkOf(a *Attrs) Mark {
	if a == nil || a.Has&FieldMode == 0 {
		return Mark{}
	}
	return Mark{true, a.Since}
}

// Covers reports whether e, an entry of the directory, is one of those.
func (m Mark) Covers(e *Entry) bool {
	// Both times are known only to a second or so.
	return m.Set && (e.Modified.IsZero() || e.Modified.Unix() >= m.Since.Unix()-1)
}
