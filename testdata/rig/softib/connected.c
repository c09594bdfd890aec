// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Reliable connections. They bypass the wire: a work request is carried out
 * at once, or waits for the peer to be ready. It fails as on an HCA if the
 * path is wrong: a DLID that is not the peer's, a link that is down, or P_Keys
 * that do not match. An HCA would retry for a while first.
 */
#include "softib.h"

/* A copy of a posted request. */
struct work {
	struct list_head link;
	struct ib_send_wr wr;
	struct ib_sge local[MAX_SGE];
	struct ib_sge remote;		/* for RDMA */
};

static struct port *qp_port(const struct qp *qp)
{
	return &to_hca(qp->ibqp.device)->port;
}

/* Returns the QP that this one's packets would arrive at, or NULL. */
static struct qp *find_peer(const struct qp *qp)
{
	struct qp *peer;
	int i;

	for (i = 0; i < NUM_HCAS; i++) {
		if (!port_has_lid(&hcas[i]->port, qp->peer_lid))
			continue;
		list_for_each_entry(peer, &hcas[i]->qps, link)
			if (peer->ibqp.qp_num == qp->peer_qpn && peer->ibqp.qp_type == IB_QPT_RC)
				return peer;
	}
	return NULL;
}

/* Whether packets reach the peer, and its acknowledgements come back. */
static bool path_works(const struct qp *qp, const struct qp *peer)
{
	const struct port *here = qp_port(qp), *there = qp_port(peer);

	return qp_can_receive(peer) && find_peer(peer) == qp &&
	       port_state(here) == IB_PORT_ACTIVE && port_state(there) == IB_PORT_ACTIVE &&
	       pkeys_match(be16_to_cpu(here->pkeys[qp->pkey_index]),
			   be16_to_cpu(there->pkeys[peer->pkey_index]));
}

static bool local_memory_allows(const struct qp *qp, const struct work *w)
{
	int i, access = w->wr.opcode == IB_WR_RDMA_READ ? IB_ACCESS_LOCAL_WRITE : 0;

	for (i = 0; i < w->wr.num_sge; i++)
		if (!memory_allows(qp, &w->local[i], access))
			return false;
	return true;
}

/* Copies between the request's own buffers and one of the peer's. */
static void transfer(const struct work *w, const struct ib_sge *remote)
{
	static u8 chunk[PAGE_SIZE];
	const struct ib_sge *local;
	u32 total = 0, at, n;

	for (local = w->local; local < w->local + w->wr.num_sge; local++) {
		for (at = 0; at < local->length; at += n, total += n) {
			n = min_t(u32, local->length - at, sizeof(chunk));
			if (w->wr.opcode == IB_WR_RDMA_READ) {
				memory_load(remote, total, chunk, n);
				memory_store(local, at, chunk, n);
			} else {
				memory_load(local, at, chunk, n);
				memory_store(remote, total, chunk, n);
			}
		}
	}
}

static enum ib_wc_status do_rdma(const struct work *w, const struct qp *peer)
{
	int access = w->wr.opcode == IB_WR_RDMA_READ ? IB_ACCESS_REMOTE_READ :
						       IB_ACCESS_REMOTE_WRITE;

	if (!(peer->access & access) || !memory_allows(peer, &w->remote, access))
		return IB_WC_REM_ACCESS_ERR;
	transfer(w, &w->remote);
	return IB_WC_SUCCESS;
}

static enum ib_wc_status do_send(const struct work *w, struct qp *peer,
				 const struct recv_buffer *buf)
{
	struct ib_wc wc = {
		.wr_id = buf->wr_id,
		.opcode = IB_WC_RECV,
		.qp = &peer->ibqp,
		.byte_len = sge_total(&w->wr),
		.wc_flags = w->wr.opcode == IB_WR_SEND_WITH_IMM ? IB_WC_WITH_IMM : 0,
		.ex.imm_data = w->wr.ex.imm_data,
	};

	if (wc.byte_len > buf->sge.length)
		wc.status = IB_WC_LOC_LEN_ERR;
	else if (!memory_allows(peer, &buf->sge, IB_ACCESS_LOCAL_WRITE))
		wc.status = IB_WC_LOC_PROT_ERR;
	else
		transfer(w, &buf->sge);
	cq_add(peer->ibqp.recv_cq, wc);
	return wc.status == IB_WC_SUCCESS ? IB_WC_SUCCESS : IB_WC_REM_OP_ERR;
}

/* Returns false if the request must wait for the peer. */
static bool carry_out(struct qp *qp, const struct work *w, enum ib_wc_status *status)
{
	struct qp *peer = find_peer(qp);
	struct recv_buffer buf;

	if (qp->state != IB_QPS_RTS)
		*status = IB_WC_WR_FLUSH_ERR;
	else if (!local_memory_allows(qp, w))
		*status = IB_WC_LOC_PROT_ERR;
	else if (peer && peer->state == IB_QPS_INIT)
		return false;
	else if (!peer || !path_works(qp, peer))
		*status = IB_WC_RETRY_EXC_ERR;
	else if (!is_send(&w->wr))
		*status = do_rdma(w, peer);
	else if (kfifo_get(&peer->buffers, &buf))
		*status = do_send(w, peer, &buf);
	else
		return false;
	return true;
}

static void run_queue(struct qp *qp)
{
	enum ib_wc_status status;
	struct work *w, *next;

	list_for_each_entry_safe(w, next, &qp->pending, link) {
		if (!carry_out(qp, w, &status))
			return;
		/* A QP that is reset or destroyed drops its work silently. */
		if (qp->state != IB_QPS_RESET) {
			qp_complete_send(qp, &w->wr, status);
			if (status != IB_WC_SUCCESS)
				qp_fail(qp);
		}
		list_del(&w->link);
		qp->num_pending--;
		kfree(w);
	}
}

/* Goes on with the work of both ends, after a change to one of them. */
void connected_progress(struct qp *qp)
{
	struct qp *peer;

	if (qp->ibqp.qp_type != IB_QPT_RC)
		return;
	run_queue(qp);
	peer = find_peer(qp);
	if (peer)
		run_queue(peer);
}

int connected_send(struct qp *qp, const struct ib_send_wr *wr)
{
	bool rdma = wr->opcode == IB_WR_RDMA_READ || wr->opcode == IB_WR_RDMA_WRITE;
	struct work *w;

	if ((!rdma && !is_send(wr)) || wr->num_sge > MAX_SGE || sge_total(wr) > MAX_MESSAGE ||
	    qp->state < IB_QPS_RTS)
		return -EINVAL;
	if (qp->num_pending == MAX_QUEUE_DEPTH)
		return -ENOMEM;
	w = kzalloc(sizeof(*w), GFP_ATOMIC);
	if (!w)
		return -ENOMEM;
	w->wr = *wr;
	w->wr.sg_list = memcpy(w->local, wr->sg_list, wr->num_sge * sizeof(*w->local));
	if (rdma)
		w->remote = (struct ib_sge){
			.addr = rdma_wr(wr)->remote_addr,
			.length = sge_total(wr),
			.lkey = rdma_wr(wr)->rkey,
		};
	list_add_tail(&w->link, &qp->pending);
	qp->num_pending++;
	run_queue(qp);
	return 0;
}
