package hdfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strings"
	"sync"
	"time"

	gohdfs "github.com/colinmarc/hdfs/v2"
	goconf "github.com/colinmarc/hdfs/v2/hadoopconf"
	"golang.org/x/sync/semaphore"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/internal/hadoopconf"
)

const (
	callsAtOnce = 64
	// maxIdle is short because even an idle client calls the NameNode every second.
	maxIdle = 10 * time.Second
	// maxAge is well within the life of the key for encrypted transfers, which a client keeps until it expires.
	maxAge = 30 * time.Minute
	// headStart is how long a NameNode may be silent before the next is tried as well.
	headStart = time.Second
)

// pool lends out clients, and makes them as they are needed. An open file keeps its client, which holds the lease,
// but does not count as a call: so open files can never keep each other waiting.
type pool struct {
	cluster hadoopconf.Cluster
	options gohdfs.ClientOptions
	user    string
	login   *login // nil without Kerberos
	shunned shunned
	calls   *semaphore.Weighted

	mu     sync.Mutex // guards the fields below
	idle   []*client  // the last used is last
	active int        // the NameNode that answered last
	closed bool
}

func newPool(ctx context.Context, cluster hadoopconf.Cluster, cfg Config) (*pool, error) {
	p := &pool{cluster: cluster, calls: semaphore.NewWeighted(callsAtOnce)}
	p.options = gohdfs.ClientOptionsFromConf(goconf.HadoopConf(cfg.Conf))
	if p.options.KerberosClient == nil {
		// Hadoop ignores dfs.data.transfer.protection without Kerberos. The NameNode says if transfers are encrypted.
		p.options.DataTransferProtection = ""
		if p.user = cmp.Or(cfg.User, os.Getenv("HADOOP_USER_NAME")); p.user == "" {
			me, err := user.Current()
			if err != nil {
				return nil, fmt.Errorf("%w: set HADOOP_USER_NAME", err)
			}
			p.user = me.Username
		}
		return p, nil
	}
	if p.options.KerberosServicePrincipleName == "" {
		return nil, errors.New("the cluster uses Kerberos: set dfs.namenode.kerberos.principal in hdfs-site.xml")
	}
	var err error
	if p.login, err = newLogin(); err != nil {
		return nil, err
	}
	t, err := p.login.ticket(ctx)
	if err != nil {
		return nil, err
	}
	p.user = t.name.NameString[0]
	return p, nil
}

// do makes one call, and classifies its error.
func (p *pool) do(ctx context.Context, call func(*client) error) error {
	c, err := p.hold(ctx, call)
	if err == nil {
		p.release(c)
	}
	return err
}

// hold is do, but after a success the caller keeps the client until it calls release or close.
func (p *pool) hold(ctx context.Context, call func(*client) error) (*client, error) {
	if p.calls.Acquire(ctx, 1) != nil {
		return nil, context.Cause(ctx)
	}
	defer p.calls.Release(1)
	c, err := p.take(ctx)
	if err != nil {
		return nil, err
	}
	if err := c.run(ctx, call); err != nil {
		if backend.Transient(err) {
			c.abort() // the library leaves failed sockets open, and may hold a stale key
		}
		p.release(c)
		return nil, err
	}
	return c, nil
}

func (p *pool) take(ctx context.Context) (*client, error) {
	for {
		p.mu.Lock()
		if len(p.idle) == 0 {
			p.mu.Unlock()
			return p.connect(ctx)
		}
		c := p.idle[len(p.idle)-1]
		p.idle = p.idle[:len(p.idle)-1]
		p.mu.Unlock()
		if p.usable(c) {
			return c, nil
		}
		c.close()
	}
}

func (p *pool) usable(c *client) bool {
	return c.life.Err() == nil && !c.lost.Load() && time.Since(c.born) < maxAge &&
		(p.login == nil || c.ticket == p.login.current.Load())
}

func (p *pool) release(c *client) {
	c.used = time.Now()
	p.mu.Lock()
	keep := !p.closed && p.usable(c)
	if keep {
		p.idle = append(p.idle, c)
	}
	p.mu.Unlock()
	if !keep {
		c.close()
	}
}

// connect returns a client of the active NameNode. Each attempt tries them all, but waits long for a silent one.
func (p *pool) connect(ctx context.Context) (*client, error) {
	var t *ticket
	if p.login != nil {
		var err error
		if t, err = p.login.ticket(ctx); err != nil {
			return nil, err
		}
	}
	p.mu.Lock()
	first := p.active
	p.mu.Unlock()

	type result struct {
		client *client
		err    error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan result)
	for i := 0; ; i++ {
		var next <-chan time.Time
		if i+1 < len(p.cluster.NameNodes) {
			next = time.After(headStart)
		}
		go func() {
			c, err := p.attempt(ctx, first+i, t)
			select {
			case results <- result{c, err}:
			case <-ctx.Done():
				if err == nil {
					c.close()
				}
			}
		}()
		select {
		case r := <-results:
			return r.client, r.err
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-next:
		}
	}
}

// attempt tries the NameNodes in turn, from the one with that index.
func (p *pool) attempt(ctx context.Context, first int, t *ticket) (*client, error) {
	c := &client{ticket: t, born: time.Now(), editor: editor{shunned: &p.shunned}}
	c.life, c.abort = context.WithCancel(context.Background())
	options, nameNodes := p.options, p.cluster.NameNodes
	options.User, options.NamenodeDialFunc, options.DatanodeDialFunc = p.user, c.dialNameNode, c.dialDataNode
	options.Addresses = nil
	for i := range nameNodes {
		options.Addresses = append(options.Addresses, nameNodes[(first+i)%len(nameNodes)].RPC)
	}
	err := c.run(ctx, func(c *client) (err error) {
		if t != nil {
			if c.kerberos, err = t.lend(ctx, options.KerberosServicePrincipleName, options.Addresses); err != nil {
				return err
			}
			options.KerberosClient = c.kerberos
		}
		if c.Client, err = gohdfs.NewClient(options); err == nil {
			c.defaults, err = c.ServerDefaults() // which a standby refuses
		}
		return c.explainHandshake(err)
	})
	if err != nil {
		c.close()
		return nil, err
	}
	active := p.nameNodeOf(c)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.active = active
	return c, nil
}

// explainHandshake recovers the cause of a failure to connect, which the library turns into text.
func (c *client) explainHandshake(err error) error {
	if err == nil {
		return nil
	}
	_, answered := errors.AsType[remoteError](err)
	switch reached, dialErr := c.connection(); {
	case reached == "" && dialErr != nil:
		return fmt.Errorf("%w: %w: %w", backend.ErrUnavailable, ErrUnreachable, dialErr)
	case strings.Contains(err.Error(), "KDC_Error"), strings.Contains(err.Error(), "KRB Error"):
		return noTicket("the KDC gave none for the NameNode (%s): run kinit, and check dfs.namenode.kerberos.principal", err.Error())
	case c.ticket == nil && strings.Contains(err.Error(), "unexpected sequence number"): // it refused the greeting
		return noTicket("the NameNode seems to want Kerberos: point HADOOP_CONF_DIR at the cluster's configuration, and run kinit")
	case !answered && !unsent(err):
		return fmt.Errorf("%w: %w: %s", backend.ErrUnavailable, ErrUnreachable, err.Error())
	}
	return err
}

func (p *pool) nameNodeOf(c *client) int {
	address, _ := c.connection()
	return slices.IndexFunc(p.cluster.NameNodes, func(n hadoopconf.NameNode) bool { return n.RPC == address })
}

// tidy closes idle clients, renews the ticket and looks for DataNodes that have come back.
func (p *pool) tidy(ctx context.Context) {
	p.closeIdle(maxIdle)
	if p.login != nil {
		_, _ = p.login.ticket(ctx) // the next call that needs one reports the failure
	}
	p.shunned.review(ctx)
}

func (p *pool) closeIdle(age time.Duration) {
	p.mu.Lock()
	n := 0
	for n < len(p.idle) && time.Since(p.idle[n].used) >= age {
		n++
	}
	old := slices.Clone(p.idle[:n])
	p.idle = slices.Delete(p.idle, 0, n)
	p.mu.Unlock()
	for _, c := range old {
		c.close()
	}
}

func (p *pool) close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.closeIdle(0)
}
