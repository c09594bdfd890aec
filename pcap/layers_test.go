package pcap

import (
	"bytes"
	"slices"
	"testing"

	"github.com/google/gopacket"

	"github.com/saproxy/saproxy/mad"
)

func TestPacketSource(t *testing.T) {
	table := session()[4]
	r, err := NewPacketReader(bytes.NewReader(encode(t, PcapNG, []Record{table})))
	if err != nil {
		t.Fatal(err)
	}
	p, err := gopacket.NewPacketSource(r, LayerTypeERF).NextPacket()
	if err != nil {
		t.Fatal(err)
	}
	var names []string
	for _, l := range p.Layers() {
		names = append(names, l.LayerType().String())
	}
	if want := []string{"ERF", "LRH", "GRH", "BTH", "DETH", "MAD"}; !slices.Equal(names, want) {
		t.Fatalf("layers %v, want %v", names, want)
	}
	erf, grh, m := p.Layer(LayerTypeERF).(*ERF), p.Layer(LayerTypeGRH).(*GRH), p.Layer(LayerTypeMAD).(*MAD)
	if !erf.Time.Equal(table.Time) || grh.SGID != gidOf(5) || grh.FlowLabel != 0x12345 || m.Method != mad.GetTable || m.TID != 2 {
		t.Errorf("decoded %v", p)
	}
}

func TestDecodingLayerParser(t *testing.T) {
	var lrh LRH
	var m MAD
	parser := gopacket.NewDecodingLayerParser(LayerTypeERF, new(ERF), &lrh, new(GRH), new(BTH), new(DETH), &m)
	var decoded []gopacket.LayerType
	packet := packetsOf(t, session())[1]
	if err := parser.DecodeLayers(packet, &decoded); err != nil || len(decoded) != 5 || lrh.DLID != 1 || m.Attr != mad.AttrPathRecord {
		t.Errorf("decoded %v, %+v, %v", decoded, lrh, err)
	}
	if err := parser.DecodeLayers(packet[:100], &decoded); err == nil || !parser.Truncated {
		t.Errorf("a cut packet gave %v", err)
	}
}

func FuzzLayers(f *testing.F) {
	for _, p := range packetsOf(f, session()) {
		f.Add(p)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		p := gopacket.NewPacket(data, LayerTypeERF, gopacket.DecodeOptions{SkipDecodeRecovery: true})
		if m, ok := p.Layer(LayerTypeMAD).(*MAD); ok && len(m.Message) != mad.Size {
			t.Errorf("a MAD of %d bytes", len(m.Message))
		}
	})
}
