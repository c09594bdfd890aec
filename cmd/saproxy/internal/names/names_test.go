package names

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/saproxy/saproxy/mad"
)

const sample = `# switches
0x0008f10400411a08 "SW1 leaf"
  0X8F10400411A09	spine 2   # unquoted
16 "decimal" trailing words
0x0008f10400411a08 "a second name"
0x11 "rack #3"
0x12
`

func TestParse(t *testing.T) {
	want := Map{0x0008f10400411a08: "SW1 leaf", 0x0008f10400411a09: "spine 2", 16: "decimal", 0x11: "rack"}
	for _, text := range []string{sample, "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n"), strings.ReplaceAll(sample, `8 "`, "8\u00a0\"")} {
		if got, err := Parse(strings.NewReader(text)); err != nil || !maps.Equal(got, want) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}

func TestParseErrorsGiveTheLine(t *testing.T) {
	for text, want := range map[string]string{
		"\n0002100300112233 \"n\"":        `line 2: "0002100300112233" is not a GUID`,
		"node1 0x10":                      `line 1: "node1" is not a GUID`,
		"0x10,\"n\"":                      "line 1: ",
		"# a\r0x10 \"n\"\r":               "line 1: the lines end in CR",
		"\n" + strings.Repeat("x", 1<<17): "line 2: ",
	} {
		if _, err := Parse(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", text, err, want)
		}
	}
}

func TestDirectoryPrefersTheMap(t *testing.T) {
	d := NewDirectory(Map{0x10: "mapped", 0x31: "by port"})
	d.Add(mad.NodeRecord{LID: 1, NodeGUID: 0x10, PortGUID: 0x11, Description: "described"})
	d.Add(mad.NodeRecord{LID: 2, NodeGUID: 0x20, PortGUID: 0x21, Description: "n2 HCA-1"})
	d.AddLID(3, 0x31)
	got := []string{d.LID(1), d.GUID(0x10), d.GID(mad.NewGID(mad.DefaultPrefix, 0x21)), d.LID(3), d.LID(4), d.GID(mad.NewGID(0xff<<56, 0x11)), (*Directory)(nil).LID(1)}
	if want := []string{"mapped", "mapped", "n2 HCA-1", "by port", "", "", ""}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestFind(t *testing.T) {
	m := Map{1: "n1 mlx5_0", 2: "n1 mlx5_1", 3: "n2", 4: "n2 spare"}
	for name, want := range map[string][]mad.GUID{"N1": {1, 2}, "n1 mlx5_1": {2}, "n2": {3}, "n": nil} {
		if got := m.Find(name); !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
	}
}
