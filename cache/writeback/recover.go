package writeback

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/cache/writeback/journal"
	"github.com/mountfs/mountfs/cache/writeback/stage"
)

const damageRemedy = "nothing was deleted; restore the folder, or keep it aside and mount with another --state-dir"

// recover rebuilds the queue from the state folder, and starts a new journal from the result.
func (q *Queue) recover() error {
	records, err := q.readJournal()
	if err != nil {
		return err
	}
	// A power cut can keep a record and lose its data. That change and all later ones are then dropped, since
	// they may depend on it. Dropping a change brings back those folded into it, whose data needs checking too.
	verified := map[stage.Place]bool{}
	for cut := ^uint64(0); ; {
		if err := q.replay(records, cut); err != nil {
			return fmt.Errorf("the journal is %w: %w: %s", journal.ErrDamaged, err, damageRemedy)
		}
		broken, err := q.firstUnverified(verified)
		if broken == nil {
			break
		}
		if broken.seq <= q.dataSeq || !errors.Is(err, stage.ErrDamaged) {
			return fmt.Errorf("the queued bytes of %q cannot be read: %w: %s", broken.path, err, damageRemedy)
		}
		q.log.Warn("a power cut came before this change was synced: it is dropped, with those after it", "path", broken.path)
		cut = broken.seq
	}
	if err := q.checkStores(records); err != nil {
		return err
	}
	for _, o := range q.within("") {
		o.started, o.unsure = true, true
		q.delayLocked(o, time.Time{})
		if o.shed { // its writer was never told that it had been accepted
			q.endLocked(o, true, nil)
		}
	}
	if q.len() > 0 {
		q.log.Info("resuming queued changes", "changes", q.len(), "bytes", q.backlog.Load())
	}
	if err := q.area.Sync(chunksOf(q.unsyncedLocked())); err != nil {
		return err
	}
	q.dataSeq = q.lastSeq
	q.journal, err = journal.Create(q.folder, q.summaryLocked())
	return err
}

func (q *Queue) readJournal() ([]record, error) {
	raw, torn, err := journal.Read(q.folder)
	if errors.Is(err, journal.ErrDamaged) {
		return nil, fmt.Errorf("the journal is %w: %s", err, damageRemedy)
	}
	if err != nil {
		return nil, fmt.Errorf("read the journal: %w", err)
	}
	if torn > 0 {
		q.log.Warn("the journal ends in a record that was cut short", "bytes", torn)
	}
	records := make([]record, len(raw))
	for i, data := range raw {
		if err := decoding.Unmarshal(data, &records[i]); err != nil {
			return nil, fmt.Errorf("record %d of the journal is %w: %w: %s", i, journal.ErrDamaged, err, damageRemedy)
		}
	}
	return records, nil
}

func (q *Queue) checkStores(records []record) error {
	if len(records) == 0 && !q.area.Empty() {
		return fmt.Errorf("it holds staged data, but its journal is missing: %s", damageRemedy)
	}
	if len(records) == 0 || slices.Equal(records[0].Stores, q.stores) {
		return nil
	}
	if q.len() > 0 {
		return fmt.Errorf("it holds %d unstored changes for %s: store them with `mountfs flush`, or name another --state-dir",
			q.len(), strings.Join(records[0].Stores, " "))
	}
	clear(q.uploads)
	q.conflicts = nil
	return nil
}

// replay starts the queue afresh from records, leaving out the changes from the one that adds op cut.
func (q *Queue) replay(records []record, cut uint64) (err error) {
	if q.area != nil {
		if err := q.area.Close(); err != nil {
			return err
		}
	}
	q.state, q.schedule = state{uploads: map[backend.UploadID]bool{}}, newSchedule()
	q.backlog.Store(0)
	if q.area, err = stage.Open(q.folder, q.sizes.Segment, q.maxSegments); err != nil {
		return err
	}
	r := replayer{Queue: q, revs: map[uint64]*rev{}}
	past := false
	for i := range records {
		rec := &records[i]
		if past = past || slices.ContainsFunc(rec.Add, func(o opRecord) bool { return o.Seq >= cut }); !past {
			if err := r.applyChange(rec); err != nil {
				return fmt.Errorf("record %d %w", i, err)
			}
		}
		r.applyFacts(rec)
	}
	return nil
}

type replayer struct {
	*Queue
	revs map[uint64]*rev
}

var errSenseless = errors.New("contradicts those before it")

func (r *replayer) applyChange(rec *record) error {
	for _, def := range rec.Revs {
		f := &form{limit: def.Limit}
		var ok bool
		if f.base, ok = r.follow(def.Base); !ok || def.ID == 0 || r.revs[def.ID] != nil {
			return errSenseless
		}
		for _, x := range def.Extents {
			e := extent{off: x.Off, end: x.Off + x.Len, skip: int(x.Skip)}
			if x.Size > 0 {
				e.chunk = r.area.Chunk(stage.Place{Segment: x.Segment, Off: x.At, Size: x.Size, Sum: x.Sum})
			}
			f.extents = append(f.extents, e)
		}
		r.revs[def.ID] = newLayer(def.ID, Info{Kind: def.Kind, Size: def.Size, Attrs: def.Attrs.attrs()}, f)
		r.lastSeq = max(r.lastSeq, def.ID)
	}
	for _, seq := range rec.Drop {
		if o := r.get(seq); o != nil {
			r.dropLocked(o)
		}
	}
	for _, add := range rec.Add {
		prior, ok := r.follow(add.Prior)
		o := &op{
			seq: add.Seq, action: add.Action, path: add.Path, from: add.From, rev: r.revs[add.Rev], prior: prior,
			needs: add.Needs, token: add.Token, divert: add.Divert, shed: add.Shed, uid: add.UID,
			accepted: time.Unix(0, add.Accepted),
		}
		needsRev := !o.is(deletion) && o.action != keep
		if !ok || o.action < put || o.action > keep || needsRev != (o.rev != nil) || o.seq == 0 || r.get(o.seq) != nil {
			return errSenseless
		}
		r.addLocked(o)
		r.lastSeq = max(r.lastSeq, o.seq)
	}
	return nil
}

// applyFacts applies what a record says has happened in the store, which no cut can undo.
func (r *replayer) applyFacts(rec *record) {
	for _, end := range rec.Ended {
		if o := r.get(end.Seq); o != nil {
			r.endLocked(o, end.Void, end.Stored.entry())
		}
	}
	if rec.Amended != nil {
		if o := r.get(rec.Amended.Seq); o != nil {
			o.divert, o.token = rec.Amended.Divert, rec.Amended.Token
		}
	}
	for _, upload := range rec.Begun {
		r.uploads[upload.id()] = false
	}
	for _, upload := range rec.Closed {
		delete(r.uploads, upload.id())
	}
	for _, c := range rec.Conflicts {
		r.conflicts = append(r.conflicts, c.conflict())
	}
	for _, reported := range rec.Reported {
		r.conflicts = slices.DeleteFunc(r.conflicts, func(c Conflict) bool { return recordConflict(c) == reported })
	}
	r.dataSeq = max(r.dataSeq, rec.DataSeq)
	r.lastSeq = max(r.lastSeq, r.dataSeq)
}

func (r *replayer) follow(link *revLink) (_ *rev, ok bool) {
	switch {
	case link == nil:
		return nil, true
	case link.Stored != nil:
		return storedRev(*link.Stored.entry()), true
	case link.ID == 0:
		void := &rev{}
		void.form.Store(&form{void: true})
		return void, true
	}
	return r.revs[link.ID], r.revs[link.ID] != nil
}

// firstUnverified returns the first op whose staged bytes are not what its record says.
func (q *Queue) firstUnverified(verified map[stage.Place]bool) (*op, error) {
	for o := range q.after(anyOp, 0) {
		if o.shed {
			continue
		}
		for chunk := range chunksOf([]sealed{sealedBy(o)}) {
			if place := chunk.Place(); !verified[place] {
				if err := chunk.Verify(); err != nil {
					return o, err
				}
				verified[place] = true
			}
		}
	}
	return nil, nil
}
