/*
 * The usual ways to read and decode events in C, for the benchmark to load and
 * compare against.
 *
 * The readers wait without a timeout. They return a short count only when a
 * descriptor fails or ends.
 */
#include <errno.h>
#include <poll.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The kernel's limits: a line with its NUL, and the largest buffer of any driver. */
#define LINE_SIZE 96
#define FIFO_SIZE 8192

struct event {
	long long ns;
	unsigned long long throttle_bits, interrupts;
	unsigned long address, size;
	unsigned id, tid, sequence, gpu, from, to, prefetch, preferred;
	int pid, trigger, error;
	char letter, text[64];
};

/* `>=` marks a kind whose last field only some drivers send. */
static bool decode(const char *line, struct event *e)
{
	int id_length;

	if (sscanf(line, "%x%n", &e->id, &id_length) != 1)
		return false;
	const char *body = line + id_length;

	switch (e->id) {
	case 1:
		return sscanf(body, "%x:%15[^\n]", &e->tid, e->text) == 2;
	case 2:
		return sscanf(body, "%llx:%llx", &e->throttle_bits, &e->interrupts) == 2;
	case 3:
	case 4:
		return sscanf(body, "%x %63[^\n]", &e->sequence, e->text) >= 1;
	case 5:
		return sscanf(body, "%lld -%d @%lx(%lx) %x->%x %x:%x %d", &e->ns, &e->pid,
			      &e->address, &e->size, &e->from, &e->to, &e->prefetch,
			      &e->preferred, &e->trigger) == 9;
	case 6:
		return sscanf(body, "%lld -%d @%lx(%lx) %x->%x %d %d", &e->ns, &e->pid,
			      &e->address, &e->size, &e->from, &e->to, &e->trigger,
			      &e->error) >= 7;
	case 7:
	case 8:
		return sscanf(body, "%lld -%d @%lx(%x) %c", &e->ns, &e->pid, &e->address,
			      &e->gpu, &e->letter) == 5;
	case 9:
		return sscanf(body, "%lld -%d %x %d", &e->ns, &e->pid, &e->gpu,
			      &e->trigger) == 4;
	case 10:
		return sscanf(body, "%lld -%d %x %c", &e->ns, &e->pid, &e->gpu,
			      &e->letter) >= 3;
	case 11:
		return sscanf(body, "%lld -%d @%lx(%lx) %x %d", &e->ns, &e->pid, &e->address,
			      &e->size, &e->gpu, &e->trigger) == 6;
	default:
		return false;
	}
}

static bool wait_for_input(struct pollfd *polls, size_t count)
{
	while (poll(polls, count, -1) < 0)
		if (errno != EINTR)
			return false;
	return true;
}

static bool is_passing(int error)
{
	return error == EAGAIN || error == EINTR;
}

/* Returns how many of the lines could be decoded. */
uint64_t scan_lines(const char *const *lines, size_t count)
{
	struct event event;
	uint64_t decoded = 0;

	for (size_t i = 0; i < count; i++)
		decoded += decode(lines[i], &event);
	return decoded;
}

/* Decodes until the stream is empty or *decoded is `events`. False if it has ended. */
static bool drain(FILE *stream, uint64_t *decoded, uint64_t events)
{
	char line[LINE_SIZE];
	struct event event;

	while (*decoded < events) {
		if (!fgets(line, sizeof line, stream)) {
			bool is_open = !feof(stream) && is_passing(errno);

			clearerr(stream);
			return is_open;
		}
		*decoded += decode(line, &event);
	}
	return true;
}

static FILE *open_copy(int fd)
{
	int copy = dup(fd);

	if (copy < 0)
		return NULL;
	FILE *stream = fdopen(copy, "r");

	if (!stream)
		close(copy);
	return stream;
}

/* Decodes `events` lines from non-blocking descriptors, through stdio. */
uint64_t read_like_amd(const int *fds, size_t fd_count, uint64_t events)
{
	struct pollfd *polls = calloc(fd_count, sizeof *polls);
	FILE **streams = calloc(fd_count, sizeof *streams);
	uint64_t decoded = 0;
	size_t opened = 0;

	while (polls && streams && opened < fd_count &&
	       (streams[opened] = open_copy(fds[opened]))) {
		polls[opened] = (struct pollfd){ .fd = fileno(streams[opened]), .events = POLLIN };
		opened++;
	}

	size_t live = opened == fd_count ? opened : 0;

	while (live && decoded < events && wait_for_input(polls, opened)) {
		for (size_t i = 0; i < opened; i++) {
			if (polls[i].revents && !drain(streams[i], &decoded, events)) {
				polls[i].fd = -1;
				live--;
			}
		}
	}

	while (opened)
		fclose(streams[--opened]);
	free(streams);
	free(polls);
	return decoded;
}

/* Counts lines and decodes nothing: the least that any reader must do. */
uint64_t poll_and_read(int fd, uint64_t events)
{
	struct pollfd input = { .fd = fd, .events = POLLIN };
	char buffer[FIFO_SIZE];
	uint64_t lines = 0;

	while (lines < events && wait_for_input(&input, 1)) {
		ssize_t length = read(fd, buffer, sizeof buffer);

		if (length < 0 && is_passing(errno))
			continue;
		if (length <= 0)
			break;
		const char *end = buffer + length;

		for (const char *at = buffer; (at = memchr(at, '\n', end - at)); at++)
			lines++;
	}
	return lines;
}
