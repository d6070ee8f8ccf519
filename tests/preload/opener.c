/* Opens the device as a GPU job would, and then raises each argument as an event of its own. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#ifdef WITH_ROCR
int hsa_init(void);
#endif

#ifdef WITH_ASAN_DEFAULTS
/* This hides the preloaded library's function of the same name. */
const char *__asan_default_options(void)
{
	return "detect_leaks=0";
}
#endif

int main(int count, char **words)
{
#ifdef WITH_ROCR
	int status = hsa_init();

	if (status) {
		fprintf(stderr, "hsa_init: status %#x\n", (unsigned)status);
		return 1;
	}
#else
	if (open("/dev/kfd", O_RDWR | O_CLOEXEC) < 0) {
		perror("/dev/kfd");
		return 1;
	}
#endif
	for (int at = 1; at < count; at++) {
		int control = open("/dev/kfd-inject", O_WRONLY);

		if (control < 0 || dprintf(control, "%s\n", words[at]) < 0) {
			perror("/dev/kfd-inject");
			return 1;
		}
		close(control);
	}
	return 0;
}
