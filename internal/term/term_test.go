package term

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

var awkward = []string{"plain", "", "two words", "it's", `back\slash`, "$HOME `id`", "données/数据", "\x1b[2J", "a\nb", "\xff'\"", "\u202egpj"}

func TestShellQuoteSurvivesBash(t *testing.T) {
	script := `printf '%s\0'`
	for _, word := range awkward {
		script += " " + ShellQuote(word)
	}
	bash := exec.Command("bash", "-c", script)
	bash.Env = []string{"LC_ALL=C.UTF-8"}
	out, err := bash.Output()
	if want := strings.Join(awkward, "\x00") + "\x00"; err != nil || string(out) != want {
		t.Errorf("bash read %q (%v), want %q", out, err, want)
	}
}

func FuzzNothingActsOnATerminal(f *testing.F) {
	for _, text := range awkward {
		f.Add(text)
	}
	harmless := func(text string) bool {
		return utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) })
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, got := range []string{Quote(text), ShellQuote(text), strings.ReplaceAll(Safe(text), "\n", "")} {
			if !harmless(got) {
				t.Errorf("%q became %q", text, got)
			}
		}
		if harmless(text) && (Quote(text) != text || Safe(text) != text) {
			t.Errorf("%q was changed needlessly", text)
		}
	})
}

func TestSuggest(t *testing.T) {
	known := []string{"mount", "unmount", "status", "--cache-size", "--ttl", "s3", "hdfs"}
	for typed, want := range map[string]string{
		"monut": "mount", "STATUS": "status", "stauts": "status", "--cache": "--cache-size", "hfds": "hdfs", "s4": "s3",
		"x": "", "gs": "", "frobnicate": "", "": "",
	} {
		if want != "" {
			want = "; did you mean " + want + "?"
		}
		if got := Suggest(typed, known); got != want {
			t.Errorf("Suggest(%q) = %q, want %q", typed, got, want)
		}
	}
}

func TestSize(t *testing.T) {
	for text, want := range map[string]Size{
		"512MiB": 512 << 20, "1.5 GiB": 3 << 29, "10GB": 10e9, "50MB/s": 50e6, "4096": 4096, "lots": -1, "-1": -1, "": -1, "9EiB": -1,
	} {
		got := Size(-1)
		if err := got.Set(text); got != want || (err != nil) != (want < 0) {
			t.Errorf("%q gave %d, %v; want %d", text, got, err, want)
		}
	}
}

func TestBarStaysInBounds(t *testing.T) {
	for want, got := range map[string]string{
		"[                    ]   0%": Bar(5, 0),
		"[==========          ]  50%": Bar(1, 2),
		"[=================== ]  99%": Bar(999, 1000),
		"[====================] 100%": Bar(3, 2),
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestProgressKeepsOutOfFiles(t *testing.T) {
	out, err := os.Create(filepath.Join(t.TempDir(), "out"))
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()
	p := ShowProgress(out, func() string { return "progress" })
	NewLive(out).Draw("live")
	if _, err := p.Write([]byte("line\n")); err != nil {
		t.Fatal(err)
	}
	p.Stop()
	if got, _ := os.ReadFile(out.Name()); !bytes.Equal(got, []byte("line\n")) {
		t.Errorf("the file holds %q", got)
	}
}
