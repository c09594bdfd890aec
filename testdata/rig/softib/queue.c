// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Datagram queue pairs and their completion queues. */
#include <linux/kfifo.h>

#include "softib.h"

struct cq {
	struct ib_cq ibcq;
	DECLARE_KFIFO_PTR(done, struct ib_wc);
	bool armed;
};

/* Every client of ours receives into a single buffer. */
struct recv_buffer {
	u64 wr_id;
	void *addr;
	u32 len;
};

struct qp {
	struct ib_qp ibqp;
	struct list_head link;
	DECLARE_KFIFO_PTR(buffers, struct recv_buffer);
	enum ib_qp_state state;
	bool signal_all;
	u16 pkey_index;
	u32 qkey;
	union ib_gid groups[MAX_GROUPS];	/* zero: a free slot */
};

#define to_cq(p) container_of(p, struct cq, ibcq)
#define to_qp(p) container_of(p, struct qp, ibqp)

static int create_cq(struct ib_cq *ibcq, const struct ib_cq_init_attr *attr,
		     struct ib_udata *udata)
{
	if (attr->cqe > MAX_QUEUE_DEPTH)
		return -EINVAL;
	ibcq->cqe = attr->cqe;
	return kfifo_alloc(&to_cq(ibcq)->done, max(attr->cqe, 2U), GFP_KERNEL);
}

static int destroy_cq(struct ib_cq *ibcq, struct ib_udata *udata)
{
	kfifo_free(&to_cq(ibcq)->done);
	return 0;
}

static int poll_cq(struct ib_cq *ibcq, int n, struct ib_wc *wc)
{
	return kfifo_out_spinlocked(&to_cq(ibcq)->done, wc, n, &subnet_lock);
}

static int req_notify_cq(struct ib_cq *ibcq, enum ib_cq_notify_flags notify)
{
	struct cq *cq = to_cq(ibcq);
	unsigned long flags;
	bool missed;

	spin_lock_irqsave(&subnet_lock, flags);
	cq->armed = true;
	missed = !kfifo_is_empty(&cq->done);
	spin_unlock_irqrestore(&subnet_lock, flags);
	return missed && (notify & IB_CQ_REPORT_MISSED_EVENTS);
}

/* Completion handlers only schedule work, so they may run under the lock. */
static void complete_wr(struct ib_cq *ibcq, struct ib_wc wc)
{
	struct cq *cq = to_cq(ibcq);

	WARN_ONCE(!kfifo_put(&cq->done, wc), "softib: completion queue overrun");
	if (cq->armed && ibcq->comp_handler) {
		cq->armed = false;
		ibcq->comp_handler(ibcq, ibcq->cq_context);
	}
}

static int create_qp(struct ib_qp *ibqp, struct ib_qp_init_attr *init,
		     struct ib_udata *udata)
{
	struct hca *hca = to_hca(ibqp->device);
	struct qp *qp = to_qp(ibqp);
	int err;

	if (init->create_flags || (init->qp_type != IB_QPT_SMI &&
	    init->qp_type != IB_QPT_GSI && init->qp_type != IB_QPT_UD))
		return -EOPNOTSUPP;
	if (init->cap.max_recv_wr > MAX_QUEUE_DEPTH)
		return -EINVAL;
	err = kfifo_alloc(&qp->buffers, max(init->cap.max_recv_wr, 2U), GFP_KERNEL);
	if (err)
		return err;
	qp->signal_all = init->sq_sig_type == IB_SIGNAL_ALL_WR;

	spin_lock_irq(&subnet_lock);
	if (init->qp_type == IB_QPT_UD)
		ibqp->qp_num = hca->next_qpn++;
	else
		ibqp->qp_num = init->qp_type == IB_QPT_GSI;
	list_add_tail(&qp->link, &hca->qps);
	spin_unlock_irq(&subnet_lock);
	return 0;
}

static int destroy_qp(struct ib_qp *ibqp, struct ib_udata *udata)
{
	spin_lock_irq(&subnet_lock);
	list_del(&to_qp(ibqp)->link);
	spin_unlock_irq(&subnet_lock);
	kfifo_free(&to_qp(ibqp)->buffers);
	return 0;
}

/* IPoIB waits for its buffers to come back before it closes an interface. */
static void flush_buffers(struct qp *qp)
{
	struct recv_buffer buf;

	while (kfifo_get(&qp->buffers, &buf))
		complete_wr(qp->ibqp.recv_cq, (struct ib_wc){
			.wr_id = buf.wr_id,
			.status = IB_WC_WR_FLUSH_ERR,
			.opcode = IB_WC_RECV,
			.qp = &qp->ibqp,
		});
}

static int modify_qp(struct ib_qp *ibqp, struct ib_qp_attr *attr, int mask,
		     struct ib_udata *udata)
{
	struct qp *qp = to_qp(ibqp);

	if ((mask & IB_QP_PKEY_INDEX) && attr->pkey_index >= NUM_PKEYS)
		return -EINVAL;
	local_bh_disable();
	spin_lock_irq(&subnet_lock);
	if (mask & IB_QP_PKEY_INDEX)
		qp->pkey_index = attr->pkey_index;
	if (mask & IB_QP_QKEY)
		qp->qkey = attr->qkey;
	if (mask & IB_QP_STATE)
		qp->state = attr->qp_state;
	if (qp->state == IB_QPS_ERR)
		flush_buffers(qp);
	if (qp->state == IB_QPS_RESET)
		kfifo_reset(&qp->buffers);
	spin_unlock_irq(&subnet_lock);
	local_bh_enable();
	return 0;
}

static int query_qp(struct ib_qp *ibqp, struct ib_qp_attr *attr, int mask,
		    struct ib_qp_init_attr *init)
{
	attr->qp_state = to_qp(ibqp)->state;
	return 0;
}

static union ib_gid *find_group(struct qp *qp, const union ib_gid *gid)
{
	int i;

	for (i = 0; i < MAX_GROUPS; i++)
		if (!memcmp(&qp->groups[i], gid, sizeof(*gid)))
			return &qp->groups[i];
	return NULL;
}

static int replace_group(struct qp *qp, const union ib_gid *old, const union ib_gid *new)
{
	union ib_gid *slot;

	spin_lock_irq(&subnet_lock);
	slot = find_group(qp, old);
	if (slot)
		*slot = *new;
	spin_unlock_irq(&subnet_lock);
	return slot ? 0 : -EINVAL;
}

static int attach_mcast(struct ib_qp *ibqp, union ib_gid *gid, u16 lid)
{
	return replace_group(to_qp(ibqp), &zgid, gid);
}

static int detach_mcast(struct ib_qp *ibqp, union ib_gid *gid, u16 lid)
{
	return replace_group(to_qp(ibqp), gid, &zgid);
}

static int post_recv(struct ib_qp *ibqp, const struct ib_recv_wr *wr,
		     const struct ib_recv_wr **bad)
{
	struct qp *qp = to_qp(ibqp);
	unsigned long flags;

	spin_lock_irqsave(&subnet_lock, flags);
	for (; wr; wr = wr->next) {
		struct recv_buffer buf = {
			.wr_id = wr->wr_id,
			.addr = (void *)wr->sg_list->addr,
			.len = wr->sg_list->length,
		};

		if (wr->num_sge != 1 || !kfifo_put(&qp->buffers, buf))
			break;
	}
	if (qp->state == IB_QPS_ERR)
		flush_buffers(qp);
	spin_unlock_irqrestore(&subnet_lock, flags);
	*bad = wr;
	return wr ? -EINVAL : 0;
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

static int send_one(struct qp *qp, const struct ib_send_wr *wr)
{
	struct packet *pkt;
	u32 len = 0;
	int i;

	for (i = 0; i < wr->num_sge; i++)
		len += wr->sg_list[i].length;
	if (wr->opcode != IB_WR_SEND || len > MAX_PAYLOAD)
		return -EINVAL;
	pkt = packet_alloc(to_hca(qp->ibqp.device), len);
	if (!pkt)
		return -ENOMEM;
	for (i = 0, len = 0; i < wr->num_sge; len += wr->sg_list[i++].length)
		memcpy(pkt->data + len, (void *)wr->sg_list[i].addr, wr->sg_list[i].length);
	address_packet(pkt, qp, ud_wr(wr));
	wire_send(pkt);

	if (qp->signal_all || wr->send_flags & IB_SEND_SIGNALED)
		complete_wr(qp->ibqp.send_cq, (struct ib_wc){
			.wr_id = wr->wr_id,
			.opcode = IB_WC_SEND,
			.qp = &qp->ibqp,
		});
	return 0;
}

static int post_send(struct ib_qp *ibqp, const struct ib_send_wr *wr,
		     const struct ib_send_wr **bad)
{
	unsigned long flags;
	int err = 0;

	spin_lock_irqsave(&subnet_lock, flags);
	while (wr && !(err = send_one(to_qp(ibqp), wr)))
		wr = wr->next;
	spin_unlock_irqrestore(&subnet_lock, flags);
	*bad = wr;
	return err;
}

/* Two P_Keys match if they name one partition and either is a full member. */
static bool pkeys_match(u16 a, u16 b)
{
	return (a & 0x7fff) && (a & 0x7fff) == (b & 0x7fff) && (a | b) & 0x8000;
}

/* Returns the index of the P_Key that admits the packet to the QP, or -1. */
static int admit(const struct port *p, const struct qp *qp, const struct packet *pkt)
{
	int i;

	if (qp->ibqp.qp_type == IB_QPT_SMI)
		return 0;
	if (pkt->qkey != qp->qkey)
		return -1;
	for (i = 0; i < NUM_PKEYS; i++)
		if ((qp->ibqp.qp_type == IB_QPT_GSI || i == qp->pkey_index) &&
		    pkeys_match(pkt->pkey, be16_to_cpu(p->pkeys[i])))
			return i;
	return -1;
}

static void qp_receive(const struct port *p, struct qp *qp, const struct packet *pkt)
{
	u32 len = sizeof(struct ib_grh) + pkt->len;
	int pkey_index = admit(p, qp, pkt);
	struct recv_buffer buf;

	if (pkey_index < 0 || (qp->state != IB_QPS_RTR && qp->state != IB_QPS_RTS) ||
	    !kfifo_peek(&qp->buffers, &buf) || buf.len < len)
		return;
	kfifo_skip(&qp->buffers);
	/* A datagram's buffer starts with room for a GRH, present or not. */
	memcpy(buf.addr, &pkt->grh, sizeof(struct ib_grh));
	memcpy(buf.addr + sizeof(struct ib_grh), pkt->data, pkt->len);
	complete_wr(qp->ibqp.recv_cq, (struct ib_wc){
		.wr_id = buf.wr_id,
		.opcode = IB_WC_RECV,
		.qp = &qp->ibqp,
		.byte_len = len,
		.src_qp = pkt->src_qp,
		.slid = pkt->slid,
		.sl = pkt->sl,
		.wc_flags = pkt->has_grh ? IB_WC_GRH : 0,
		.pkey_index = pkey_index,
		.dlid_path_bits = pkt->dlid & port_path_mask(p),
		.port_num = 1,
	});
}

void hca_receive(struct hca *hca, const struct packet *pkt)
{
	struct qp *qp;

	list_for_each_entry(qp, &hca->qps, link)
		if (pkt->dest_qp == IB_MULTICAST_QPN ?
		    pkt->has_grh && find_group(qp, &pkt->grh.dgid) :
		    pkt->dest_qp == qp->ibqp.qp_num)
			qp_receive(&hca->port, qp, pkt);
}

const struct ib_device_ops queue_ops = {
	.create_cq = create_cq,
	.destroy_cq = destroy_cq,
	.poll_cq = poll_cq,
	.req_notify_cq = req_notify_cq,
	.create_qp = create_qp,
	.destroy_qp = destroy_qp,
	.modify_qp = modify_qp,
	.query_qp = query_qp,
	.attach_mcast = attach_mcast,
	.detach_mcast = detach_mcast,
	.post_recv = post_recv,
	.post_send = post_send,
	INIT_RDMA_OBJ_SIZE(ib_cq, cq, ibcq),
	INIT_RDMA_OBJ_SIZE(ib_qp, qp, ibqp),
};
