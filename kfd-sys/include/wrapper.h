/* What bindgen reads: the headers of this machine's linux-libc-dev. */
#include <linux/kfd_ioctl.h>
#include <linux/kfd_sysfs.h>
