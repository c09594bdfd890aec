// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Carries datagrams from port to port, in the order they were sent. With one
 * switch there is one route, so a packet goes to whoever holds its DLID,
 * whatever the forwarding tables say.
 */
#include <rdma/ib_mad.h>

#include "softib.h"

#define MAX_IN_FLIGHT 8192

static LIST_HEAD(in_flight);
static LIST_HEAD(held);		/* SA answers that a node delays */
static unsigned int num_in_flight;	/* in both lists */

struct packet *packet_alloc(struct hca *from, u32 len)
{
	struct packet *pkt = kzalloc(struct_size(pkt, data, len), GFP_ATOMIC);

	if (pkt) {
		pkt->from = from;
		pkt->len = len;
	}
	return pkt;
}

static bool is_smp(const struct packet *pkt, u8 mgmt_class)
{
	return pkt->dest_qp == 0 && pkt->len == IB_MGMT_MAD_SIZE &&
	       ((const struct ib_mad_hdr *)pkt->data)->mgmt_class == mgmt_class;
}

/* A MAD other than an SMP. A program may send and receive these on a QP of its own. */
static bool is_general_mad(const struct packet *pkt)
{
	return pkt->dest_qp && pkt->dest_qp != IB_MULTICAST_QPN &&
	       pkt->qkey == IB_QP1_QKEY && pkt->len == IB_MGMT_MAD_SIZE;
}

/* Of an RMPP transfer only the first segment counts: the others wait for its ACK. */
static bool begins_sa_answer(const struct packet *pkt)
{
	const struct ib_rmpp_mad *mad = (const struct ib_rmpp_mad *)pkt->data;
	const struct ib_rmpp_hdr *rmpp = &mad->rmpp_hdr;

	if (!is_general_mad(pkt) || mad->mad_hdr.mgmt_class != IB_MGMT_CLASS_SUBN_ADM ||
	    !(mad->mad_hdr.method & IB_MGMT_METHOD_RESP))
		return false;
	return !(rmpp->rmpp_rtime_flags & IB_MGMT_RMPP_FLAG_ACTIVE) ||
	       rmpp->rmpp_rtime_flags & IB_MGMT_RMPP_FLAG_FIRST;
}

/* SMPs cross any trained link. All else waits until the SM has armed it. */
static bool link_carries(const struct hca *hca, const struct packet *pkt)
{
	return port_state(&hca->port) >= (pkt->dest_qp ? IB_PORT_ARMED : IB_PORT_INIT);
}

/* A fixed sequence, so that a given loss rate never happens to lose nothing. */
static bool lose(const struct hca *hca)
{
	static u32 state = 1;

	if (!hca->loss)
		return false;
	state = state * 1664525 + 1013904223;
	return (state >> 16) % 100 < hca->loss;
}

static void deliver(struct hca *to, const struct packet *pkt)
{
	bool lost = to == pkt->from && !to->loopback;

	if (!link_carries(to, pkt))
		return;
	if (is_general_mad(pkt)) {
		if (to != pkt->from)
			lost = lose(pkt->from) || lose(to);
		trace_packet(pkt, to, lost);
	}
	if (!lost)
		hca_receive(to, pkt);
}

static void route(struct packet *pkt)
{
	bool multicast = pkt->dlid >= be16_to_cpu(IB_MULTICAST_LID_BASE);
	int i;

	if (pkt->from && !link_carries(pkt->from, pkt))
		return;
	if (is_smp(pkt, IB_MGMT_CLASS_SUBN_DIRECTED_ROUTE)) {
		switch_route_directed(pkt);
		return;
	}
	if (port_has_lid(&the_switch.ports[0], pkt->dlid)) {
		if (pkt->from && is_smp(pkt, IB_MGMT_CLASS_SUBN_LID_ROUTED))
			switch_receive(pkt);
		return;
	}
	for (i = 0; i < num_hcas; i++)
		if (multicast || port_has_lid(&hcas[i]->port, pkt->dlid))
			deliver(hcas[i], pkt);
}

static void carry(struct work_struct *work)
{
	struct packet *pkt;

	do {
		/* Enabling bottom halves again runs IPoIB's receive poll. */
		local_bh_disable();
		spin_lock_irq(&subnet_lock);
		pkt = list_first_entry_or_null(&in_flight, struct packet, link);
		if (pkt) {
			list_del(&pkt->link);
			num_in_flight--;
			route(pkt);
		}
		spin_unlock_irq(&subnet_lock);
		local_bh_enable();
		kfree(pkt);
		cond_resched();
	} while (pkt);
}

static DECLARE_WORK(carrier, carry);

/* Lets go of the held packets that are due, and looks again at the next tick. */
static void release(struct work_struct *work)
{
	struct packet *pkt, *next;

	spin_lock_irq(&subnet_lock);
	list_for_each_entry_safe(pkt, next, &held, link)
		if (time_after_eq(jiffies, pkt->due))
			list_move_tail(&pkt->link, &in_flight);
	if (!list_empty(&held))
		queue_delayed_work(system_unbound_wq, to_delayed_work(work), 1);
	spin_unlock_irq(&subnet_lock);
	queue_work(system_unbound_wq, &carrier);
}

static DECLARE_DELAYED_WORK(releaser, release);

/* Takes the packet over. A full wire drops it, as a congested fabric would. */
void wire_send(struct packet *pkt)
{
	if (num_in_flight == MAX_IN_FLIGHT) {
		kfree(pkt);
		return;
	}
	num_in_flight++;
	if (pkt->from && pkt->from->delay && begins_sa_answer(pkt)) {
		pkt->due = jiffies + msecs_to_jiffies(pkt->from->delay);
		list_add_tail(&pkt->link, &held);
		queue_delayed_work(system_unbound_wq, &releaser, 1);
		return;
	}
	list_add_tail(&pkt->link, &in_flight);
	queue_work(system_unbound_wq, &carrier);
}

/* Waits for the packets in flight, but not for those held. Call without the lock. */
void wire_flush(void)
{
	flush_work(&carrier);
}

/* Delivers every packet now, held or not. Call without the lock. */
void wire_drain(void)
{
	cancel_delayed_work_sync(&releaser);
	spin_lock_irq(&subnet_lock);
	list_splice_tail_init(&held, &in_flight);
	spin_unlock_irq(&subnet_lock);
	queue_work(system_unbound_wq, &carrier);
	wire_flush();
}
