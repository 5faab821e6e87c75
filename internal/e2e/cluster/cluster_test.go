//go:build cluster

package cluster

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mountfs/mountfs/backend/hdfs"
	"github.com/mountfs/mountfs/internal/hadoopconf"
)

// cluster is a running testdata/Cluster.java.
type cluster struct {
	dir      string   // its HADOOP_CONF_DIR
	env      []string // what its clients need
	log      string
	commands io.Writer
	replies  *bufio.Scanner
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serve starts a server that ends with the test, and returns the file that takes its errors.
func serve(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	defer log.Close()
	cmd.Stderr, cmd.SysProcAttr = log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(t, cmd.Start())
	t.Cleanup(func() {
		must(t, cmd.Process.Kill())
		_ = cmd.Wait() // it was killed
		if t.Failed() {
			t.Logf("%s:\n%s", cmd.Args[:2], tail(log.Name()))
		}
	})
	return log.Name()
}

var stackFrames = regexp.MustCompile(`(?m)^\t(at|\.\.\.) .*\n`)

func tail(file string) []byte {
	text, _ := os.ReadFile(file) // only to explain another failure
	text = stackFrames.ReplaceAll(text, nil)
	return text[max(len(text)-3000, 0):]
}

// startCluster takes settings as KEY=VALUE.
func startCluster(t *testing.T, env []string, settings ...string) *cluster {
	t.Helper()
	c := &cluster{dir: t.TempDir()}
	c.env = append([]string{"HADOOP_CONF_DIR=" + c.dir}, env...)
	cmd := exec.Command("hadoop", append([]string{"testdata/Cluster.java", c.dir}, settings...)...)
	cmd.Env = append(os.Environ(), c.env...)
	var err error
	c.commands, err = cmd.StdinPipe()
	must(t, err)
	replies, err := cmd.StdoutPipe()
	must(t, err)
	c.replies, c.log = bufio.NewScanner(replies), serve(t, cmd)
	_, err = c.reply("start")
	must(t, err)
	return c
}

// do gives a command, and returns what it printed.
func (c *cluster) do(t *testing.T, words ...string) string {
	t.Helper()
	output, err := c.ask(words...)
	must(t, err)
	return output
}

func (c *cluster) ask(words ...string) (string, error) {
	if _, err := fmt.Fprintln(c.commands, strings.Join(words, "\t")); err != nil {
		return "", err
	}
	return c.reply(strings.Join(words, " "))
}

func (c *cluster) reply(command string) (string, error) {
	var output strings.Builder
	for c.replies.Scan() {
		if c.replies.Text() == "done: 0" {
			return output.String(), nil
		}
		if fmt.Fprintln(&output, c.replies.Text()); strings.HasPrefix(c.replies.Text(), "done: ") {
			break
		}
	}
	return "", fmt.Errorf("%s failed: %s\n%s", command, &output, tail(c.log))
}

// failOver stops the active NameNode, puts the other in its place, and brings the first back as a standby.
func (c *cluster) failOver(t *testing.T) {
	t.Helper()
	for _, command := range []string{"stop-namenode", "switch", "activate", "switch", "start-namenode", "switch"} {
		c.do(t, command)
	}
}

func (c *cluster) restartNameNode(t *testing.T) {
	t.Helper()
	for _, command := range []string{"stop-namenode", "start-namenode", "activate"} {
		c.do(t, command)
	}
	eventually(t, func() error { // Hadoop's client may first use its connection to the old one
		_, err := c.ask("dfsadmin", "-safemode", "wait")
		return err
	})
}

// mkdir makes a directory for the test that anyone may write to.
func (c *cluster) mkdir(t *testing.T) string {
	t.Helper()
	dir := "/" + filepath.Base(t.Name())
	c.do(t, "fs", "-mkdir", "-p", dir)
	c.do(t, "fs", "-chmod", "777", dir)
	return dir
}

func local(t *testing.T, data []byte) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "data")
	must(t, os.WriteFile(file, data, 0o644))
	return file
}

// holds checks a file with Hadoop's own client.
func (c *cluster) holds(t *testing.T, path string, want []byte) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "data")
	c.do(t, "fs", "-get", path, file)
	got, err := os.ReadFile(file)
	must(t, err)
	same(t, path, got, want)
}

func same(t *testing.T, what string, got, want []byte) {
	t.Helper()
	if !bytes.Equal(got, want) {
		t.Errorf("%s: got %d bytes, which are not the %d wanted", what, len(got), len(want))
	}
}

// isClean checks that nothing beneath dir is hidden or still open.
func (c *cluster) isClean(t *testing.T, dir string) {
	t.Helper()
	if listing := c.do(t, "fs", "-ls", "-R", "-C", dir); strings.Contains(listing, "/.") {
		t.Errorf("hidden files are left in:\n%s", listing)
	}
	if open := c.do(t, "dfsadmin", "-listOpenFiles", "-path", dir); strings.Contains(open, dir) {
		t.Errorf("files are left open:\n%s", open)
	}
}

func (c *cluster) config(t *testing.T, root string) hdfs.Config {
	t.Helper()
	conf, err := hadoopconf.LoadDir(c.dir)
	must(t, err)
	return hdfs.Config{Root: root, Conf: conf}
}

func open(t *testing.T, cfg hdfs.Config) *hdfs.Store {
	t.Helper()
	s, err := hdfs.Open(t.Context(), cfg)
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

// eventually repeats try until it succeeds, for up to two minutes.
func eventually(t *testing.T, try func() error) {
	t.Helper()
	deadline := time.Now().Add(2 * time.Minute)
	for err := try(); err != nil; err = try() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func freeAddress(t *testing.T) string {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer l.Close()
	return l.Addr().String()
}

func awaitListener(t *testing.T, address string) {
	t.Helper()
	eventually(t, func() error {
		conn, err := net.Dial("tcp", address)
		if err == nil {
			conn.Close()
		}
		return err
	})
}

// shell runs a script with more environment, and returns what it printed.
func shell(env []string, script string) (string, error) {
	cmd := exec.Command("timeout", "-k", "5", "240", "bash", "-euo", "pipefail", "-c", script)
	cmd.Env, cmd.WaitDelay = append(os.Environ(), env...), time.Second
	output, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", script, err, output)
	}
	return string(output), err
}

func sh(t *testing.T, env []string, script string) string {
	t.Helper()
	output, err := shell(env, script)
	must(t, err)
	return output
}
