/* What bindgen reads: the header that build.rs chose, and this machine's for the rest. */
#include <linux/kfd_ioctl.h>
#include <linux/kfd_sysfs.h>
