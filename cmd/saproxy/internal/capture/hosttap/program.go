package hosttap

import (
	"encoding/binary"
	"slices"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"

	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/rmpp"
)

// Constants of the kernel.
const (
	kernelThread = 0x00200000 // PF_KTHREAD
	noWakeup     = 1          // BPF_RB_NO_WAKEUP
)

// The registers that outlast a helper's call.
const (
	regWork   = asm.R6 // the send's work request, or the receive's completion
	regMAD    = asm.R7
	regEvent  = asm.R8
	regCursor = asm.R9 // whichever struct is being walked
)

// The programs' stack.
const (
	stackValue = -8
	stackPort  = -16
	stackName  = stackPort - deviceNameSize
)

// classes are the management classes that are recorded.
var classes = []uint8{mad.ClassSA, mad.ClassDevice, mad.ClassMaster}

// assembler writes the programs. They only read the kernel's memory, through a helper
// that cannot fault, and never wait: with the ring full they count the packet and return.
type assembler struct {
	*layout
	ring, lost *ebpf.Map
	only       selection
}

// selection is a device and a port number. Either may be zero, for any.
type selection struct {
	device string
	port   int32
}

func loadSize(bytes int32) asm.Size {
	return map[int32]asm.Size{1: asm.Byte, 2: asm.Half, 4: asm.Word, 8: asm.DWord}[bytes]
}

// copyFrom copies size bytes of kernel memory at src+from to dst+to.
func copyFrom(dst asm.Register, to int32, src asm.Register, from, size int32) asm.Instructions {
	return asm.Instructions{
		asm.Mov.Reg(asm.R3, src), asm.Add.Imm(asm.R3, from),
		asm.Mov.Reg(asm.R1, dst), asm.Add.Imm(asm.R1, to),
		asm.Mov.Imm(asm.R2, size),
		asm.FnProbeReadKernel.Call(),
	}
}

// load reads a number or a pointer from the struct at src. An unreadable one is 0.
func load(dst, src asm.Register, m member) asm.Instructions {
	return append(copyFrom(asm.RFP, stackValue, src, m.offset, m.size), asm.LoadMem(dst, asm.RFP, stackValue, loadSize(m.size)))
}

// note puts a number from the struct at src into a uint32 of the event.
func note(field uintptr, src asm.Register, m member) asm.Instructions {
	return append(load(asm.R0, src, m), asm.StoreMem(regEvent, int16(field), asm.R0, asm.Word))
}

func setKind(kind eventKind) asm.Instruction {
	return asm.StoreImm(regEvent, int16(unsafe.Offsetof(event{}.kind)), int64(kind), asm.Word)
}

func labelled(label string, code asm.Instructions) asm.Instructions {
	code[0] = code[0].WithSymbol(label)
	return code
}

// begin takes the MAD in regMAD and its QP in regCursor. It leaves unless the packet is
// wanted and the ring has room, and else fills in what all events have.
func (a *assembler) begin() asm.Instructions {
	code := load(asm.R0, regMAD, member{offset: 1, size: 1})
	for _, class := range classes {
		code = append(code, asm.JEq.Imm(asm.R0, int32(class), "wanted"))
	}
	name := a.of("ib_device.name")
	return slices.Concat(
		append(code, asm.Ja.Label("exit")),
		labelled("wanted", load(regCursor, regCursor, a.of("ib_mad_qp_info.port_priv"))),
		load(asm.R0, regCursor, a.of("ib_mad_port_private.port_num")),
		asm.Instructions{asm.StoreMem(asm.RFP, stackPort, asm.R0, asm.DWord)},
		load(regCursor, regCursor, a.of("ib_mad_port_private.device")),
		a.selectPort(name),
		asm.Instructions{
			asm.LoadMapPtr(asm.R1, a.ring.FD()), asm.Mov.Imm(asm.R2, int32(eventSize)), asm.Mov.Imm(asm.R3, 0),
			asm.FnRingbufReserve.Call(),
			asm.LoadMapValue(asm.R1, a.lost.FD(), 0),
			asm.JNE.Imm(asm.R0, 0, "reserved"),
			asm.Mov.Imm(asm.R2, 1), asm.StoreXAdd(asm.R1, asm.R2, asm.DWord),
			asm.Ja.Label("exit"),

			asm.Mov.Reg(regEvent, asm.R0).WithSymbol("reserved"),
			asm.LoadMem(asm.R0, asm.R1, 0, asm.DWord), asm.StoreMem(regEvent, int16(unsafe.Offsetof(event{}.lost)), asm.R0, asm.DWord),
			asm.FnKtimeGetNs.Call(), asm.StoreMem(regEvent, int16(unsafe.Offsetof(event{}.time)), asm.R0, asm.DWord),
			asm.LoadMem(asm.R0, asm.RFP, stackPort, asm.DWord), asm.StoreMem(regEvent, int16(unsafe.Offsetof(event{}.port)), asm.R0, asm.Word),
		},
		copyFrom(regEvent, int32(unsafe.Offsetof(event{}.device)), regCursor, name.offset, deviceNameSize),
	)
}

// selectPort takes the device in regCursor. Selecting here keeps other ports' packets out
// of the ring, and out of the count of losses.
func (a *assembler) selectPort(name member) (code asm.Instructions) {
	if a.only.port != 0 {
		code = append(code, asm.LoadMem(asm.R0, asm.RFP, stackPort, asm.DWord), asm.JNE.Imm(asm.R0, a.only.port, "exit"))
	}
	if a.only.device == "" {
		return code
	}
	var want [deviceNameSize]byte
	size := copy(want[:deviceNameSize-1], a.only.device) + 1
	code = append(code, asm.Mov.Imm(asm.R0, 0))
	for at := 0; at < size; at += 8 {
		code = append(code, asm.StoreMem(asm.RFP, int16(stackName+at), asm.R0, asm.DWord))
	}
	code = append(code, copyFrom(asm.RFP, stackName, regCursor, name.offset, int32(size))...)
	for at := 0; at < size; at += 8 {
		code = append(code,
			asm.LoadMem(asm.R0, asm.RFP, int16(stackName+at), asm.DWord),
			asm.LoadImm(asm.R1, int64(binary.NativeEndian.Uint64(want[at:])), asm.DWord),
			asm.JNE.Reg(asm.R0, asm.R1, "exit"))
	}
	return code
}

// end hands the event over. The reader polls, since waking it would be most of the cost.
func end() asm.Instructions {
	return asm.Instructions{
		asm.Mov.Reg(asm.R1, regEvent).WithSymbol("submit"), asm.Mov.Imm(asm.R2, noWakeup), asm.FnRingbufSubmit.Call(),
		asm.Mov.Imm(asm.R0, 0).WithSymbol("exit"), asm.Return(),
	}
}

// argument loads the tracepoint's nth argument, while R1 still points at them.
func argument(dst asm.Register, n int16) asm.Instruction {
	return asm.LoadMem(dst, asm.R1, 8*n, asm.DWord)
}

// onReceive is the program for (struct ib_mad_qp_info *, struct ib_wc *, struct ib_mad_hdr *).
func (a *assembler) onReceive() asm.Instructions {
	var e event
	grh := a.of("ib_mad_private.grh").offset - a.of("ib_mad_private.mad").offset
	return slices.Concat(
		asm.Instructions{argument(regCursor, 0), argument(regWork, 1), argument(regMAD, 2)},
		a.begin(),
		asm.Instructions{setKind(received)},
		note(unsafe.Offsetof(e.length), regWork, a.of("ib_wc.byte_len")),
		note(unsafe.Offsetof(e.flags), regWork, a.of("ib_wc.wc_flags")),
		note(unsafe.Offsetof(e.qp), regWork, a.of("ib_wc.src_qp")),
		note(unsafe.Offsetof(e.lid), regWork, a.of("ib_wc.slid")),
		note(unsafe.Offsetof(e.sl), regWork, a.of("ib_wc.sl")),
		note(unsafe.Offsetof(e.pkeyIndex), regWork, a.of("ib_wc.pkey_index")),
		note(unsafe.Offsetof(e.pathBits), regWork, a.of("ib_wc.dlid_path_bits")),
		copyFrom(regEvent, int32(unsafe.Offsetof(e.address)), regMAD, grh, grhSize),
		copyFrom(regEvent, int32(unsafe.Offsetof(e.mad)), regMAD, 0, mad.Size),
		end(),
	)
}

// onSend is the program for (struct ib_mad_send_wr_private *, struct ib_mad_qp_info *).
func (a *assembler) onSend() asm.Instructions {
	var e event
	return slices.Concat(
		asm.Instructions{argument(regWork, 0), argument(regCursor, 1)},
		load(regMAD, regWork, a.of("ib_mad_send_wr_private.send_buf.mad")),
		a.begin(),
		asm.Instructions{setKind(sentByKernel)},
		note(unsafe.Offsetof(e.qp), regWork, a.of("ib_mad_send_wr_private.send_wr.remote_qpn")),
		note(unsafe.Offsetof(e.pkeyIndex), regWork, a.of("ib_mad_send_wr_private.send_wr.pkey_index")),
		a.copySent(),
		labelled("sender", a.noteSender()),
		end(),
	)
}

// copySent copies the MAD. One that is sent by RMPP has its headers in a buffer of just
// their size, and its data in the current one of a list of segments.
func (a *assembler) copySent() asm.Instructions {
	to := int32(unsafe.Offsetof(event{}.mad))
	code := slices.Concat(
		load(asm.R0, regWork, a.of("ib_mad_send_wr_private.send_buf.seg_count")),
		asm.Instructions{asm.JNE.Imm(asm.R0, 0, "segment")},
		copyFrom(regEvent, to, regMAD, 0, mad.Size),
		asm.Instructions{asm.Ja.Label("sender")},
		labelled("segment", load(regCursor, regWork, a.of("ib_mad_send_wr_private.cur_seg"))),
		load(asm.R0, regWork, a.of("ib_mad_send_wr_private.send_buf.hdr_len")),
	)
	for _, class := range classes {
		header := int32(rmpp.HeaderSize(class))
		split := slices.Concat(
			copyFrom(regEvent, to, regMAD, 0, header),
			copyFrom(regEvent, to+header, regCursor, a.of("ib_rmpp_segment.data").offset, mad.Size-header),
			asm.Instructions{asm.Ja.Label("sender")},
		)
		skip := asm.Instruction{OpCode: asm.JNE.Op(asm.ImmSource), Dst: asm.R0, Constant: int64(header), Offset: int16(len(split))}
		code = append(append(code, skip), split...)
	}
	return append(code, setKind(unreadable), asm.Ja.Label("submit"))
}

// noteSender adds the address and the program of a packet that came through umad. An
// address handle is private to the HCA's driver, but umad keeps what the program wrote in
// the packet that is the buffer's context, and that packet points back at the buffer.
func (a *assembler) noteSender() asm.Instructions {
	var e event
	context := a.of("ib_mad_send_wr_private.send_buf.context")
	context.size /= 2 // the first of two pointers
	return slices.Concat(
		load(regCursor, regWork, context),
		load(asm.R0, regCursor, a.of("ib_umad_packet.msg")),
		asm.Instructions{
			asm.Mov.Reg(asm.R1, regWork), asm.Add.Imm(asm.R1, a.of("ib_mad_send_wr_private.send_buf").offset),
			asm.JNE.Reg(asm.R0, asm.R1, "submit"),
			setKind(sentForProgram),
		},
		copyFrom(regEvent, int32(unsafe.Offsetof(e.address)), regCursor, a.of("ib_umad_packet.mad.hdr").offset, umadHeaderSize),
		// Retries and later segments are sent by the kernel's own threads.
		asm.Instructions{asm.FnGetCurrentTask.Call(), asm.Mov.Reg(regCursor, asm.R0)},
		load(asm.R0, regCursor, a.of("task_struct.flags")),
		asm.Instructions{asm.JSet.Imm(asm.R0, kernelThread, "submit"), setKind(sentByProgram)},
		note(unsafe.Offsetof(e.pid), regCursor, a.of("task_struct.tgid")),
		load(regCursor, regCursor, a.of("task_struct.group_leader")),
		copyFrom(regEvent, int32(unsafe.Offsetof(e.command)), regCursor, a.of("task_struct.comm").offset, int32(len(e.command))),
	)
}
