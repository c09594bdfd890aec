package pcap

import (
	"strings"
	"unicode"
)

// maxNoteText bounds each text that goes into a pcapng option.
const maxNoteText = 1024

// Note is what a capture says about a message. It is kept as the packet's comment, such as
// "side=client client=ipoib outcome=hit rule=storage".
type Note struct {
	Client  string // the kind of client; one word
	Outcome string // on a reply to a client: how it was answered; one word
	Rule    string // the policy rule that decided
	Program string // the local sender, such as "opensm[812]" or "kernel"; one word
}

func (n Note) appendComment(b []byte, upstream bool) []byte {
	if upstream {
		b = append(b, "side=sa"...)
	} else {
		b = append(b, "side=client"...)
	}
	b = appendPair(b, " client=", n.Client)
	b = appendPair(b, " outcome=", n.Outcome)
	b = appendPair(b, " program=", n.Program)
	return appendPair(b, " rule=", n.Rule)
}

func appendPair(b []byte, key, value string) []byte {
	if value == "" {
		return b
	}
	return append(append(b, key...), clip(value)...)
}

func clip(s string) string { return s[:min(len(s), maxNoteText)] }

// printable makes a file's text safe for a terminal.
func printable(text []byte) string {
	return strings.Map(func(c rune) rune {
		if unicode.IsPrint(c) {
			return c
		}
		return unicode.ReplacementChar
	}, string(text))
}

// parseNote reads a comment that appendComment wrote. The rule comes last, because its
// name may hold anything.
func parseNote(comment string) (n Note) {
	comment, n.Rule, _ = strings.Cut(comment, " rule=")
	for pair := range strings.FieldsSeq(comment) {
		switch key, value, _ := strings.Cut(pair, "="); key {
		case "client":
			n.Client = value
		case "outcome":
			n.Outcome = value
		case "program":
			n.Program = value
		}
	}
	return n
}

// noteCache spares a Reader an allocation for each packet: a file has few distinct comments.
type noteCache map[string]Note

const maxCachedNotes = 256

func (c noteCache) get(comment []byte) Note {
	n, ok := c[string(comment)]
	if !ok {
		if len(c) == maxCachedNotes {
			clear(c)
		}
		n = parseNote(printable(comment))
		c[string(comment)] = n
	}
	return n
}
