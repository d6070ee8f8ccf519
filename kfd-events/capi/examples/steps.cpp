// Tells what the driver did to this process on one GPU during each step of its work.
//
//     c++ -std=c++17 steps.cpp -o steps $(pkg-config --cflags --libs kfd-events)
//     ./steps PCI_ADDRESS [SCENARIO]
//
// Here each line on standard input ends a step. A HIP program would take the address from
// hipDeviceGetPCIBusId, and end a step after hipDeviceSynchronize.

#include <cstdint>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>

#include <kfd_events.h>

namespace {

struct Free {
    void operator()(const kfd_events_gpu_list *list) const { kfd_events_gpu_list_free(list); }
    void operator()(const kfd_events_item *item) const { kfd_events_item_free(item); }
    void operator()(const kfd_events_coverage *it) const { kfd_events_coverage_free(it); }
    void operator()(kfd_events_collector *collector) const { kfd_events_collector_free(collector); }
};

template <class T> using Owner = std::unique_ptr<T, Free>;

void check(kfd_events_status status) {
    if (status < 0)
        throw std::runtime_error(kfd_events_last_error());
}

// Calls a function whose last parameter receives a result, and takes charge of that.
template <class T, class Function, class... Arguments>
Owner<T> take(Function function, Arguments... arguments) {
    T *result = nullptr;
    check(function(arguments..., &result));
    return Owner<T>(result);
}

struct Totals {
    std::uint64_t bytes_to_gpu = 0, bytes_to_host = 0, evictions = 0;
    bool complete = true;

    void add(const kfd_events_item &item) {
        switch (item.kind) {
        case KFD_EVENTS_KIND_MIGRATE_END: {
            const kfd_events_migration &move = item.detail->migration;
            if (move.outcome != KFD_EVENTS_OUTCOME_FAILED)
                (move.to == KFD_EVENTS_LOCATION_SYSTEM ? bytes_to_host : bytes_to_gpu) +=
                    move.size_bytes;
            break;
        }
        case KFD_EVENTS_KIND_QUEUE_EVICTION:
            evictions++;
            break;
        case KFD_EVENTS_KIND_LOSS:
        case KFD_EVENTS_KIND_DROPPED:
        case KFD_EVENTS_KIND_MALFORMED:
        case KFD_EVENTS_KIND_GPU_REMOVED:
            complete = false;
            break;
        default:
            break;
        }
    }
};

// Adds up all that has happened since the previous call.
Totals end_step(kfd_events_collector *collector) {
    std::uint64_t flush_id = 0;
    check(kfd_events_collector_flush(collector, &flush_id));
    Totals totals;
    while (const auto item = take<const kfd_events_item>(kfd_events_collector_next, collector,
                                                         KFD_EVENTS_WAIT_FOREVER)) {
        if (item->kind == KFD_EVENTS_KIND_FLUSHED && item->detail->flushed.id == flush_id)
            break;
        totals.add(*item);
    }
    return totals;
}

void run(const char *pci_address, const char *scenario) {
    kfd_events_options options;
    check(kfd_events_options_init(&options, sizeof options));
    options.scenario = scenario;

    const auto list = take<const kfd_events_gpu_list>(kfd_events_gpu_list_read, &options);
    const kfd_events_gpu *gpu = nullptr;
    check(kfd_events_gpu_list_find(list.get(), pci_address, &gpu));

    const std::string selector = "id:" + std::to_string(gpu->id);
    options.gpus = selector.c_str();
    options.scope = KFD_EVENTS_SCOPE_THIS_PROCESS;
    options.events = KFD_EVENTS_MASK_MIGRATE_END | KFD_EVENTS_MASK_QUEUE_EVICTION;
    const auto collector = take<kfd_events_collector>(kfd_events_collector_start, &options);

    const auto coverage =
        take<const kfd_events_coverage>(kfd_events_collector_coverage, collector.get());
    for (std::size_t i = 0; i < coverage->gap_count; i++)
        std::cerr << "steps: " << coverage->gaps[i]->message << '\n';
    std::cout << "watching GPU " << gpu->id << std::endl;

    for (std::string step; std::getline(std::cin, step);) {
        const Totals totals = end_step(collector.get());
        std::cout << step << ": to_gpu=" << totals.bytes_to_gpu
                  << " to_host=" << totals.bytes_to_host << " evictions=" << totals.evictions
                  << (totals.complete ? "" : " or more") << std::endl;
    }
}

} // namespace

int main(int argc, char **argv) {
    if (argc != 2 && argc != 3) {
        std::cerr << "usage: steps PCI_ADDRESS [SCENARIO]\n";
        return 2;
    }
    try {
        run(argv[1], argc == 3 ? argv[2] : nullptr);
    } catch (const std::exception &error) {
        std::cerr << "steps: " << error.what() << '\n';
        return 1;
    }
}
