package hdfs

import (
	"os"
	"os/user"
	"slices"
	"strconv"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/mountfs/mountfs/backend"
)

const rememberedNames = 4096

// owners maps the names of HDFS to local ids and back.
//
// This process's user stands for the user that the store acts as. Its user and group also stand for any name that
// this host does not know. An id without a name is stored as its digits.
type owners struct {
	users, groups *names
	acting        string
	super         bool     // the NameNode lets the store give files away
	memberOf      []string // group ids; the NameNode is taken to know the same groups as this host
}

// names maps the names of either users or groups.
type names struct {
	own      uint32
	findID   func(name string) (string, error)
	findName func(id string) (string, error)
	ids      *lru.Cache[string, uint32]
	names    *lru.Cache[uint32, string]
}

func newNames(own int, findID, findName func(string) (string, error)) *names {
	n := &names{own: uint32(own), findID: findID, findName: findName}
	n.ids, _ = lru.New[string, uint32](rememberedNames) // only a size below 1 fails
	n.names, _ = lru.New[uint32, string](rememberedNames)
	return n
}

// part turns a search for an account into a search for one of its fields.
func part[T any](find func(string) (*T, error), field func(*T) string) func(string) (string, error) {
	return func(key string) (string, error) {
		found, err := find(key)
		if err != nil {
			return "", err
		}
		return field(found), nil
	}
}

func newOwners(acting string) *owners {
	findUID := part(user.Lookup, func(u *user.User) string { return u.Uid })
	o := &owners{
		acting: acting,
		users: newNames(os.Getuid(), func(name string) (string, error) {
			if name == acting && os.Getuid() != 0 { // root, which may serve others, shows the account of that name
				return strconv.Itoa(os.Getuid()), nil
			}
			return findUID(name)
		}, part(user.LookupId, func(u *user.User) string { return u.Username })),
		groups: newNames(os.Getgid(),
			part(user.LookupGroup, func(g *user.Group) string { return g.Gid }),
			part(user.LookupGroupId, func(g *user.Group) string { return g.Name })),
	}
	if account, err := user.Lookup(acting); err == nil {
		o.memberOf, _ = account.GroupIds() // without them, no change of group is accepted
	}
	return o
}

func (n *names) id(name string) uint32 {
	if id, ok := n.ids.Peek(name); ok {
		return id
	}
	digits, err := n.findID(name)
	if err != nil {
		digits = name
	}
	id := n.own
	if parsed, err := strconv.ParseUint(digits, 10, 32); err == nil {
		id = uint32(parsed)
	}
	n.ids.Add(name, id)
	return id
}

func (n *names) name(id uint32) string {
	if name, ok := n.names.Peek(id); ok {
		return name
	}
	digits := strconv.FormatUint(uint64(id), 10)
	name, err := n.findName(digits)
	if err != nil {
		name = digits
	}
	n.names.Add(id, name)
	return name
}

func (o *owners) userName(uid uint32) string {
	if uid == o.users.own {
		return o.acting
	}
	return o.users.name(uid)
}

// change returns the owner and group that st needs in order to have attrs. One that can stay is empty.
// Something new in this process's own group keeps the group of its directory, as is the rule on HDFS.
func (o *owners) change(st *status, attrs *backend.Attrs, isNew bool) (owner, group string) {
	if attrs.Has&backend.FieldUID != 0 && attrs.UID != o.users.id(st.GetOwner()) && o.userName(attrs.UID) != st.GetOwner() {
		owner = o.userName(attrs.UID)
	}
	if attrs.Has&backend.FieldGID != 0 && attrs.GID != o.groups.id(st.GetGroup()) && (!isNew || attrs.GID != o.groups.own) {
		group = o.groups.name(attrs.GID)
	}
	return owner, group
}

// allows reports whether the NameNode would let the store give a file of its own these owners.
func (o *owners) allows(attrs *backend.Attrs) bool {
	if o.super {
		return true
	}
	keepsOwner := attrs.Has&backend.FieldUID == 0 || o.userName(attrs.UID) == o.acting
	ownGroup := attrs.Has&backend.FieldGID == 0 || attrs.GID == o.groups.own ||
		slices.Contains(o.memberOf, strconv.FormatUint(uint64(attrs.GID), 10))
	return keepsOwner && ownGroup
}
