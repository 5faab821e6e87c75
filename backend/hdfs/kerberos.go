package hdfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	krb "github.com/jcmturner/gokrb5/v8/client"
	"github.com/jcmturner/gokrb5/v8/config"
	"github.com/jcmturner/gokrb5/v8/credentials"
	"github.com/jcmturner/gokrb5/v8/iana/nametype"
	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/jcmturner/gokrb5/v8/krberror"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"

	"github.com/mountfs/mountfs/backend"
)

// login keeps a ticket-granting ticket fresh. Once half its life is gone it logs in again from the keytab, or else
// takes a newer one from the ticket cache, or else renews it. It never writes to the cache.
type login struct {
	config    *config.Config
	keytab    string
	principal string // in the keytab; empty for its first
	cache     string

	refreshing sync.Mutex
	current    atomic.Pointer[ticket]
}

// ticket is a ticket-granting ticket, and a client that has nothing else.
type ticket struct {
	name   types.PrincipalName
	realm  string
	grant  credentials.Credential
	client *krb.Client
}

func noTicket(format string, args ...any) error {
	return refusal{fmt.Errorf("%w: %w: %s", fs.ErrPermission, ErrNoTicket, fmt.Sprintf(format, args...))}
}

func newLogin() (*login, error) {
	path := cmp.Or(os.Getenv("KRB5_CONFIG"), "/etc/krb5.conf")
	conf, err := config.Load(path)
	if _, partial := errors.AsType[config.UnsupportedDirective](err); err != nil && !partial {
		return nil, fmt.Errorf("the cluster uses Kerberos: %w: point KRB5_CONFIG at the cluster's krb5.conf", err)
	}
	file := func(name string) string { return strings.TrimPrefix(name, "FILE:") }
	return &login{
		config:    conf,
		keytab:    file(cmp.Or(os.Getenv("KRB5KEYTAB"), os.Getenv("KRB5_CLIENT_KTNAME"))),
		principal: os.Getenv("KRB5PRINCIPAL"),
		cache:     file(cmp.Or(os.Getenv("KRB5CCNAME"), fmt.Sprint("/tmp/krb5cc_", os.Getuid()))),
	}, nil
}

func (t *ticket) valid() bool { return t != nil && time.Now().Before(t.grant.EndTime) }

func (t *ticket) fresh() bool {
	return t != nil && time.Until(t.grant.EndTime) > time.Since(t.grant.StartTime)
}

func (t *ticket) principal() string { return t.name.PrincipalNameString() + "@" + t.realm }

// ticket returns one that is valid.
func (l *login) ticket(ctx context.Context) (*ticket, error) {
	if t := l.current.Load(); t.fresh() {
		return t, nil
	}
	t, err := bounded(ctx, l.refresh, nil)
	if errors.Is(err, errNoAnswer) {
		err = fmt.Errorf("%w: %w: the KDC does not answer: check krb5.conf", backend.ErrUnavailable, ErrNoTicket)
	}
	return t, err
}

func (l *login) refresh() (*ticket, error) {
	l.refreshing.Lock()
	defer l.refreshing.Unlock()
	old := l.current.Load()
	if old.fresh() {
		return old, nil
	}
	t, err := l.obtain(old)
	switch {
	case err == nil && old != nil && t.principal() != old.principal():
		err = noTicket("the ticket is now for %s, but the mount acts as %s: run kinit %[2]s", t.principal(), old.principal())
	case err == nil:
		l.current.Store(t)
		return t, nil
	}
	if old.valid() {
		return old, nil
	}
	return nil, err
}

func (l *login) obtain(old *ticket) (*ticket, error) {
	if l.keytab != "" {
		return l.fromKeytab()
	}
	t, err := l.fromCache()
	if old.valid() && (err != nil || t.principal() != old.principal() || !t.grant.EndTime.After(old.grant.EndTime)) {
		t, err = old, nil
	}
	switch {
	case err != nil:
		return nil, err
	case !t.valid():
		return nil, noTicket("that of %s expired at %s: run kinit", t.principal(), t.grant.EndTime.Format(time.DateTime))
	case !t.fresh() && t.grant.RenewTill.After(t.grant.EndTime):
		if renewed, err := l.renew(t); err == nil {
			return renewed, nil
		}
	}
	return t, nil
}

func (l *login) fromCache() (t *ticket, err error) {
	if kind, _, typed := strings.Cut(l.cache, ":"); typed && !strings.Contains(kind, "/") {
		return nil, noTicket("a %s cache cannot be read: set KRB5CCNAME=FILE:/tmp/krb5cc_%d and run kinit", kind, os.Getuid())
	}
	defer func() {
		if recover() != nil { // the parser checks no lengths, and kinit may be rewriting the file
			t, err = nil, noTicket("%s is damaged: run kinit", l.cache)
		}
	}()
	cache, err := credentials.LoadCCache(l.cache)
	if err != nil {
		return nil, noTicket("%v: run kinit (with KRB5CCNAME=FILE:%s), or set KRB5KEYTAB", err, l.cache)
	}
	realm := cache.DefaultPrincipal.Realm
	grant, ok := cache.GetEntry(grantingService(realm))
	if !ok {
		return nil, noTicket("%s holds none for %s: run kinit", l.cache, realm)
	}
	return l.newTicket(cache.DefaultPrincipal.PrincipalName, realm, *grant)
}

func (l *login) fromKeytab() (*ticket, error) {
	data, err := os.ReadFile(l.keytab)
	if err != nil {
		return nil, noTicket("%v: correct KRB5KEYTAB, or unset it and run kinit", err)
	}
	keys := keytab.New()
	if keys.Unmarshal(data) != nil || len(keys.Entries) == 0 { // its error would quote the keys
		return nil, noTicket("%s is not a keytab: correct KRB5KEYTAB, or unset it and run kinit", l.keytab)
	}
	name, realm, _ := strings.Cut(cmp.Or(l.principal, keys.Entries[0].Principal.String()), "@")
	realm = cmp.Or(realm, l.config.LibDefaults.DefaultRealm)
	client := krb.NewWithKeytab(name, realm, keys, l.config, krb.DisablePAFXFAST(true))
	request, err := messages.NewASReqForTGT(realm, l.config, client.Credentials.CName())
	var reply messages.ASRep
	if err == nil {
		reply, err = client.ASExchange(realm, request, 0)
	}
	if failure, ok := errors.AsType[krberror.Krberror](err); ok && failure.RootCause == krberror.NetworkingError {
		return nil, fmt.Errorf("%w: %w: the KDC of %s does not answer: check krb5.conf", backend.ErrUnavailable, ErrNoTicket, realm)
	}
	if err != nil {
		return nil, noTicket("%s@%s cannot log in with %s (%v): check it with kinit -kt", name, realm, l.keytab, err)
	}
	return l.granted(client.Credentials.CName(), realm, reply.KDCRepFields)
}

func (l *login) renew(t *ticket) (*ticket, error) {
	var old messages.Ticket
	if err := old.Unmarshal(t.grant.Ticket); err != nil {
		return nil, err
	}
	_, reply, err := t.client.TGSREQGenerateAndExchange(grantingService(t.realm), t.realm, old, t.grant.Key, true)
	if err != nil {
		return nil, err
	}
	return l.granted(t.name, t.realm, reply.KDCRepFields)
}

func (l *login) granted(name types.PrincipalName, realm string, reply messages.KDCRepFields) (*ticket, error) {
	encoded, err := reply.Ticket.Marshal()
	if err != nil {
		return nil, err
	}
	part := reply.DecryptedEncPart
	return l.newTicket(name, realm, credentials.Credential{
		Ticket: encoded, Key: part.Key, StartTime: time.Now(), EndTime: part.EndTime, RenewTill: part.RenewTill,
	})
}

func (l *login) newTicket(name types.PrincipalName, realm string, grant credentials.Credential) (t *ticket, err error) {
	t = &ticket{name: name, realm: realm, grant: grant}
	if t.client, err = t.newClient(l.config); err != nil {
		return nil, err
	}
	return t, nil
}

func (t *ticket) newClient(conf *config.Config, services ...*credentials.Credential) (*krb.Client, error) {
	// The library calls a ticket spent once a sixth of the time since AuthTime is left, and then wants to log in.
	held := t.grant
	held.AuthTime, held.Server.Realm, held.Server.PrincipalName = held.EndTime, t.realm, grantingService(t.realm)
	cache := credentials.CCache{Credentials: append(services, &held)}
	cache.DefaultPrincipal.PrincipalName, cache.DefaultPrincipal.Realm = t.name, t.realm
	client, err := krb.NewFromCCache(&cache, conf, krb.DisablePAFXFAST(true))
	if err != nil {
		return nil, noTicket("%v: run kinit", err)
	}
	return client, nil
}

// lend returns a client with tickets of its own for the NameNodes, in which a protector can find the key of its
// handshake. The shared one will not do: another handshake may replace a ticket there, and if the KDC's clock is
// ahead it hides a new ticket until that starts.
func (t *ticket) lend(ctx context.Context, principal string, addresses []string) (*krb.Client, error) {
	var services []*credentials.Credential
	for _, address := range addresses {
		service, key, err := t.client.GetServiceTicket(serviceName(ctx, principal, address))
		if err != nil {
			continue // if that NameNode is needed, the handshake asks again and reports the failure
		}
		encoded, err := service.Marshal()
		if err != nil {
			return nil, err
		}
		services = append(services, &credentials.Credential{Ticket: encoded, Key: key, EndTime: t.grant.EndTime})
	}
	return t.newClient(t.client.Config, services...)
}

// serviceName fills in _HOST as the handshake will.
func serviceName(ctx context.Context, principal, address string) string {
	host, _, _ := net.SplitHostPort(address) // a bad address fails when it is dialled
	if net.ParseIP(host) != nil && strings.Contains(principal, "/_HOST") {
		if names, _ := net.DefaultResolver.LookupAddr(ctx, host); len(names) > 0 {
			host = strings.TrimSuffix(names[0], ".")
		}
	}
	return strings.Replace(principal, "/_HOST", "/"+host, 1)
}

func grantingService(realm string) types.PrincipalName {
	return types.PrincipalName{NameType: nametype.KRB_NT_SRV_INST, NameString: []string{"krbtgt", realm}}
}
