// A Kokkos Tools library. It turns an unchanged program's regions and allocations into regions and
// buffer names, and prints the report on standard error at the end.
//
//     cmake -B build -DCMAKE_PREFIX_PATH=~/.local && cmake --build build
//     KOKKOS_TOOLS_LIBS=$PWD/build/libkfd_kokkos.so ./program
//
// Kokkos 3 calls that variable KOKKOS_PROFILE_LIBRARY. KFD_KOKKOS_RECORD names a file to record to,
// and KFD_KOKKOS_SIMULATE a scenario to play instead of reading the driver.

#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <string>
#include <vector>

#include <kfd_events.hpp>

// Kokkos passes these by value. A tool declares them itself, so that it needs no Kokkos to build.
struct SpaceHandle {
    char name[64];
};
struct ToolActions {
    void (*fence)(std::uint32_t device);
    void (*padding[31])();
};

namespace {

// It is never destroyed, because Kokkos can call a tool while static objects are being destroyed.
kfd_events::Profiler *profiler;
void (*fence)(std::uint32_t device);
thread_local std::vector<kfd_events::Region> regions;

std::string setting(const char *name) {
    const char *value = std::getenv(name);
    return value ? value : "";
}

// A tool's failure must not end the program.
template <class Action> void attempt(Action action) noexcept {
    try {
        action();
    } catch (const std::exception &error) {
        std::cerr << "kfd-kokkos: " << error.what() << '\n';
    }
}

} // namespace

extern "C" {

void kokkosp_provide_tool_programming_interface(std::uint32_t count, ToolActions actions) {
    if (count > 0)
        fence = actions.fence;
}

void kokkosp_init_library(int, std::uint64_t, std::uint32_t, void *) {
    attempt([] {
        kfd_events::Options options;
        options.record = setting("KFD_KOKKOS_RECORD");
        options.scenario = setting("KFD_KOKKOS_SIMULATE");
        options.synchronize = [] {
            if (fence)
                fence(0);
        };
        profiler = new kfd_events::Profiler(options);
    });
}

void kokkosp_push_profile_region(const char *name) {
    if (profiler)
        attempt([&] { regions.push_back(profiler->region(name)); });
}

void kokkosp_pop_profile_region() {
    if (!regions.empty())
        regions.pop_back();
}

void kokkosp_allocate_data(SpaceHandle, const char *label, const void *start, std::uint64_t size) {
    if (profiler)
        attempt([&] { profiler->name_range(start, size, label); });
}

void kokkosp_deallocate_data(SpaceHandle, const char *, const void *start, std::uint64_t size) {
    if (profiler)
        attempt([&] { profiler->forget_range(start, size); });
}

void kokkosp_finalize_library() {
    if (!profiler)
        return;
    attempt([] { profiler->stop(); });
    attempt([] { std::cerr << profiler->report(); });
}

} // extern "C"
