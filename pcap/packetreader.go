package pcap

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/google/gopacket"
)

const (
	linkERF        = 197
	linkInfiniBand = 247
	linkMessage    = -1 // a hex file's bare messages

	// maxPacket is the longest packet that capture tools write.
	maxPacket = 256 << 10
	// readBuffer holds a packet with its options, so no length field causes an allocation.
	readBuffer = 2 * maxPacket
)

// ErrCut is wrapped by the error that ends a file which stops in the middle of a packet.
// All that came before was whole.
var ErrCut = errors.New("the file is cut short")

// frame is a packet as its file holds it. The slices are valid until the next is read.
type frame struct {
	time      time.Time
	data      []byte
	length    int // before the capture cut it
	link      int
	index     int // of its interface
	port      string
	direction Direction
	comment   []byte
}

// container reads the frames of one file format.
type container interface{ next(*frame) error }

// byteOrder is a file's. Unlike binary.ByteOrder, its methods are inlined.
type byteOrder struct{ big bool }

func (o byteOrder) Uint16(b []byte) uint16 {
	if o.big {
		return be.Uint16(b)
	}
	return le.Uint16(b)
}

func (o byteOrder) Uint32(b []byte) uint32 {
	if o.big {
		return be.Uint32(b)
	}
	return le.Uint32(b)
}

// input is a stream that knows its position, for error messages.
type input struct {
	*bufio.Reader
	offset int64
}

func newInput(r io.Reader) *input { return &input{Reader: bufio.NewReaderSize(sips{r}, readBuffer)} }

// sips reads so little at a time that it is still in the processor's cache when it is decoded.
type sips struct{ io.Reader }

func (s sips) Read(p []byte) (int, error) { return s.Reader.Read(p[:min(len(p), 64<<10)]) }

// look returns the next n bytes, at most readBuffer, without consuming them. Only where
// mayEnd is the end of the file an io.EOF.
func (in *input) look(n int, mayEnd bool) ([]byte, error) {
	b, err := in.Peek(n)
	if err == nil {
		return b, nil
	}
	if err == io.EOF && len(b) == 0 && mayEnd {
		return nil, io.EOF
	}
	return nil, in.failure(err)
}

func (in *input) skip(n int) error {
	if _, err := in.Discard(n); err != nil {
		return in.failure(err)
	}
	in.offset += int64(n)
	return nil
}

func (in *input) failure(err error) error {
	if err == io.EOF || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%w after byte %d", ErrCut, in.offset)
	}
	return err
}

func (in *input) damaged(format string, args ...any) error {
	return fmt.Errorf("damaged at byte %d: %s", in.offset, fmt.Sprintf(format, args...))
}

// open tells the format from the first bytes.
func open(r io.Reader) (container, error) {
	in := newInput(r)
	magic, err := in.Peek(4)
	if bytes.HasPrefix(magic, []byte{0x1f, 0x8b}) {
		unzipped, zipErr := gzip.NewReader(in.Reader)
		if zipErr != nil {
			return nil, in.failure(zipErr)
		}
		in = newInput(unzipped)
		magic, err = in.Peek(4)
	}
	switch {
	case len(magic) == 0 && err == io.EOF:
		return nil, errors.New("the file is empty")
	case err != nil:
		return nil, fmt.Errorf("not a capture: %w", in.failure(err))
	case le.Uint32(magic) == blockSection:
		return &ngReader{in: in}, nil
	case isClassic(le.Uint32(magic)):
		return openClassic(in, byteOrder{})
	case isClassic(be.Uint32(magic)):
		return openClassic(in, byteOrder{big: true})
	}
	magic = bytes.Clone(magic)
	if err := refusePacked(in); err != nil {
		return nil, err
	}
	if looksLikeText(magic) {
		return newHexReader(in), nil
	}
	return nil, fmt.Errorf("not a capture: it starts with % x, which is neither pcap, pcapng, gzip nor text", magic)
}

// packings are the compressions and archives that are not read, by their magic bytes.
var packings = []struct {
	at                  int
	magic, name, unpack string
}{
	{0, "\x28\xb5\x2f\xfd", "compressed with zstd", "zstd -d"},
	{0, "\x50\x2a\x4d\x18", "compressed with zstd", "zstd -d"}, // as pzstd writes it
	{0, "\xfd7zXZ", "compressed with xz", "xz -d"},
	{0, "\x5d\x00\x00", "compressed with lzma", "xz -d"},
	{0, "BZh", "compressed with bzip2", "bzip2 -d"},
	{0, "\x04\x22\x4d\x18", "compressed with lz4", "lz4 -d"},
	{0, "\x1f\x9d", "compressed with compress", "gzip -d"},
	{0, "\x1f\x8b", "compressed with gzip twice", "gzip -d"},
	{0, "PK\x03\x04", "a zip archive", "unzip"},
	{0, "7z\xbc\xaf", "a 7-Zip archive", "7z x"},
	{257, "ustar", "a tar archive", "tar -xf"},
}

func refusePacked(in *input) error {
	start, _ := in.Peek(512) // a shorter file gives what it has
	for _, p := range packings {
		if bytes.HasPrefix(start[min(p.at, len(start)):], []byte(p.magic)) {
			return fmt.Errorf("the file is %s, and only gzip is read: unpack it with '%s' first", p.name, p.unpack)
		}
	}
	return nil
}

func isInfiniBand(link int) bool { return link == linkERF || link == linkInfiniBand }

func wrongLink(link int) error {
	names := map[int]string{
		0: " (loopback)", 1: " (Ethernet)", 101: " (raw IP)", 113: " (Linux cooked)", 242: " (IPoIB)", 276: " (Linux cooked)",
	}
	return fmt.Errorf("link type %d%s holds no InfiniBand packets: it takes 197 (ERF, as saproxy and ibdump write) or 247", link, names[link])
}

// PacketReader is a gopacket.PacketDataSource of the ERF records in a pcap or pcapng
// file, which may be gzipped. It skips packets of other link types.
type PacketReader struct{ file container }

// NewPacketReader reads the start of a file.
func NewPacketReader(r io.Reader) (*PacketReader, error) {
	file, err := open(r)
	if err != nil {
		return nil, err
	}
	return &PacketReader{file}, nil
}

// ReadPacketData returns the next packet, or io.EOF. After any error it returns io.EOF.
func (r *PacketReader) ReadPacketData() ([]byte, gopacket.CaptureInfo, error) {
	var f frame
	for r.file != nil {
		if err := r.file.next(&f); err != nil {
			r.file = nil
			return nil, gopacket.CaptureInfo{}, err
		}
		if f.link == linkERF {
			return bytes.Clone(f.data), gopacket.CaptureInfo{
				Timestamp: f.time, CaptureLength: len(f.data), Length: max(f.length, len(f.data)), InterfaceIndex: f.index,
			}, nil
		}
	}
	return nil, gopacket.CaptureInfo{}, io.EOF
}
