/* Preloaded on the real module, which has no GPU: gives a silent descriptor for any GPU id. */
#include <stdarg.h>
#include <stdint.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

struct smi_request {
	uint32_t gpu_id, fd;
};
#define SMI_EVENTS _IOWR('K', 0x1f, struct smi_request)
#define ALL_PROCESS (1ULL << 63)

int ioctl(int fd, unsigned long request, ...)
{
	va_list rest;

	va_start(rest, request);
	struct smi_request *argument = va_arg(rest, void *);
	va_end(rest);

	if (request != SMI_EVENTS)
		return syscall(SYS_ioctl, fd, request, argument);
	argument->fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	return 0;
}

/* A mask would make the eventfd readable. Every mask has its top bit set, which no text has. */
ssize_t write(int fd, const void *bytes, size_t size)
{
	if (size == sizeof(uint64_t) && (*(const uint64_t *)bytes & ALL_PROCESS))
		return size;
	return syscall(SYS_write, fd, bytes, size);
}
