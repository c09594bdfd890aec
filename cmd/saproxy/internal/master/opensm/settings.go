package opensm

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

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
	longFlags      = []string{"config", "guid", "Pconfig", "qos_policy_file", "routing_engine", "dump_files_dir", "console"}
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
