// Package names gives ports the names that people know them by.
package names

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"github.com/saproxy/saproxy/mad"
)

// DefaultPath is the node name map that infiniband-diags reads when given none.
const DefaultPath = "/etc/rdma/ib-node-name-map"

// maxMapSize has room for a subnet's 48,000 nodes many times over.
const maxMapSize = 32 << 20

// Map is a node name map: names by node GUID. A nil Map is empty.
type Map map[mad.GUID]string

// Load reads the node name map at path. With an empty path it reads DefaultPath, which
// need not exist.
func Load(path string) (Map, error) {
	if path == "" {
		m, err := Load(DefaultPath)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, nil
		}
		return m, err
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("node name map: %w", err)
	}
	defer f.Close()
	m, err := Parse(f)
	if err != nil {
		return nil, fmt.Errorf("node name map %s: %w", path, err)
	}
	return m, nil
}

// Parse reads lines of a GUID and a name, as infiniband-diags does: the quotes are
// optional, a # ends the name even inside them, and a GUID's first name counts.
func Parse(r io.Reader) (Map, error) {
	m := Map{}
	limited := &io.LimitedReader{R: r, N: maxMapSize + 1}
	lines := bufio.NewScanner(limited)
	number := 1
	for ; lines.Scan() && limited.N > 0; number++ {
		guid, name, err := parseLine(lines.Text())
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
		if name != "" && m[guid] == "" {
			m[guid] = name
		}
	}
	if limited.N == 0 {
		return nil, fmt.Errorf("it is over %d MiB", maxMapSize>>20)
	}
	if err := lines.Err(); err != nil {
		return nil, fmt.Errorf("line %d: %w", number, err)
	}
	return m, nil
}

// parseLine returns no name for a line that has none.
func parseLine(line string) (mad.GUID, string, error) {
	line = strings.TrimSpace(strings.TrimPrefix(line, "\ufeff"))
	if strings.Contains(line, "\r") {
		return 0, "", errors.New("the lines end in CR alone: save the file with LF or CRLF")
	}
	line, _, _ = strings.Cut(line, "#")
	words := strings.Fields(line)
	if len(words) == 0 {
		return 0, "", nil
	}
	// To infiniband-diags a leading zero means octal. It is more likely hex without its 0x.
	guid, err := strconv.ParseUint(words[0], 0, 64)
	if err != nil || words[0][0] == '0' && !strings.ContainsAny(words[0], "xX") {
		return 0, "", fmt.Errorf(`%.40q is not a GUID: write each line as 0x0002c90300a1b2c3 "name"`, words[0])
	}
	name := strings.TrimLeft(strings.TrimSpace(line[len(words[0]):]), `"`)
	name, _, _ = strings.Cut(name, `"`)
	return mad.GUID(guid), strings.TrimSpace(name), nil
}
