// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The switch: directed routes, SMPs for the switch itself, and its links. */
#include "softib.h"

static void leave_by(u8 port, struct packet *pkt)
{
	if (port < 1 || port > num_hcas || port_state(&the_switch.ports[port]) == IB_PORT_DOWN)
		return;
	pkt->slid = PERMISSIVE_LID;
	hca_receive(hcas[port - 1], pkt);
}

/* Any route from an HCA meets the switch at hop 1, and ends by hop 2. */
void switch_route_directed(struct packet *pkt)
{
	struct ib_smp *smp = (struct ib_smp *)pkt->data;
	u8 in_port = pkt->from->index + 1;

	if (ib_get_smp_direction(smp)) {
		smp->hop_ptr = 1;
		leave_by(smp->return_path[1], pkt);
		return;
	}
	smp->return_path[1] = in_port;
	if (smp->hop_cnt > 1) {
		smp->hop_ptr = 2;
		leave_by(smp->initial_path[2], pkt);
	} else if (sma_process(NULL, in_port, smp) & IB_MAD_RESULT_REPLY) {
		leave_by(in_port, pkt);
	}
}

/* Answers a LID-routed SMP. */
void switch_receive(struct packet *pkt)
{
	if (sma_process(NULL, pkt->from->index + 1, (struct ib_smp *)pkt->data) &
	    IB_MAD_RESULT_REPLY) {
		swap(pkt->slid, pkt->dlid);
		hca_receive(pkt->from, pkt);
	}
}

/* Drops the HCA's link, which comes back in the Init state if it is cabled. */
void link_train(struct hca *hca)
{
	enum ib_port_state state = hca->cabled ? IB_PORT_INIT : IB_PORT_DOWN;

	port_set_state(&hca->port, state);
	port_set_state(&the_switch.ports[hca->index + 1], state);
	hca_event(hca, IB_EVENT_PORT_ERR);
	the_switch.info[SWITCH_INFO_STATE_BYTE] |= SWITCH_INFO_STATE_CHANGE;
	sma_trap_link_change();
}
