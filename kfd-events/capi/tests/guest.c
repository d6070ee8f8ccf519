// The library as a guest in a process that loads it with dlopen, forks and cancels threads.
//
//     guest LIBRARY [SCENARIO]

#define _GNU_SOURCE

#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <kfd_events.h>

#include "expect.h"

static void *library;
static kfd_events_options options;

#define API(name) (__extension__(__typeof__(kfd_events_##name) *) dlsym(library, "kfd_events_" #name))

static int count_entries(const char *path) {
    DIR *folder = opendir(path);
    int count = 0;
    EXPECT(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static kfd_events_collector *start(void) {
    kfd_events_collector *collector;
    EXPECT_OK(API(collector_start)(&options, &collector));
    return collector;
}

static void expect_alive(kfd_events_collector *collector) {
    const kfd_events_item *item;
    uint64_t id;
    EXPECT_OK(API(collector_flush)(collector, &id));
    EXPECT_OK(API(collector_next)(collector, 30000, &item));
    EXPECT(item->kind == KFD_EVENTS_KIND_FLUSHED && item->detail->flushed.id == id);
    API(item_free)(item);
}

static void leaves_signals_alone(const struct sigaction *before) {
    for (int number = 1; number < SIGSYS; number++) {
        struct sigaction now;
        EXPECT(sigaction(number, NULL, &now) == 0 && now.sa_handler == before[number].sa_handler);
    }
    // This would kill the process if one of the library's threads took it.
    sigset_t set;
    int taken;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    EXPECT(pthread_sigmask(SIG_BLOCK, &set, NULL) == 0 && kill(getpid(), SIGUSR1) == 0);
    usleep(50000);
    EXPECT(sigwait(&set, &taken) == 0 && taken == SIGUSR1);
}

static void survives_fork(kfd_events_collector *collector) {
    const pid_t child = fork();
    EXPECT(child >= 0);
    if (child == 0) {
        const kfd_events_coverage *coverage;
        const kfd_events_item *item;
        uint64_t id;
        alarm(60);
        EXPECT(API(collector_next)(collector, -1, &item) == KFD_EVENTS_ERROR_FORKED);
        EXPECT(API(collector_flush)(collector, &id) == KFD_EVENTS_ERROR_FORKED);
        EXPECT(API(collector_set_events)(collector, 0) == KFD_EVENTS_ERROR_FORKED);
        EXPECT(API(collector_coverage)(collector, &coverage) == KFD_EVENTS_ERROR_FORKED);
        EXPECT(API(collector_stop)(collector) == KFD_EVENTS_ERROR_FORKED);
        EXPECT(strstr(API(last_error)(), "fork"));
        API(collector_free)(collector);

        kfd_events_collector *own = start();
        expect_alive(own);
        API(collector_free)(own);
        _exit(EXIT_SUCCESS);
    }
    int status;
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
    expect_alive(collector);
}

static void *start_while_cancelled(void *collector) {
    pthread_cancel(pthread_self());
    *(kfd_events_collector **)collector = start();
    pthread_testcancel();
    return NULL;
}

static void defers_cancellation(void) {
    kfd_events_collector *collector = NULL;
    pthread_t thread;
    void *result;
    EXPECT(pthread_create(&thread, NULL, start_while_cancelled, &collector) == 0);
    EXPECT(pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED);
    expect_alive(collector);
    API(collector_free)(collector);
}

int main(int argc, char **argv) {
    EXPECT(argc == 2 || argc == 3);
    struct sigaction handlers[SIGSYS];
    for (int number = 1; number < SIGSYS; number++)
        EXPECT(sigaction(number, NULL, &handlers[number]) == 0);
    const int descriptors = count_entries("/proc/self/fd");
    const int threads = count_entries("/proc/self/task");

    library = dlopen(argv[1], RTLD_NOW);
    EXPECT(library);
    EXPECT(count_entries("/proc/self/task") == threads);

    // A failure leaves nothing behind that would keep the library loaded by accident.
    EXPECT(API(options_init)(NULL, 0) == KFD_EVENTS_ERROR_INVALID_ARGUMENT);
    EXPECT(dlclose(library) == 0);
    library = dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD);
    EXPECT(library);

    EXPECT_OK(API(options_init)(&options, sizeof options));
    options.scenario = argc == 3 ? argv[2] : NULL;
    options.events = KFD_EVENTS_MASK_GPU_PRE_RESET;
    kfd_events_collector *collector = start();
    EXPECT(dlclose(library) == 0);
    usleep(100000);
    library = dlopen(argv[1], RTLD_NOW);
    EXPECT(library);
    expect_alive(collector);

    leaves_signals_alone(handlers);
    survives_fork(collector);
    defers_cancellation();
    API(collector_free)(collector);
    EXPECT(count_entries("/proc/self/fd") == descriptors);

    // A collector that is still running must not hold up the exit.
    start();
    return EXIT_SUCCESS;
}
