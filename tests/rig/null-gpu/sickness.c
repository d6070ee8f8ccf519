// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Stands in for the symptoms of a sick GPU. What is written to the parameter `log` goes to the kernel's log as the
 * kernel's own line. A read of `stuck` takes 20 seconds, and no signal ends it.
 */
#include <linux/delay.h>
#include <linux/moduleparam.h>
#include <linux/printk.h>
#include <linux/string.h>

static int write_line(const char *text, const struct kernel_param *parameter)
{
	printk(KERN_ERR "%.*s\n", (int)strcspn(text, "\n"), text);
	return 0;
}

static int stick(char *buffer, const struct kernel_param *parameter)
{
	msleep(20000);
	return 0;
}

static const struct kernel_param_ops logging = { .set = write_line }, sticking = { .get = stick };
module_param_cb(log, &logging, NULL, 0200);
module_param_cb(stuck, &sticking, NULL, 0400);
