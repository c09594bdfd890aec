package mad

import "fmt"

// Piece is part of a document that is too long for one message. A request has only the Digest
// and the Offset. It bears no signature: compare DigestOf the whole with the Digest.
type Piece struct {
	Digest Digest `json:"digest"`
	Offset uint32 `json:"offset"`
	Total  uint32 `json:"total"` // the length of the whole document
	Body   []byte `json:"body"`
}

// Message returns the piece as a Get or a GetResp.
func (p Piece) Message(method Method) Message {
	m := append(masterHeader(method, AttrPiece), p.Digest[:]...)
	m = be.AppendUint32(be.AppendUint32(be.AppendUint32(m, p.Offset), p.Total), uint32(len(p.Body)))
	return finishMaster(append(m, p.Body...))
}

// ParsePiece decodes a request or a response. The Body is part of m.
func ParsePiece(m Message) (Piece, error) {
	b, err := masterData(m, AttrPiece)
	if err != nil {
		return Piece{}, err
	}
	p := Piece{Digest: Digest(b), Offset: be.Uint32(b[16:]), Total: be.Uint32(b[20:])}
	size, body := uint64(be.Uint32(b[24:])), b[28:]
	if size > uint64(len(body)) {
		return Piece{}, short("a piece of a document", body, int(size))
	}
	if size > 0 && uint64(p.Offset)+size > uint64(p.Total) {
		return Piece{}, fmt.Errorf("%d bytes at offset %d lie outside a document of %d", size, p.Offset, p.Total)
	}
	p.Body = body[:size]
	return p, nil
}
