// Package build tells which build of saproxy is running.
package build

import (
	"debug/elf"
	"fmt"
	"runtime/debug"
)

// Version returns the version that the linker was given, or else the one that Go took from the
// module or from git. Go knows of neither in a linked work tree or an unpacked archive. Such
// a build goes by its build ID, so that two different binaries never have one name.
func Version(linked string) string {
	if linked != "" {
		return linked
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel" + idOf("/proc/self/exe")
}

// idOf returns the start of a binary's GNU build ID, as in "+b1a2b3c4d", or nothing if it has none.
func idOf(binary string) string {
	const noteHeader, shown = 16, 4 // bytes
	f, err := elf.Open(binary)
	if err != nil {
		return ""
	}
	defer f.Close()
	section := f.Section(".note.gnu.build-id")
	if section == nil {
		return ""
	}
	note, err := section.Data()
	if err != nil || len(note) < noteHeader+shown {
		return ""
	}
	return fmt.Sprintf("+b%x", note[noteHeader:noteHeader+shown])
}
