// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Queue pairs: their states, their multicast groups, and the posting of sends. */
#include <linux/pagemap.h>

#include "softib.h"

static int create_qp(struct ib_qp *ibqp, struct ib_qp_init_attr *init,
		     struct ib_udata *udata)
{
	bool special = init->qp_type == IB_QPT_SMI || init->qp_type == IB_QPT_GSI;
	struct hca *hca = to_hca(ibqp->device);
	struct qp *qp = to_qp(ibqp);
	int err;

	if (init->create_flags || (init->srq && init->qp_type != IB_QPT_RC) ||
	    (!special && init->qp_type != IB_QPT_UD && init->qp_type != IB_QPT_RC))
		return -EOPNOTSUPP;
	if (!special && is_smi_device(ibqp->device))
		return -EOPNOTSUPP;
	if (init->cap.max_inline_data > MAX_INLINE)
		return -EINVAL;
	err = receive_queue_init(&qp->own, init->srq ? 0 : init->cap.max_recv_wr);
	if (err)
		return err;
	init->cap.max_inline_data = udata ? MAX_INLINE : 0;
	qp->cap = init->cap;
	qp->signal_all = init->sq_sig_type == IB_SIGNAL_ALL_WR;
	INIT_LIST_HEAD(&qp->pending);

	spin_lock_irq(&subnet_lock);
	ibqp->qp_num = special ? init->qp_type == IB_QPT_GSI : hca->next_qpn++;
	list_add_tail(&qp->link, &hca->qps);
	spin_unlock_irq(&subnet_lock);
	return 0;
}

static int destroy_qp(struct ib_qp *ibqp, struct ib_udata *udata)
{
	struct qp *qp = to_qp(ibqp);

	spin_lock_irq(&subnet_lock);
	qp->state = IB_QPS_RESET;
	connected_progress(qp);
	cq_purge(ibqp->send_cq, ibqp);
	cq_purge(ibqp->recv_cq, ibqp);
	list_del(&qp->link);
	spin_unlock_irq(&subnet_lock);
	kfifo_free(&qp->own.posted);
	return 0;
}

/* Enters the error state, which hands back the receive buffers. Clients wait for them. */
void qp_fail(struct qp *qp)
{
	struct ib_qp *ibqp = &qp->ibqp;
	struct receive r;

	/* The owner of a shared queue waits for this instead, as its buffers stay there. */
	if (qp->state != IB_QPS_ERR && ibqp->srq && ibqp->event_handler)
		ibqp->event_handler(&(struct ib_event){
			.device = ibqp->device,
			.element.qp = ibqp,
			.event = IB_EVENT_QP_LAST_WQE_REACHED,
		}, ibqp->qp_context);
	qp->state = IB_QPS_ERR;
	while (kfifo_get(&qp->own.posted, &r))
		cq_add(ibqp->recv_cq, (struct ib_wc){
			.wr_id = r.wr_id,
			.status = IB_WC_WR_FLUSH_ERR,
			.opcode = IB_WC_RECV,
			.qp = ibqp,
		});
}

static enum ib_wc_opcode completion_of(const struct ib_send_wr *wr)
{
	switch (wr->opcode) {
	case IB_WR_REG_MR:
		return IB_WC_REG_MR;
	case IB_WR_LOCAL_INV:
		return IB_WC_LOCAL_INV;
	case IB_WR_RDMA_READ:
		return IB_WC_RDMA_READ;
	default:
		return is_send(wr) ? IB_WC_SEND : IB_WC_RDMA_WRITE;
	}
}

void qp_complete_send(struct qp *qp, const struct ib_send_wr *wr, u32 len,
		      enum ib_wc_status status)
{
	if (status == IB_WC_SUCCESS && !qp->signal_all && !(wr->send_flags & IB_SEND_SIGNALED))
		return;
	cq_add(qp->ibqp.send_cq, (struct ib_wc){
		.wr_id = wr->wr_id,
		.status = status,
		.opcode = completion_of(wr),
		.byte_len = len,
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
	if (mask & IB_QP_ACCESS_FLAGS)
		qp->access = attr->qp_access_flags;
	if (mask & IB_QP_AV)
		qp->peer_lid = rdma_ah_get_dlid(&attr->ah_attr);
	if (mask & IB_QP_DEST_QPN)
		qp->peer_qpn = attr->dest_qp_num;
	if ((mask & IB_QP_STATE) && attr->qp_state == IB_QPS_ERR)
		qp_fail(qp);
	else if (mask & IB_QP_STATE)
		qp->state = attr->qp_state;
	if (qp->state == IB_QPS_RESET)
		kfifo_reset(&qp->own.posted);
	connected_progress(qp);
	spin_unlock_irq(&subnet_lock);
	local_bh_enable();
	return 0;
}

static int query_qp(struct ib_qp *ibqp, struct ib_qp_attr *attr, int mask,
		    struct ib_qp_init_attr *init)
{
	attr->qp_state = to_qp(ibqp)->state;
	attr->dest_qp_num = to_qp(ibqp)->peer_qpn;
	attr->qkey = to_qp(ibqp)->qkey;
	attr->cap = init->cap = to_qp(ibqp)->cap;
	return 0;
}

union ib_gid *qp_find_group(struct qp *qp, const union ib_gid *gid)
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
	slot = qp_find_group(qp, old);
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

/* Inline data is copied under the lock, where a page cannot be fetched. */
static void fault_in_inline(const struct qp *qp, const struct ib_send_wr *wr)
{
	int i;

	for (; wr; wr = wr->next)
		for (i = 0; is_inline(qp, wr) && i < wr->num_sge; i++)
			fault_in_readable(u64_to_user_ptr(wr->sg_list[i].addr), wr->sg_list[i].length);
}

static int post_send(struct ib_qp *ibqp, const struct ib_send_wr *wr,
		     const struct ib_send_wr **bad)
{
	struct qp *qp = to_qp(ibqp);
	unsigned long flags;
	int err = 0;

	fault_in_inline(qp, wr);
	spin_lock_irqsave(&subnet_lock, flags);
	for (; wr && !err; wr = wr->next) {
		if (wr->num_sge > MAX_SGE)
			err = -EINVAL;
		else
			err = ibqp->qp_type == IB_QPT_RC ? connected_send(qp, wr) : datagram_send(qp, wr);
		if (err)
			*bad = wr;	/* only then: some clients look at it after a success too */
	}
	spin_unlock_irqrestore(&subnet_lock, flags);
	return err;
}

const struct ib_device_ops qp_ops = {
	.create_qp = create_qp,
	.destroy_qp = destroy_qp,
	.modify_qp = modify_qp,
	.query_qp = query_qp,
	.attach_mcast = attach_mcast,
	.detach_mcast = detach_mcast,
	.post_send = post_send,
	INIT_RDMA_OBJ_SIZE(ib_qp, qp, ibqp),
};
