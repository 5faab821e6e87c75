// Package term makes text for people: safe names, sizes, suggestions, and lines that redraw on a terminal.
// Nothing here writes a control sequence to anything but a terminal.
package term

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
	"github.com/dustin/go-humanize"
)

// Quote returns name as it is, or as a Go string literal if it holds anything that a terminal might act on.
func Quote(name string) string {
	if utf8.ValidString(name) && !strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return name
	}
	return strconv.Quote(name)
}

// Safe returns a message with all that a terminal might act on escaped, but for its line ends.
func Safe(message string) string {
	var safe strings.Builder
	for message != "" {
		_, size := utf8.DecodeRuneInString(message)
		if char := message[:size]; char == "\n" || Quote(char) == char {
			safe.WriteString(char)
		} else {
			safe.WriteString(strings.Trim(Quote(char), `"`))
		}
		message = message[size:]
	}
	return safe.String()
}

// ShellQuote returns word in a form that can be pasted into a shell.
func ShellQuote(word string) string {
	if quoted := Quote(word); quoted != word {
		return "$'" + strings.ReplaceAll(quoted[1:len(quoted)-1], "'", `\'`) + "'"
	}
	special := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("/._-+:=@%,", r)
	}
	if word != "" && !strings.ContainsFunc(word, special) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// Bytes returns a size such as "1.5 MiB".
func Bytes(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

// Count returns a number and its noun, such as "1 file" or "2,000 files".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(int64(n)) + " " + noun
}

// Wrap joins words into lines of at most width characters. A word that is longer has a line to itself.
func Wrap(words []string, width int) []string {
	var lines []string
	for _, word := range words {
		if last := len(lines) - 1; last >= 0 && utf8.RuneCountInString(lines[last]+word) < width {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}

// Suggest returns "; did you mean X?" for the known word that typed most likely stands for, or "" if none is close.
func Suggest(typed string, known []string) string {
	best, least := "", min(3, len(typed)/2+1)
	for _, word := range known {
		distance := levenshtein.ComputeDistance(strings.ToLower(typed), word)
		if len(typed) > 4 && (strings.HasPrefix(word, typed) || strings.HasPrefix(typed, word)) {
			distance = min(distance, 2)
		}
		if distance < least {
			best, least = word, distance
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %s?", best)
}
