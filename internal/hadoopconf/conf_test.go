package hadoopconf

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func prop(name, value string) string {
	return fmt.Sprintf("<property><name>%s</name><value>%s</value></property>\n", name, value)
}

func site(body ...string) string {
	return `<configuration xmlns:xi="http://www.w3.org/2001/XInclude">` + "\n" + strings.Join(body, "") + "</configuration>\n"
}

type files map[string]string

func (f files) write(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range f {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func core(text string) files { return files{"core-site.xml": text} }

func TestLoadDir(t *testing.T) {
	t.Setenv("SET", "value")
	t.Setenv("EMPTY", "")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(`<?xml version="1.0" encoding="UTF-16"?>` + site(prop("a", "é")))
	if err != nil {
		t.Fatal(err)
	}
	for name, test := range map[string]struct {
		files files
		want  Conf
	}{
		"no files": {nil, Conf{}},
		"as saved on Windows": {
			core("\ufeff<?xml version=\"1.0\"?>\r\n<?xml-stylesheet href=\"c.xsl\"?>\r\n<!-- note -->\r\n" + site(prop(" a ", "\r\n  1\r\n"))),
			Conf{"a": "1"},
		},
		"UTF-16":         {core(utf16), Conf{"a": "é"}},
		"Latin-1":        {core(`<?xml version="1.0" encoding="ISO-8859-1"?>` + site(prop("a", "\xe9"))), Conf{"a": "é"}},
		"markup":         {core(site(prop("a", "x<!-- y -->&amp;<![CDATA[<z>]]>"))), Conf{"a": "x&<z>"}},
		"attributes":     {core(site(`<property name="a" value="1"/>`)), Conf{"a": "1"}},
		"an empty value": {core(site(prop("a", "1"), prop("a", ""))), Conf{"a": "1"}},
		"final": {
			files{
				"core-site.xml": site(prop("a", "1"), "<property><name>b</name><value>1</value><final>true</final></property>"),
				"hdfs-site.xml": site(prop("a", "2"), prop("b", "2")),
			},
			Conf{"a": "2", "b": "1"},
		},
		"includes": {
			files{
				"core-site.xml": site(`<xi:include href="sub/one.xml"/><xi:include href="no.xml"><xi:fallback>`, prop("b", "2"), `</xi:fallback></xi:include>`),
				"sub/one.xml":   site(`<xi:include href="two.xml"/>`),
				"sub/two.xml":   site(prop("a", "1")),
			},
			Conf{"a": "1", "b": "2"},
		},
		"variables": {
			core(site(prop("a", "${b${c}}/${c}"), prop("b1", "x"), prop("c", "1"), prop("unset", "${none}"), prop("loop", "${loop}"))),
			Conf{"a": "x/1", "b1": "x", "c": "1", "unset": "${none}", "loop": "${loop}"},
		},
		"environment": {
			core(site(prop("a", "${env.SET},${env.EMPTY:-1},${env.EMPTY-2},${env.MOUNTFS_UNSET-3}"))),
			Conf{"a": "value,1,,3"},
		},
	} {
		if got, err := LoadDir(test.files.write(t)); err != nil || !maps.Equal(got, test.want) {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, test.want)
		}
	}
}

func TestBrokenFiles(t *testing.T) {
	for want, broken := range map[string]files{
		"core-site.xml:3: element <value> closed by </property>": core(site(prop("a", "1"), "<property><value></property>")),
		"core-site.xml:2: invalid character entity":              core(site(prop("key", "x&SECRET;"))),
		"core-site.xml:2: unexpected EOF":                        core("<configuration>\n"),
		"core-site.xml:1: the file starts with <html>":           core("<html/>"),
		"core-site.xml:2: include without a fallback":            core(site(`<xi:include href="no.xml"/>`)),
		"do the files include each other?":                       core(site(`<xi:include href="core-site.xml"/>`)),
		"core-site.xml:1: the file holds no":                     core(""),
		"only local files":                                       core(site(`<xi:include href="http://host.invalid/a.xml"/>`)),
		"other.xml:1: ":                                          {"core-site.xml": site(`<xi:include href="other.xml"/>`), "other.xml": "<"},
	} {
		if _, err := LoadDir(broken.write(t)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestLoadFindsTheFolder(t *testing.T) {
	t.Setenv("HADOOP_HOME", files{"etc/hadoop/core-site.xml": site(prop("from", "home"))}.write(t))
	for want, dir := range map[string]string{"home": "", "conf": core(site(prop("from", "conf"))).write(t)} {
		t.Setenv("HADOOP_CONF_DIR", dir)
		if conf, err := Load(); err != nil || conf["from"] != want {
			t.Errorf("got %q, %v; want the one from %s", conf, err, want)
		}
	}
	t.Setenv("HADOOP_CONF_DIR", filepath.Join(t.TempDir(), "missing"))
	if _, err := Load(); err == nil || !strings.Contains(err.Error(), "HADOOP_CONF_DIR") {
		t.Errorf("with a folder that is missing: %v", err)
	}
}

func TestInt(t *testing.T) {
	for text, want := range map[string]int64{"": 7, "3": 3, "128M": 128 << 20, "1g": 1 << 30, "m": -1, "-1": -1, "1.5k": -1, "9999999t": -1} {
		if got, err := (Conf{"a": text}).Int("a", 7); (err != nil) != (want < 0) || err == nil && got != want {
			t.Errorf("%q: got %d, %v; want %d", text, got, err, want)
		}
	}
}

func TestCluster(t *testing.T) {
	conf := Conf{
		"fs.defaultFS": "hdfs://pair/", "dfs.nameservices": "pair, single", "dfs.ha.namenodes.pair": "a, b",
		"dfs.namenode.rpc-address.pair.a": "one:1", "dfs.namenode.http-address.pair.a": "0.0.0.0:2",
		"dfs.namenode.rpc-address.pair.b": "two", "dfs.namenode.http-address.pair.b": "web:3",
		"dfs.namenode.rpc-address.single": "three:4", "dfs.ha.namenodes.broken": "a",
	}
	pair := Cluster{"pair", []NameNode{{"one:1", "http://one:2"}, {"two:8020", "http://web:3"}}}
	for authority, want := range map[string]Cluster{
		"":          pair,
		"pair":      pair,
		"pair:8020": pair,
		"single":    {"single", []NameNode{{"three:4", "http://three:9870"}}},
		"one:1":     {"one:1", pair.NameNodes[:1]},
		"host":      {"host:8020", []NameNode{{"host:8020", "http://host:9870"}}},
		"[::1]":     {"[::1]:8020", []NameNode{{"[::1]:8020", "http://[::1]:9870"}}},
	} {
		if got, err := conf.Cluster(authority); err != nil || got.Name != want.Name || !slices.Equal(got.NameNodes, want.NameNodes) {
			t.Errorf("%q: got %v, %v; want %v", authority, got, err, want)
		}
	}
	if _, err := conf.Cluster("broken"); err == nil || !strings.Contains(err.Error(), "dfs.namenode.rpc-address.broken.a") {
		t.Errorf("a nameservice without addresses: %v", err)
	}
	if _, err := (Conf{"fs.defaultFS": "file:///"}).Cluster(""); err == nil {
		t.Error("a local default file system was taken for a cluster")
	}
	if got, err := (Conf{"dfs.http.policy": "HTTPS_ONLY"}).Cluster("host"); err != nil || got.NameNodes[0].Web != "https://host:9871" {
		t.Errorf("with HTTPS: got %v, %v", got, err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(site(prop("a", "${b}${b}"), prop("b", "${a}${env.X:-y}"), `<xi:include href="self"/>`))
	f.Add(site(prop("fs.defaultFS", "hdfs://n"), prop("dfs.ha.namenodes.n", "a"), `<xi:include href="no"><xi:fallback/></xi:include>`))
	f.Add("\xff\xfe<\x00")
	f.Fuzz(func(t *testing.T, text string) {
		l := newLoader(func(path string) ([]byte, error) {
			if path == "self" {
				return []byte(text), nil
			}
			return nil, fs.ErrNotExist
		})
		if err := l.parse("self", []byte(text)); err != nil {
			if !strings.HasPrefix(err.Error(), "self:") {
				t.Errorf("the error names no line: %v", err)
			}
			return
		}
		conf := expandAll(l.values)
		for key := range conf {
			if key == "" || key != strings.TrimSpace(key) {
				t.Errorf("a key is %q", key)
			}
		}
		if cluster, err := conf.Cluster(""); err == nil && len(cluster.NameNodes) == 0 {
			t.Error("a cluster has no NameNode")
		}
	})
}
