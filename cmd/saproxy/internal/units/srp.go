package units

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/sa"
)

const srpParameters = "/sys/module/ib_srp/parameters"

var (
	// srpName takes the id_ext from a service's name as ibsrpdm does: the next word, cut at 16 bytes.
	srpName = regexp.MustCompile(`^SRP\.T10:[\s\v]*([^\s\v]{1,16})`)
	// srpIDExt is what ib_srp accepts. ibsrpdm copies anything, so a target could add options to its line.
	srpIDExt = regexp.MustCompile(`^(0[xX])?[0-9a-fA-F]+$`)
)

// immediateDataSize returns the most immediate data that ib_srp would send, given its parameters.
// It is 0 if the module is not loaded, or sends none.
func immediateDataSize(parameters fs.FS) uint32 {
	use, _ := fs.ReadFile(parameters, "use_imm_data")
	text, _ := fs.ReadFile(parameters, "max_imm_data")
	size, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 32)
	if err != nil || !strings.HasPrefix(string(use), "Y") {
		return 0
	}
	return uint32(size)
}

// PrintSRPTargets prints a line for ib_srp's add_target for each SRP service.
func PrintSRPTargets(out io.Writer, units []sa.IOUnit) error {
	return printSRPTargets(out, units, immediateDataSize(os.DirFS(srpParameters)))
}

func printSRPTargets(out io.Writer, units []sa.IOUnit, immediateData uint32) error {
	var lines strings.Builder
	var errs []error
	for _, u := range units {
		for _, c := range u.Controllers {
			for _, s := range c.Services {
				name := srpName.FindStringSubmatch(s.Name)
				switch {
				case name == nil:
				case !srpIDExt.MatchString(name[1]):
					errs = append(errs, fmt.Errorf("%v offers the service %q, which is left out: its id_ext is not a hex number", u.GID, s.Name))
				default:
					fmt.Fprintf(&lines, "id_ext=%s,ioc_guid=%016x,dgid=%x,pkey=%04x,service_id=%016x%s\n",
						name[1], uint64(c.GUID), u.GID[:], uint16(u.PKey), uint64(s.ID), srpOptions(c, immediateData))
				}
			}
		}
	}
	_, err := io.WriteString(out, lines.String())
	return errors.Join(append(errs, err)...)
}

func srpOptions(c sa.Controller, immediateData uint32) (options string) {
	if c.IOClass != mad.IOClassSRP {
		options += fmt.Sprintf(",io_class=%04x", c.IOClass)
	}
	// This goes last, since an older ib_srp stops at an option that it does not know.
	if immediateData > c.SendSize {
		options += fmt.Sprintf(",max_it_iu_size=%d", c.SendSize)
	}
	return options
}
