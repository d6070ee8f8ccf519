/* Preloaded on the real module, which has no GPU: gives a silent descriptor for any GPU id. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

struct smi_request {
	uint32_t gpu_id, fd;
};
#define GET_VERSION _IOR('K', 0x01, uint64_t)
#define SMI_EVENTS _IOWR('K', 0x1f, struct smi_request)
#define ALL_PROCESS (1ULL << 63)

/* Starts a process that opens the device and stays, and returns once the driver lists it. */
static void start_stranger(void)
{
	int opened[2];
	char byte;

	if (pipe(opened))
		abort();
	/*
	 * On Linux 6.1 the caller is a bare copy of one of the watcher's threads. Plain `fork` takes
	 * the allocator's locks, and would wait for ever if another thread held one during the copy.
	 */
	if (_Fork() == 0) {
		dup2(opened[1], 0);
		close_range(1, ~0U, 0);
		if (open("/dev/kfd", O_RDWR) >= 0 && write(0, "", 1) == 1)
			sleep(120);
		_exit(0);
	}
	close(opened[1]);
	if (read(opened[0], &byte, 1) != 1)
		abort();
	close(opened[0]);
}

/*
 * The version is asked for right after each open. If KFD_TEST_STRANGERS is set, this adds a byte
 * to the file `opens` for each, and a stranger opens the device along with the first so many.
 */
static void note_open(void)
{
	const char *strangers = getenv("KFD_TEST_STRANGERS");

	if (!strangers)
		return;
	int log = open("opens", O_WRONLY | O_CREAT | O_APPEND, 0666);
	if (write(log, ".", 1) != 1)
		abort();
	off_t opens = lseek(log, 0, SEEK_CUR);
	close(log);
	if (opens <= atoi(strangers))
		start_stranger();
}

int ioctl(int fd, unsigned long request, ...)
{
	va_list rest;

	va_start(rest, request);
	struct smi_request *argument = va_arg(rest, void *);
	va_end(rest);

	if (request == GET_VERSION)
		note_open();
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
