package backend

import (
	"context"
	"fmt"
	"io"
	"syscall"
)

// NoWrites is the half of a Store that changes things, for a read-only store to embed. Every method refuses.
type NoWrites struct{}

var errNoWrites = fmt.Errorf("the store can only be read: %w", syscall.EROFS)

func (NoWrites) Validate(Entry) error                          { return errNoWrites }
func (NoWrites) Check(context.Context, string, Access) error   { return errNoWrites }
func (NoWrites) Begin(context.Context, Target) (Upload, error) { return nil, errNoWrites }
func (NoWrites) Abort(context.Context, UploadID) error         { return errNoWrites }
func (NoWrites) Remove(context.Context, Ref, Kind) error       { return errNoWrites }

func (NoWrites) Copy(context.Context, Origin, Target) (Entry, error)    { return Entry{}, errNoWrites }
func (NoWrites) Rename(context.Context, Ref, Target) (Entry, error)     { return Entry{}, errNoWrites }
func (NoWrites) SetAttrs(context.Context, Entry, *Attrs) (Entry, error) { return Entry{}, errNoWrites }
func (NoWrites) Mkdir(context.Context, string, *Attrs) (Entry, error)   { return Entry{}, errNoWrites }

func (NoWrites) Put(context.Context, Target, *io.SectionReader) (Entry, error) {
	return Entry{}, errNoWrites
}

func (NoWrites) Append(context.Context, Entry, *io.SectionReader, *Attrs) (Entry, error) {
	return Entry{}, errNoWrites
}
