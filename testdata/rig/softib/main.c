// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Builds the subnet and registers its HCAs as sib0, sib1 and so on. */
#include <linux/module.h>

#include "softib.h"

DEFINE_SPINLOCK(subnet_lock);
struct hca *hcas[MAX_HCAS];
struct ib_switch the_switch;

int num_hcas = MAX_HCAS;
module_param(num_hcas, int, 0444);
MODULE_PARM_DESC(num_hcas, "How many HCAs there are, from 1 to 16");

int smi_node = -1;
module_param(smi_node, int, 0444);
MODULE_PARM_DESC(smi_node, "The HCA whose QP0 is on a device of its own, smi0, as on ConnectX-8");

static struct device *parent;
static struct hca *smi_device;

void hca_event(struct hca *hca, enum ib_event_type type)
{
	struct ib_event event = {
		.device = &hca->ibdev,
		.element.port_num = 1,
		.event = type,
	};

	ib_dispatch_event(&event);
}

/* The core takes these flags for immutable, but reads them at every use. */
void hca_set_core_cap(struct hca *hca, u32 flag, bool on)
{
	u32 *flags = &hca->ibdev.port_data[1].immutable.core_cap_flags;

	*flags = on ? *flags | flag : *flags & ~flag;
}

/* A 4X QDR port with 4 KiB packets and 8 lanes, that no SM has seen yet. */
static void port_reset(struct port *p, u64 guid, u32 capabilities)
{
	*p = (struct port){
		.info = {
			.gid_prefix = cpu_to_be64(0xfe80ULL << 48),
			.cap_mask = cpu_to_be32(capabilities),
			.link_width_enabled = 3,
			.link_width_supported = 3,
			.link_width_active = 2,
			.linkspeed_portstate = 7 << 4,
			.linkspeedactive_enabled = 4 << 4 | 7,
			.neighbormtu_mastersmsl = IB_MTU_4096 << 4,
			.vlcap_inittype = 4 << 4,
			.vl_arb_high_cap = 8,
			.vl_arb_low_cap = 8,
			.inittypereply_mtucap = IB_MTU_4096,
			.operationalvl_pei_peo_fpi_fpo = 4 << 4,
			.guid_cap = NUM_GUIDS,
			.resv_resptimevalue = 16,
		},
		.pkeys = { cpu_to_be16(IB_DEFAULT_PKEY_FULL) },
		.guids = { cpu_to_be64(guid) },
	};
	port_set_state(p, IB_PORT_INIT);
}

static void switch_reset(void)
{
	__be16 *caps = (__be16 *)the_switch.info;
	int i;

	memset(&the_switch, 0, sizeof(the_switch));
	memset(the_switch.lft, 0xff, sizeof(the_switch.lft));
	caps[0] = cpu_to_be16(NUM_LFT_LIDS);	/* LinearFDBCap */
	caps[2] = cpu_to_be16(1024);		/* MulticastFDBCap */
	for (i = 0; i <= num_hcas; i++)
		port_reset(&the_switch.ports[i], GUID_BASE + 0x1000,
			   IB_PORT_TRAP_SUP | IB_PORT_SL_MAP_SUP);
	/* A base management port has no link to bring up. */
	port_set_state(&the_switch.ports[0], IB_PORT_ACTIVE);
}

static void hca_reset(struct hca *hca)
{
	/* ib_cm and ib_srpt set these once, when they attach. */
	u32 set_by_drivers = be32_to_cpu(hca->port.info.cap_mask) &
			     (IB_PORT_CM_SUP | IB_PORT_DEVICE_MGMT_SUP);

	port_reset(&hca->port, GUID_BASE + 0x10 * hca->index + 1,
		   IB_PORT_TRAP_SUP | IB_PORT_SL_MAP_SUP | IB_PORT_CLIENT_REG_SUP |
		   set_by_drivers);
	snprintf(hca->ibdev.node_desc, IB_DEVICE_NODE_DESC_MAX, "node%d", hca->index);
	hca->cabled = true;
	hca->loopback = true;
	hca->loss = 0;
	hca->delay = 0;
	hca->firmware_commands = 0;
}

/* Puts every node back as it was at power-on. */
void subnet_reset(void)
{
	int i;

	switch_reset();
	for (i = 0; i < num_hcas; i++) {
		hca_reset(hcas[i]);
		hca_set_core_cap(hcas[i], RDMA_CORE_CAP_IB_GRH_REQUIRED, false);
		hca_event(hcas[i], IB_EVENT_PORT_ERR);
		/* The core and IPoIB keep copies of the tables. */
		hca_event(hcas[i], IB_EVENT_PKEY_CHANGE);
		hca_event(hcas[i], IB_EVENT_GID_CHANGE);
	}
}

static struct hca *hca_alloc(int index)
{
	struct hca *hca = ib_alloc_device(hca, ibdev);

	if (!hca)
		return NULL;
	hca->index = index;
	/* Unequal ranges, so that a packet with a wrong DLID finds no QP to take it. */
	hca->next_qpn = (index + 1) << 16;
	INIT_LIST_HEAD(&hca->qps);
	hca_reset(hca);
	hca->ibdev.node_type = RDMA_NODE_IB_CA;
	hca->ibdev.node_guid = cpu_to_be64(GUID_BASE + 0x10 * index);
	hca->ibdev.phys_port_cnt = 1;
	hca->ibdev.num_comp_vectors = 1;
	hca->ibdev.dev.parent = parent;
	ib_set_device_ops(&hca->ibdev, &device_ops);
	ib_set_device_ops(&hca->ibdev, &cq_ops);
	ib_set_device_ops(&hca->ibdev, &qp_ops);
	ib_set_device_ops(&hca->ibdev, &receive_ops);
	ib_set_device_ops(&hca->ibdev, &memory_ops);
	/* Programs share no memory with this device: they post and poll by system call. */
	hca->ibdev.uverbs_cmd_mask |=
		BIT_ULL(IB_USER_VERBS_CMD_POST_SEND) | BIT_ULL(IB_USER_VERBS_CMD_POST_RECV) |
		BIT_ULL(IB_USER_VERBS_CMD_POST_SRQ_RECV) |
		BIT_ULL(IB_USER_VERBS_CMD_POLL_CQ) | BIT_ULL(IB_USER_VERBS_CMD_REQ_NOTIFY_CQ);
	return hca;
}

static int add_smi_device(void)
{
	int err;

	if (smi_node < 0)
		return 0;
	if (smi_node >= num_hcas)
		return -EINVAL;
	smi_device = hca_alloc(smi_node);
	if (!smi_device)
		return -ENOMEM;
	smi_device->owner = hcas[smi_node];
	err = ib_register_device(&smi_device->ibdev, "smi%d", NULL);
	if (err) {
		ib_dealloc_device(&smi_device->ibdev);
		return err;
	}
	/* Only now, as Linux 6.1 cannot set up a port without QP1. No agent gets QP1 from here on. */
	hca_set_core_cap(smi_device, RDMA_CORE_CAP_IB_CM, false);
	return 0;
}

static void teardown(int registered)
{
	int i;

	for (i = 0; i < registered; i++)
		ib_unregister_device(&hcas[i]->ibdev);
	wire_drain();
	for (i = 0; i < num_hcas && hcas[i]; i++)
		ib_dealloc_device(&hcas[i]->ibdev);
	root_device_unregister(parent);
}

static int __init softib_init(void)
{
	int i, err;

	if (num_hcas < 1 || num_hcas > MAX_HCAS)
		return -EINVAL;
	parent = root_device_register("softib");
	if (IS_ERR(parent))
		return PTR_ERR(parent);
	switch_reset();
	for (i = 0; i < num_hcas; i++) {
		hcas[i] = hca_alloc(i);
		if (!hcas[i]) {
			teardown(0);
			return -ENOMEM;
		}
	}
	for (i = 0; i < num_hcas; i++) {
		/* Without a DMA device, buffer addresses are kernel pointers. */
		err = ib_register_device(&hcas[i]->ibdev, "sib%d", NULL);
		if (err) {
			teardown(i);
			return err;
		}
	}
	err = add_smi_device();
	if (err) {
		teardown(num_hcas);
		return err;
	}
	control_init();
	return 0;
}

static void __exit softib_exit(void)
{
	control_exit();
	if (smi_device) {
		hca_set_core_cap(smi_device, RDMA_CORE_CAP_IB_CM, true);
		ib_unregister_device(&smi_device->ibdev);
		ib_dealloc_device(&smi_device->ibdev);
	}
	teardown(num_hcas);
}

module_init(softib_init);
module_exit(softib_exit);
MODULE_DESCRIPTION("An InfiniBand subnet in software, for tests");
MODULE_LICENSE("Dual MIT/GPL");
