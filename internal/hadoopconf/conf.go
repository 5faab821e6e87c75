// Package hadoopconf reads Hadoop's configuration files by the rules of Hadoop's own Configuration class.
//
// Values may be secrets, so no error quotes one that could be.
package hadoopconf

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Conf maps each property to its value, trimmed and with its variables expanded. A nil Conf is an empty one.
type Conf map[string]string

// Load reads the configuration in $HADOOP_CONF_DIR, or else under $HADOOP_HOME or in /etc/hadoop/conf.
// It is empty if the host has none.
func Load() (Conf, error) {
	if dir := os.Getenv("HADOOP_CONF_DIR"); dir != "" {
		if _, err := os.Stat(dir); err != nil {
			return nil, fmt.Errorf("HADOOP_CONF_DIR: %w: point it at the folder of core-site.xml, or unset it", err)
		}
		return LoadDir(dir)
	}
	dirs := []string{"/etc/hadoop/conf"}
	if home := os.Getenv("HADOOP_HOME"); home != "" {
		dirs = []string{filepath.Join(home, "etc/hadoop"), filepath.Join(home, "conf"), dirs[0]}
	}
	for _, dir := range dirs {
		if _, err := os.Stat(dir); err == nil {
			return LoadDir(dir)
		}
	}
	return Conf{}, nil
}

// LoadDir reads core-site.xml and then hdfs-site.xml from dir. Either may be missing.
func LoadDir(dir string) (Conf, error) {
	l := newLoader(os.ReadFile)
	for _, name := range []string{"core-site.xml", "hdfs-site.xml"} {
		path := filepath.Join(dir, name)
		data, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err == nil {
			err = l.parse(path, data)
		}
		if err != nil {
			return nil, fmt.Errorf("read the Hadoop configuration: %w", err)
		}
	}
	return expandAll(l.values), nil
}

// Bool returns a property, or fallback unless it is "true" or "false" in any case.
func (c Conf) Bool(key string, fallback bool) bool {
	switch strings.ToLower(c[key]) {
	case "true":
		return true
	case "false":
		return false
	}
	return fallback
}

// Int returns a property, or fallback if it is unset. As in Hadoop, it may end in k, m, g or t: a power of 1024.
func (c Conf) Int(key string, fallback int64) (int64, error) {
	text := strings.ToLower(c[key])
	if text == "" {
		return fallback, nil
	}
	shift := 10 * (strings.IndexByte("kmgt", text[len(text)-1]) + 1)
	if shift > 0 {
		text = text[:len(text)-1]
	}
	n, err := strconv.ParseUint(text, 10, 63-shift)
	if err != nil {
		return 0, fmt.Errorf("%s is %q in the Hadoop configuration: set it to a number such as 3 or 128m", key, c[key])
	}
	return int64(n << shift), nil
}

// List returns the items of a property that commas separate.
func (c Conf) List(key string) []string {
	var items []string
	for item := range strings.SplitSeq(c[key], ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}
