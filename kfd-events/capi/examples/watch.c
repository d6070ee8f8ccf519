// Lists the GPUs, then prints each event's fields until SIGINT or SIGTERM.
//
//     cc watch.c -o watch $(pkg-config --cflags --libs kfd-events)
//     ./watch [SCENARIO]

#define _POSIX_C_SOURCE 200809L

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include <kfd_events.h>

static volatile sig_atomic_t interrupted;

static void interrupt(int signal_number) {
    (void)signal_number;
    interrupted = 1;
}

static kfd_events_status check(kfd_events_status status) {
    if (status < 0) {
        fprintf(stderr, "watch: error %" PRId32 ": %s\n", status, kfd_events_last_error());
        exit(EXIT_FAILURE);
    }
    return status;
}

static void print_gpus(const kfd_events_options *options) {
    const kfd_events_gpu_list *list;
    check(kfd_events_gpu_list_read(options, &list));
    for (size_t i = 0; i < list->gpu_count; i++) {
        const kfd_events_gpu *gpu = list->gpus[i];
        printf("GPU %" PRIu32 " is %s at %s, partition %" PRIu32 "\n", gpu->id, gpu->architecture,
               gpu->pci_address, gpu->partition);
    }
    kfd_events_gpu_list_free(list);
}

static void print_coverage(kfd_events_collector *collector) {
    const kfd_events_coverage *coverage;
    check(kfd_events_collector_coverage(collector, &coverage));
    for (size_t i = 0; i < coverage->gap_count; i++)
        fprintf(stderr, "watch: %s\n", coverage->gaps[i]->message);
    printf("watching %s on %zu %sGPUs\n",
           coverage->scope == KFD_EVENTS_SCOPE_ALL_PROCESSES ? "all processes" : "this process",
           coverage->gpu_count, coverage->simulated ? "simulated " : "");
    kfd_events_coverage_free(coverage);
}

static void print_item(const kfd_events_item *item) {
    const kfd_events_detail *detail = item->detail;
    printf("%" PRIu64 " %s gpu=%" PRIu32, item->time_ns, item->name, item->gpu_id);
    if (item->pid != KFD_EVENTS_PID_NONE)
        printf(" pid=%" PRIu32, item->pid);

    switch (item->kind) {
    case KFD_EVENTS_KIND_THERMAL_THROTTLE:
        printf(" reasons=%#" PRIx64 " interrupts=%" PRIu64, detail->throttle.reason_bits,
               detail->throttle.interrupt_total);
        break;
    case KFD_EVENTS_KIND_MIGRATE_START:
    case KFD_EVENTS_KIND_MIGRATE_END:
        printf(" address=%#" PRIx64 " bytes=%" PRIu64 " from=%" PRIu32 " to=%" PRIu32,
               detail->migration.address, detail->migration.size_bytes, detail->migration.from,
               detail->migration.to);
        if (detail->migration.outcome == KFD_EVENTS_OUTCOME_FAILED)
            printf(" errno=%" PRId32, detail->migration.error_number);
        break;
    case KFD_EVENTS_KIND_PAGE_FAULT_START:
        printf(" address=%#" PRIx64 " write=%d", detail->page_fault_start.address,
               detail->page_fault_start.access == KFD_EVENTS_ACCESS_WRITE);
        break;
    case KFD_EVENTS_KIND_PAGE_FAULT_END:
        printf(" address=%#" PRIx64 " migrated=%d", detail->page_fault_end.address,
               detail->page_fault_end.resolution == KFD_EVENTS_RESOLUTION_MIGRATED);
        break;
    case KFD_EVENTS_KIND_QUEUE_EVICTION:
        printf(" trigger=%" PRId32, detail->eviction.trigger);
        break;
    case KFD_EVENTS_KIND_QUEUE_RESTORE:
        printf(" rescheduled=%" PRIu32, detail->restore.rescheduled);
        break;
    case KFD_EVENTS_KIND_UNMAP_FROM_GPU:
        printf(" address=%#" PRIx64 " bytes=%" PRIu64, detail->unmap.address,
               detail->unmap.size_bytes);
        break;
    case KFD_EVENTS_KIND_LOSS:
        printf(" events=%#" PRIx64 " where=%s", detail->loss.events,
               detail->loss.cause == KFD_EVENTS_LOSS_KERNEL_BUFFER ? "kernel" : "collector");
        if (detail->loss.count != KFD_EVENTS_COUNT_UNKNOWN)
            printf(" count=%" PRIu64, detail->loss.count);
        break;
    default:
        // Unlike the bytes of a task's name, a description is safe for a terminal.
        printf(" %s", kfd_events_item_describe(item));
    }
    putchar('\n');
}

int main(int argc, char **argv) {
    const struct sigaction action = {.sa_handler = interrupt, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    setvbuf(stdout, NULL, _IOLBF, 0);

    kfd_events_options options;
    check(kfd_events_options_init(&options, sizeof options));
    options.flags = KFD_EVENTS_FLAG_ONLY_WATCHING;
    options.scenario = argc > 1 ? argv[1] : NULL;
    print_gpus(&options);

    kfd_events_collector *collector;
    check(kfd_events_collector_start(&options, &collector));
    print_coverage(collector);

    const kfd_events_item *item;
    while (check(kfd_events_collector_next(collector, 100, &item)) != KFD_EVENTS_END) {
        if (item)
            print_item(item);
        kfd_events_item_free(item);
        if (interrupted)
            check(kfd_events_collector_stop(collector));
    }
    kfd_events_collector_free(collector);
    return EXIT_SUCCESS;
}
