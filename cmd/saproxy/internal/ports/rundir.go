package ports

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// RunDir is a directory of files about steered ports.
type RunDir string

// SystemDir is the RunDir of a daemon that runs as a service.
const SystemDir RunDir = "/run/saproxy"

// DefaultRunDir returns SystemDir, or a place of the user's own if that is not writable.
func DefaultRunDir() RunDir {
	if os.Geteuid() == 0 || unix.Access(string(SystemDir), unix.W_OK) == nil {
		return SystemDir
	}
	base := cmp.Or(os.Getenv("XDG_RUNTIME_DIR"), os.TempDir())
	return RunDir(filepath.Join(base, fmt.Sprintf("saproxy-%d", os.Geteuid())))
}

// File returns the path of one of a port's files.
func (d RunDir) File(portName, suffix string) string {
	if KindOf(portName) == IBSim {
		portName += "@" + os.Getenv("IBSIM_SOCKNAME") // each simulator has its own nodes
	}
	return filepath.Join(string(d), url.PathEscape(portName)+suffix)
}

// Check refuses a directory in which another user could plant an SM's address.
func (d RunDir) Check() error {
	var st unix.Stat_t
	if err := unix.Stat(string(d), &st); err != nil {
		return err
	}
	if st.Mode&0o002 != 0 || d != SystemDir && st.Uid != 0 && int(st.Uid) != os.Geteuid() {
		return fmt.Errorf("%s belongs to another user, or anyone may write to it", d)
	}
	return nil
}

// RealSM says which SM a steered port had.
type RealSM struct {
	GID   mad.GID `json:"gid"` // the port's, since another HCA may take its name
	SMLID mad.LID `json:"sm_lid"`
}

// Describes reports whether r names an SM that the port can use.
func (r RealSM) Describes(info port.Info) bool {
	return r.GID.GUID() == info.GID.GUID() && r.SMLID.IsUnicast() && !info.Owns(r.SMLID)
}

const smSuffix = ".sm"

// PublishSM tells OpenDirect, in any user's process, where the real SM of a port is.
func (d RunDir) PublishSM(portName string, sm RealSM) error {
	text, err := json.Marshal(sm)
	if err != nil {
		return err
	}
	file, err := os.CreateTemp(string(d), "new")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(append(text, '\n'))
	if err := errors.Join(err, file.Chmod(0o644), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), d.File(portName, smSuffix))
}

// RetractSM undoes PublishSM.
func (d RunDir) RetractSM(portName string) { os.Remove(d.File(portName, smSuffix)) }

func (d RunDir) publishedSM(portName string, info port.Info) (mad.LID, bool) {
	if d.Check() != nil {
		return 0, false
	}
	var sm RealSM
	text, err := os.ReadFile(d.File(portName, smSuffix))
	if err != nil || json.Unmarshal(text, &sm) != nil {
		return 0, false
	}
	return sm.SMLID, sm.Describes(info)
}
