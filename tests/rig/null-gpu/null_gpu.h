/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef NULL_GPU_H
#define NULL_GPU_H

#include <linux/irq_work.h>
#include <linux/version.h>

#include "amdgpu.h"

#define MAX_QUEUES 256

#define IS_LINUX_6_1 (LINUX_VERSION_CODE < KERNEL_VERSION(6, 2, 0))
#if IS_LINUX_6_1
#define AMDGPU_GFXHUB(index) AMDGPU_GFXHUB_0
#define AMDGPU_MMHUB0(index) AMDGPU_MMHUB_0
#define ftrace_regs_set_instruction_pointer ftrace_instruction_pointer_set
#endif

/* What the hardware would save of a preempted queue. It lives in spare words of the queue's descriptor. */
struct saved_state {
	u64 position; /* The next AQL packet, or the next byte of an SDMA ring. */
	u64 progress; /* The bytes of the current packet that are done. */
	u64 busy_ns;  /* How long the current dispatch has run. */
	u32 halted;   /* The queue has met a fault that cannot be retried. */
} __packed;

/* A ring or an indirect buffer, and the address space that it runs in. */
struct queue {
	struct null_gpu *gpu;
	u64 page_tables; /* Zero stands for the kernel's address space. */
	u64 base, bytes, rptr_address, wptr_address;
	u64 last_step_ns;
	struct saved_state *saved;
	u32 pasid, vmid;
	u8 client, ring_id; /* These tell the driver where an interrupt comes from. */
	bool is_sdma, retries, awaits_driver;
};

struct null_gpu {
	struct pci_dev *pdev;
	struct amdgpu_device *adev;
	u8 *vram;
	u64 vram_bytes;
	u32 *registers;

	struct irq_work interrupt;
	spinlock_t interrupt_lock;
	u64 last_timestamp;

	/* This lock covers the run list. It is also held during each access through a process's page tables. */
	spinlock_t lock;
	struct queue scheduler; /* The ring on which KFD talks to the scheduling firmware. */
	u64 scheduler_position;
	struct queue run_list[MAX_QUEUES];
	int queue_count;
	struct task_struct *thread;
};

static inline u64 gpu_clock(void)
{
	return ktime_get_ns() / 10;
}

void run_kernel_ring(struct null_gpu *gpu, struct amdgpu_ring *ring);
void run_scheduler_ring(struct null_gpu *gpu, u64 end);
int run_user_queues(void *gpu);
void flush_tlb(struct null_gpu *gpu);
void acknowledge_fault(struct null_gpu *gpu, u32 slot);
void reset_engines(struct null_gpu *gpu);

#endif
