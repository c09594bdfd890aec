// SPDX-License-Identifier: GPL-2.0 OR MIT
/* What the RDMA core asks about a device, a port or an address. */
#include <linux/module.h>

#include "softib.h"

static int query_device(struct ib_device *ibdev, struct ib_device_attr *attr,
			struct ib_udata *udata)
{
	*attr = (struct ib_device_attr){
		.sys_image_guid = ibdev->node_guid,
		.kernel_cap_flags = IBK_LOCAL_DMA_LKEY,
		.device_cap_flags = IB_DEVICE_MEM_MGT_EXTENSIONS,
		.max_fast_reg_page_list_len = MAX_MR_PAGES,
		.max_srq = 1024,
		.max_srq_wr = MAX_QUEUE_DEPTH,
		.max_srq_sge = MAX_SGE,
		.max_qp = 1024,
		.max_qp_wr = MAX_QUEUE_DEPTH,
		.max_send_sge = MAX_SGE,
		.max_recv_sge = MAX_SGE,
		.max_sge_rd = MAX_SGE,
		.max_qp_rd_atom = 16,
		.max_qp_init_rd_atom = 16,
		.max_mr = INT_MAX,
		.max_mr_size = U64_MAX,
		.page_size_cap = PAGE_SIZE,
		.max_cq = 1024,
		.max_cqe = MAX_QUEUE_DEPTH,
		.max_pd = 1024,
		.max_ah = INT_MAX,
		.max_mcast_grp = MAX_GROUPS,
		.max_pkeys = NUM_PKEYS,
	};
	return 0;
}

static int modify_device(struct ib_device *ibdev, int mask,
			 struct ib_device_modify *change)
{
	if (mask != IB_DEVICE_MODIFY_NODE_DESC)
		return -EOPNOTSUPP;
	spin_lock_irq(&subnet_lock);
	memcpy(ibdev->node_desc, change->node_desc, IB_DEVICE_NODE_DESC_MAX);
	sma_trap_local_change(to_hca(ibdev), IB_NOTICE_TRAP_NODE_DESC_CHG);
	spin_unlock_irq(&subnet_lock);
	return 0;
}

static int query_port(struct ib_device *ibdev, u32 num, struct ib_port_attr *attr)
{
	struct port *p = &to_hca(ibdev)->port;
	unsigned long flags;

	spin_lock_irqsave(&subnet_lock, flags);
	to_hca(ibdev)->firmware_commands += 5;
	attr->state = port_state(p);
	attr->phys_state = p->info.portphysstate_linkdown >> 4;
	attr->lid = port_lid(p);
	attr->lmc = port_lmc(p);
	attr->sm_lid = be16_to_cpu(p->info.sm_lid);
	attr->sm_sl = p->info.neighbormtu_mastersmsl & 0xf;
	attr->active_mtu = p->info.neighbormtu_mastersmsl >> 4;
	attr->port_cap_flags = be32_to_cpu(p->info.cap_mask);
	attr->subnet_timeout = p->info.clientrereg_resv_subnetto & 0x1f;
	spin_unlock_irqrestore(&subnet_lock, flags);

	attr->max_mtu = IB_MTU_4096;
	attr->max_msg_sz = MAX_MESSAGE;
	attr->max_vl_num = 4;
	attr->active_width = IB_WIDTH_4X;
	attr->active_speed = IB_SPEED_QDR;
	attr->gid_tbl_len = NUM_GUIDS;
	attr->pkey_tbl_len = NUM_PKEYS;
	return 0;
}

/* An SM sets IsSM here. The trap is how a master learns of a standby. */
static int modify_port(struct ib_device *ibdev, u32 num, int mask,
		       struct ib_port_modify *change)
{
	struct hca *hca = to_hca(ibdev);
	unsigned long flags;

	spin_lock_irqsave(&subnet_lock, flags);
	hca->port.info.cap_mask |= cpu_to_be32(change->set_port_cap_mask);
	hca->port.info.cap_mask &= ~cpu_to_be32(change->clr_port_cap_mask);
	sma_trap_local_change(hca, 0);
	spin_unlock_irqrestore(&subnet_lock, flags);
	return 0;
}

static int get_port_immutable(struct ib_device *ibdev, u32 num,
			      struct ib_port_immutable *port)
{
	port->core_cap_flags = RDMA_CORE_PORT_IBA_IB;
	if (is_smi_device(ibdev))
		port->core_cap_flags &= ~RDMA_CORE_CAP_IB_SA;
	else if (to_hca(ibdev)->index == smi_node)
		port->core_cap_flags &= ~RDMA_CORE_CAP_IB_SMI;
	port->max_mad_size = IB_MGMT_MAD_SIZE;
	port->gid_tbl_len = NUM_GUIDS;
	port->pkey_tbl_len = NUM_PKEYS;
	return 0;
}

static int query_gid(struct ib_device *ibdev, u32 num, int index, union ib_gid *gid)
{
	struct port *p = &to_hca(ibdev)->port;

	to_hca(ibdev)->firmware_commands++;
	gid->global.interface_id = p->guids[index];
	gid->global.subnet_prefix = p->guids[index] ? p->info.gid_prefix : 0;
	return 0;
}

static int query_pkey(struct ib_device *ibdev, u32 num, u16 index, u16 *pkey)
{
	if (index >= NUM_PKEYS)
		return -EINVAL;
	to_hca(ibdev)->firmware_commands++;
	*pkey = be16_to_cpu(to_hca(ibdev)->port.pkeys[index]);
	return 0;
}

/* ib_mad shows us every MAD first. All but SMPs are left to its agents. */
static int process_mad(struct ib_device *ibdev, int mad_flags, u32 num,
		       const struct ib_wc *wc, const struct ib_grh *grh,
		       const struct ib_mad *in, struct ib_mad *out,
		       size_t *out_size, u16 *out_pkey_index)
{
	unsigned long flags;
	int result;

	if (in->mad_hdr.mgmt_class != IB_MGMT_CLASS_SUBN_LID_ROUTED &&
	    in->mad_hdr.mgmt_class != IB_MGMT_CLASS_SUBN_DIRECTED_ROUTE)
		return IB_MAD_RESULT_SUCCESS;
	*out = *in;
	spin_lock_irqsave(&subnet_lock, flags);
	result = sma_process(to_hca(ibdev), 1, (struct ib_smp *)out);
	spin_unlock_irqrestore(&subnet_lock, flags);
	return result;
}

static int create_ah(struct ib_ah *ibah, struct rdma_ah_init_attr *init,
		     struct ib_udata *udata)
{
	container_of(ibah, struct ah, ibah)->attr = *init->ah_attr;
	return 0;
}

static int query_ah(struct ib_ah *ibah, struct rdma_ah_attr *attr)
{
	*attr = container_of(ibah, struct ah, ibah)->attr;
	attr->grh.sgid_attr = NULL;	/* the reference is the core's */
	return 0;
}

static int destroy_ah(struct ib_ah *ibah, u32 flags)
{
	return 0;
}

/* Protection domains hold no state. The core wants a wrapper all the same. */
struct pd {
	struct ib_pd ibpd;
};

static int accept_pd(struct ib_pd *pd, struct ib_udata *udata)
{
	return 0;
}

/* Nor does a program's context. */
struct context {
	struct ib_ucontext ibcontext;
};

static int alloc_ucontext(struct ib_ucontext *context, struct ib_udata *udata)
{
	return 0;
}

static void dealloc_ucontext(struct ib_ucontext *context)
{
}

const struct ib_device_ops device_ops = {
	.owner = THIS_MODULE,
	/*
	 * libibverbs needs a provider for the device. At ABI 1, the one for qib
	 * (ipathverbs) knows nothing of the hardware, and only makes system calls.
	 */
	.driver_id = RDMA_DRIVER_QIB,
	.uverbs_abi_ver = 1,
	.query_device = query_device,
	.modify_device = modify_device,
	.query_port = query_port,
	.modify_port = modify_port,
	.get_port_immutable = get_port_immutable,
	.query_gid = query_gid,
	.query_pkey = query_pkey,
	.process_mad = process_mad,
	.create_ah = create_ah,
	.create_user_ah = create_ah,
	.query_ah = query_ah,
	.destroy_ah = destroy_ah,
	.alloc_pd = accept_pd,
	.dealloc_pd = accept_pd,
	.alloc_ucontext = alloc_ucontext,
	.dealloc_ucontext = dealloc_ucontext,
	INIT_RDMA_OBJ_SIZE(ib_ucontext, context, ibcontext),
	INIT_RDMA_OBJ_SIZE(ib_ah, ah, ibah),
	INIT_RDMA_OBJ_SIZE(ib_pd, pd, ibpd),
};
