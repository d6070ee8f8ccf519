/*
 * Reads every kind of event through AMD's library, and prints nothing but their number, on SIGTERM.
 * It is the baseline of the benchmarks. With an argument, it takes real-time priority as the tool does.
 */
#include <amd_smi/amdsmi.h>
#include <err.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>

#define MOST 1024
#define KINDS 13
#define CHECK(call) \
	do { \
		amdsmi_status_t status = (call); \
		if (status) \
			errx(1, "%s: status %d", #call, status); \
	} while (0)

static volatile sig_atomic_t is_stopping;

static void stop(int number)
{
	is_stopping = number;
}

int main(int words, char **word)
{
	static amdsmi_evt_notification_data_t events[MOST];
	amdsmi_socket_handle sockets[8];
	uint32_t count = 8;
	unsigned long total = 0;

	signal(SIGTERM, stop);
	if (words > 1 && sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 1 }))
		err(1, "%s", word[1]);
	CHECK(amdsmi_init(AMDSMI_INIT_AMD_GPUS));
	CHECK(amdsmi_get_socket_handles(&count, sockets));
	for (uint32_t i = 0; i < count; i++) {
		amdsmi_processor_handle gpu;
		uint32_t one = 1;

		CHECK(amdsmi_get_processor_handles(sockets[i], &one, &gpu));
		CHECK(amdsmi_init_gpu_event_notification(gpu));
		CHECK(amdsmi_set_gpu_event_notification_mask(gpu, (1 << KINDS) - 1));
	}
	fprintf(stderr, "watching %u GPUs\n", count);
	while (!is_stopping) {
		count = MOST;
		amdsmi_get_gpu_event_notification(1000, &count, events);
		total += count;
	}
	printf("%lu\n", total);
}
