package main

import (
	"math"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/config"
	"github.com/saproxy/saproxy/mad"
)

// pathFlags collects the fields of a path query, and the mask of those that were given.
type pathFlags struct {
	record mad.PathRecord
	mask   mad.Mask
}

// add adds the flags that choose among the paths to a destination.
func (p *pathFlags) add(cmd *cobra.Command) {
	r := &p.record
	numberFlag(cmd, "pkey", "the partition's `P_KEY`", math.MaxUint16, func(v mad.PKey) {
		r.PKey, p.mask = v, p.mask|mad.PathPKey
	})
	numberFlag(cmd, "service-id", "the service's `ID`", math.MaxUint64, func(v mad.ServiceID) {
		r.ServiceID, p.mask = v, p.mask|mad.PathServiceID
	})
	numberFlag(cmd, "tcp-port", "the ServiceID of rdma_cm's TCP port `NUMBER`", math.MaxUint16, func(v uint16) {
		r.ServiceID, p.mask = mad.TCPService(v), p.mask|mad.PathServiceID
	})
	cmd.MarkFlagsMutuallyExclusive("service-id", "tcp-port")
	numberFlag(cmd, "qos-class", "the QoS `CLASS`", 0xfff, func(v mad.QoSClass) {
		r.QoSClass, p.mask = v, p.mask|mad.PathQoSClass
	})
	numberFlag(cmd, "tclass", "the traffic `CLASS`", math.MaxUint8, func(v uint8) {
		r.TClass, p.mask = v, p.mask|mad.PathTClass
	})
}

func (p *pathFlags) addGID(cmd *cobra.Command, name, end string, bit mad.Mask, dst *mad.GID) {
	cmd.Flags().Func(name, "the "+end+"'s `GID`", func(s string) error {
		p.mask |= bit
		return dst.UnmarshalText([]byte(s))
	})
}

// numberFlag adds a flag that reads a number as the configuration file does.
func numberFlag[T ~uint8 | ~uint16 | ~uint64](cmd *cobra.Command, name, usage string, limit T, set func(T)) {
	cmd.Flags().Func(name, usage, func(s string) error {
		v, err := config.Number(s, limit)
		set(v)
		return err
	})
}
