package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/config"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/control"
	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/keyfile"
	"github.com/saproxy/saproxy/proxy"
	"github.com/saproxy/saproxy/proxy/port"
)

// masterPatience is enough to find a master by its GID at a slow SA, and to ask it.
const masterPatience = 5 * time.Second

// followed is the master that the configuration names.
type followed struct {
	config.Master
	engine proxy.MasterConfig
}

// checkMasterKey reads which master the configuration names. With none, it finds nothing.
func (e *examination) checkMasterKey(configFile string) (*followed, []Finding) {
	c := check{name: "master key"}
	expected := configFile != "" || e.daemonFollowsMaster()
	if configFile == "" {
		configFile = e.configInForce()
	}
	cfg, err := config.Load(configFile)
	unreachable := errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)
	switch {
	case unreachable && !expected:
		return nil, nil
	case unreachable:
		return nil, []Finding{c.warn("not checked: "+err.Error(), "run 'saproxy doctor' as root, and name the file with --config")}
	case err != nil:
		return nil, []Finding{c.warn("not checked: "+err.Error(), "mend the file, and see 'saproxy policy check'")}
	case len(cfg.Master.PublicKeys) == 0:
		return nil, nil
	}
	keys, err := cfg.Master.PublicKeys.Read()
	if err != nil {
		return nil, []Finding{c.fail(err.Error(), "copy the .pub file that 'saproxy keygen' wrote beside the master's key")}
	}
	holder, held := cfg.Master.PublicKeys[0], "a public key"
	if len(keys) > 1 {
		holder, held = "master.public_key", fmt.Sprint(len(keys), " public keys")
	}
	var names []string
	for _, key := range keys {
		names = append(names, keyfile.Fingerprint(key))
	}
	return &followed{cfg.Master, proxy.MasterConfig{PublicKey: keys[0], OtherKeys: keys[1:], Addresses: cfg.Master.Addresses}}, []Finding{c.ok("%s holds %s: %s", holder, held, strings.Join(names, ", "))}
}

// configInForce returns the daemon's file, or else the one that a daemon would read.
func (e *examination) configInForce() string {
	switch {
	case e.daemon == nil || e.daemon.Config == "":
		return config.DefaultPath
	case filepath.IsAbs(e.daemon.Config):
		return e.daemon.Config
	}
	return fmt.Sprintf("/proc/%d/cwd/%s", e.daemon.PID, e.daemon.Config)
}

func (e *examination) daemonFollowsMaster() bool {
	return e.daemon != nil && slices.ContainsFunc(e.daemon.Ports, func(p control.PortStatus) bool { return p.Master != nil })
}

// check never fails: without its master, a node works alone.
func (m *followed) check(ctx context.Context, p port.Port) Finding {
	c := check{"master", p.Name()}
	if !m.Includes(p.Name()) {
		return c.ok("none: master.ports leaves the port out")
	}
	ctx, cancel := context.WithTimeoutCause(ctx, masterPatience, errors.New("no answer"))
	defer cancel()
	status, err := proxy.ProbeMaster(ctx, p, m.engine)
	switch {
	case err != nil && status.Forged > 0:
		return c.warn("the node would work alone: "+err.Error(), "set master.public_key to the .pub file of the key that this master runs with")
	case err != nil:
		return c.warn("the node would work alone: "+err.Error(),
			"see 'saproxy fleet status' on the master's host; unless the master runs on the SM's port, give its GID as master.address; "+
				"if this fabric has none, leave the port out of master.ports")
	case status.FullCoverage:
		return c.ok("the master at LID %d vouches, with full coverage", status.LID)
	}
	return c.ok("the master at LID %d vouches, with partial coverage", status.LID)
}
