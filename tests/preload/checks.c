/* A job that checks that `open` still behaves. Its argument names the situation to try. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#define EXPECT(condition) ((condition) ? (void)0 : fail(__LINE__, #condition))

#ifdef __GLIBC__
#define WAYS 8
int __open_2(const char *, int), __open64_2(const char *, int);
int __openat_2(int, const char *, int), __openat64_2(int, const char *, int);
#else
#define WAYS 4
#endif
#define WAYS_WITH_A_MODE 4
/* The oldest headers lack O_TMPFILE. */
#define UNNAMED (020000000 | O_DIRECTORY)

extern char *dlerror(void) __attribute__((weak));

static void fail(int line, const char *condition)
{
	fprintf(stderr, "line %d: %s (errno %d)\n", line, condition, errno);
	exit(1);
}

static int open_by(int way, const char *path, int flags, mode_t mode)
{
	switch (way) {
	case 0: return open(path, flags, mode);
	case 1: return open64(path, flags, mode);
	case 2: return openat(AT_FDCWD, path, flags, mode);
#ifdef __GLIBC__
	case 4: return __open_2(path, flags);
	case 5: return __open64_2(path, flags);
	case 6: return __openat_2(AT_FDCWD, path, flags);
	case 7: return __openat64_2(AT_FDCWD, path, flags);
#endif
	default: return openat64(AT_FDCWD, path, flags, mode);
	}
}

/* Everything that the handshake borrows from the thread. */
struct state {
	char is_open[128];
	unsigned capabilities[6];
	sigset_t blocked;
};

static void look(struct state *state)
{
	unsigned header[2] = { 0x20080522, 0 };

	memset(state, 0, sizeof(*state));
	for (size_t fd = 0; fd < sizeof(state->is_open); fd++)
		state->is_open[fd] = fcntl(fd, F_GETFD) >= 0;
	EXPECT(!syscall(SYS_capget, header, state->capabilities));
	EXPECT(!sigprocmask(SIG_BLOCK, NULL, &state->blocked));
}

/* The open gives the lowest free descriptor, and changes nothing else. */
static void open_cleanly(int way, const char *path, int flags)
{
	struct state before, after;
	int lowest = dup(0);

	close(lowest);
	look(&before);
	errno = EDOM;
	EXPECT(open_by(way, path, flags, 0) == lowest);
	EXPECT(errno == EDOM);
	EXPECT(!close(lowest));
	look(&after);
	EXPECT(!memcmp(&before, &after, sizeof(before)));
}

static void expect_mode(int fd, mode_t mode)
{
	struct stat status;

	EXPECT(!fstat(fd, &status) && (status.st_mode & 0777) == mode);
	close(fd);
}

static void other_files(void)
{
	EXPECT(!dlerror || !dlerror());
	umask(0);
	for (int way = 0; way < WAYS_WITH_A_MODE; way++) {
		unlink("kfd");
		expect_mode(open_by(way, "kfd", O_CREAT | O_WRONLY, 0641), 0641);
		expect_mode(open_by(way, "/dev/shm", UNNAMED | O_WRONLY, 0614), 0614);
	}
	for (int way = 0; way < WAYS; way++) {
		open_cleanly(way, "kfd", O_RDWR);
		open_cleanly(way, "/dev/null", O_RDWR);
		open_cleanly(way, "/dev/kfd", O_PATH);
		EXPECT(open_by(way, "missing/kfd", O_RDWR, 0) == -1 && errno == ENOENT);
#ifndef __SANITIZE_THREAD__ /* Its own wrapper reads the path first. */
		EXPECT(open_by(way, NULL, O_RDWR, 0) == -1 && errno == EFAULT);
		EXPECT(open_by(way, (const char *)8, O_RDWR, 0) == -1 && errno == EFAULT);
#endif
	}
}

/* Prints how many times it opened the device. */
static void every_spelling(void)
{
	for (int way = 0; way < WAYS; way++)
		open_cleanly(way, "/dev/kfd", O_RDWR);
	open_cleanly(0, "/dev/../dev//kfd", O_RDWR);
	EXPECT(openat(open("/dev", O_RDONLY), "kfd", O_RDWR) >= 0);
	printf("%d\n", WAYS + 2);
}

static void note_cleanup(void *flag)
{
	*(int *)flag = 1;
}

static void *open_for_ever(void *flag)
{
	pthread_cleanup_push(note_cleanup, flag);
	open("fifo", O_RDONLY);
	pthread_cleanup_pop(0);
	return NULL;
}

static void cancel(void)
{
	pthread_t thread;
	void *result;
	int cleaned_up = 0;

	alarm(60);
	EXPECT(!mkfifo("fifo", 0600));
	EXPECT(!pthread_create(&thread, NULL, open_for_ever, &cleaned_up));
	usleep(100000);
	EXPECT(!pthread_cancel(thread) && !pthread_join(thread, &result));
	EXPECT(result == PTHREAD_CANCELED && cleaned_up);
}

static int pair[2] = { -1, -1 };

static void close_pair(int number)
{
	(void)number;
	if (pair[1] >= 0)
		close(pair[1]);
	pair[1] = -1;
}

static void start_signals(long microseconds)
{
	struct sigaction action = { .sa_handler = close_pair };
	struct itimerval timer = { { 0, microseconds }, { 0, microseconds } };

	EXPECT(!sigaction(SIGALRM, &action, NULL) && !setitimer(ITIMER_REAL, &timer, NULL));
}

static void limit_descriptors(int spare)
{
	int lowest = dup(0);
	struct rlimit limit = { lowest + spare, lowest + spare };

	close(lowest);
	EXPECT(!setrlimit(RLIMIT_NOFILE, &limit));
}

/* Leaves so many descriptors in flight that the kernel refuses more, until the first signal. */
static void congest(void)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(40 * sizeof(int))];
	} control = { .bytes = { 0 } };
	struct iovec part = { "", 1 };
	struct msghdr message = { .msg_iov = &part, .msg_iovlen = 1, .msg_control = &control,
				  .msg_controllen = sizeof(control) };

	control.header.cmsg_len = CMSG_LEN(40 * sizeof(int));
	control.header.cmsg_level = SOL_SOCKET;
	control.header.cmsg_type = SCM_RIGHTS;
	EXPECT(!socketpair(AF_UNIX, SOCK_STREAM, 0, pair) && sendmsg(pair[0], &message, 0) == 1);
	limit_descriptors(20);
	EXPECT(sendmsg(pair[0], &message, 0) == -1 && errno == ETOOMANYREFS);
	start_signals(300000);
	EXPECT(open("/dev/kfd", O_RDWR) >= 0);
}

/* Wipes the variables in place, as a program that sets its title does. */
static void forget_environment(void)
{
	for (char **entry = environ; *entry; entry++)
		memset(*entry, 0, strlen(*entry));
	clearenv();
}

int main(int count, char **words)
{
	const char *situation = count > 1 ? words[1] : "";

	if (!strcmp(situation, "other-files")) {
		other_files();
	} else if (!strcmp(situation, "every-spelling")) {
		every_spelling();
	} else if (!strcmp(situation, "cancel")) {
		cancel();
	} else if (!strcmp(situation, "congested")) {
		congest();
	} else {
		if (!strcmp(situation, "signals"))
			start_signals(20000);
		else if (!strcmp(situation, "clearenv"))
			forget_environment();
		else if (!strncmp(situation, "spare=", 6))
			limit_descriptors(atoi(situation + 6));
		else
			EXPECT(!strcmp(situation, "once"));
		open_cleanly(0, "/dev/kfd", O_RDWR);
	}
	return 0;
}
