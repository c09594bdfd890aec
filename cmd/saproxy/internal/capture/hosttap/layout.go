package hosttap

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/cilium/ebpf/btf"
)

const (
	needsBTF = "--host takes Linux 5.11 or later, built with CONFIG_DEBUG_INFO_BTF and CONFIG_DEBUG_INFO_BTF_MODULES"
	// otherWays is the advice for a kernel that cannot be followed.
	otherWays = "record with ibdump, or through the daemon without --host"
)

// member is the place of a field in one of the kernel's structs.
type member struct{ offset, size int32 }

// layout looks the kernel's structs up in its BTF, so that the programs fit any build of
// it. After a failure it gives zeros, and err tells of the first.
type layout struct {
	specs []*btf.Spec // the modules' first: a vendor's RDMA stack has its own copies of types
	err   error
}

func loadLayout() (*layout, error) {
	cache := btf.NewCache()
	kernel, err := cache.Kernel()
	if err != nil {
		return nil, fmt.Errorf("the kernel has no BTF in /sys/kernel/btf (%v): %s; %s", err, otherWays, needsBTF)
	}
	l := new(layout)
	for _, m := range []struct{ name, has string }{{"ib_core", "ib_mad_qp_info"}, {"ib_umad", "ib_umad_packet"}} {
		spec, err := cache.Module(m.name)
		if err == nil {
			l.specs = append(l.specs, spec)
			continue
		}
		if _, err := kernel.AnyTypeByName(m.has); err == nil {
			continue // the module is built in
		}
		if _, err := os.Stat("/sys/module/" + m.name); errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("the module %[1]s is not loaded: run 'modprobe %[1]s'", m.name)
		}
		return nil, fmt.Errorf("the module %s has no BTF (%v), as is usual with DOCA and MLNX_OFED: %s; %s, and that kernel's own RDMA modules",
			m.name, err, otherWays, needsBTF)
	}
	l.specs = append(l.specs, kernel)
	return l, nil
}

// of returns the place of "struct.field" or "struct.field.field".
func (l *layout) of(path string) member {
	names := strings.Split(path, ".")
	for _, spec := range l.specs {
		var root *btf.Struct
		if spec.TypeByName(names[0], &root) != nil {
			continue
		}
		if m, ok := locate(root, names[1:]); ok {
			return m
		}
		break
	}
	if l.err == nil {
		l.err = fmt.Errorf("this kernel's RDMA stack has no %s, so saproxy cannot follow it: %s", path, otherWays)
	}
	return member{}
}

func locate(in btf.Type, names []string) (member, bool) {
	if len(names) == 0 {
		size, err := btf.Sizeof(in)
		return member{size: int32(size)}, err == nil
	}
	var members []btf.Member
	switch t := btf.UnderlyingType(in).(type) {
	case *btf.Struct:
		members = t.Members
	case *btf.Union:
		members = t.Members
	}
	for _, m := range members {
		rest := names // an unnamed member's fields count as its parent's
		if m.Name == names[0] && m.BitfieldSize == 0 {
			rest = names[1:]
		} else if m.Name != "" {
			continue
		}
		if found, ok := locate(m.Type, rest); ok {
			found.offset += int32(m.Offset.Bytes())
			return found, true
		}
	}
	return member{}, false
}
