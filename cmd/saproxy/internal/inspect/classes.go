package inspect

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"unicode/utf8"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/view"
	"github.com/saproxy/saproxy/mad"
	"github.com/saproxy/saproxy/rmpp"
)

// Messages of Device Management and of the master are few, so they are printed from the
// JSON of package mad's types, which names their fields.

// decoded is such a message.
type decoded struct {
	attr, status string
	records      []json.RawMessage
	brief        []string // the fields that a line shows; nil for all
}

func (d *decoded) add(record any) {
	var text bytes.Buffer
	view.NewJSONEncoder(&text).Encode(record) // these types hold nothing that JSON lacks
	d.records = append(d.records, bytes.TrimSpace(text.Bytes()))
}

// addOpaque is for what cannot be decoded. Like the SA's, it ends without its zeros.
func (d *decoded) addOpaque(m mad.Message) {
	data := m[min(len(m), rmpp.HeaderSize(m.Class())):]
	d.brief = nil
	d.add(map[string]string{"data": hex.EncodeToString(bytes.TrimRight(data, "\x00"))})
}

func decode(m mad.Message) *decoded {
	d := new(decoded)
	var err error
	if m.Class() == mad.ClassDevice {
		d.attr, d.status = mad.DeviceAttr(m.Attr()).String(), mad.DeviceStatusName(m.Status())
		err = d.addDevice(m)
	} else {
		d.attr, d.status = fmt.Sprintf("%#04x", uint16(m.Attr())), m.Status().String()
		err = d.addMaster(m)
	}
	if err != nil {
		d.addOpaque(m)
	}
	return d
}

func (d *decoded) addDevice(m mad.Message) error {
	data := m.DeviceData()
	switch attr := mad.DeviceAttr(m.Attr()); {
	case m.Method() == mad.Get && attr == mad.DeviceIOControllerProfile:
		d.add(map[string]uint32{"slot": m.AttrModifier()})
	case m.Method() == mad.Get && attr == mad.DeviceServiceEntries:
		asked := mad.ParseServiceRange(m.AttrModifier())
		d.add(struct {
			Slot  uint16 `json:"slot"`
			First uint8  `json:"first"`
			Last  uint8  `json:"last"`
		}(asked))
	case m.Status() == mad.StatusRedirect:
		return addParsed(d, mad.ParseRedirect, data)
	case m.Method() == mad.Get || m.Status() != mad.StatusOK:
	case attr == mad.DeviceClassPortInfo:
		return addParsed(d, mad.ParseClassPortInfo, data)
	case attr == mad.DeviceIOControllerProfile:
		d.brief = []string{"guid", "io_class", "service_entries", "id"}
		return addParsed(d, mad.ParseIOControllerProfile, data)
	case attr == mad.DeviceIOUnitInfo:
		unit, err := mad.ParseIOUnitInfo(data)
		if err != nil {
			return err
		}
		present := []int{}
		for _, slot := range unit.Present() {
			present = append(present, int(slot))
		}
		d.add(struct {
			mad.IOUnitInfo
			Present []int `json:"present"`
		}{unit, present})
	case attr == mad.DeviceServiceEntries:
		entries, err := mad.ParseServiceEntries(data)
		if err != nil {
			return err
		}
		for _, entry := range entries[:mad.ParseServiceRange(m.AttrModifier()).Len()] {
			d.add(entry)
		}
	default:
		d.addOpaque(m)
	}
	return nil
}

func addParsed[T any](d *decoded, parse func([]byte) (T, error), data []byte) error {
	record, err := parse(data)
	if err == nil {
		d.add(record)
	}
	return err
}

func (d *decoded) addMaster(m mad.Message) error {
	switch m.Attr() {
	case mad.AttrVoucher:
		d.attr = "Voucher"
		return d.addVoucher(m)
	case mad.AttrCheckIn:
		d.attr = "CheckIn"
		return d.addCheckIn(m)
	case mad.AttrPiece:
		d.attr, d.brief = "Piece", []string{"digest", "offset", "total"}
		piece, err := mad.ParsePiece(m)
		if err != nil {
			return err
		}
		d.add(struct {
			mad.Piece
			Body string `json:"body,omitempty"`
		}{piece, hex.EncodeToString(piece.Body)})
	case mad.AttrDocument:
		d.attr, d.brief = "Document", []string{"digest", "size"}
		document, err := mad.ParseDocument(m)
		if err != nil {
			return err
		}
		record := struct {
			Digest mad.Digest `json:"digest"`
			Size   int        `json:"size"`
			Text   string     `json:"text,omitempty"`
			Data   string     `json:"data,omitempty"`
		}{Digest: document.Digest, Size: len(document.Body)}
		if utf8.Valid(document.Body) && !bytes.Contains(document.Body, []byte{0}) {
			record.Text = string(document.Body)
		} else {
			record.Data = hex.EncodeToString(document.Body)
		}
		d.add(record)
	default:
		d.addOpaque(m)
	}
	return nil
}

func (d *decoded) addCheckIn(m mad.Message) error {
	if m.Method().IsResponse() && m.Status() == mad.StatusOK {
		return d.addVoucher(m)
	}
	checkIn, err := mad.ParseCheckIn(m)
	if err == nil {
		d.brief = []string{"since.number", "report.host", "report.problems"}
		d.add(struct {
			Nonce string `json:"nonce"`
			mad.CheckIn
		}{hex.EncodeToString(checkIn.Nonce[:]), checkIn})
	}
	return err
}

// addVoucher checks no signature. A refusal echoes its request.
func (d *decoded) addVoucher(m mad.Message) error {
	if !m.Method().IsResponse() || m.Status() != mad.StatusOK {
		request, err := mad.ParseVoucherRequest(m)
		if err == nil {
			d.brief = []string{"since.number", "name", "degraded"}
			d.add(struct {
				Nonce string `json:"nonce"`
				mad.VoucherRequest
			}{hex.EncodeToString(request.Nonce[:]), request})
		}
		return err
	}
	voucher, err := mad.ParseVoucher(m, nil)
	if err == nil {
		d.brief = []string{"since.number", "now.number", "full_coverage", "everything", "recheck", "lids", "guids"}
		voucher.LIDs, voucher.GUIDs = append([]mad.LIDRange{}, voucher.LIDs...), append([]mad.GUID{}, voucher.GUIDs...)
		d.add(struct {
			Nonce string `json:"nonce"`
			mad.Voucher
		}{hex.EncodeToString(voucher.Nonce[:]), voucher})
	}
	return err
}
