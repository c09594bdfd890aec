// Package smp builds and reads the subnet management packets with which a port asks its
// own agent. An SMP's first 24 bytes are laid out as an SA message's.
package smp

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/saproxy/saproxy/mad"
)

// Constants of the specification.
const (
	ClassLIDRouted = 0x01
	ClassDirected  = 0x81
	Version        = 1
	PermissiveLID  = 0xffff

	attrPortInfo mad.Attr   = 0x15
	returning    mad.Status = 0x8000 // the direction bit

	offsetPort   = 20
	offsetMKey   = 24
	offsetDRSLID = 32
	offsetDRDLID = 34
	offsetData   = 64
)

var be = binary.BigEndian

// PortInfoRequest returns a directed-route SMP of zero hops for the PortInfo of the port
// with this number, or with 0 of the port it is sent on: a SubnGet if set is nil, else a
// SubnSet.
func PortInfoRequest(number uint32, mkey uint64, set *[64]byte) mad.Message {
	m := make(mad.Message, mad.Size)
	m[0], m[1], m[2] = mad.BaseVersion, ClassDirected, Version
	m.SetMethod(mad.Get)
	m.SetTID(1)
	m.SetAttr(attrPortInfo)
	be.PutUint32(m[offsetPort:], number)
	SetMKey(m, mkey)
	be.PutUint16(m[offsetDRSLID:], PermissiveLID)
	be.PutUint16(m[offsetDRDLID:], PermissiveLID)
	if set != nil {
		m.SetMethod(mad.Set)
		copy(m[offsetData:], set[:])
	}
	return m
}

// SetMKey sets an SMP's M_Key.
func SetMKey(m mad.Message, mkey uint64) { be.PutUint64(m[offsetMKey:], mkey) }

// Data returns the attribute in the reply to a directed-route SMP.
func Data(reply mad.Message) ([64]byte, error) {
	if len(reply) < mad.Size {
		return [64]byte{}, errors.New("the reply is short")
	}
	if status := reply.Status() &^ returning; status != mad.StatusOK {
		return [64]byte{}, fmt.Errorf("the port answered %v", status)
	}
	return [64]byte(reply[offsetData:]), nil
}
