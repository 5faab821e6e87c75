package stores

import (
	"encoding/json"
	"fmt"
	"net/url"
	"reflect"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]URL{
		"s3://bucket":                  {Scheme: "s3", Host: "bucket"},
		"S3A://my.bucket/a b/100%?#/":  {Scheme: "s3a", Host: "my.bucket", Path: "a b/100%?#"},
		"s3n://KEY:se%2Fc+t@bucket/in": {Scheme: "s3n", Host: "bucket", Path: "in", accessKey: "KEY", secretKey: "se/c+t"},
		"s3://bucket/at=12:00/me@home": {Scheme: "s3", Host: "bucket", Path: "at=12:00/me@home"},
		"s3block://old/user":           {Scheme: "s3block", Host: "old", Path: "user"},
		"hdfs://nn:8020/user//etl/":    {Scheme: "hdfs", Host: "nn:8020", Path: "/user/etl"},
		"hdfs://[::1]:8020":            {Scheme: "hdfs", Host: "[::1]:8020", Path: "/"},
		"hdfs:///data":                 {Scheme: "hdfs", Path: "/data"},
		"file:///srv/x":                {Scheme: "file", Path: "/srv/x"},
	} {
		if got, err := Parse(text); err != nil || got != want {
			t.Errorf("Parse(%q) = %#v, %v", text, got, err)
		}
	}
}

func TestBadURLsNameTheRemedyAndNoSecret(t *testing.T) {
	for text, want := range map[string]string{
		"bucket/prefix":             "write s3://BUCKET/PREFIX",
		"hfds://nn/":                "did you mean hdfs?",
		"https://host/bucket":       "--endpoint",
		"s3://host:9000/bucket":     "--endpoint",
		"s3://":                     "a bucket's name",
		"s3://bucket//x":            "one slash",
		"file://srv/x":              "three slashes",
		"hdfs://me:TOPSECRET@nn/":   "--hdfs-user",
		"s3://KEY:TOP/SECRET@b":     "%2F",
		"s3://KEY:123/TOPSECRET@b":  "%2F",
		"s3://KEY:TOPSECRET%@b":     "%25",
		"s3://KEY:TOPSECRET":        "--endpoint",
		"s3:/KEY:TOPSECRET@bucket":  "write s3://BUCKET/PREFIX",
		"s33://KEY:TOPSECRET@b/dir": "did you mean s3?",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET\"") ||
			strings.Contains(err.Error(), "TOP") {
			t.Errorf("Parse(%q): %v; want %q", text, err, want)
		}
	}
}

func FuzzParseRoundTrips(f *testing.F) {
	for _, seed := range []string{"s3://k:s@b/p/", "hdfs://nn:1/a/../b", "file:///", "s3a://b/x,y=s3://c"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		Redact(text)
		u, err := Parse(text)
		if err != nil {
			return
		}
		u.accessKey, u.secretKey = "", ""
		if again, err := Parse(u.String()); err != nil || again != u {
			t.Errorf("%q parsed as %#v, and again as %#v, %v", text, u, again, err)
		}
	})
}

func FuzzSecretsStayHidden(f *testing.F) {
	f.Add("a/b+c", true)
	f.Add("a/b@c:d", false)
	f.Add("", false)
	f.Fuzz(func(t *testing.T, rest string, escape bool) {
		const mark = "TOPSECRET"
		if escape {
			rest = url.QueryEscape(rest)
		} else if strings.ContainsAny(rest, "@,") || strings.Contains(rest, mark) {
			return // such a URL means something else
		}
		arg := "lake=s3a://KEY:" + rest + mark + "@bucket/dir"
		specs, err := ParseMount([]string{arg})
		saved, _ := json.Marshal(specs)
		if shown := fmt.Sprintf("%s %v %+v %v %s %s", Redact(arg), specs, specs, err, saved, JoinSource(specs)); strings.Contains(shown, mark) {
			t.Errorf("%q shows as %s", arg, shown)
		}
	})
}

func TestParseMount(t *testing.T) {
	const source = "lake=s3://b/day=1,2,hadoop=hdfs://nn:8020/x"
	specs, err := ParseMount(SplitSource(source))
	if err != nil || len(specs) != 2 || specs[0].URL.Path != "day=1,2" || specs[1].Name != "hadoop" || JoinSource(specs) != source {
		t.Errorf("got %v, %v", specs, err)
	}
	for args, want := range map[string]string{
		"s3://a s3://b":     "a name each",
		"x=s3://a x=s3://b": "two stores are named x",
		"..=s3://a":         "cannot name a store",
		"=s3://a":           "cannot name a store",
	} {
		if _, err := ParseMount(strings.Fields(args)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v; want %q", args, err, want)
		}
	}
}

func applyFlags(t *testing.T, flags string) ([]Spec, error) {
	t.Helper()
	set := pflag.NewFlagSet("", pflag.ContinueOnError)
	f := AddFlags(set)
	specs, err := ParseMount([]string{"one=s3://a", "two=s3://b", "cluster=hdfs:///"})
	if err != nil || set.Parse(strings.Fields(flags)) != nil {
		t.Fatalf("cannot parse %s: %v", flags, err)
	}
	return specs, f.Apply(specs)
}

func TestFlagsReachTheirStores(t *testing.T) {
	got, err := applyFlags(t, "--endpoint two=http://local:9000 --endpoint shared --anonymous=one=true --hdfs-user etl --sse sse-kms")
	want := []Spec{
		{Name: "one", URL: got[0].URL, Endpoint: "https://shared", Anonymous: true, SSE: "aws:kms"},
		{Name: "two", URL: got[1].URL, Endpoint: "http://local:9000", SSE: "aws:kms"},
		{Name: "cluster", URL: got[2].URL, HDFSUser: "etl"},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, %v", got, err)
	}
	for flags, want := range map[string]string{
		"--region twoo=eu-west-1":         "did you mean two?",
		"--region cluster=eu-west-1":      "does not apply to hdfs:///",
		"--endpoint ftp://host":           "write https://",
		"--endpoint http://me:TOP@host":   "write https://",
		"--sse rot13":                     "use AES256",
		"--requester-pays=one=perchance?": "NAME=true",
	} {
		if _, err := applyFlags(t, flags); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "TOP") {
			t.Errorf("%s: %v; want %q", flags, err, want)
		}
	}
}
