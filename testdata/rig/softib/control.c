// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The files under /sys/kernel/debug/softib. The rig's README describes them. */
#include <linux/debugfs.h>
#include <linux/module.h>

#include "softib.h"

#define TRACE_LOST	1
#define TRACE_GRH	2

struct trace_record {
	u8 from, to;		/* HCA numbers; equal for loopback */
	u8 flags;
	u8 sl;
	__be16 slid, dlid;
	__be32 src_qp, dest_qp;
	u8 sgid[16], dgid[16];	/* zero without a GRH */
	u8 mad[IB_MGMT_MAD_SIZE];
};

static DEFINE_KFIFO(trace, struct trace_record, 32768);
static u32 trace_overruns;
static struct dentry *root;

void trace_packet(const struct packet *pkt, const struct hca *to, bool lost)
{
	struct trace_record rec = {
		.from = pkt->from->index,
		.to = to->index,
		.flags = (lost ? TRACE_LOST : 0) | (pkt->has_grh ? TRACE_GRH : 0),
		.sl = pkt->sl,
		.slid = cpu_to_be16(pkt->slid),
		.dlid = cpu_to_be16(pkt->dlid),
		.src_qp = cpu_to_be32(pkt->src_qp),
		.dest_qp = cpu_to_be32(pkt->dest_qp),
	};

	memcpy(rec.sgid, pkt->grh.sgid.raw, sizeof(rec.sgid));
	memcpy(rec.dgid, pkt->grh.dgid.raw, sizeof(rec.dgid));
	memcpy(rec.mad, pkt->data, sizeof(rec.mad));
	if (!kfifo_put(&trace, rec))
		trace_overruns++;
}

/* Takes whole records out of the trace. An empty trace reads as end of file. */
static ssize_t trace_read(struct file *file, char __user *buf, size_t size, loff_t *pos)
{
	struct trace_record rec;
	size_t n;

	if (size < sizeof(rec))
		return -EINVAL;
	wire_flush();
	for (n = 0; n + sizeof(rec) <= size; n += sizeof(rec)) {
		if (!kfifo_out_spinlocked(&trace, &rec, 1, &subnet_lock))
			break;
		if (copy_to_user(buf + n, &rec, sizeof(rec)))
			return -EFAULT;
	}
	return n;
}

static const struct file_operations trace_fops = {
	.owner = THIS_MODULE,
	.read = trace_read,
};

static int link_get(void *hca, u64 *up)
{
	*up = ((struct hca *)hca)->cabled;
	return 0;
}

static int link_set(void *data, u64 up)
{
	struct hca *hca = data;

	spin_lock_irq(&subnet_lock);
	if (hca->cabled != !!up) {
		hca->cabled = up;
		link_train(hca);
	}
	spin_unlock_irq(&subnet_lock);
	return 0;
}
DEFINE_DEBUGFS_ATTRIBUTE(link_fops, link_get, link_set, "%llu\n");

static int vf_get(void *hca, u64 *virtual)
{
	*virtual = is_virtual(hca);
	return 0;
}

static int vf_set(void *hca, u64 virtual)
{
	spin_lock_irq(&subnet_lock);
	hca_set_core_cap(hca, RDMA_CORE_CAP_IB_GRH_REQUIRED, virtual);
	/* Makes ib_sa build its address of the SA anew. */
	hca_event(hca, IB_EVENT_SM_CHANGE);
	spin_unlock_irq(&subnet_lock);
	return 0;
}
DEFINE_DEBUGFS_ATTRIBUTE(vf_fops, vf_get, vf_set, "%llu\n");

static int reset_set(void *data, u64 value)
{
	wire_drain();
	spin_lock_irq(&subnet_lock);
	subnet_reset();
	kfifo_reset(&trace);
	trace_overruns = 0;
	spin_unlock_irq(&subnet_lock);
	return 0;
}
DEFINE_DEBUGFS_ATTRIBUTE(reset_fops, NULL, reset_set, "%llu\n");

void control_init(void)
{
	int i;

	root = debugfs_create_dir("softib", NULL);
	debugfs_create_file_unsafe("reset", 0200, root, NULL, &reset_fops);
	debugfs_create_file("trace", 0400, root, NULL, &trace_fops);
	debugfs_create_u32("trace_overruns", 0600, root, &trace_overruns);
	for (i = 0; i < num_hcas; i++) {
		struct dentry *dir = debugfs_create_dir(dev_name(&hcas[i]->ibdev.dev), root);

		debugfs_create_file_unsafe("link", 0600, dir, hcas[i], &link_fops);
		debugfs_create_file_unsafe("vf", 0600, dir, hcas[i], &vf_fops);
		debugfs_create_u32("firmware_commands", 0600, dir, &hcas[i]->firmware_commands);
		debugfs_create_u32("loss", 0600, dir, &hcas[i]->loss);
		debugfs_create_u32("delay", 0600, dir, &hcas[i]->delay);
		debugfs_create_bool("loopback", 0600, dir, &hcas[i]->loopback);
	}
}

void control_exit(void)
{
	debugfs_remove(root);
}
