// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Presents each of QEMU's ivshmem devices to the unmodified amdgpu driver as an MI210.
 *
 * The device's RAM serves as VRAM, doorbells and registers, so a register simply keeps what was written to it.
 * The few functions that need more than that are diverted here with ftrace. None of them decides on an event.
 */
#include <linux/ftrace.h>
#include <linux/irq.h>
#include <linux/kprobes.h>
#include <linux/kthread.h>
#include <linux/module.h>
#include <linux/pci.h>

#include "null_gpu.h"
#include "atom.h"

#define MAX_GPUS 4
#define REG_MEMORY_SIZE 0xde3
#define REG_FIRMWARE_READY 0x16061

static uint vram_mib = 512;
module_param(vram_mib, uint, 0444);
MODULE_PARM_DESC(vram_mib, "The VRAM of each GPU, a power of two up to 512");

static ulong hung;
module_param(hung, ulong, 0644);
MODULE_PARM_DESC(hung, "A mask of the GPUs whose scheduling firmware answers nothing until their next reset");

static struct null_gpu gpus[MAX_GPUS];
static int gpu_count;

static struct null_gpu *gpu_of(struct amdgpu_device *adev)
{
	struct null_gpu *gpu = gpus;

	while (gpu->pdev != adev->pdev)
		gpu++;
	return gpu;
}

/* The board has no video BIOS. The driver gets an empty interpreter, in which no table is ever found. */
static bool get_bios(struct amdgpu_device *adev)
{
	gpu_of(adev)->adev = adev;
	adev->is_atom_fw = true;
	adev->mode_info.atom_context = kzalloc(sizeof(struct atom_context), GFP_KERNEL);
	return adev->mode_info.atom_context;
}

static long nothing(void)
{
	return 0;
}

/* There are only eight compute units, which keeps each queue's save area small. */
static int get_gfx_info(struct amdgpu_device *adev)
{
	adev->gfx.config.max_shader_engines = 4;
	adev->gfx.config.max_sh_per_se = 1;
	adev->gfx.config.max_cu_per_sh = 2;
	adev->gfx.config.max_backends_per_se = 1;
	adev->gfx.config.max_texture_channel_caches = 16;
	adev->gfx.cu_info.wave_front_size = 64;
	adev->gfx.cu_info.max_waves_per_simd = 8;
	adev->gfx.cu_info.max_scratch_slots_per_cu = 32;
	adev->gfx.cu_info.lds_size = 64;
	adev->clock.spll.reference_freq = 10000;
	adev->gmc.vram_type = AMDGPU_VRAM_TYPE_HBM;
	adev->gmc.vram_width = 4096;
	return 0;
}

static void ring_doorbell(struct amdgpu_device *adev, u32 index, u64 value)
{
	for (int i = 0; i < adev->num_rings; i++)
		if (adev->rings[i] && adev->rings[i]->doorbell_index == index)
			run_kernel_ring(gpu_of(adev), adev->rings[i]);
}

static void short_doorbell(struct amdgpu_device *adev, u32 index, u32 value)
{
#if !IS_LINUX_6_1
	if (index == adev->irq.retry_cam_doorbell_index)
		acknowledge_fault(gpu_of(adev), value);
#endif
}

static void kfd_doorbell(void __iomem *doorbell, u64 value)
{
	phys_addr_t address = slow_virt_to_phys((void __force *)doorbell);

	for (struct null_gpu *gpu = gpus; gpu < gpus + gpu_count; gpu++)
		if (address - pci_resource_start(gpu->pdev, 2) < SZ_2M && !test_bit(gpu - gpus, &hung))
			run_scheduler_ring(gpu, value);
}

static void flush(struct amdgpu_device *adev)
{
	flush_tlb(gpu_of(adev));
}

static int reset(struct amdgpu_device *adev)
{
	clear_bit(gpu_of(adev) - gpus, &hung);
	reset_engines(gpu_of(adev));
	return 0;
}

static struct diversion {
	const char *name;
	void *target;
	struct ftrace_ops ops;
} diversions[] = {
	{ "amdgpu_get_bios", get_bios },
	{ "amdgpu_atom_parse_data_header", nothing },
	{ "amdgpu_atom_asic_init", nothing },
	{ "amdgpu_atombios_init", nothing },
	{ "amdgpu_atomfirmware_get_clock_info", nothing },
	{ "amdgpu_atombios_scratch_need_asic_init", nothing },
	{ "amdgpu_atomfirmware_get_gfx_info", get_gfx_info },
	{ "amdgpu_mm_wdoorbell64", ring_doorbell },
	{ "amdgpu_mm_wdoorbell", short_doorbell },
	{ "write_kernel_doorbell64", kfd_doorbell },
	{ "gmc_v9_0_flush_gpu_tlb", flush },
	{ "gfx_v9_0_get_gpu_clock_counter", gpu_clock },
	{ "amdgpu_dpm_is_mode1_reset_supported", nothing },
	{ "psp_gpu_reset", reset },
};

static void notrace jump(unsigned long ip, unsigned long parent, struct ftrace_ops *ops, struct ftrace_regs *regs)
{
	ftrace_regs_set_instruction_pointer(regs, (unsigned long)container_of(ops, struct diversion, ops)->target);
}

static int divert(struct diversion *diversion)
{
	struct kprobe probe = { .symbol_name = diversion->name, .flags = KPROBE_FLAG_DISABLED };
	int error = register_kprobe(&probe);

	/* The probe only serves to find the function's address. */
	if (error)
		return error;
	unregister_kprobe(&probe);
	diversion->ops.func = jump;
	diversion->ops.flags = FTRACE_OPS_FL_IPMODIFY | FTRACE_OPS_FL_SAVE_REGS;
	return ftrace_set_filter_ip(&diversion->ops, (unsigned long)probe.addr, 0, 0) ?:
	       register_ftrace_function(&diversion->ops);
}

static void deliver_interrupt(struct irq_work *work)
{
	generic_handle_irq(container_of(work, struct null_gpu, interrupt)->pdev->irq);
}

static int add_bar(struct pci_dev *pdev, int bar, struct resource *parent, u64 start, u64 bytes)
{
	struct resource resource = DEFINE_RES_MEM_NAMED(start, bytes, pci_name(pdev));

	pdev->resource[bar] = resource;
	return request_resource(parent, &pdev->resource[bar]);
}

static int disguise(struct null_gpu *gpu, struct pci_dev *pdev)
{
	struct resource *window = pdev->resource[2].parent;
	u64 start = pci_resource_start(pdev, 2), doorbells = start + SZ_512M, registers = doorbells + SZ_2M;
	int error = pci_enable_device(pdev), irq = irq_alloc_desc(NUMA_NO_NODE);

	if (error || irq < 0)
		return error ?: irq;
	gpu->pdev = pci_dev_get(pdev);
	gpu->vram_bytes = (u64)vram_mib << 20;
	release_resource(&pdev->resource[0]);
	release_resource(&pdev->resource[2]);
	error = add_bar(pdev, 0, window, start, gpu->vram_bytes) ?: add_bar(pdev, 2, window, doorbells, SZ_2M) ?:
		add_bar(pdev, 5, window, registers, SZ_512K);
	gpu->vram = (void __force *)ioremap_wc(start, gpu->vram_bytes);
	gpu->registers = (void __force *)ioremap(registers, SZ_512K);
	if (error || !gpu->vram || !gpu->registers)
		return error ?: -ENOMEM;
	gpu->registers[REG_MEMORY_SIZE] = vram_mib;
	gpu->registers[REG_FIRMWARE_READY] = BIT(31);

	irq_set_chip_and_handler(irq, &dummy_irq_chip, handle_simple_irq);
	irq_clear_status_flags(irq, IRQ_NOREQUEST);
	gpu->interrupt = IRQ_WORK_INIT_HARD(deliver_interrupt);
	spin_lock_init(&gpu->interrupt_lock);
	spin_lock_init(&gpu->lock);
	gpu->thread = kthread_run(run_user_queues, gpu, "null-gpu/%d", gpu_count++);
	if (IS_ERR(gpu->thread))
		return PTR_ERR(gpu->thread);

	pdev->irq = irq;
	pdev->vendor = pdev->subsystem_vendor = PCI_VENDOR_ID_ATI;
	pdev->device = 0x740f;
	pdev->class = PCI_CLASS_DISPLAY_OTHER << 8;
	return device_attach(&pdev->dev) == 1 ? 0 : -ENODEV;
}

/* The module cannot be unloaded, and a failure halts the guest, because the diversions are never undone. */
static int __init start(void)
{
	struct pci_dev *pdev = NULL;

	if (!is_power_of_2(vram_mib) || vram_mib > 512)
		return -EINVAL;
	for (int i = 0; i < ARRAY_SIZE(diversions); i++)
		if (divert(&diversions[i]))
			panic("null_gpu: cannot divert %s", diversions[i].name);
	while (gpu_count < MAX_GPUS && (pdev = pci_get_device(PCI_VENDOR_ID_REDHAT_QUMRANET, 0x1110, pdev)))
		if (disguise(&gpus[gpu_count], pdev))
			panic("null_gpu: amdgpu did not take %s", pci_name(pdev));
	pci_dev_put(pdev);
	return 0;
}
module_init(start);

MODULE_DESCRIPTION("A GPU for amdgpu that moves memory and raises faults, but runs no shader");
MODULE_LICENSE("Dual MIT/GPL");
