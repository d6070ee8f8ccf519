/*
 * The part that both jobs share. A job runs its arguments as steps, each on the buffer that was made last.
 *
 *   plain=MIB managed=MIB host=MIB device=MIB   make a buffer, and `free` releases it
 *   file=MIB shared=MIB                         make one by mapping a new file in this folder, privately or not
 *   malloc=MIB release                          make one with the C library's allocator, and give it back
 *   part=MIB                                    from here on, use only that much of the buffer
 *   other                                       go on with the job's other buffer, and come back at the next `other`
 *   register unregister                         pin a plain buffer for the GPU, or undo that
 *   cpu gpu                                     add one to a byte of each page, and `cpu` first checks the count
 *   write                                       like `cpu`, but check nothing
 *   scatter                                     like the first `cpu`, but leave every other physical page free
 *   togpu tocpu                                 prefetch
 *   busy=MS                                     keep the GPU busy, and print how much longer that took
 *   stray                                       let the GPU write to an address at which nothing is mapped
 *   on=GPU                                      use another GPU from here on
 *   madvise mprotect munmap                     discard the buffer's pages, protect them briefly, or unmap them
 *   shrink=MIB poke                             unmap the buffer's end, or write to its next page as a debugger does
 *   mlock readonly dontfork small huge merge    apply that to the buffer; the last three set its kind of pages
 *   msync collapse                              write the buffer to its file, or join its pages into huge ones
 *   threads=N                                   start threads that allocate and compute, and never let the first one rest
 *   membind nothp                               bind the process to the first node, or deny it huge pages
 *   fork spawn sh=COMMAND                       start a child and wait for it
 *   sleep=MS spin=MS exec=COMMAND kill          wait, keep a CPU busy, become a command, or die by SIGKILL
 *   pause                                       make the file `paused`, and wait until there is a file `helped`
 *   stop_and_exec                               stop, and once continued become `true` without touching new memory
 *   keep_device                                 start a child that holds the job's descriptors until the job ends
 *   repeat=N ... end, for=SECONDS ... end       run the steps between the two N times, or for that long
 *   clock                                       print the time
 *   truth                                       print the pid and the driver's counters for this process
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <err.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/mempolicy.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* The null GPU carries out a dispatch whose arguments have this form. */
struct touch {
	uint64_t magic, address, bytes, writes, busy_us;
};
#define TOUCH_MAGIC 0x5550474c4c554eull

static char *buffer;
static size_t bytes;
static char touches;

static void start(void);
static void launch(struct touch touch);
static bool own_step(const char *name, long number);

#define IS(text) (!strcmp(name, text))

static double now_ms(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

/* Maps anonymous memory at a multiple of 2 MiB. */
static char *map_memory(size_t size)
{
	size_t unit = 2 << 20;
	char *all = (char *)mmap(NULL, size + unit, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	size_t skipped = -(uintptr_t)all % unit;

	if (all == MAP_FAILED)
		err(1, "mmap");
	munmap(all, skipped);
	munmap(all + skipped + size, unit - skipped);
	return all + skipped;
}

static void must(long result, const char *name)
{
	if (result < 0)
		err(1, "%s", name);
}

/* The driver names a process by its pid on the host, which a pid namespace hides from `getpid`. */
static int host_pid(void)
{
	char link[16] = "";

	must(readlink("/proc/self", link, sizeof(link) - 1), "/proc/self");
	return atoi(link);
}

static void print_truth(void)
{
	char pattern[99];
	glob_t files;
	long value;

	snprintf(pattern, sizeof(pattern), "/sys/class/kfd/kfd/proc/%d/{stats_*/evicted_ms,counters_*/*}", host_pid());
	printf("truth: pid=%d", host_pid());
	if (!glob(pattern, GLOB_BRACE, NULL, &files)) {
		for (size_t i = 0; i < files.gl_pathc; i++) {
			FILE *file = fopen(files.gl_pathv[i], "r");

			if (file && fscanf(file, "%ld", &value) == 1)
				printf(" %s=%ld", strrchr(files.gl_pathv[i], '/') + 1, value);
			if (file)
				fclose(file);
		}
		globfree(&files);
	}
	puts("");
}

static void map_file(int sharing)
{
	char path[] = "bufferXXXXXX";
	int file = mkostemp(path, O_CLOEXEC);

	buffer = map_memory(bytes);
	if (ftruncate(file, bytes) || mmap(buffer, bytes, PROT_READ | PROT_WRITE, MAP_FIXED | sharing, file, 0) != buffer)
		err(1, "%s", path);
	close(file);
}

static void scatter(void)
{
	char *gaps = map_memory(bytes);

	madvise(buffer, bytes, MADV_NOHUGEPAGE);
	madvise(gaps, bytes, MADV_NOHUGEPAGE);
	for (size_t at = 0; at < bytes; at += 4096)
		((volatile char *)buffer)[at] = ((volatile char *)gaps)[at] = 1;
	munmap(gaps, bytes);
	touches = 1;
}

static void poke(void)
{
	static size_t pokes;
	int memory = open("/proc/self/mem", O_WRONLY | O_CLOEXEC);

	must(pwrite(memory, "", 1, (uintptr_t)buffer + 4096 * pokes++ % bytes), "poke");
	close(memory);
}

static void switch_buffers(void)
{
	static char *other_buffer, other_touches;
	static size_t other_bytes;
	char *next_buffer = other_buffer, next_touches = other_touches;
	size_t next_bytes = other_bytes;

	other_buffer = buffer, other_bytes = bytes, other_touches = touches;
	buffer = next_buffer, bytes = next_bytes, touches = next_touches;
}

/* Works as a data loader does. Its signals keep the first thread as busy as one that polls the GPU. */
static void *load_data(void *first_thread)
{
	for (size_t round = 0;; round++) {
		size_t size = 4096 << round % 7;
		volatile char *batch = (volatile char *)malloc(size);

		for (size_t at = 0; batch && at < size; at += 4096)
			batch[at] = 1;
		free((void *)batch);
		pthread_kill((pthread_t)first_thread, SIGURG);
		usleep(10000);
	}
	return NULL;
}

static void ignore(int number)
{
	(void)number;
}

/* Takes the steps that make, use or change the buffer. */
static bool memory_step(const char *name, long number)
{
	if (IS("plain")) {
		buffer = map_memory(bytes);
	} else if (IS("file") || IS("shared")) {
		map_file(IS("file") ? MAP_PRIVATE : MAP_SHARED);
	} else if (IS("malloc")) {
		buffer = (char *)malloc(bytes);
	} else if (IS("release")) {
		free(buffer);
	} else if (IS("part")) {
		bytes = number << 20;
	} else if (IS("cpu") || IS("write")) {
		for (size_t at = 0; at < bytes; at += 4096)
			if (buffer[at]++ != touches && IS("cpu"))
				errx(1, "the byte at %#zx is %d and not %d", at, buffer[at] - 1, touches);
		touches++;
	} else if (IS("scatter")) {
		scatter();
	} else if (IS("gpu")) {
		launch((struct touch){ TOUCH_MAGIC, (uintptr_t)buffer, bytes, 1, 0 });
		touches++;
	} else if (IS("madvise")) {
		must(madvise(buffer, bytes, MADV_DONTNEED), name);
		touches = 0;
	} else if (IS("mprotect") || IS("readonly")) {
		must(mprotect(buffer, bytes, PROT_READ), name);
		if (IS("mprotect"))
			must(mprotect(buffer, bytes, PROT_READ | PROT_WRITE), name);
	} else if (IS("munmap")) {
		must(munmap(buffer, bytes), name);
	} else if (IS("shrink")) {
		bytes -= number << 20;
		must(munmap(buffer + bytes, number << 20), name);
	} else if (IS("poke")) {
		poke();
	} else if (IS("other")) {
		switch_buffers();
	} else if (IS("msync")) {
		must(msync(buffer, bytes, MS_SYNC), name);
	} else if (IS("collapse")) {
		/* This is MADV_COLLAPSE, which may find no huge page. */
		madvise(buffer, bytes, 25);
	} else if (IS("mlock")) {
		must(mlock(buffer, bytes), name);
	} else if (IS("small") || IS("huge")) {
		must(madvise(buffer, bytes, IS("small") ? MADV_NOHUGEPAGE : MADV_HUGEPAGE), name);
	} else if (IS("dontfork") || IS("merge")) {
		must(madvise(buffer, bytes, IS("merge") ? MADV_MERGEABLE : MADV_DONTFORK), name);
	} else {
		return false;
	}
	return true;
}

static void step(const char *name, char *text)
{
	long number = strtol(text, NULL, 0);
	double began = now_ms();

	if (IS("plain") || IS("malloc") || IS("managed") || IS("host") || IS("device") || IS("file") || IS("shared"))
		bytes = number << 20, touches = 0;
	if (IS("busy")) {
		launch((struct touch){ TOUCH_MAGIC, 0, 0, 0, (uint64_t)number * 1000 });
		printf("busy: %ld ms of work took %.0f ms longer\n", number, now_ms() - began - number);
	} else if (IS("stray")) {
		launch((struct touch){ TOUCH_MAGIC, 0x123400000, 4096, 1, 0 });
	} else if (IS("fork")) {
		if (!fork())
			_exit(0);
		must(wait(NULL), name);
	} else if (IS("spawn")) {
		char program[] = "true", *words[] = { program, NULL };

		must(-posix_spawnp(NULL, program, NULL, NULL, words, environ), name);
		must(wait(NULL), name);
	} else if (IS("threads")) {
		pthread_t thread;

		signal(SIGURG, ignore);
		while (number--)
			must(-pthread_create(&thread, NULL, load_data, (void *)pthread_self()), name);
	} else if (IS("membind")) {
		unsigned long first_node = 1;

		must(syscall(SYS_set_mempolicy, MPOL_BIND, &first_node, 8 * sizeof(first_node)), name);
	} else if (IS("nothp")) {
		must(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0), name);
	} else if (IS("sleep")) {
		for (double left = number; left > 0; left = began + number - now_ms())
			usleep(left * 1000);
	} else if (IS("pause")) {
		close(open("paused", O_WRONLY | O_CREAT, 0644));
		while (access("helped", F_OK))
			usleep(20000);
	} else if (IS("spin")) {
		while (now_ms() < began + number)
			continue;
	} else if (IS("sh")) {
		if (system(text))
			errx(1, "%s failed", text);
	} else if (IS("exec")) {
		must(execl("/bin/sh", "sh", "-c", text, NULL), name);
	} else if (IS("stop_and_exec")) {
		raise(SIGSTOP);
		must(execl("/bin/true", "true", NULL), name);
	} else if (IS("keep_device")) {
		if (!fork())
			_exit(prctl(PR_SET_PDEATHSIG, SIGKILL) ?: pause());
	} else if (IS("kill")) {
		raise(SIGKILL);
	} else if (IS("clock")) {
		printf("clock: %.3f ms\n", began);
	} else if (IS("truth")) {
		print_truth();
	} else if (!memory_step(name, number) && !own_step(name, number)) {
		errx(2, "there is no step called %s", name);
	}
}

int main(int count, char **steps)
{
	int loop = 0, rounds = 0;
	double until_ms = 0;

	setlinebuf(stdout);
	start();
	for (int i = 1; i < count; i++) {
		size_t length = strcspn(steps[i], "=");
		char *name = strndup(steps[i], length), *text = steps[i] + length + !!steps[i][length];

		if (IS("repeat"))
			loop = i, rounds = atoi(text);
		else if (IS("for"))
			loop = i, until_ms = now_ms() + 1000 * atoi(text);
		else if (IS("end"))
			i = --rounds > 0 || now_ms() < until_ms ? loop : i;
		else
			step(name, text);
		free(name);
	}
}
