package view

import (
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"
)

// Terminal is what an output can show. The zero value is a file or a pipe.
type Terminal struct {
	Width, Height int
	Color         bool
}

// TerminalOf looks at w as it is now. It honours NO_COLOR and TERM=dumb.
func TerminalOf(w io.Writer) Terminal {
	f, ok := w.(*os.File)
	if !ok || os.Getenv("TERM") == "dumb" {
		return Terminal{}
	}
	width, height, err := term.GetSize(int(f.Fd()))
	if err != nil {
		return Terminal{}
	}
	return Terminal{width, height, os.Getenv("NO_COLOR") == ""}
}

type style string

const (
	plain style = ""
	bold  style = "1"
	bad   style = "1;31"
	good  style = "32"
	wary  style = "1;33"
)

func (t Terminal) paint(s style, text string) string {
	if !t.Color || s == plain {
		return text
	}
	return "\x1b[" + string(s) + "m" + text + "\x1b[0m"
}

// Wrap breaks text between words to fit beside a margin, which the later lines repeat.
func (t Terminal) Wrap(text string, margin int) string {
	if t.Width <= margin {
		return text
	}
	var b strings.Builder
	column := margin
	for i, word := range strings.Fields(text) {
		n := utf8.RuneCountInString(word)
		if i > 0 && column+1+n >= t.Width {
			b.WriteString("\n" + strings.Repeat(" ", margin))
			column = margin
		} else if i > 0 {
			b.WriteByte(' ')
			column++
		}
		b.WriteString(word)
		column += n
	}
	return b.String()
}

// Redraw returns what replaces the screen with text, without flicker or scrolling.
func (t Terminal) Redraw(text string) string {
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	if room := t.Height - 1; room > 0 && len(lines) > room {
		lines = append(lines[:room-1], "... "+Plural(len(lines)-room+1, "more line", "more lines"))
	}
	return "\x1b[H" + strings.Join(lines, "\x1b[K\n") + "\x1b[K\n\x1b[J"
}
