package term

import (
	"fmt"
	"os"
	"strings"

	xterm "golang.org/x/term"
)

// Live is a block of lines that is redrawn in place. It is not safe for concurrent use.
type Live struct {
	out   *os.File
	lines int // how many are on the screen
}

// NewLive returns a block on out, or nil if out is no terminal that can redraw. A nil Live draws nothing.
func NewLive(out *os.File) *Live {
	if !xterm.IsTerminal(int(out.Fd())) || os.Getenv("TERM") == "dumb" {
		return nil
	}
	return &Live{out: out}
}

// Draw replaces the block with text, cut to the size of the terminal.
func (l *Live) Draw(text string) {
	if l == nil {
		return
	}
	var frame strings.Builder
	if l.lines > 0 {
		fmt.Fprintf(&frame, "\x1b[%dA", l.lines)
	}
	// With wrapping off the terminal cuts long lines itself, whatever the width of their characters.
	frame.WriteString("\r\x1b[?7l")
	_, height, err := xterm.GetSize(int(l.out.Fd()))
	l.lines = 0
	for line := range strings.Lines(text) {
		if err == nil && l.lines > 0 && l.lines == height-1 {
			break
		}
		frame.WriteString("\x1b[K" + strings.TrimSuffix(line, "\n") + "\n")
		l.lines++
	}
	fmt.Fprint(l.out, frame.String(), "\x1b[?7h\x1b[J")
}

// Clear removes the block.
func (l *Live) Clear() {
	if l != nil && l.lines > 0 {
		l.Draw("")
	}
}
