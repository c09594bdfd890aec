package opensm

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// maxFile bounds each of OpenSM's files. A partitions file may list every port many times.
const maxFile = 16 << 20

// configDirs are where builds of OpenSM look for a file that nothing names: Debian's and
// NVIDIA's, Red Hat's, and one from source.
var configDirs = []string{"/etc/opensm", "/etc/rdma", "/usr/local/etc/opensm"}

const defaultDumpDir = "/var/log"

// options are OpenSM's, by their names in its configuration file.
type options map[string]string

// number reads an option as OpenSM does, as a C literal.
func (o options) number(key string, otherwise uint64) uint64 {
	n, err := strconv.ParseUint(o[key], 0, 64)
	if err != nil {
		return otherwise
	}
	return n
}

// parseConfig reads the text of a configuration file. The last line for a key counts.
func parseConfig(text []byte) options {
	o := options{}
	for line := range strings.Lines(string(text)) {
		line, _, _ = strings.Cut(line, "#")
		line = strings.TrimSpace(line)
		i := strings.IndexAny(line, " \t")
		if i < 0 {
			continue
		}
		value := strings.TrimSpace(line[i:])
		if n := len(value) - 1; n > 0 && value[0] == value[n] && strings.Contains(`"'`, value[:1]) {
			value = value[1:n]
		}
		if value == "(null)" {
			value = ""
		}
		o[line[:i]] = value
	}
	return o
}

// OpenSM's flags. Those that matter here give the option that they set.
var (
	shortFlags     = map[byte]string{'F': "config", 'g': "guid", 'P': "partition_config_file", 'Y': "qos_policy_file", 'R': "routing_engine"}
	longFlags      = []string{"config", "guid", "Pconfig", "qos_policy_file", "routing_engine", "dump_files_dir"}
	shortWithValue = "FciwOfdDglLstaumXRMUSPYZpnqkCGH"
	shortSwitches  = "ezANWBIQvVhoryx"
)

// parseArgs reads a command line as getopt_long_only does: a long flag takes one dash or
// two and may be cut short, and short flags may be run together.
func parseArgs(args []string) options {
	o := options{}
	for i := 0; i < len(args); i++ {
		if !strings.HasPrefix(args[i], "-") {
			continue
		}
		flag := args[i][1:]
		key, value, attached := parseLongFlag(flag)
		if key == "" && !strings.HasPrefix(flag, "-") && !looksLong(flag) {
			if rest := strings.TrimLeft(flag, shortSwitches); rest != "" && strings.Contains(shortWithValue, rest[:1]) {
				key, value, attached = cmp.Or(shortFlags[rest[0]], "other"), rest[1:], len(rest) > 1
			}
		}
		if key != "" && !attached && i+1 < len(args) {
			i++
			value = args[i]
		}
		o[key] = value
	}
	return o
}

func parseLongFlag(flag string) (key, value string, attached bool) {
	name, value, attached := strings.Cut(strings.TrimPrefix(flag, "-"), "=")
	i := slices.IndexFunc(longFlags, func(long string) bool { return strings.HasPrefix(long, name) })
	if i < 0 || len(flag) < 2 || name == "" || name == "qos" {
		return "", "", false
	}
	return strings.Replace(longFlags[i], "Pconfig", "partition_config_file", 1), value, attached
}

// looksLong tells a long flag with one dash, such as -qos, from short ones, such as -BQ.
func looksLong(flag string) bool {
	name, _, _ := strings.Cut(flag, "=")
	return len(name) > 2 && strings.Trim(name, "abcdefghijklmnopqrstuvwxyz_-") == ""
}

// resolve returns the file that an option of process p names, or else the one of this
// name in OpenSM's own directory. That directory is compiled in, so it is only known if
// exactly one candidate has the file.
func resolve(h Host, p Process, named, name string) (paths []string, err error) {
	if named != "" {
		if filepath.IsAbs(named) {
			return []string{named}, nil
		}
		if p.Dir == "" {
			return nil, fmt.Errorf("OpenSM was given the relative path %q, and its working directory cannot be read", named)
		}
		return []string{filepath.Join(p.Dir, named)}, nil
	}
	for _, dir := range configDirs {
		paths = append(paths, filepath.Join(dir, name))
	}
	present := slices.DeleteFunc(slices.Clone(paths), func(path string) bool {
		_, err := h.Stat(path)
		return errors.Is(err, fs.ErrNotExist)
	})
	switch len(present) {
	case 0:
		return paths, nil // all are watched, in case one appears
	case 1:
		return present, nil
	}
	return nil, fmt.Errorf("OpenSM may read any of %s: name one in its options", strings.Join(present, " and "))
}

// readFile returns a file's text, which is empty if there is no such file.
func readFile(h Host, path string) ([]byte, error) {
	f, err := h.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxFile+1))
	if len(text) > maxFile {
		return nil, fmt.Errorf("%s is over %d MiB", path, maxFile>>20)
	}
	return text, err
}
