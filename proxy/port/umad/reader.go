package umad

import (
	"errors"
	"io/fs"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/proxy/port"
)

// capabilityIsSM is a bit of PortInfo's CapabilityMask.
const capabilityIsSM = 1 << 1

const (
	// maxPKeyGap ends the P_Key table at this many empty entries in a row. An SM fills the
	// table from its start.
	maxPKeyGap = 32
	// tablePeriod bounds how long a change of the P_Key table or the SM's SL goes unseen.
	tablePeriod = 30 * time.Second
)

// state is what each reading of a port fetches.
type state struct {
	state port.State
	lid   mad.LID
	lmc   uint8
	smLID mad.LID
	isSM  bool
	gid   mad.GID
}

// reader reads a port's state with few commands to the HCA's firmware, which all users of
// the HCA share. On mlx5 each port file in sysfs costs five commands, and each P_Key one.
// So a reading is one netlink request and one P_Key, unless either shows a change.
type reader struct {
	location location

	mu      sync.Mutex
	netlink bool   // RDMA netlink knows the device
	index   uint32 // and by this number
	last    state
	smSL    mad.SL
	pkeys   []mad.PKey
	readAt  time.Time // when smSL and pkeys were
	turn    int       // counts the spot checks
}

func (r *reader) read(now time.Time) (port.Info, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s, err := r.readState()
	if err != nil {
		return port.Info{}, err
	}
	if s != r.last || now.Sub(r.readAt) >= tablePeriod || !r.spotCheck() {
		r.readAt = time.Time{} // so that a failure is not forgotten
		sl, err := readNumber(r.location.path("sm_sl"), 4)
		if err != nil {
			return port.Info{}, err
		}
		pkeys, err := r.location.pkeys()
		if err != nil {
			return port.Info{}, err
		}
		r.last, r.smSL, r.pkeys, r.readAt = s, mad.SL(sl), pkeys, now
	}
	return port.Info{
		State: s.state, LID: s.lid, LMC: s.lmc, GID: s.gid, SMLID: s.smLID, SMSL: r.smSL, IsSM: s.isSM,
		PKeys: slices.Clone(r.pkeys),
	}, nil
}

// forget makes the next reading a whole one.
func (r *reader) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.readAt = time.Time{}
}

// readState falls back on sysfs, since kernels before 4.14 and some sandboxes lack RDMA netlink.
func (r *reader) readState() (s state, err error) {
	// The kernel caches GIDs. This also shows a device that has gone, before opening a netlink
	// socket could make the kernel load ib_core again.
	gid, err := readGID(r.location.path("gids/0"))
	if err != nil {
		return state{}, err
	}
	if !r.netlink && r.location.host == thisHost {
		r.index, err = deviceIndex(r.location.device)
		r.netlink = err == nil
	}
	if r.netlink {
		s, err = r.location.netlinkState(r.index)
		r.netlink = err == nil
	}
	if !r.netlink {
		s, err = r.location.sysfsState()
	}
	s.gid = gid
	return s, err
}

// spotCheck reports whether one P_Key is as it was. The entries in use and the first free
// one, which an SM fills next, take turns.
func (r *reader) spotCheck() bool {
	r.turn++
	i := r.turn % (len(r.pkeys) + 1)
	pkey, err := r.location.pkey(i)
	if i == len(r.pkeys) {
		return errors.Is(err, fs.ErrNotExist) || err == nil && pkey.Partition() == 0
	}
	return err == nil && pkey == r.pkeys[i]
}

func (l location) sysfsState() (state, error) {
	var failure error
	number := func(file string, bits int) (n uint64) {
		if failure == nil {
			n, failure = readNumber(l.path(file), bits)
		}
		return n
	}
	s := state{
		state: port.State(number("state", 4)),
		lid:   mad.LID(number("lid", 16)),
		lmc:   uint8(number("lid_mask_count", 3)),
		smLID: mad.LID(number("sm_lid", 16)),
		isSM:  number("cap_mask", 32)&capabilityIsSM != 0,
	}
	return s, failure
}

func (l location) pkey(index int) (mad.PKey, error) {
	n, err := readNumber(l.path("pkeys/"+strconv.Itoa(index)), 16)
	return mad.PKey(n), err
}

func (l location) pkeys() ([]mad.PKey, error) {
	var table []mad.PKey
	used := 0
	for len(table) < used+maxPKeyGap {
		pkey, err := l.pkey(len(table))
		if errors.Is(err, fs.ErrNotExist) {
			break
		} else if err != nil {
			return nil, err
		}
		table = append(table, pkey)
		if pkey.Partition() != 0 {
			used = len(table)
		}
	}
	return table[:used], nil
}
