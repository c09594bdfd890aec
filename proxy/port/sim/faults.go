package sim

// Faults are the ways in which the fabric and the SA misbehave. The zero value is none.
type Faults struct {
	Loss   float64 // the share of packets that vanish, looped-back ones too
	Silent bool    // the SA answers nothing and reports nothing
	Busy   bool    // the SA answers BUSY
	Tables TableFault
}

// TableFault is what the SA does with a table of the whole fabric: paths with an open
// end, or any other attribute with an empty mask.
type TableFault uint8

// The fates of a table.
const (
	TablesWhole   TableFault = iota
	TablesRefused            // with StatusNoResources
	TablesIgnored
	TablesCut // after the first MAD, as by OpenSM under ibsim
)

// SetFaults replaces the faults.
func (f *Fabric) SetFaults(faults Faults) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.faults = faults
}
