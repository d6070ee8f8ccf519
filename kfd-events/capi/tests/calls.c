// Each call's contract, on the simulator: bad arguments, struct sizes, and a collector's life.

#define _POSIX_C_SOURCE 200809L

#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include <kfd_events.h>

#include "expect.h"

#define PATIENCE_MS 30000

static kfd_events_options simulated(uint64_t events) {
    kfd_events_options options;
    EXPECT_OK(kfd_events_options_init(&options, sizeof options));
    options.scenario = "ping-pong";
    options.events = events;
    return options;
}

static kfd_events_collector *start(uint64_t events) {
    const kfd_events_options options = simulated(events);
    kfd_events_collector *collector;
    EXPECT_OK(kfd_events_collector_start(&options, &collector));
    return collector;
}

static const kfd_events_item *next(kfd_events_collector *collector, uint32_t kind) {
    const kfd_events_item *item;
    EXPECT_OK(kfd_events_collector_next(collector, PATIENCE_MS, &item));
    EXPECT(item->kind == kind);
    return item;
}

// Starts a collector that is expected not to start.
static kfd_events_status refusal(const kfd_events_options *options) {
    static char stale;
    kfd_events_collector *collector = (kfd_events_collector *)&stale;
    const kfd_events_status status = kfd_events_collector_start(options, &collector);
    EXPECT(collector == NULL);
    return status;
}

static void null_arguments(void) {
    const kfd_events_options options = simulated(KFD_EVENTS_MASK_NONE);
    kfd_events_collector *collector = start(KFD_EVENTS_MASK_NONE);
    const kfd_events_coverage *coverage;
    const kfd_events_item *item;
    const kfd_events_gpu *gpu;
    uint64_t id;

    EXPECT_ERROR(kfd_events_options_init(NULL, sizeof options), INVALID_ARGUMENT, "`options`");
    EXPECT_ERROR(kfd_events_gpu_list_read(&options, NULL), INVALID_ARGUMENT, "`list`");
    EXPECT_ERROR(kfd_events_collector_start(&options, NULL), INVALID_ARGUMENT, "`collector`");
    EXPECT_ERROR(kfd_events_gpu_list_find(NULL, "05:00.0", &gpu), INVALID_ARGUMENT, "`list`");
    EXPECT_ERROR(kfd_events_collector_next(NULL, 0, &item), INVALID_ARGUMENT, "`collector`");
    EXPECT_ERROR(kfd_events_collector_next(collector, 0, NULL), INVALID_ARGUMENT, "`item`");
    EXPECT_ERROR(kfd_events_collector_next(collector, -2, &item), INVALID_ARGUMENT, "`timeout_ms`");
    EXPECT_ERROR(kfd_events_collector_flush(NULL, &id), INVALID_ARGUMENT, "`collector`");
    EXPECT_ERROR(kfd_events_collector_flush(collector, NULL), INVALID_ARGUMENT, "`flush_id`");
    EXPECT_ERROR(kfd_events_collector_coverage(NULL, &coverage), INVALID_ARGUMENT, "`collector`");
    EXPECT_ERROR(kfd_events_collector_coverage(collector, NULL), INVALID_ARGUMENT, "`coverage`");
    EXPECT_ERROR(kfd_events_collector_set_events(NULL, 0), INVALID_ARGUMENT, "`collector`");
    EXPECT_ERROR(kfd_events_collector_set_events(collector, ~0ull), INVALID_ARGUMENT, "bit 63");
    EXPECT_ERROR(kfd_events_collector_stop(NULL), INVALID_ARGUMENT, "`collector`");
    EXPECT(strcmp(kfd_events_item_describe(NULL), "") == 0);

    kfd_events_gpu_list_free(NULL);
    kfd_events_coverage_free(NULL);
    kfd_events_item_free(NULL);
    kfd_events_collector_free(NULL);
    kfd_events_collector_free(collector);
}

static void bad_options(void) {
    const kfd_events_options good = simulated(KFD_EVENTS_MASK_ALL);
    kfd_events_options options;
#define REFUSED(field, value, error, words)                                                        \
    options = good;                                                                                \
    options.field = value;                                                                         \
    EXPECT_ERROR(refusal(&options), error, words)

    REFUSED(size_bytes, 0, INVALID_ARGUMENT, "kfd_events_options_init");
    REFUSED(size_bytes, 8, INVALID_ARGUMENT, "8 bytes");
    REFUSED(size_bytes, 28, INVALID_ARGUMENT, "28 bytes");
    REFUSED(size_bytes, 1 << 20, INVALID_ARGUMENT, "1048576 bytes");
    REFUSED(scope, 2, UNSUPPORTED, "scope");
    REFUSED(flags, 4, UNSUPPORTED, "flag");
    REFUSED(events, ~0ull, INVALID_ARGUMENT, "bit 63");
    REFUSED(gpus, "", INVALID_ARGUMENT, "does not name a GPU");
    REFUSED(gpus, "0,\xff", INVALID_ARGUMENT, "does not name a GPU");
    REFUSED(gpus, "9", UNKNOWN_GPU, "choose from");
    REFUSED(scenario, "picnic", INVALID_ARGUMENT, "eviction-storm");
    REFUSED(sysfs_path, "/", INVALID_ARGUMENT, "`sysfs_path` or `scenario`");
    EXPECT_ERROR(kfd_events_options_init(&options, 8), INVALID_ARGUMENT, "8 bytes");
}

// The structs are on the heap, where valgrind sees any access beyond their ends.
static void other_sizes(void) {
    const kfd_events_gpu_list *list;
    const size_t old_size = offsetof(kfd_events_options, scenario);
    const char *folder = "/dev/null/sysfs";
    char *older = malloc(old_size);
    EXPECT(older);
    EXPECT_OK(kfd_events_options_init((void *)older, old_size));
    memcpy(older + offsetof(kfd_events_options, sysfs_path), &folder, sizeof folder);
    EXPECT_ERROR(kfd_events_gpu_list_read((void *)older, &list), TOPOLOGY, folder);
    free(older);

    struct {
        kfd_events_options known;
        uint64_t added;
    } *newer = malloc(sizeof *newer);
    EXPECT(newer);
    EXPECT_OK(kfd_events_options_init(&newer->known, sizeof *newer));
    EXPECT(newer->known.size_bytes == sizeof *newer && newer->added == 0);
    newer->known.scenario = "tour";
    EXPECT_OK(kfd_events_gpu_list_read(&newer->known, &list));
    EXPECT(list->gpu_count == 2);
    kfd_events_gpu_list_free(list);
    newer->added = 1;
    EXPECT_ERROR(refusal(&newer->known), UNSUPPORTED, "upgrade");
    free(newer);
}

static void look_up(void) {
    const kfd_events_options options = simulated(KFD_EVENTS_MASK_ALL);
    const kfd_events_gpu_list *list;
    const kfd_events_gpu *gpu;
    EXPECT_OK(kfd_events_gpu_list_read(&options, &list));
    EXPECT_OK(kfd_events_gpu_list_find(list, "0000:25:00.0", &gpu));
    EXPECT(gpu == list->gpus[1] && gpu->index == 1 && gpu->node == 2 && gpu->render_minor == 129);
    EXPECT_ERROR(kfd_events_gpu_list_find(list, "0000:26:00.0", &gpu), UNKNOWN_GPU, "26:00.0");
    EXPECT(gpu == NULL);
    EXPECT_ERROR(kfd_events_gpu_list_find(list, "1", &gpu), INVALID_ARGUMENT, "not a PCI address");
    EXPECT_ERROR(kfd_events_gpu_list_find(list, NULL, &gpu), INVALID_ARGUMENT, "`pci_address`");
    EXPECT_ERROR(kfd_events_gpu_list_find(list, "05:00.0", NULL), INVALID_ARGUMENT, "`gpu`");
    kfd_events_gpu_list_free(list);
}

static void life_of_a_collector(void) {
    kfd_events_collector *collector = start(KFD_EVENTS_MASK_NONE);
    const kfd_events_coverage *coverage;
    const kfd_events_item *item;
    uint64_t id;
    EXPECT(kfd_events_collector_next(collector, 0, &item) == KFD_EVENTS_TIMEOUT && !item);
    EXPECT(kfd_events_collector_next(collector, 50, &item) == KFD_EVENTS_TIMEOUT && !item);

    // The scenario has no resets, so the stream holds only what the calls put there.
    EXPECT_OK(kfd_events_collector_set_events(collector, KFD_EVENTS_MASK_GPU_PRE_RESET));
    item = next(collector, KFD_EVENTS_KIND_SUBSCRIBED);
    EXPECT(item->detail->subscribed.events == 4);
    kfd_events_item_free(item);
    EXPECT_OK(kfd_events_collector_flush(collector, &id));
    EXPECT_OK(kfd_events_collector_stop(collector));
    EXPECT_OK(kfd_events_collector_stop(collector));
    const kfd_events_item *marker = next(collector, KFD_EVENTS_KIND_FLUSHED);
    EXPECT(id == 1);
    EXPECT(kfd_events_collector_next(collector, 0, &item) == KFD_EVENTS_END && !item);

    EXPECT_ERROR(kfd_events_collector_flush(collector, &id), STOPPED, "stopped");
    EXPECT_ERROR(kfd_events_collector_set_events(collector, 0), STOPPED, "stopped");
    EXPECT_OK(kfd_events_collector_coverage(collector, &coverage));
    kfd_events_collector_free(collector);
    EXPECT(marker->detail->flushed.id == 1);
    EXPECT(coverage->events == 4 && coverage->gpu_count == 2 && coverage->gap_count == 0);
    kfd_events_item_free(marker);
    kfd_events_coverage_free(coverage);
}

static void selection_and_capacity(void) {
    kfd_events_options options = simulated(KFD_EVENTS_MASK_MIGRATE_END);
    options.gpus = "0000:05:00.0, 9";
    options.capacity_items = 1;
    kfd_events_collector *collector;
    const kfd_events_coverage *coverage;
    EXPECT_OK(kfd_events_collector_start(&options, &collector));
    EXPECT_OK(kfd_events_collector_coverage(collector, &coverage));
    EXPECT(coverage->gpu_count == 1 && coverage->gpus[0]->id == 0x1a2b);
    EXPECT(coverage->gap_count == 1 && coverage->gaps[0]->subject == KFD_EVENTS_GAP_GPU);
    kfd_events_coverage_free(coverage);

    // Several migrations end during each pause, and one fits.
    for (int round = 0, lost = 0; !lost; round++) {
        const kfd_events_item *item;
        EXPECT(round < 50);
        nanosleep(&(struct timespec){.tv_nsec = 200000000}, NULL);
        EXPECT_OK(kfd_events_collector_next(collector, PATIENCE_MS, &item));
        lost = item->kind == KFD_EVENTS_KIND_LOSS &&
               item->detail->loss.cause == KFD_EVENTS_LOSS_CHANNEL;
        EXPECT(!lost || item->detail->loss.count > 0);
        kfd_events_item_free(item);
    }
    kfd_events_collector_free(collector);
}

static void *take_until_the_end(void *collector) {
    const kfd_events_item *item;
    kfd_events_status status;
    uintptr_t sum = 0;
    while (!(status = kfd_events_collector_next(collector, KFD_EVENTS_WAIT_FOREVER, &item))) {
        sum += item->detail->flushed.id;
        kfd_events_item_free(item);
    }
    EXPECT(status == KFD_EVENTS_END);
    return (void *)sum;
}

static void threads_share_items_and_stop_wakes_them(void) {
    kfd_events_collector *collector = start(KFD_EVENTS_MASK_NONE);
    pthread_t threads[3];
    uint64_t id, total = 0;
    for (int i = 0; i < 3; i++)
        EXPECT(pthread_create(&threads[i], NULL, take_until_the_end, collector) == 0);
    for (int i = 0; i < 100; i++)
        EXPECT_OK(kfd_events_collector_flush(collector, &id));
    EXPECT_OK(kfd_events_collector_stop(collector));
    for (int i = 0; i < 3; i++) {
        void *sum;
        EXPECT(pthread_join(threads[i], &sum) == 0);
        total += (uintptr_t)sum;
    }
    EXPECT(total == 5050);
    kfd_events_collector_free(collector);
}

// A stream that breaks must not look like one that was stopped.
static void a_stolen_descriptor_is_an_error(void) {
    const int null = open("/dev/null", O_RDONLY), lowest_free = dup(null);
    EXPECT(close(lowest_free) == 0);
    kfd_events_collector *collector = start(KFD_EVENTS_MASK_NONE);
    // The collector's first descriptor is its epoll set.
    EXPECT(dup2(null, lowest_free) == lowest_free && close(null) == 0);
    const kfd_events_item *item;
    kfd_events_status status;
    uint64_t id;
    EXPECT_OK(kfd_events_collector_flush(collector, &id));
    while (!(status = kfd_events_collector_next(collector, PATIENCE_MS, &item)))
        kfd_events_item_free(item);
    EXPECT_ERROR(status, SYSTEM, "descriptors");
    kfd_events_collector_free(collector);
}

int main(void) {
    EXPECT(kfd_events_api_version() == KFD_EVENTS_API_VERSION);
    EXPECT(strcmp(kfd_events_last_error(), "") == 0);
    null_arguments();
    bad_options();
    other_sizes();
    look_up();
    life_of_a_collector();
    selection_and_capacity();
    threads_share_items_and_stop_wakes_them();
    a_stolen_descriptor_is_an_error();
    // Profilers often finish here, when the main thread's thread-local values are gone.
    EXPECT(atexit(life_of_a_collector) == 0);
    return EXIT_SUCCESS;
}
