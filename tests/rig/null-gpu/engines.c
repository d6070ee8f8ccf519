// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The null GPU's engines: address translation, interrupts, and the packets of SDMA, PM4 and AQL queues.
 *
 * The kernel's rings run to their end when their doorbell rings. The queues of processes run in a thread, and
 * only while the driver's run list names them, so an eviction really stops them.
 */
#include <linux/kthread.h>

#include "null_gpu.h"
#include "soc15_ih_clientid.h"
#include "v9_structs.h"

#define ADDRESS_MASK 0x0000fffffffff000ull
#define BYTES_PER_STEP SZ_128K
#define SOURCE_END_OF_PIPE 181
#define SOURCE_SDMA_TRAP 224

/* The first words of three gfx90a instructions. */
#define GLOBAL_LOAD_UBYTE 0xdc408000
#define GLOBAL_STORE_BYTE 0xdc608000
#define S_ENDPGM 0xbf810000

/* A dispatch whose arguments start with this word touches memory. See struct touch. */
#define TOUCH_MAGIC 0x5550474c4c554eull

struct touch {
	u64 magic, address, bytes, writes, busy_us;
};

static const u8 sdma_clients[] = { SOC15_IH_CLIENTID_SDMA0, SOC15_IH_CLIENTID_SDMA1, SOC15_IH_CLIENTID_SDMA2,
				   SOC15_IH_CLIENTID_SDMA3, SOC15_IH_CLIENTID_SDMA4 };

static u64 pair(u32 low, u32 high)
{
	return low | (u64)high << 32;
}

/* Appends an entry to the driver's interrupt ring, and raises the interrupt. */
static void interrupt(struct queue *q, u8 client, u8 source, u32 data0, u32 data1, u32 data2)
{
	struct null_gpu *gpu = q->gpu;
	struct amdgpu_ih_ring *ih = &gpu->adev->irq.ih;
	u32 origin = client | source << 8 | q->ring_id << 16 | q->vmid << 24 | (u32)q->is_sdma << 31;
	u32 entry[8] = { origin, 0, 0, q->pasid, data0, data1, data2 }, at, next;

	guard(spinlock_irqsave)(&gpu->interrupt_lock);
	at = gpu->registers[ih->ih_regs.ih_rb_wptr] & ih->ptr_mask;
	next = (at + 32) & ih->ptr_mask;
	if (!ih->enabled || WARN_ON_ONCE(next == READ_ONCE(ih->rptr)))
		return;
	gpu->last_timestamp = max(gpu_clock(), gpu->last_timestamp + 1);
	entry[1] = gpu->last_timestamp;
	entry[2] = gpu->last_timestamp >> 32 & 0xffff;
	memcpy((u8 *)ih->ring + at, entry, sizeof(entry));
	smp_wmb();
	*ih->wptr_cpu = gpu->registers[ih->ih_regs.ih_rb_wptr] = next;
	irq_work_queue(&gpu->interrupt);
}

/* After a fault that can be retried, the queue waits until the driver says that it has dealt with it. */
static void fault(struct queue *q, u64 address, bool writes, bool retries)
{
	struct null_gpu *gpu = q->gpu;
	struct amdgpu_vmhub *hub = &gpu->adev->vmhub[q->is_sdma ? AMDGPU_MMHUB0(0) : AMDGPU_GFXHUB(0)];

	if (q->awaits_driver || q->saved->halted)
		return;
	q->awaits_driver = retries;
	q->saved->halted = !retries;
	gpu->registers[hub->vm_l2_pro_fault_status] = q->vmid << 20 | writes << 18 | 8 << 9 | (writes ? 5 : 3) << 4;
	interrupt(q, q->is_sdma ? SOC15_IH_CLIENTID_VMC : SOC15_IH_CLIENTID_UTCL2, 0, address >> 12,
		  (address >> 44 & 0xf) | (retries ? 0x80 : 0) | (writes ? 0x20 : 0x40), q - gpu->run_list);
}

void acknowledge_fault(struct null_gpu *gpu, u32 slot)
{
	scoped_guard(spinlock_irqsave, &gpu->lock)
		gpu->run_list[slot % MAX_QUEUES].awaits_driver = false;
	wake_up_process(gpu->thread);
}

/* Nothing is cached, so a flush only has to wait for the access that is under way. */
void flush_tlb(struct null_gpu *gpu)
{
	guard(spinlock_irqsave)(&gpu->lock);
}

/* Returns the byte at `offset` from where a page table entry points. The guest has no IOMMU. */
static void *follow(struct null_gpu *gpu, u64 entry, u64 offset)
{
	u64 address = (entry & ADDRESS_MASK) + offset;

	if (!(entry & AMDGPU_PTE_SYSTEM))
		return address < gpu->vram_bytes ? gpu->vram + address : NULL;
	return pfn_valid(PHYS_PFN(address)) ? __va(address) : NULL;
}

static void *locate_for_kernel(struct null_gpu *gpu, u64 address)
{
	struct amdgpu_gmc *gmc = &gpu->adev->gmc;
	u64 *table = gpu->adev->gart.ptr, entry;

	if (address - gmc->vram_start < gpu->vram_bytes)
		return gpu->vram + (address - gmc->vram_start);
	entry = address - gmc->gart_start < gmc->gart_size ? table[(address - gmc->gart_start) >> PAGE_SHIFT] : 0;
	if (WARN_ONCE(!(entry & AMDGPU_PTE_VALID), "null_gpu: nothing is mapped at %#llx\n", address))
		return NULL;
	return follow(gpu, entry, offset_in_page(address));
}

/* Translates an address, with a result that is good to the end of its page. It raises a fault if it cannot. */
static void *locate(struct queue *q, u64 address, bool writes)
{
	u64 entry = q->page_tables, *slot;
	void *result = NULL;
	int shift;

	if (!q->page_tables)
		return locate_for_kernel(q->gpu, address);
	for (shift = 39;; shift -= 9) {
		slot = follow(q->gpu, entry, (address >> shift & 511) * 8);
		entry = slot ? READ_ONCE(*slot) : 0;
		if (!(entry & AMDGPU_PTE_VALID) || shift == 12 ||
		    (shift == 21 ? !(entry & AMDGPU_PTE_TF) : entry & AMDGPU_PDE_PTE))
			break;
	}
	if ((entry & AMDGPU_PTE_VALID) && (entry & (writes ? AMDGPU_PTE_WRITEABLE : AMDGPU_PTE_READABLE)))
		result = follow(q->gpu, entry, address & (BIT_ULL(shift) - 1));
	/* The driver marks a page with the PRT bit when it gives up on a fault. */
	if (!result) {
		pr_debug("pasid %u, address %#llx: the walk from %#llx ends at bit %d with the entry %#llx\n",
			 q->pasid, address, q->page_tables, shift, entry);
		fault(q, address, writes, q->retries && !(entry & AMDGPU_PTE_PRT));
	}
	return result;
}

static bool transfer(struct queue *q, u64 address, void *data, size_t bytes, bool writes)
{
	char *buffer = data;

	while (bytes) {
		size_t part = min_t(size_t, bytes, PAGE_SIZE - offset_in_page(address));
		void *memory = locate(q, address, writes);

		if (!memory)
			return false;
		memcpy(writes ? memory : buffer, writes ? buffer : memory, part);
		address += part;
		buffer += part;
		bytes -= part;
	}
	return true;
}

#define load(q, address, pointer) transfer(q, address, pointer, sizeof(*(pointer)), false)
#define store(q, address, pointer) transfer(q, address, pointer, sizeof(*(pointer)), true)

/* Reads `count` words from word `at` of the queue, wrapping around at its end. */
static bool fetch(struct queue *q, u64 at, u32 *words, int count)
{
	for (int i = 0; i < count; i++)
		if (!load(q, q->base + (at + i) * 4 % q->bytes, &words[i]))
			return false;
	return true;
}

/* Copies, or fills if there is a pattern. A process's queue yields now and then, and goes on from there. */
static bool move(struct queue *q, u64 to, u64 from, u64 bytes, const u32 *pattern)
{
	u64 done = q->saved->progress, limit = q->page_tables ? min(bytes, done + BYTES_PER_STEP) : bytes;

	while (done < limit) {
		u64 part = min(bytes - done, PAGE_SIZE - max(offset_in_page(to + done), offset_in_page(from + done)));
		void *source = pattern ? NULL : locate(q, from + done, false);
		void *target = pattern || source ? locate(q, to + done, true) : NULL;

		if (!target)
			return false;
		if (!pattern)
			memcpy(target, source, part);
		else if (IS_ALIGNED(part, 8))
			memset64(target, pair(*pattern, *pattern), part / 8);
		else
			for (int i = 0; i < part; i++)
				((u8 *)target)[i] = *pattern >> (done + i) % 4 * 8;
		q->saved->progress = done += part;
	}
	return done == bytes;
}

static bool compare(u32 function, u64 value, u64 reference)
{
	return (bool[]){ true, value < reference, value <= reference, value == reference,
			 value != reference, value >= reference, value > reference, true }[function & 7];
}

static void run_buffer(struct queue *q, u64 address, u32 words);

/* Runs the SDMA packet at word `at`. It returns the packet's length, or zero if the packet is not finished. */
static int run_sdma_packet(struct queue *q, u64 at)
{
	static const u8 lengths[] = { [0] = 1, [1] = 7, [2] = 4, [4] = 6, [5] = 4, [6] = 2, [8] = 6,
				      [10] = 8, [11] = 5, [12] = 10, [13] = 3, [14] = 3 };
	u32 w[10], op, value;
	u64 address, wide;
	atomic64_t *counter;
	int length;

	if (!fetch(q, at, w, 1))
		return 0;
	op = w[0] & 0xff;
	length = op < ARRAY_SIZE(lengths) ? lengths[op] : 0;
	if (!length || (op == 1 && (w[0] >> 8 & 0xff))) {
		pr_err("null_gpu: the SDMA packet %#x is not supported\n", w[0]);
		q->saved->halted = true;
		return 0;
	}
	if (!fetch(q, at, w, length))
		return 0;
	address = pair(w[1], w[2]);
	switch (op) {
	case 0: /* No operation. */
		return 1 + (w[0] >> 16 & 0x3fff);
	case 1: /* A linear copy. */
		return move(q, pair(w[5], w[6]), pair(w[3], w[4]), (w[1] & 0x3fffffff) + 1, NULL) ? length : 0;
	case 2: /* A write of the words that follow. */
		for (u32 i = 0; i <= (w[3] & 0xfffff); i++)
			if (!fetch(q, at + 4 + i, &value, 1) || !store(q, address + i * 4, &value))
				return 0;
		return 5 + (w[3] & 0xfffff);
	case 4: /* An indirect buffer, which only the kernel uses. */
		if (!q->page_tables)
			run_buffer(q, address, w[3] & 0xfffff);
		break;
	case 5: /* A fence. */
		return store(q, address, &w[3]) ? length : 0;
	case 6:
		interrupt(q, q->client, SOURCE_SDMA_TRAP, w[1], 0, 0);
		break;
	case 8: /* A poll. One on a register, or by the kernel, succeeds at once. */
		if (q->page_tables && w[0] >> 31 && !(load(q, address, &value) && compare(w[0] >> 28, value & w[4], w[3])))
			return 0;
		break;
	case 10: /* An atomic addition. */
		counter = locate(q, address & ~7ull, true);
		if (!counter)
			return 0;
		atomic64_add(pair(w[3], w[4]), counter);
		break;
	case 11: /* A fill, whose count leaves out the last byte or the last word. */
		wide = w[0] >> 30 ? (w[4] & 0x3ffffffc) + 4 : (w[4] & 0x3fffffff) + 1;
		return move(q, address, address, wide, &w[3]) ? length : 0;
	case 12: /* A run of page table entries. */
		for (u64 i = 0; i <= w[9]; i++) {
			wide = pair(w[3], w[4]) | (pair(w[5], w[6]) + i * w[7]);
			if (!store(q, address + i * 8, &wide))
				return 0;
		}
		break;
	case 13:
		wide = gpu_clock();
		return store(q, address, &wide) ? length : 0;
	}
	return length;
}

/* Adds the queue whose descriptor is at `address` to the run list, or takes it as the scheduler's ring. */
static void map_queue(struct queue *process, u32 selectors, u64 address, u64 wptr_address)
{
	struct null_gpu *gpu = process->gpu;
	void *descriptor = locate_for_kernel(gpu, address);
	struct queue q = *process;
	u32 engine = selectors >> 26 & 7;

	if (!descriptor)
		return;
	q.wptr_address = wptr_address;
	q.last_step_ns = ktime_get_ns();
	q.is_sdma = engine >= 2 || (selectors >> 2 & 3);
	if (q.is_sdma) {
		struct v9_sdma_mqd *m = descriptor;

		q.base = pair(m->sdmax_rlcx_rb_base, m->sdmax_rlcx_rb_base_hi) << 8;
		q.bytes = 4ull << (m->sdmax_rlcx_rb_cntl >> 1 & 0x1f);
		q.rptr_address = pair(m->sdmax_rlcx_rb_rptr_addr_lo, m->sdmax_rlcx_rb_rptr_addr_hi);
		q.saved = (void *)&m->reserved_118;
		q.client = sdma_clients[m->sdma_engine_id % ARRAY_SIZE(sdma_clients)];
		q.ring_id = 4 + m->sdma_queue_id;
		q.retries = true; /* On this chip, only shaders obey the process's XNACK mode. */
	} else {
		struct v9_mqd *m = descriptor;

		q.base = pair(m->cp_hqd_pq_base_lo, m->cp_hqd_pq_base_hi) << 8;
		q.bytes = 8ull << (m->cp_hqd_pq_control & 0x3f);
		q.rptr_address = pair(m->cp_hqd_pq_rptr_report_addr_lo, m->cp_hqd_pq_rptr_report_addr_hi);
		q.saved = (void *)&m->reserved_184;
		q.client = SOC15_IH_CLIENTID_GRBM_CP;
		q.ring_id = 0;
	}
	if (!q.page_tables && engine == 1) {
		gpu->scheduler = q;
		gpu->scheduler_position = 0;
	} else if (q.page_tables && !WARN_ON_ONCE(gpu->queue_count == MAX_QUEUES)) {
		gpu->run_list[gpu->queue_count++] = q;
	}
}

/* Loads a run list, in which each process is followed by its queues. A chained list repeats, and is left out. */
static void load_run_list(struct null_gpu *gpu, u64 address, u32 words)
{
	struct queue list = { gpu, .base = address, .bytes = words * 4 }, process = { gpu, .vmid = 15 };
	u32 w[7];

	gpu->queue_count = 0;
	for (u32 at = 0; at < words && fetch(&list, at, w, 7); at += (w[0] >> 16 & 0x3fff) + 2) {
		if ((w[0] >> 8 & 0xff) == 0xa1) {
			process.pasid = w[1] & 0xffff;
			process.page_tables = pair(w[2], w[3]);
			process.retries = !(w[5] & BIT(12));
			process.vmid = process.vmid == 15 ? gpu->adev->vm_manager.first_kfd_vmid : process.vmid + 1;
		} else if ((w[0] >> 8 & 0xff) == 0xa2) {
			map_queue(&process, w[1], pair(w[3], w[4]), pair(w[5], w[6]));
		}
	}
	wake_up_process(gpu->thread);
}

/* Runs the PM4 packet at word `at` of one of the kernel's rings, and returns its length. */
static int run_pm4_packet(struct queue *q, u64 at)
{
	struct null_gpu *gpu = q->gpu;
	u32 w[7], count;

	if (!fetch(q, at, w, 7))
		return 0;
	count = w[0] >> 16 & 0x3fff;
	if (w[0] >> 30 != 3 || count == 0x3fff)
		return 1;
	switch (w[0] >> 8 & 0xff) {
	case 0x37: /* A write, of which only those to memory matter. */
		if (w[1] >> 8 & 0xf)
			store(q, pair(w[2], w[3]), &w[4]);
		break;
	case 0x3f:
		run_buffer(q, pair(w[1], w[2]), w[3] & 0xfffff);
		break;
	case 0x49: /* A fence at the end of the pipe. */
		transfer(q, pair(w[3], w[4]), &w[5], w[2] >> 29 == 2 ? 8 : 4, true);
		if (w[2] >> 24 & 7)
			interrupt(q, q->client, SOURCE_END_OF_PIPE, 0, 0, 0);
		break;
	case 0x79: /* A write to a register, with which the driver tests the ring. */
		gpu->registers[0xc000 + (w[1] & 0xffff)] = w[2];
		break;
	case 0x98:
		flush_tlb(gpu);
		break;
	case 0xa2:
		map_queue(q, w[1], pair(w[3], w[4]), pair(w[5], w[6]));
		break;
	case 0xa3: /* The driver always follows a preemption with a whole new run list. */
		if (q == &gpu->scheduler) {
			guard(spinlock_irqsave)(&gpu->lock);
			gpu->queue_count = 0;
		}
		break;
	case 0xa4: /* A query, with which the driver waits for a preemption. */
		transfer(q, pair(w[3], w[4]), &w[5], 8, true);
		break;
	case 0xa5:
		scoped_guard(spinlock_irqsave, &gpu->lock)
			load_run_list(gpu, pair(w[1], w[2]), w[3] & 0xfffff);
		break;
	}
	return count + 2;
}

static void run_words(struct queue *q, u64 at, u64 end)
{
	for (int length = 1; length && at < end; at += length) {
		q->saved->progress = 0;
		length = q->is_sdma ? run_sdma_packet(q, at) : run_pm4_packet(q, at);
	}
}

static void run_buffer(struct queue *q, u64 address, u32 words)
{
	struct queue buffer = *q;

	buffer.base = address;
	buffer.bytes = words * 4;
	run_words(&buffer, 0, words);
}

void run_kernel_ring(struct null_gpu *gpu, struct amdgpu_ring *ring)
{
	struct saved_state saved = {};
	struct queue q = { gpu, .base = ring->gpu_addr, .bytes = ring->ring_size, .saved = &saved,
			   .is_sdma = ring->funcs->type == AMDGPU_RING_TYPE_SDMA };

	q.client = q.is_sdma ? sdma_clients[ring->me] : SOC15_IH_CLIENTID_GRBM_CP;
	q.ring_id = q.is_sdma ? 0 : ring->queue << 4 | ring->me << 2 | ring->pipe;
	run_words(&q, ring->wptr_old, ring->wptr);
}

void run_scheduler_ring(struct null_gpu *gpu, u64 end)
{
	struct queue *q = &gpu->scheduler;
	u32 rptr;

	if (!q->bytes)
		return;
	run_words(q, gpu->scheduler_position, end);
	gpu->scheduler_position = end;
	rptr = end % (q->bytes / 4);
	store(q, q->rptr_address, &rptr);
}

void reset_engines(struct null_gpu *gpu)
{
	guard(spinlock_irqsave)(&gpu->lock);
	gpu->queue_count = 0;
	gpu->scheduler.bytes = 0;
}

/*
 * Says whether a kernel is `add_one` of tests/rocm/workload.hip, which knows nothing of the null GPU.
 * No other kernel ends within so few instructions, after loading one byte and storing one.
 */
static bool is_add_one(struct queue *q, u64 descriptor)
{
	int loads = 0, stores = 0;
	u64 entry_offset;
	u32 word;

	if (!load(q, descriptor + 16, &entry_offset))
		return false;
	for (int i = 0; i < 24 && load(q, descriptor + entry_offset + 4 * i, &word); i++) {
		if (word == S_ENDPGM)
			return loads == 1 && stores == 1;
		loads += word == GLOBAL_LOAD_UBYTE;
		stores += word == GLOBAL_STORE_BYTE;
	}
	return false;
}

/* Reads or increments every `stride`th byte of a buffer, and says whether it has reached the end. */
static bool touch_bytes(struct queue *q, const struct touch *touch, u64 stride)
{
	struct saved_state *saved = q->saved;
	u64 limit = saved->progress + 16 * BYTES_PER_STEP;

	for (; saved->progress < touch->bytes; saved->progress += PAGE_SIZE) {
		u8 *page = saved->progress < limit ? locate(q, touch->address + saved->progress, touch->writes) : NULL;

		if (!page)
			return false;
		for (u64 at = 0; touch->writes && at < PAGE_SIZE; at += stride)
			page[at]++;
	}
	return true;
}

/* No shader runs. This does the work of the two kernels that it knows, and lets any other end at once. */
static bool dispatch(struct queue *q, const u64 *packet, u64 elapsed_ns)
{
	u64 grid_size = packet[1] >> 32, descriptor = packet[4], arguments = packet[5], first_argument;
	struct saved_state *saved = q->saved;
	struct touch touch;

	if (!arguments)
		return true;
	if (!load(q, arguments, &first_argument))
		return false;
	if (first_argument != TOUCH_MAGIC) {
		touch = (struct touch){ .address = first_argument & PAGE_MASK, .bytes = grid_size, .writes = true };
		return !is_add_one(q, descriptor) || touch_bytes(q, &touch, 1);
	}
	if (!load(q, arguments, &touch) || !touch_bytes(q, &touch, PAGE_SIZE))
		return false;
	if (saved->busy_ns)
		saved->busy_ns += elapsed_ns;
	else
		saved->busy_ns = 1;
	return saved->busy_ns > touch.busy_us * NSEC_PER_USEC;
}

/* Says whether all, or any, of the five signals of a barrier packet are zero. */
static bool barrier_is_open(struct queue *q, const u64 *signals, bool needs_all)
{
	for (int i = 0; i < 5; i++) {
		u64 value;

		if (signals[i] && !load(q, signals[i] + 8, &value))
			return false;
		if (signals[i] && !value != needs_all)
			return !needs_all;
	}
	return needs_all;
}

/* Runs the next AQL packet, and says whether it finished. */
static bool run_aql_packet(struct queue *q, u64 elapsed_ns)
{
	u64 *packet = locate(q, q->base + q->saved->position * 64 % q->bytes, true);
	u64 *rptr = locate(q, q->rptr_address, true), *signal = NULL, *mailbox = NULL;
	u8 type = packet && rptr ? smp_load_acquire(packet) : 1;

	if (type == 1 || (type == 2 && !dispatch(q, packet, elapsed_ns)) ||
	    ((type == 3 || type == 5) && !barrier_is_open(q, packet + 1, type == 3)))
		return false;
	/* A signal holds its kind, its value, the address of a mailbox, an event's id, and two timestamps. */
	if (packet[7] && !(signal = locate(q, packet[7] & ~63ull, true)))
		return false;
	if (signal && signal[2] && !(mailbox = locate(q, signal[2] & ~7ull, true)))
		return false;
	*(u16 *)packet = 1;
	smp_store_release(rptr, q->saved->position + 1);
	q->saved->position++;
	if (signal) {
		u32 event = signal[3];

		signal[5] = gpu_clock();
		signal[4] = signal[5] - q->saved->busy_ns / 10;
		atomic64_dec((atomic64_t *)&signal[1]);
		if (mailbox) {
			*mailbox = event;
			interrupt(q, q->client, SOURCE_END_OF_PIPE, event, 0, 0);
		}
	}
	return true;
}

/* Lets a process's queue do a little work, and says whether it got any further. */
static bool step(struct queue *q)
{
	struct saved_state *saved = q->saved;
	u64 progress = saved->progress, now = ktime_get_ns(), elapsed_ns = now - q->last_step_ns, end;
	int length;

	q->last_step_ns = now;
	if (saved->halted || q->awaits_driver || !load(q, q->wptr_address, &end) || saved->position >= end)
		return false;
	if (q->is_sdma) {
		length = run_sdma_packet(q, saved->position / 4);
		end = saved->position += length * 4;
		store(q, q->rptr_address, &end);
	} else {
		length = run_aql_packet(q, elapsed_ns);
	}
	if (length)
		saved->progress = saved->busy_ns = 0;
	return length || saved->progress != progress;
}

/* The doorbells of processes are plain memory, so this polls the write pointers every millisecond instead. */
int run_user_queues(void *argument)
{
	struct null_gpu *gpu = argument;

	while (!kthread_should_stop()) {
		ktime_t pause = NSEC_PER_MSEC;
		bool is_busy = false;

		scoped_guard(spinlock_irqsave, &gpu->lock) {
			for (int i = 0; i < gpu->queue_count; i++)
				is_busy |= step(&gpu->run_list[i]);
			if (!is_busy)
				set_current_state(TASK_IDLE);
		}
		if (is_busy)
			cond_resched();
		else
			schedule_hrtimeout(READ_ONCE(gpu->queue_count) ? &pause : NULL, HRTIMER_MODE_REL);
	}
	return 0;
}
