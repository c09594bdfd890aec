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
	u32 length;
	struct buffer local;
	struct buffer remote;	/* for RDMA */
	u32 key;		/* for a fast registration */
	int access;
	u8 inlined[];		/* what local points to, if the request was inline */
};

static bool is_rdma(const struct ib_send_wr *wr)
{
	return wr->opcode == IB_WR_RDMA_READ || wr->opcode == IB_WR_RDMA_WRITE ||
	       wr->opcode == IB_WR_RDMA_WRITE_WITH_IMM;
}

static bool has_immediate(const struct ib_send_wr *wr)
{
	return wr->opcode == IB_WR_SEND_WITH_IMM || wr->opcode == IB_WR_RDMA_WRITE_WITH_IMM;
}

static struct port *qp_port(const struct qp *qp)
{
	return &to_hca(qp->ibqp.device)->port;
}

/* Returns the QP that this one's packets would arrive at, or NULL. */
static struct qp *find_peer(const struct qp *qp)
{
	struct qp *peer;
	int i;

	for (i = 0; i < num_hcas; i++) {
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
	return is_inline(qp, &w->wr) ||
	       memory_allows(qp, &w->local, w->wr.opcode == IB_WR_RDMA_READ ? IB_ACCESS_LOCAL_WRITE : 0);
}

static void transfer(const struct buffer *to, const struct buffer *from, u32 length)
{
	static u8 chunk[PAGE_SIZE];
	u32 at, n;

	for (at = 0; at < length; at += n) {
		n = min_t(u32, length - at, sizeof(chunk));
		memory_load(from, at, chunk, n);
		memory_store(to, at, chunk, n);
	}
}

static enum ib_wc_status do_rdma(const struct work *w, const struct qp *peer)
{
	int access = w->wr.opcode == IB_WR_RDMA_READ ? IB_ACCESS_REMOTE_READ :
						       IB_ACCESS_REMOTE_WRITE;

	if (!(peer->access & access) || !memory_allows(peer, &w->remote, access))
		return IB_WC_REM_ACCESS_ERR;
	if (w->wr.opcode == IB_WR_RDMA_READ)
		transfer(&w->local, &w->remote, w->length);
	else
		transfer(&w->remote, &w->local, w->length);
	return IB_WC_SUCCESS;
}

static enum ib_wc_status do_send(const struct work *w, const struct qp *peer,
				 const struct buffer *to)
{
	if (w->length > buffer_length(to))
		return IB_WC_LOC_LEN_ERR;
	if (!memory_allows(peer, to, IB_ACCESS_LOCAL_WRITE))
		return IB_WC_LOC_PROT_ERR;
	if (w->wr.opcode == IB_WR_SEND_WITH_INV && !memory_invalidate(peer, w->wr.ex.invalidate_rkey))
		return IB_WC_LOC_ACCESS_ERR;
	transfer(to, &w->local, w->length);
	return IB_WC_SUCCESS;
}

/* Carries out a request that takes one of the peer's receives: a send, or a write with an immediate. */
static enum ib_wc_status deliver(const struct work *w, struct qp *peer, const struct receive *r)
{
	struct ib_wc wc = {
		.wr_id = r->wr_id,
		.status = is_send(&w->wr) ? do_send(w, peer, &r->buffer) : do_rdma(w, peer),
		.opcode = is_send(&w->wr) ? IB_WC_RECV : IB_WC_RECV_RDMA_WITH_IMM,
		.qp = &peer->ibqp,
		.byte_len = w->length,
		.ex.imm_data = w->wr.ex.imm_data,	/* or the key to invalidate */
	};

	if (has_immediate(&w->wr))
		wc.wc_flags = IB_WC_WITH_IMM;
	else if (w->wr.opcode == IB_WR_SEND_WITH_INV)
		wc.wc_flags = IB_WC_WITH_INVALIDATE;
	cq_add(peer->ibqp.recv_cq, wc);
	return wc.status == IB_WC_SUCCESS ? IB_WC_SUCCESS : IB_WC_REM_OP_ERR;
}

/* Returns false if the request must wait for the peer. */
static bool carry_out(struct qp *qp, const struct work *w, enum ib_wc_status *status)
{
	struct qp *peer = find_peer(qp);
	struct receive r;

	if (qp->state != IB_QPS_RTS)
		*status = IB_WC_WR_FLUSH_ERR;
	else if (w->wr.opcode == IB_WR_REG_MR)
		*status = memory_register(qp, w->key, w->access) ? IB_WC_SUCCESS : IB_WC_MW_BIND_ERR;
	else if (w->wr.opcode == IB_WR_LOCAL_INV)
		*status = memory_invalidate(qp, w->wr.ex.invalidate_rkey) ? IB_WC_SUCCESS : IB_WC_MW_BIND_ERR;
	else if (!local_memory_allows(qp, w))
		*status = IB_WC_LOC_PROT_ERR;
	else if (peer && peer->state == IB_QPS_INIT)
		return false;
	else if (!peer || !path_works(qp, peer))
		*status = IB_WC_RETRY_EXC_ERR;
	else if (is_rdma(&w->wr) && !has_immediate(&w->wr))
		*status = do_rdma(w, peer);
	else if (kfifo_get(&receive_queue_of(peer)->posted, &r))
		*status = deliver(w, peer, &r);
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
			qp_complete_send(qp, &w->wr, w->length, status);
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
	bool on_region = wr->opcode == IB_WR_REG_MR || wr->opcode == IB_WR_LOCAL_INV;
	struct buffer local = buffer_of(wr->sg_list, on_region ? 0 : wr->num_sge);
	u64 length = buffer_length(&local);
	bool inlined = is_inline(qp, wr);
	struct work *w;

	if ((!is_rdma(wr) && !is_send(wr) && !on_region) ||
	    length > (inlined ? MAX_INLINE : MAX_MESSAGE) || qp->state < IB_QPS_RTS)
		return -EINVAL;
	if (qp->num_pending == MAX_QUEUE_DEPTH)
		return -ENOMEM;
	w = kzalloc(struct_size(w, inlined, inlined ? length : 0), GFP_ATOMIC);
	if (!w)
		return -ENOMEM;
	if (inlined && !memory_load_inline(&local, w->inlined)) {
		kfree(w);
		return -EFAULT;
	}
	w->wr = *wr;
	w->length = length;
	w->local = inlined ? (struct buffer){ { { .addr = (u64)w->inlined, .length = length } } } : local;
	if (is_rdma(wr))
		w->remote.sge[0] = (struct ib_sge){
			.addr = rdma_wr(wr)->remote_addr,
			.length = length,
			.lkey = rdma_wr(wr)->rkey,
		};
	if (wr->opcode == IB_WR_REG_MR) {
		w->key = reg_wr(wr)->key;
		w->access = reg_wr(wr)->access;
	}
	list_add_tail(&w->link, &qp->pending);
	qp->num_pending++;
	run_queue(qp);
	return 0;
}
