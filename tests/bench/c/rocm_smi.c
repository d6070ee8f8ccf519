/*
 * rocm_smi EVENTS
 *
 * Prints the CPU nanoseconds that librocm-smi64 takes to deliver one event, over
 * at least EVENTS of them. A pipe stands in for the event descriptor. Run it
 * through rocm-smi-baseline, which makes up the rest of the GPU.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include <rocm_smi/rocm_smi.h>

#define FIFO_SIZE 1024
#define KINDS 4
#define MOST_LINES (FIFO_SIZE / (sizeof "3 1\n" - 1))

/* The line with id N is "N ", then bodies[N - 1], then a newline. */
static const char *const bodies[KINDS] = { "1092:python3", "1000000002:1a", "1", "1" };

struct batch {
	char bytes[FIFO_SIZE + 1];
	size_t length;
	uint32_t lines;
};

static int event_fd = -1;

/* An event descriptor is read and written through one number; reopening a pipe gives that. */
static int open_two_way_pipe(void)
{
	char path[32];
	int ends[2];

	if (pipe(ends))
		err(1, "pipe");
	snprintf(path, sizeof path, "/proc/self/fd/%d", ends[0]);
	int fd = open(path, O_RDWR | O_NONBLOCK);

	if (fd < 0)
		err(1, "%s", path);
	close(ends[0]);
	close(ends[1]);
	return fd;
}

/* Takes the place of libc's for the library, and answers as the driver would. */
int ioctl(int fd, unsigned long request, ...)
{
	va_list rest;

	(void)fd;
	va_start(rest, request);
	void *argument = va_arg(rest, void *);

	va_end(rest);
	if (request == AMDKFD_IOC_GET_VERSION) {
		struct kfd_ioctl_get_version_args *version = argument;

		version->major_version = 1;
		version->minor_version = 11;
	} else if (request == AMDKFD_IOC_SMI_EVENTS) {
		event_fd = open_two_way_pipe();
		((struct kfd_ioctl_smi_events_args *)argument)->anon_fd = event_fd;
	} else {
		errno = ENOTTY;
		return -1;
	}
	return 0;
}

static void check(rsmi_status_t status, const char *call)
{
	if (status != RSMI_STATUS_SUCCESS)
		errx(1, "%s failed with status %u", call, (unsigned)status);
}

static void subscribe(void)
{
	const uint64_t mask = (1 << KINDS) - 1;
	uint64_t written;

	check(rsmi_init(0), "rsmi_init");
	check(rsmi_event_notification_init(0), "rsmi_event_notification_init");
	check(rsmi_event_notification_mask_set(0, mask), "rsmi_event_notification_mask_set");
	/* The driver would have consumed the mask. */
	if (read(event_fd, &written, sizeof written) != sizeof written || written != mask)
		errx(1, "the library did not write its mask to the pipe");
}

static void fill(struct batch *batch)
{
	for (;; batch->lines++) {
		unsigned kind = batch->lines % KINDS;
		size_t room = sizeof batch->bytes - batch->length;
		size_t length = snprintf(batch->bytes + batch->length, room, "%x %s\n", kind + 1,
					 bodies[kind]);

		if (length >= room)
			return;
		batch->length += length;
	}
}

static uint64_t cpu_ns(void)
{
	struct timespec now;

	if (clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now))
		err(1, "clock_gettime");
	return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

/* Sends the batch through the library, and returns the time that draining it took. */
static uint64_t deliver(const struct batch *batch)
{
	rsmi_evt_notification_data_t events[MOST_LINES] = { 0 };
	uint32_t received = 0;

	if (write(event_fd, batch->bytes, batch->length) != (ssize_t)batch->length)
		err(1, "write");

	uint64_t start = cpu_ns();

	while (received < batch->lines) {
		/* Asking for no more than is there is the library's best case. */
		uint32_t count = batch->lines - received;

		check(rsmi_event_notification_get(0, &count, events + received),
		      "rsmi_event_notification_get");
		if (!count)
			errx(1, "only %u of %u events came back", received, batch->lines);
		received += count;
	}
	uint64_t spent = cpu_ns() - start;

	for (uint32_t i = 0; i < batch->lines; i++)
		if (events[i].event != i % KINDS + 1 || strcmp(events[i].message, bodies[i % KINDS]))
			errx(1, "event %u came back as %u \"%s\"", i, (unsigned)events[i].event,
			     events[i].message);
	return spent;
}

int main(int argc, char **argv)
{
	struct batch batch = { 0 };
	uint64_t events = argc == 2 ? strtoull(argv[1], NULL, 10) : 0;
	uint64_t delivered = 0, spent = 0;

	if (!events)
		errx(2, "usage: rocm_smi EVENTS");
	subscribe();
	fill(&batch);
	do {
		spent += deliver(&batch);
		delivered += batch.lines;
	} while (delivered < events);
	check(rsmi_event_notification_stop(0), "rsmi_event_notification_stop");
	check(rsmi_shut_down(), "rsmi_shut_down");
	printf("%.1f\n", (double)spent / delivered);
	return 0;
}
