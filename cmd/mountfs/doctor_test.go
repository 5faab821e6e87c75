package main

import (
	"encoding/binary"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"testing"
	"time"

	"github.com/mountfs/mountfs/internal/testcluster"
)

func TestDoctorPassesAndLeavesNothing(t *testing.T) {
	r := newRig(t)
	cluster := testcluster.NewHDFSDir(t)
	want(t, r.Try("mountfs doctor $URL/prefix --state-dir state"), 0,
		"ok    FUSE", "ok    credentials  from", "ok    region       us-east-1", "ok    clock", "ok    read", "ok    write", "ok    delete", "ok    conditions")
	want(t, r.Run("doctor", cluster.URL, "--state-dir", "state"), 0, "acting as", "ok    write", "warn  conditions")
	files, err := cluster.Client.ReadDir(cluster.Path)
	if keys, uploads := r.bucket.Keys(""), r.bucket.Uploads(); len(keys)+len(uploads)+len(files) > 0 || err != nil {
		t.Errorf("left behind: %v, %v, %v (%v)", keys, uploads, files, err)
	}
	r.Sh("test ! -e state")

	r.bucket.Put("file", []byte("data"))
	r.proxy.Set(testcluster.Faults{Refuse: []string{""}})
	want(t, r.Try("mountfs doctor $URL --read-only --state-dir state"), 0, "ok    read")
}

func TestDoctorNamesTheCause(t *testing.T) {
	t.Parallel()
	const doctor = "mountfs doctor --state-dir state "
	const kerberos = `mkdir conf; printf '[libdefaults]\ndefault_realm = EXAMPLE.COM\n' > krb5.conf
		property() { echo "<property><name>$1</name><value>$2</value></property>"; }
		echo "<configuration>$(property hadoop.security.authentication kerberos)
			$(property dfs.namenode.kerberos.principal nn/_HOST@EXAMPLE.COM)</configuration>" > conf/core-site.xml
		HADOOP_CONF_DIR=conf KRB5_CONFIG=krb5.conf KRB5CCNAME=absent KRB5KEYTAB= KRB5_CLIENT_KTNAME= `
	skewed := func(w http.ResponseWriter, r *http.Request, _ testcluster.Request, _ http.Handler) {
		w.Header().Set("Date", time.Now().Add(time.Hour).UTC().Format(http.TimeFormat))
		testcluster.Fail(w, r, http.StatusForbidden, "RequestTimeTooSkewed")
	}
	for name, c := range map[string]struct {
		script, finding string
		faults          testcluster.Faults
	}{
		"no FUSE":               {script: "env PATH=/nowhere $(which mountfs) doctor --state-dir state $URL", finding: "FUSE .*fuse3"},
		"no credentials":        {script: "unset AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY;" + doctor + "$URL", finding: "credentials .*no credentials: set"},
		"wrong secret":          {script: "AWS_SECRET_ACCESS_KEY=wrong " + doctor + "$URL", finding: "credentials .*SignatureDoesNotMatch"},
		"wrong region":          {script: doctor + "$URL --region eu-west-1", finding: "region .*--region"},
		"no such bucket":        {script: doctor + "$URL-gone", finding: "bucket .*no such bucket"},
		"read-only rights":      {doctor + "$URL", "write .*s3:PutObject.*--read-only", testcluster.Faults{Refuse: []string{""}}},
		"skewed clock":          {doctor + "$URL", "clock .*(1h0m|59m5).*timedatectl", testcluster.Faults{Intercept: skewed}},
		"untrusted certificate": {script: doctor + "$URL --endpoint $SELF_SIGNED", finding: "certificate .*AWS_CA_BUNDLE"},
		"standby NameNode":      {script: doctor + "hdfs://$STANDBY/", finding: "reach .*is a standby"},
		"no Kerberos ticket":    {script: kerberos + doctor + "hdfs://$STANDBY/", finding: "credentials .*kinit"},
		"unusable state folder": {script: "touch state;" + doctor + "$URL", finding: "state disk .*--state-dir"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			selfSigned := httptest.NewUnstartedServer(http.NotFoundHandler())
			selfSigned.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
			selfSigned.StartTLS()
			defer selfSigned.Close()
			r.Env = append(r.Env, "SELF_SIGNED="+selfSigned.URL, "STANDBY="+standbyNameNode(t))
			r.proxy.Set(c.faults)
			result := r.Try(c.script)
			if want(t, result, 1, "failed"); !regexp.MustCompile("(?m)^FAIL  " + c.finding).MatchString(result.Stdout) {
				t.Errorf("no finding %q in:\n%s", c.finding, result.Stdout)
			}
		})
	}
}

// standbyNameNode returns the address of a server that answers the first call of Hadoop's RPC as a standby does.
func standbyNameNode(t *testing.T) string {
	const exception = "org.apache.hadoop.ipc.StandbyException"
	// An RpcResponseHeaderProto: call 1, status ERROR, and the exception's class.
	header := append([]byte{1 << 3, 1, 2 << 3, 1, 4<<3 | 2, byte(len(exception))}, exception...)
	reply := append(append(binary.BigEndian.AppendUint32(nil, uint32(len(header)+1)), byte(len(header))), header...)
	return serveEach(t, func(conn net.Conn) {
		_, _ = conn.Write(reply)
		_, _ = io.Copy(io.Discard, conn)
	})
}
