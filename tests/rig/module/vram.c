/*
 * /dev/kfd-vram: writing a pid claims that process's imaginary VRAM. As in the
 * real driver, the claimant only schedules the eviction, and a worker raises it.
 */
#include <linux/delay.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/workqueue.h>
#include <uapi/linux/kfd_ioctl.h>

#include "rig.h"

/* The driver lets a process run this long, and restores it after this long. */
#define ACTIVE_MS 10
#define RESTORE_MS 100

struct claim {
	struct delayed_work eviction;
	pid_t victim;
};

static void evict_and_restore(struct work_struct *work)
{
	struct claim *claim = container_of(to_delayed_work(work), struct claim, eviction);

	rig_tell_every_gpu("queue_eviction", claim->victim, KFD_QUEUE_EVICTION_TRIGGER_TTM);
	msleep(RESTORE_MS);
	rig_tell_every_gpu("queue_restore", claim->victim, 0);
	kfree(claim);
}

/* It has the driver's name, and is kept a function of its own, so that it can be probed. */
static __attribute__((noipa)) int kgd2kfd_schedule_evict_and_restore_process(pid_t victim)
{
	struct claim *claim = kzalloc(sizeof(*claim), GFP_KERNEL);

	if (!claim)
		return -ENOMEM;
	claim->victim = victim;
	INIT_DELAYED_WORK(&claim->eviction, evict_and_restore);
	schedule_delayed_work(&claim->eviction, msecs_to_jiffies(ACTIVE_MS));
	return 0;
}

static ssize_t vram_write(struct file *file, const char __user *user, size_t size, loff_t *pos)
{
	int victim, err = kstrtoint_from_user(user, size, 10, &victim);

	if (!err)
		err = kgd2kfd_schedule_evict_and_restore_process(victim);
	return err ?: size;
}

static const struct file_operations vram_fops = { .owner = THIS_MODULE, .write = vram_write };

struct miscdevice vram_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "kfd-vram",
	.fops = &vram_fops,
	.mode = 0666,
};
