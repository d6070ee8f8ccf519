// Prints the nanoseconds of a clock read and of an empty region: medians of runs in turn.

#include <algorithm>
#include <array>
#include <chrono>
#include <ctime>
#include <iostream>

#include <kfd_events.hpp>

template <class Work> double each(Work work) {
    constexpr int count = 1'000'000;
    const auto began = std::chrono::steady_clock::now();
    for (int turn = 0; turn < count; turn++)
        work();
    const std::chrono::duration<double, std::nano> took = std::chrono::steady_clock::now() - began;
    return took.count() / count;
}

int main() {
    kfd_events::Options options;
    options.scenario = "healthy";
    const kfd_events::Profiler profiler(options);
    std::array<double, 5> clock{}, region{};
    for (std::size_t run = 0; run < clock.size(); run++) {
        clock[run] = each([] {
            timespec now;
            clock_gettime(CLOCK_BOOTTIME, &now);
        });
        region[run] = each([&] { const kfd_events::Region step(profiler, "step"); });
    }
    std::sort(clock.begin(), clock.end());
    std::sort(region.begin(), region.end());
    std::cout << clock[2] << ' ' << region[2] << '\n';
    return profiler.report(kfd_events::Format::json).find("\"count\":5000000,") == std::string::npos;
}
