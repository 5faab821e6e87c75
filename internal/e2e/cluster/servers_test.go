//go:build cluster

package cluster

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// realm is an MIT KDC that knows the cluster, and a user called etl.
type realm struct {
	dir string
	env []string
}

// startRealm gives etl tickets of that life, such as "5m".
func startRealm(t *testing.T, life string) *realm {
	t.Helper()
	dir, address := t.TempDir(), freeAddress(t)
	conf := filepath.Join(dir, "krb5.conf")
	must(t, os.WriteFile(conf, fmt.Appendf(nil, `[libdefaults]
default_realm = MOUNTFS.TEST
dns_lookup_kdc = false
dns_lookup_realm = false
rdns = false
udp_preference_limit = 1
[realms]
MOUNTFS.TEST = {
	kdc = %[2]s
	kdc_listen = %[2]s
	kdc_tcp_listen = %[2]s
	database_name = %[1]s/principals
	key_stash_file = %[1]s/stash
	max_renewable_life = 1d
}
`, dir, address), 0o644))
	r := &realm{dir: dir, env: []string{
		"KRB5_CONFIG=" + conf, "KRB5_KDC_PROFILE=" + conf, "KRB5CCNAME=FILE:" + dir + "/cache",
		"HADOOP_OPTS=-Djava.security.krb5.conf=" + conf,
	}}
	sh(t, r.env, `cd `+dir+`
		kdb5_util create -s -P master
		for name in hdfs/localhost HTTP/localhost; do
			kadmin.local addprinc -randkey $name && kadmin.local ktadd -k cluster.keytab $name
		done
		for name in etl other; do
			kadmin.local addprinc -randkey +requires_preauth -maxlife `+life+` -maxrenewlife 1d $name
			kadmin.local ktadd -k $name.keytab $name
		done`)
	kdc := exec.Command("krb5kdc", "-n")
	kdc.Env = append(os.Environ(), r.env...)
	serve(t, kdc)
	awaitListener(t, address)
	return r
}

func (r *realm) keytab(name string) string { return filepath.Join(r.dir, name+".keytab") }

// enter gives the test's own process the realm's environment.
func (r *realm) enter(t *testing.T) {
	t.Helper()
	for _, setting := range r.env {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv(name, value)
	}
}

// startCluster starts one that encrypts all that it can on the wire, unless settings say otherwise.
func (r *realm) startCluster(t *testing.T, settings ...string) *cluster {
	t.Helper()
	keytab := r.keytab("cluster")
	return startCluster(t, r.env, append([]string{
		"hadoop.security.authentication=kerberos", "hadoop.rpc.protection=privacy",
		"dfs.block.access.token.enable=true", "dfs.data.transfer.protection=privacy",
		"dfs.encrypt.data.transfer.cipher.suites=AES/CTR/NoPadding", "ignore.secure.ports.for.testing=true",
		"dfs.namenode.kerberos.principal=hdfs/localhost@MOUNTFS.TEST", "dfs.namenode.keytab.file=" + keytab,
		"dfs.datanode.kerberos.principal=hdfs/localhost@MOUNTFS.TEST", "dfs.datanode.keytab.file=" + keytab,
		"dfs.web.authentication.kerberos.principal=HTTP/localhost@MOUNTFS.TEST", "dfs.web.authentication.kerberos.keytab=" + keytab,
		"hadoop.http.authentication.type=kerberos", "hadoop.http.authentication.kerberos.principal=HTTP/localhost@MOUNTFS.TEST",
		"hadoop.http.authentication.kerberos.keytab=" + keytab,
		"hadoop.http.filter.initializers=org.apache.hadoop.security.AuthenticationFilterInitializer",
	}, settings...)...)
}

// startKeyServer starts Hadoop's KMS with a key called "zone", which user outsider may not use. It returns its URI.
func startKeyServer(t *testing.T) string {
	t.Helper()
	dir, address := t.TempDir(), freeAddress(t)
	host, port, err := net.SplitHostPort(address)
	must(t, err)
	for name, properties := range map[string]map[string]string{
		"core-site.xml": nil,
		"kms-site.xml": {
			"hadoop.kms.http.host": host, "hadoop.kms.http.port": port,
			"hadoop.kms.key.provider.uri": "jceks://file@" + dir + "/keys",
		},
		"kms-acls.xml": {
			"hadoop.kms.blacklist.DECRYPT_EEK": "outsider", "default.key.acl.MANAGEMENT": "*",
			"default.key.acl.GENERATE_EEK": "*", "default.key.acl.DECRYPT_EEK": "*", "default.key.acl.READ": "*",
		},
	} {
		text := "<configuration>"
		for key, value := range properties {
			text += fmt.Sprintf("<property><name>%s</name><value>%s</value></property>", key, value)
		}
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text+"</configuration>"), 0o644))
	}
	kms := exec.Command("hadoop", "org.apache.hadoop.crypto.key.kms.server.KMSWebServer")
	kms.Env = append(os.Environ(), "HADOOP_CONF_DIR="+dir, "HADOOP_OPTS=-Dkms.config.dir="+dir+" -Dhadoop.log.dir="+dir,
		"MOUNTFS_TEST_CLASSPATH="+os.Getenv("MOUNTFS_TEST_KMS_CLASSPATH"))
	serve(t, kms)
	awaitListener(t, address)
	uri := "kms://http@" + address + "/kms"
	sh(t, nil, "hadoop key create zone -provider "+uri)
	return uri
}
