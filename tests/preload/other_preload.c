/* A user's own preloaded library. It prints a line whenever the device is opened through it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int open(const char *path, int flags, unsigned mode)
{
	int (*next)(const char *, int, ...) = dlsym(RTLD_NEXT, "open");

	if (!strcmp(path, "/dev/kfd") && write(1, "wrapped\n", 8) != 8)
		abort();
	return next(path, flags, mode);
}

int openat(int folder, const char *path, int flags, ...);

/* When this library is listed last, its constructor runs before the watcher's library's does. */
__attribute__((constructor)) static void open_early(void)
{
	if (getenv("OPEN_EARLY") && openat(-1, "/dev/kfd", 0) < 0)
		abort();
}
