package doctor

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"strings"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/listing"
)

const (
	probePrefix  = ".mountfs-doctor-"
	cleanUpLimit = 30 * time.Second
)

// rights checks what a store allows.
type rights struct {
	store  backend.Store
	report Report
}

func checkRights(ctx context.Context, s backend.Store, readOnly bool, report Report) {
	r := rights{s, report}
	page, err := listing.First(ctx, s, backend.Query{Deep: s.Caps("").Flat, Limit: 100})
	r.note("list", "s3:ListBucket", err)
	if !readOnly {
		probe := probePrefix + rand.Text()
		mayWrite := r.note("write", "s3:PutObject and s3:AbortMultipartUpload", s.Check(ctx, probe, backend.Write))
		mayDelete := r.note("delete", "s3:DeleteObject", s.Check(ctx, probe, backend.Delete))
		if mayWrite && mayDelete {
			r.tryFile(ctx, probe)
			return
		}
	}
	for _, item := range page.Items {
		if item.Kind == backend.File && item.Size > 0 && item.Tier == backend.Hot {
			r.read(ctx, item.Entry)
			return
		}
	}
	report.add("read", Warn, "not tried, as no file was found: name a directory that holds one")
}

// note reports one right, with the S3 actions that it takes, and returns whether it is granted.
func (r rights) note(check, actions string, err error) bool {
	remedy := "ask for the permission"
	if r.store.Caps("").Flat {
		remedy = "allow " + actions
	}
	if check == "write" || check == "delete" {
		remedy += ", or mount with --read-only"
	}
	switch {
	case err == nil:
		r.report.add(check, OK, "allowed")
	case errors.Is(err, fs.ErrPermission):
		r.report.add(check, Fail, "%v: %s", err, remedy)
	default:
		r.report.add(check, Fail, "%v", err)
	}
	return err == nil
}

func (r rights) read(ctx context.Context, e backend.Entry) {
	body, err := r.store.Read(ctx, e.Ref, 0, 1)
	if err == nil {
		_, err = io.Copy(io.Discard, body)
		err = errors.Join(err, body.Close())
	}
	r.note("read", "s3:GetObject, and kms:Decrypt for its key", err)
}

// tryFile creates, reads, replaces and removes a file. On the way the store finds out what becomes of its conditions.
func (r rights) tryFile(ctx context.Context, path string) {
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpLimit)
		defer cancel()
		if err := r.store.Remove(ctx, backend.Ref{Path: path}, backend.File); err != nil {
			r.report.add("clean-up", Fail, "%v: delete %s", err, path)
		}
	}()
	put := func(text string, cond backend.Cond) (backend.Entry, error) {
		return r.store.Put(ctx, backend.Target{Path: path, If: cond}, io.NewSectionReader(strings.NewReader(text), 0, int64(len(text))))
	}
	e, err := put("first", backend.Absent())
	if err == nil {
		r.read(ctx, e)
		_, err = put("second", backend.Is(e.Version))
	}
	switch {
	case err != nil:
		r.note("write", "s3:GetObject too, and the encryption that the bucket's policy asks for (--sse)", err)
	case r.store.Caps("").WeakConditions:
		r.report.add("conditions", Warn, "not atomic here, so a conflict in the moment before a write goes unnoticed: give each file one writer")
	default:
		r.report.add("conditions", OK, "the server refuses to overwrite another writer's change")
	}
}
