// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Receive queues: a QP's own, and those that several share. */
#include "softib.h"

struct srq {
	struct ib_srq ibsrq;
	struct receive_queue queue;
};

#define to_srq(p) container_of(p, struct srq, ibsrq)

int receive_queue_init(struct receive_queue *queue, u32 depth)
{
	if (depth > MAX_QUEUE_DEPTH)
		return -EINVAL;
	return kfifo_alloc(&queue->posted, max(depth, 2U), GFP_KERNEL);
}

struct receive_queue *receive_queue_of(struct qp *qp)
{
	return qp->ibqp.srq ? &to_srq(qp->ibqp.srq)->queue : &qp->own;
}

static int post(struct receive_queue *queue, const struct ib_recv_wr *wr,
		const struct ib_recv_wr **bad)
{
	for (; wr; wr = wr->next) {
		if (wr->num_sge > MAX_SGE || kfifo_is_full(&queue->posted)) {
			*bad = wr;
			return -EINVAL;
		}
		kfifo_put(&queue->posted,
			  ((struct receive){ wr->wr_id, buffer_of(wr->sg_list, wr->num_sge) }));
	}
	return 0;
}

static int post_recv(struct ib_qp *ibqp, const struct ib_recv_wr *wr,
		     const struct ib_recv_wr **bad)
{
	struct qp *qp = to_qp(ibqp);
	unsigned long flags;
	int err;

	spin_lock_irqsave(&subnet_lock, flags);
	err = post(&qp->own, wr, bad);
	if (qp->state == IB_QPS_ERR)
		qp_fail(qp);
	connected_progress(qp);
	spin_unlock_irqrestore(&subnet_lock, flags);
	return err;
}

static int post_srq_recv(struct ib_srq *srq, const struct ib_recv_wr *wr,
			 const struct ib_recv_wr **bad)
{
	unsigned long flags;
	struct qp *qp;
	int err;

	spin_lock_irqsave(&subnet_lock, flags);
	err = post(&to_srq(srq)->queue, wr, bad);
	list_for_each_entry(qp, &to_hca(srq->device)->qps, link)
		if (qp->ibqp.srq == srq)
			connected_progress(qp);
	spin_unlock_irqrestore(&subnet_lock, flags);
	return err;
}

static int create_srq(struct ib_srq *srq, struct ib_srq_init_attr *init, struct ib_udata *udata)
{
	/* Only programs get one. IPoIB would fill one on each HCA for its connected mode. */
	if (!udata || init->srq_type != IB_SRQT_BASIC)
		return -EOPNOTSUPP;
	return receive_queue_init(&to_srq(srq)->queue, init->attr.max_wr);
}

static int destroy_srq(struct ib_srq *srq, struct ib_udata *udata)
{
	kfifo_free(&to_srq(srq)->queue.posted);
	return 0;
}

const struct ib_device_ops receive_ops = {
	.post_recv = post_recv,
	.post_srq_recv = post_srq_recv,
	.create_srq = create_srq,
	.destroy_srq = destroy_srq,
	INIT_RDMA_OBJ_SIZE(ib_srq, srq, ibsrq),
};
