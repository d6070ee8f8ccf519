// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Holds a process's memory lock for writing, as the driver's SVM restore worker does through a long stall.
 * Writing "PID MILLISECONDS" to the parameter `hold_mmap_lock` returns when that time is over.
 */
#include <linux/delay.h>
#include <linux/mm.h>
#include <linux/moduleparam.h>
#include <linux/sched/mm.h>
#include <linux/sched/task.h>

static int hold(const char *text, const struct kernel_param *parameter)
{
	struct task_struct *task;
	struct mm_struct *mm;
	int pid, milliseconds;

	if (sscanf(text, "%d %d", &pid, &milliseconds) != 2)
		return -EINVAL;
	rcu_read_lock();
	task = pid_task(find_vpid(pid), PIDTYPE_PID);
	mm = task ? get_task_mm(task) : NULL;
	rcu_read_unlock();
	if (!mm)
		return -ESRCH;
	mmap_write_lock(mm);
	msleep(milliseconds);
	mmap_write_unlock(mm);
	mmput(mm);
	return 0;
}

static const struct kernel_param_ops operations = { .set = hold };
module_param_cb(hold_mmap_lock, &operations, NULL, 0200);
