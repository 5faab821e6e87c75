package stores

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Spec is all that the command line says of one store. It can be saved: no exported field holds a secret.
type Spec struct {
	Name string `json:"name,omitempty"`
	URL  URL    `json:"url"`

	Endpoint      string `json:"endpoint,omitempty"`
	Region        string `json:"region,omitempty"`
	Profile       string `json:"profile,omitempty"`
	StorageClass  string `json:"storage_class,omitempty"`
	SSE           string `json:"sse,omitempty"`
	SSEKMSKey     string `json:"sse_kms_key,omitempty"`
	RequesterPays bool   `json:"requester_pays,omitempty"`
	Anonymous     bool   `json:"anonymous,omitempty"`
	HDFSUser      string `json:"hdfs_user,omitempty"`
	Trash         bool   `json:"-"` // on HDFS, move deleted files to the user's trash
}

// String returns the store as [NAME=]URL.
func (s Spec) String() string {
	if s.Name == "" {
		return s.URL.String()
	}
	return s.Name + "=" + s.URL.String()
}

var (
	named     = regexp.MustCompile(`(?s)^([^=/:]*)=(.*)$`)
	storeName = regexp.MustCompile(`^[\pL\pN_][\pL\pN_.+-]{0,62}$`)
	nextStore = regexp.MustCompile(`,[^=/:,]+=[A-Za-z0-9]+://`)
)

// ParseMount reads the [NAME=]URL arguments of a mount: one URL, or any number with a name each.
func ParseMount(args []string) ([]Spec, error) {
	var specs []Spec
	for _, arg := range args {
		var spec Spec
		if parts := named.FindStringSubmatch(arg); parts != nil {
			spec.Name, arg = parts[1], parts[2]
			if !storeName.MatchString(spec.Name) {
				return nil, fmt.Errorf("%q cannot name a store: use up to 63 letters, digits and _ . + -", spec.Name)
			}
		}
		var err error
		if spec.URL, err = Parse(arg); err != nil {
			return nil, err
		}
		if spec.Name == "" && len(args) > 1 {
			return nil, errors.New("several stores need a name each, as in lake=s3://bucket cluster=hdfs://namenode:8020/")
		}
		if slices.ContainsFunc(specs, func(s Spec) bool { return s.Name == spec.Name }) {
			return nil, fmt.Errorf("two stores are named %s: give each its own name", spec.Name)
		}
		specs = append(specs, spec)
	}
	return specs, nil
}

// JoinSource returns the stores as the first field of an fstab line, without their keys.
func JoinSource(specs []Spec) string {
	words := make([]string, len(specs))
	for i, spec := range specs {
		words[i] = spec.String()
	}
	return strings.Join(words, ",")
}

// SplitSource returns the [NAME=]URL arguments in the first field of an fstab line, where commas join them.
func SplitSource(source string) []string {
	var args []string
	start := 0
	for _, match := range nextStore.FindAllStringIndex(source, -1) {
		args = append(args, source[start:match[0]])
		start = match[0] + 1
	}
	return append(args, source[start:])
}
