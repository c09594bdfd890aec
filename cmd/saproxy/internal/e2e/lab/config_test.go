package lab_test

// partitions puts the local host in the default partition and in two of three others,
// as a limited member of one.
const partitions = `
Default=0x7fff, ipoib : ALL=full;
storage=0x0010, sl=1 : 0x0002c90300000011=full, 0x0002c90300000021=full, 0x0002c90300000041, 0x0002c90300000051=full;
tenant=0x0020, sl=2 : 0x0002c90300000011, 0x0002c90300000031=full, 0x0002c90300000041, 0x0002c90300000061=full;
others=0x0030 : 0x0002c90300000021=full, 0x0002c90300000031=full;
`

// qosPolicy gives three of rdma_cm's TCP ports, and a QoSClass, levels of their own.
const qosPolicy = `
qos-levels
	qos-level
		name: DEFAULT
		sl: 0
	end-qos-level
	qos-level
		name: bulk
		sl: 3
		mtu-limit: 3
	end-qos-level
	qos-level
		name: fast
		sl: 4
	end-qos-level
	qos-level
		name: slow
		sl: 5
		rate-limit: 2
		packet-life: 10
	end-qos-level
	qos-level
		name: class
		sl: 6
	end-qos-level
end-qos-levels

qos-match-rules
	qos-match-rule
		service-id: 0x010603dc
		qos-level-name: bulk
	end-qos-match-rule
	qos-match-rule
		service-id: 0x01061144
		qos-level-name: fast
	end-qos-match-rule
	qos-match-rule
		service-id: 0x01064e51
		qos-level-name: slow
	end-qos-match-rule
	qos-match-rule
		qos-class: 7
		qos-level-name: class
	end-qos-match-rule
end-qos-match-rules
`
