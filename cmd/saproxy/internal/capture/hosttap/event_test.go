package hosttap

import (
	"bytes"
	"testing"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/pcap"
	"github.com/saproxy/saproxy/proxy/port"
)

// The programs themselves are tested in the rig. These are packets that it does not make.

func staleEvent(kind eventKind) *event {
	e := &event{kind: kind, qp: 1, lid: 9, pkeyIndex: 7}
	copy(e.mad[:], mad.NewRequest(mad.Get, mad.AttrPathRecord, 0, bytes.Repeat([]byte{0xee}, mad.DataSize)))
	return e
}

func TestAShortPacketHasNoneOfTheBuffersOldBytes(t *testing.T) {
	p := hostPort{info: port.Info{LID: 4}}
	for length, want := range map[uint32]int{0: 0, grhSize + mad.HeaderSize + 10: 10, grhSize + mad.Size: mad.DataSize, 2048: mad.DataSize} {
		e := staleEvent(received)
		e.length = length
		var r pcap.Record
		if !p.record(&r, e) || bytes.Count(r.Message, []byte{0xee}) != want {
			t.Errorf("a completion of %d bytes gave %x", length, r.Message)
		}
	}
}

func TestAProgramsNameStaysOneWord(t *testing.T) {
	e := staleEvent(sentByProgram)
	e.pid = 12
	copy(e.command[:], "a rule=\x1b[2J\x00old")
	var r pcap.Record
	if p := new(hostPort); !p.record(&r, e) || r.Note.Program != "a_rule=_[2J[12]" {
		t.Errorf("the program is %q", r.Note.Program)
	}
}

func TestAnotherVendorsClassIsLeftOut(t *testing.T) {
	e := staleEvent(sentForProgram)
	e.mad[1] = mad.ClassMaster
	if new(hostPort).record(new(pcap.Record), e) {
		t.Error("it was recorded")
	}
}
