//go:build rig

package rigtest

import (
	"os/exec"
	"slices"
	"testing"

	"github.com/saproxy/saproxy/mad"
)

func TestSRPDaemonUnderSteering(t *testing.T) {
	master := newSubnet(t, smOptions{})
	d := startProxy(t, quiet, "--steer")
	waitSteered(t)
	// At each rescan it reads the SM's LID, and subscribes there to traps 64 and 144.
	start(t, exec.Command("srp_daemon", "-c", "-R", "3", "-i", local.device(), "-p", "1"))

	var seen packets
	await := func(what string, is func(packet) bool) {
		t.Helper()
		waitFor(t, what, func() bool {
			seen = append(seen, wire(t)...)
			return slices.ContainsFunc(seen, is)
		})
	}
	awaitAudit := func() {
		t.Helper()
		wire(t)
		seen = nil
		await("the daemon to list the port's subscriptions", func(p packet) bool {
			return p.to == local && p.mad.Method() == mad.GetTableResp && p.mad.Attr() == mad.AttrInformInfoRecord
		})
	}
	// expectOnce has nodes send trap 144. A retry has the TID of the Report that it repeats.
	expectOnce := func(sender node, nodes ...node) {
		t.Helper()
		for _, n := range nodes {
			lid, notices := n.lid(t), d.port(t, local).Notices
			isReport := func(p packet) bool {
				notice, err := mad.ParseNotice(p.mad.Data())
				return err == nil && p.mad.Method() == mad.Report && p.to == local && p.destQP != 1 && notice.IssuerLID == lid
			}
			writeFile(t, n.sysfs("node_desc"), "renamed")
			await("the Report", isReport)
			waitFor(t, "the daemon to hear of it too", func() bool { return d.port(t, local).Notices > notices })
			seen = append(seen, wire(t)...)
			reports := seen.where(isReport)
			for _, p := range reports {
				if p.from != sender || p.mad.TID() != reports[0].mad.TID() {
					t.Errorf("node %d sent Report %#x, want one Report, from node %d", p.from, p.mad.TID(), sender)
				}
			}
		}
		if s := d.port(t, local); s.Subscribers != 2 || s.Drops["dead_subscriber"] != 0 {
			t.Errorf("the daemon has %d of srp_daemon's subscriptions, and dropped %d", s.Subscribers, s.Drops["dead_subscriber"])
		}
	}

	waitFor(t, "srp_daemon to subscribe", func() bool { return d.port(t, local).Subscribers == 2 })
	awaitAudit()
	expectOnce(local, 4)
	await("its acknowledgement", func(p packet) bool { return p.to == local && p.srcQP != 1 && p.mad.Method() == mad.ReportResp })

	t.Log("after a heavy sweep it subscribes at the SM too")
	// It ignores the port's events while it subscribes, so one sweep may not do.
	sa := newAsker(t, peer)
	waitFor(t, "srp_daemon to subscribe at the SM", func() bool {
		if len(sa.subscriptions(t, smNode)) == 4 {
			return true
		}
		if local.smLID(t) == local.lid(t) {
			master.heavySweep(t)
		}
		return false
	})
	waitSteered(t)
	awaitAudit()
	d.waitOutput(t, "subscribed at the SM")
	expectOnce(smNode, 5, 6, 7, 8)

	t.Log("and at its next rescan, at the daemon again")
	seen = nil
	await("its Set", func(p packet) bool { return p.to == local && p.srcQP != 1 && p.mad.Method() == mad.Set })
	expectOnce(smNode, 9, 10, 11, 12)
}
