/*
 * A job that calls the driver's ioctls itself, and so starts at once. Its steps are listed in steps.h.
 *
 * It has one AQL queue on the first GPU, or on as many as GPUS says. HSA_XNACK sets its XNACK mode. `register` makes a
 * userptr buffer, `host` a GTT buffer and `managed` an SVM range; `share` makes an SVM range of a plain buffer.
 * `graphics=MIB` takes VRAM as a desktop would, outside KFD's accounts. `checkpoint=PID` pauses another
 * kfd-job for 300 ms, as CRIU does. With OWN_LAYOUT=1, its queue does not look like one of the runtime's.
 */
#include "steps.h"

#include <errno.h>
#include <linux/kfd_ioctl.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/ptrace.h>

#define CALL(request, arguments) \
	do { \
		while (ioctl(kfd, AMDKFD_IOC_##request, arguments)) \
			if (errno != EINTR && errno != EAGAIN) \
				err(1, #request); \
	} while (0)

/* This is the page that a queue shares with the GPU. It begins as the runtime's `amd_queue_t` does. */
struct control {
	uint64_t kind, ring, doorbell_signal, packets, unused[3], write_index, unused_too[8];
	uint64_t read_index, read_index_offset, padding[6];
	uint64_t doorbell[8];
	int64_t signal[8];
	struct touch arguments;
};

static struct gpu {
	int node, render;
	volatile struct control *control;
	volatile uint64_t (*ring)[8];
} gpus[4], *gpu = gpus;
static uint32_t ids[4], gpu_count;
static uint64_t last_handle;
static int kfd;

static int setting(const char *variable, int usual)
{
	return getenv(variable) ? atoi(getenv(variable)) : usual;
}

static long property(int node, const char *file, const char *key)
{
	char path[99], name[99] = "";
	long value = -1;
	FILE *in;

	snprintf(path, sizeof(path), "/sys/class/kfd/kfd/topology/nodes/%d/%s", node, file);
	if (!(in = fopen(path, "r")))
		return -1;
	while ((!key || fscanf(in, "%98s", name) == 1) && fscanf(in, "%ld", &value) == 1 && key && strcmp(name, key))
		value = -1;
	fclose(in);
	return value;
}

static void *allocate(void *address, size_t size, uint32_t kind)
{
	struct kfd_ioctl_alloc_memory_of_gpu_args memory = {
		.va_addr = (uintptr_t)address, .mmap_offset = (uintptr_t)address, .size = size,
		.gpu_id = ids[gpu - gpus], .flags = kind | KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE,
	};
	struct kfd_ioctl_map_memory_to_gpu_args map = { .device_ids_array_ptr = (uintptr_t)&ids[gpu - gpus], .n_devices = 1 };

	CALL(ALLOC_MEMORY_OF_GPU, &memory);
	last_handle = map.handle = memory.handle;
	if (kind != KFD_IOC_ALLOC_MEM_FLAGS_USERPTR &&
	    mmap(address, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, gpu->render, memory.mmap_offset) != address)
		err(1, "mmap");
	CALL(MAP_MEMORY_TO_GPU, &map);
	return address;
}

static void *allocate_gtt(size_t size)
{
	return allocate(map_memory(size), size, KFD_IOC_ALLOC_MEM_FLAGS_GTT);
}

static void release(void)
{
	struct kfd_ioctl_unmap_memory_from_gpu_args unmap = { last_handle, (uintptr_t)&ids[gpu - gpus], 1, 0 };

	CALL(UNMAP_MEMORY_FROM_GPU, &unmap);
	CALL(FREE_MEMORY_OF_GPU, &last_handle);
}

static void set_attribute(uint32_t type, uint32_t value)
{
	uint64_t words[] = { (uintptr_t)buffer, bytes, KFD_IOCTL_SVM_OP_SET_ATTR | 1ull << 32, type | (uint64_t)value << 32 };
	sigset_t all, before;

	/* If a signal interrupts a process's first such call, the driver goes on without a notifier and crashes. */
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	/* The request's number includes the size of its one attribute. */
	CALL(SVM + (8 << _IOC_SIZESHIFT), words);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void create_queue(void)
{
	size_t save_bytes = property(gpu->node, "properties", "cwsr_size");
	struct kfd_ioctl_create_queue_args queue = {
		.gpu_id = ids[gpu - gpus], .queue_type = KFD_IOC_QUEUE_TYPE_COMPUTE_AQL,
		.queue_percentage = 100, .queue_priority = 7, .ring_size = 4096,
		.ctl_stack_size = property(gpu->node, "properties", "ctl_stack_size"), .ctx_save_restore_size = save_bytes,
	};
	/* The save area ends with 32 bytes for a debugger for each of ten waves in a SIMD unit. */
	size_t debug_bytes = property(gpu->node, "properties", "simd_count") * 10 * 32;

	gpu->ring = allocate_gtt(4096);
	gpu->control = allocate_gtt(4096);
	queue.ring_base_address = (uintptr_t)gpu->ring;
	queue.write_pointer_address = (uintptr_t)&gpu->control->write_index;
	queue.read_pointer_address = (uintptr_t)&gpu->control->read_index;
	queue.ctx_save_restore_address = (uintptr_t)allocate_gtt((save_bytes + debug_bytes + 4095) & ~4095);
	CALL(CREATE_QUEUE, &queue);

	gpu->control->ring = queue.ring_base_address;
	gpu->control->packets = 64;
	gpu->control->read_index_offset = setting("OWN_LAYOUT", 0) ? 0 : offsetof(struct control, read_index);
	gpu->control->doorbell_signal = (uintptr_t)gpu->control->doorbell;
	gpu->control->doorbell[1] = (uintptr_t)mmap(NULL, 8192, PROT_WRITE, MAP_SHARED, kfd, queue.doorbell_offset & ~8191ull);
	gpu->control->doorbell[6] = (uintptr_t)gpu->control;
}

static void start(void)
{
	struct kfd_ioctl_set_xnack_mode_args xnack = { setting("HSA_XNACK", 0) };
	uint32_t wanted = setting("GPUS", 1);
	char path[99];
	long id;

	if ((kfd = open("/dev/kfd", O_RDWR | O_CLOEXEC)) < 0)
		err(1, "/dev/kfd");
	/* A kernel without shared virtual memory refuses either mode. */
	if (ioctl(kfd, AMDKFD_IOC_SET_XNACK_MODE, &xnack) && xnack.xnack_enabled)
		err(1, "SET_XNACK_MODE");
	for (int node = 0; gpu_count < 4 && node < 8; node++) {
		/* The node can be a CPU's, or one that the job's control group hides. */
		if ((id = property(node, "gpu_id", NULL)) <= 0)
			continue;
		snprintf(path, sizeof(path), "/dev/dri/renderD%ld", property(node, "properties", "drm_render_minor"));
		gpus[gpu_count] = (struct gpu){ .node = node, .render = open(path, O_RDWR | O_CLOEXEC) };
		/* Linux 7.2 does not wait for its own clearing of the new page directory, which can undo a mapping. */
		usleep(100000);
		CALL(ACQUIRE_VM, (&(struct kfd_ioctl_acquire_vm_args){ gpus[gpu_count].render, id }));
		ids[gpu_count++] = id;
	}
	/* Every GPU had to be acquired all the same: with XNACK on, Linux 7.2 dereferences NULL otherwise. */
	gpu_count = wanted < gpu_count ? wanted : gpu_count;
	for (gpu = gpus; gpu < gpus + gpu_count; gpu++)
		create_queue();
	gpu = gpus;
}

/* It gives up if the work is late by more than `PATIENCE_MS`, since a faulted queue never finishes. */
static void launch(struct touch touch)
{
	volatile struct control *control = gpu->control;
	volatile uint64_t *packet = gpu->ring[control->write_index % 64];
	double deadline = now_ms() + touch.busy_us / 1000 + setting("PATIENCE_MS", 30000);

	control->arguments = touch;
	control->signal[1] = 1;
	packet[5] = (uintptr_t)&control->arguments;
	packet[7] = (uintptr_t)control->signal;
	packet[0] = 2;
	control->write_index++;
	while (control->signal[1]) {
		if (now_ms() > deadline) {
			print_truth();
			errx(1, "the GPU did not finish");
		}
		usleep(1000);
	}
}

/* The driver takes these requests only from a tracer, on the job's own descriptor. */
static void checkpoint(pid_t pid)
{
	struct kfd_ioctl_criu_args request = { .pid = pid, .op = KFD_CRIU_OP_PROCESS_INFO };

	must(ptrace(PTRACE_SEIZE, pid, NULL, NULL), "ptrace");
	must(kfd = syscall(SYS_pidfd_getfd, syscall(SYS_pidfd_open, pid, 0), kfd, 0), "pidfd_getfd");
	CALL(CRIU_OP, &request);
	usleep(300000);
	request.op = KFD_CRIU_OP_UNPAUSE;
	CALL(CRIU_OP, &request);
}

static bool own_step(const char *name, long number)
{
	if (IS("managed") || IS("share")) {
		buffer = IS("share") ? buffer : map_memory(bytes);
		for (uint32_t i = 0; i < gpu_count; i++)
			set_attribute(KFD_IOCTL_SVM_ATTR_ACCESS, ids[i]);
	} else if (IS("host")) {
		buffer = allocate_gtt(bytes);
	} else if (IS("device")) {
		buffer = allocate(map_memory(bytes), bytes, KFD_IOC_ALLOC_MEM_FLAGS_VRAM | KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC);
	} else if (IS("register")) {
		allocate(buffer, bytes, KFD_IOC_ALLOC_MEM_FLAGS_USERPTR);
	} else if (IS("unregister") || IS("free")) {
		release();
		if (IS("free"))
			munmap(buffer, bytes);
	} else if (IS("togpu") || IS("tocpu")) {
		set_attribute(KFD_IOCTL_SVM_ATTR_PREFETCH_LOC, IS("togpu") ? ids[gpu - gpus] : 0);
	} else if (IS("graphics")) {
		/* These are the size, alignment, domain and flags of DRM_IOCTL_AMDGPU_GEM_CREATE. */
		uint64_t request[4] = { number << 20, 4096, 4, 0 };

		if (ioctl(gpu->render, _IOWR('d', 0x40, request), request))
			err(1, "GEM_CREATE");
	} else if (IS("checkpoint")) {
		checkpoint(number);
	} else if (IS("on")) {
		gpu = gpus + number % gpu_count;
	} else {
		return false;
	}
	return true;
}
