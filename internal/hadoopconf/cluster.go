package hadoopconf

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
)

// Cluster is one HDFS namespace.
type Cluster struct {
	Name      string // a nameservice, or HOST:PORT
	NameNodes []NameNode
}

// NameNode is where one NameNode listens.
type NameNode struct {
	RPC string // HOST:PORT
	Web string // the URL of its HTTP server; empty if WebHDFS is turned off
}

// Nameservices returns the names of the configured nameservices.
func (c Conf) Nameservices() []string {
	names := c.List("dfs.nameservices")
	for key := range c {
		if name, ok := strings.CutPrefix(key, "dfs.ha.namenodes."); ok {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Cluster resolves the authority of an hdfs:// URL: a nameservice, HOST[:PORT], or nothing for fs.defaultFS.
func (c Conf) Cluster(authority string) (Cluster, error) {
	if authority == "" {
		u, err := url.Parse(cmp.Or(c["fs.defaultFS"], c["fs.default.name"]))
		if err != nil || u.Scheme != "hdfs" || u.Host == "" {
			return Cluster{}, errors.New("fs.defaultFS names no HDFS: write hdfs://HOST:PORT/PATH, or set HADOOP_CONF_DIR")
		}
		authority = u.Host
	}
	// Hadoop lets the default port follow a nameservice, and Hive's locations often have it.
	if name := strings.TrimSuffix(authority, ":8020"); slices.Contains(c.Nameservices(), name) {
		authority = name
	} else {
		address := withPort(authority, "8020")
		return Cluster{Name: address, NameNodes: []NameNode{c.nameNode(address, c.suffixOf(address))}}, nil
	}
	cluster := Cluster{Name: authority}
	for _, suffix := range c.suffixes(authority) {
		address := c[rpcAddress+suffix]
		if address == "" {
			return Cluster{}, fmt.Errorf("nameservice %q lacks a NameNode's address: set %s in hdfs-site.xml", authority, rpcAddress+suffix)
		}
		cluster.NameNodes = append(cluster.NameNodes, c.nameNode(withPort(address, "8020"), suffix))
	}
	return cluster, nil
}

const rpcAddress = "dfs.namenode.rpc-address"

// suffixes returns what ends the keys of each NameNode of a nameservice.
func (c Conf) suffixes(nameservice string) []string {
	ids := c.List("dfs.ha.namenodes." + nameservice)
	if len(ids) == 0 {
		return []string{"." + nameservice}
	}
	for i, id := range ids {
		ids[i] = "." + nameservice + "." + id
	}
	return ids
}

// suffixOf returns what ends the keys of the NameNode at address, if it belongs to a nameservice.
func (c Conf) suffixOf(address string) string {
	for _, nameservice := range c.Nameservices() {
		for _, suffix := range c.suffixes(nameservice) {
			if c[rpcAddress+suffix] == address {
				return suffix
			}
		}
	}
	return ""
}

func (c Conf) nameNode(rpc, suffix string) NameNode {
	if !c.Bool("dfs.webhdfs.enabled", true) {
		return NameNode{RPC: rpc}
	}
	scheme, port := "http", "9870"
	if strings.Contains(strings.ToUpper(c["dfs.http.policy"]), "HTTPS") {
		scheme, port = "https", "9871"
	}
	key := "dfs.namenode." + scheme + "-address"
	host, port, _ := net.SplitHostPort(withPort(cmp.Or(c[key+suffix], c[key]), port))
	// A key without a suffix may describe another cluster, or a wildcard to bind to.
	if suffix == "" || c[key+suffix] == "" || net.ParseIP(host).IsUnspecified() {
		host, _, _ = net.SplitHostPort(rpc)
	}
	return NameNode{RPC: rpc, Web: scheme + "://" + net.JoinHostPort(host, port)}
}

func withPort(address, port string) string {
	if _, _, err := net.SplitHostPort(address); err == nil {
		return address
	}
	return net.JoinHostPort(strings.Trim(address, "[]"), port)
}
