/* kfd_ioctl.h includes this file, which Debian 12 omits, only for the integer types. */
#include <linux/types.h>
