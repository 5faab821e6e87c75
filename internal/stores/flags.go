package stores

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/mountfs/mountfs/internal/term"
)

// Flags are the store flags of one command. Each is given as VALUE for all stores, or as NAME=VALUE for one.
type Flags struct{ settings []*setting }

// setting is one store flag, and the values that it was given.
type setting struct {
	name, usage string
	isSwitch    bool
	forHDFS     bool
	set         func(s *Spec, value string) error
	values      []string
}

// AddFlags defines the store flags in set.
func AddFlags(set *pflag.FlagSet) *Flags {
	f := &Flags{settings: []*setting{
		{name: "endpoint", usage: "`URL` of an S3 server other than AWS", set: setEndpoint},
		{name: "region", usage: "S3 `REGION` (default: ask the bucket)", set: text(func(s *Spec) *string { return &s.Region })},
		{name: "profile", usage: "AWS `PROFILE` to take credentials from", set: text(func(s *Spec) *string { return &s.Profile })},
		{name: "anonymous", usage: "use a public bucket without credentials", isSwitch: true,
			set: boolean(func(s *Spec) *bool { return &s.Anonymous })},
		{name: "requester-pays", usage: "accept a Requester Pays bucket's charges", isSwitch: true,
			set: boolean(func(s *Spec) *bool { return &s.RequesterPays })},
		{name: "storage-class", usage: "storage `CLASS` of new objects, such as STANDARD_IA",
			set: func(s *Spec, value string) error { s.StorageClass = strings.ToUpper(value); return nil }},
		{name: "sse", usage: "encrypt new objects with `METHOD`: AES256, aws:kms or aws:kms:dsse", set: setSSE},
		{name: "sse-kms-key", usage: "KMS `KEY` for new objects; implies --sse aws:kms",
			set: text(func(s *Spec) *string { return &s.SSEKMSKey })},
		{name: "hdfs-user", usage: "Hadoop `USER` to act as", forHDFS: true, set: text(func(s *Spec) *string { return &s.HDFSUser })},
	}}
	for _, s := range f.settings {
		if flag := set.VarPF(s, s.name, "", s.usage); s.isSwitch {
			flag.NoOptDefVal = "true"
		}
	}
	return f
}

// Apply sets the flags in the stores that they are for. A value for one store wins over a value for all.
func (f *Flags) Apply(specs []Spec) error {
	for _, s := range f.settings {
		for _, wantNamed := range []bool{false, true} {
			for _, given := range s.values {
				name, value := "", given
				if parts := named.FindStringSubmatch(given); parts != nil {
					name, value = parts[1], parts[2]
				}
				if (name != "") != wantNamed {
					continue
				}
				if err := s.apply(specs, name, value); err != nil {
					return fmt.Errorf("--%s %s: %w", s.name, term.Quote(Redact(given)), err)
				}
			}
		}
	}
	return nil
}

func (s *setting) apply(specs []Spec, name, value string) error {
	var names []string
	for i := range specs {
		spec := &specs[i]
		names = append(names, spec.Name)
		kind := spec.URL.Kind()
		fits := kind != Local && s.forHDFS == (kind == HDFS)
		switch {
		case name != "" && name == spec.Name && !fits:
			return fmt.Errorf("it does not apply to %s", spec.URL)
		case fits && (name == "" || name == spec.Name):
			if err := s.set(spec, value); err != nil {
				return err
			}
		}
	}
	if name != "" && !slices.Contains(names, name) {
		return fmt.Errorf("no store is named %q%s", name, term.Suggest(name, names))
	}
	return nil
}

// Set, String and Type implement pflag.Value.
func (s *setting) Set(value string) error { s.values = append(s.values, value); return nil }

func (s *setting) String() string { return strings.Join(s.values, ",") }

func (s *setting) Type() string {
	if s.isSwitch {
		return "bool"
	}
	return "string"
}

func text(field func(*Spec) *string) func(*Spec, string) error {
	return func(s *Spec, value string) error { *field(s) = value; return nil }
}

func boolean(field func(*Spec) *bool) func(*Spec, string) error {
	return func(s *Spec, value string) (err error) {
		if *field(s), err = strconv.ParseBool(value); err != nil {
			return errors.New("give no value, or NAME=true for one store")
		}
		return nil
	}
}

func setEndpoint(s *Spec, value string) error {
	if value != "" && !strings.Contains(value, "://") {
		value = "https://" + value
	}
	if u, err := url.Parse(value); value != "" && (err != nil || u.Host == "" || u.User != nil || u.Scheme != "http" && u.Scheme != "https") {
		return errors.New("write https://HOST[:PORT] or http://HOST[:PORT]")
	}
	s.Endpoint = value
	return nil
}

func setSSE(s *Spec, value string) error {
	switch strings.ToLower(value) {
	case "aes256", "sse-s3":
		s.SSE = "AES256"
	case "aws:kms", "sse-kms":
		s.SSE = "aws:kms"
	case "aws:kms:dsse", "dsse-kms":
		s.SSE = "aws:kms:dsse"
	default:
		return errors.New("use AES256, aws:kms or aws:kms:dsse")
	}
	return nil
}
