// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Sends and receives datagrams: on QP0, QP1 and UD queue pairs. */
#include "softib.h"

/* A real smi0 has no QP1, but ib_mad insists on making one. */
static bool is_dead(const struct qp *qp)
{
	return qp->ibqp.qp_type == IB_QPT_GSI && is_smi_device(qp->ibqp.device);
}

static void address_packet(struct packet *pkt, struct qp *qp, const struct ib_ud_wr *wr)
{
	const struct rdma_ah_attr *to = &container_of(wr->ah, struct ah, ibah)->attr;
	const struct port *p = &pkt->from->port;
	u16 pkey_index = qp->ibqp.qp_type == IB_QPT_GSI ? wr->pkey_index : qp->pkey_index;

	pkt->slid = port_lid(p) | (rdma_ah_get_path_bits(to) & port_path_mask(p));
	pkt->dlid = rdma_ah_get_dlid(to);
	pkt->sl = rdma_ah_get_sl(to);
	pkt->pkey = be16_to_cpu(p->pkeys[pkey_index % NUM_PKEYS]);
	pkt->src_qp = qp->ibqp.qp_num;
	pkt->dest_qp = wr->remote_qpn;
	pkt->qkey = wr->remote_qkey & IB_QP_SET_QKEY && wr->remote_qkey != IB_QP1_QKEY ?
		    qp->qkey : wr->remote_qkey;
	pkt->has_grh = rdma_ah_get_ah_flags(to) & IB_AH_GRH;
	if (!pkt->has_grh)
		return;
	pkt->grh.version_tclass_flow =
		cpu_to_be32(6 << 28 | to->grh.traffic_class << 20 | to->grh.flow_label);
	pkt->grh.next_hdr = 0x1b;
	pkt->grh.hop_limit = to->grh.hop_limit;
	pkt->grh.sgid.global.subnet_prefix = p->info.gid_prefix;
	pkt->grh.sgid.global.interface_id = p->guids[to->grh.sgid_index % NUM_GUIDS];
	pkt->grh.dgid = to->grh.dgid;
}

int datagram_send(struct qp *qp, const struct ib_send_wr *wr)
{
	struct buffer data = buffer_of(wr->sg_list, wr->num_sge);
	u64 len = buffer_length(&data);
	struct packet *pkt;

	if (!is_send(wr) || len > MAX_PAYLOAD)
		return -EINVAL;
	if (is_dead(qp))
		return -EOPNOTSUPP;
	pkt = packet_alloc(to_hca(qp->ibqp.device), len);
	if (!pkt)
		return -ENOMEM;
	if (is_inline(qp, wr) ? !memory_load_inline(&data, pkt->data) : !memory_allows(qp, &data, 0)) {
		kfree(pkt);
		qp_complete_send(qp, wr, len, IB_WC_LOC_PROT_ERR);
		return 0;
	}
	if (!is_inline(qp, wr))
		memory_load(&data, 0, pkt->data, len);
	pkt->has_imm = wr->opcode == IB_WR_SEND_WITH_IMM;
	pkt->imm = wr->ex.imm_data;
	address_packet(pkt, qp, ud_wr(wr));
	wire_send(pkt);
	qp_complete_send(qp, wr, len, IB_WC_SUCCESS);
	return 0;
}

/* Returns the index of the P_Key that admits the packet to the QP, or -1. */
static int admit(const struct port *p, const struct qp *qp, const struct packet *pkt)
{
	int i;

	if (qp->ibqp.qp_type == IB_QPT_SMI)
		return 0;
	if (qp->ibqp.qp_type == IB_QPT_RC || pkt->qkey != qp->qkey)
		return -1;
	for (i = 0; i < NUM_PKEYS; i++)
		if ((qp->ibqp.qp_type == IB_QPT_GSI || i == qp->pkey_index) &&
		    pkeys_match(pkt->pkey, be16_to_cpu(p->pkeys[i])))
			return i;
	return -1;
}

static void qp_receive(const struct port *p, struct qp *qp, const struct packet *pkt)
{
	u32 len = sizeof(pkt->grh) + pkt->len;
	int pkey_index = admit(p, qp, pkt);
	struct receive r;
	bool writable;

	if (pkey_index < 0 || !qp_can_receive(qp) || is_dead(qp) ||
	    !kfifo_peek(&qp->own.posted, &r) || buffer_length(&r.buffer) < len)
		return;
	kfifo_skip(&qp->own.posted);
	writable = memory_allows(qp, &r.buffer, IB_ACCESS_LOCAL_WRITE);
	if (writable) {
		/* A datagram's buffer starts with room for a GRH, present or not. */
		memory_store(&r.buffer, 0, &pkt->grh, sizeof(pkt->grh));
		memory_store(&r.buffer, sizeof(pkt->grh), pkt->data, pkt->len);
	}
	cq_add(qp->ibqp.recv_cq, (struct ib_wc){
		.wr_id = r.wr_id,
		.status = writable ? IB_WC_SUCCESS : IB_WC_LOC_PROT_ERR,
		.opcode = IB_WC_RECV,
		.qp = &qp->ibqp,
		.byte_len = len,
		.src_qp = pkt->src_qp,
		.slid = pkt->slid,
		.sl = pkt->sl,
		.wc_flags = (pkt->has_grh ? IB_WC_GRH : 0) | (pkt->has_imm ? IB_WC_WITH_IMM : 0),
		.ex.imm_data = pkt->imm,
		.pkey_index = pkey_index,
		.dlid_path_bits = pkt->dlid & port_path_mask(p),
		.port_num = 1,
	});
}

/* A GRH must name the port, or the SA. A virtual function finds no packet that lacks one. */
static bool is_addressed_to(const struct hca *hca, const struct packet *pkt)
{
	__be64 guid = pkt->grh.dgid.global.interface_id;
	int i;

	if (!pkt->has_grh)
		return pkt->dest_qp == 0 || !is_virtual(hca);
	if (pkt->dest_qp == IB_MULTICAST_QPN || guid == cpu_to_be64(IB_SA_WELL_KNOWN_GUID))
		return true;
	for (i = 0; i < NUM_GUIDS; i++)
		if (guid && guid == hca->port.guids[i])
			return true;
	return false;
}

void hca_receive(struct hca *hca, const struct packet *pkt)
{
	struct qp *qp;

	if (!is_addressed_to(hca, pkt))
		return;
	list_for_each_entry(qp, &hca->qps, link)
		if (pkt->dest_qp == IB_MULTICAST_QPN ?
		    pkt->has_grh && qp_find_group(qp, &pkt->grh.dgid) :
		    pkt->dest_qp == qp->ibqp.qp_num)
			qp_receive(&hca->port, qp, pkt);
}
