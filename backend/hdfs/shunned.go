package hdfs

import (
	"context"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
)

// maxShunned outlasts the ten and a half minutes that a NameNode takes to declare a DataNode dead.
const maxShunned = 15 * time.Minute

// shunned are the DataNodes that take no connections. The NameNode would go on choosing them for new blocks,
// and one dead node fails a whole pipeline.
type shunned struct {
	mu    sync.Mutex // guards nodes
	nodes map[string]shunnedNode
}

type shunnedNode struct {
	info  []byte // as the NameNode encodes it
	since time.Time
}

func (s *shunned) list() (infos [][]byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, node := range s.nodes {
		infos = append(infos, node.info)
	}
	return infos
}

// inspect tries each DataNode of the last block of a file, after writing to them has failed.
func (s *shunned) inspect(c *client, path string, byHostname bool) {
	st, err := c.located(path)
	if err != nil {
		return
	}
	var probes sync.WaitGroup
	defer probes.Wait()
	for _, node := range st.GetLocations().GetLastBlock().GetLocs() {
		host := node.GetId().GetIpAddr()
		if byHostname {
			host = node.GetId().GetHostName()
		}
		address := net.JoinHostPort(host, strconv.Itoa(int(node.GetId().GetXferPort())))
		probes.Go(func() {
			info, err := proto.Marshal(node)
			if err != nil || answers(c.life, address) || c.life.Err() != nil {
				return
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.nodes == nil {
				s.nodes = map[string]shunnedNode{}
			}
			s.nodes[address] = shunnedNode{info, time.Now()}
		})
	}
}

// review takes back the nodes that answer again.
func (s *shunned) review(ctx context.Context) {
	s.mu.Lock()
	addresses := slices.Collect(maps.Keys(s.nodes))
	s.mu.Unlock()
	var probes sync.WaitGroup
	defer probes.Wait()
	for _, address := range addresses {
		probes.Go(func() {
			back := answers(ctx, address)
			s.mu.Lock()
			defer s.mu.Unlock()
			if back || time.Since(s.nodes[address].since) > maxShunned {
				delete(s.nodes, address)
			}
		})
	}
}

func answers(ctx context.Context, address string) bool {
	conn, err := dial(ctx, "tcp", address)
	if err == nil {
		conn.Close()
	}
	return err == nil
}
