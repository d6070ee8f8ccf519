// A Kokkos program that knows nothing of the tool. On the rig it stands in for the GPU, by having
// the kernel raise the events that work on its views would.

#include <chrono>
#include <cstdint>
#include <fstream>
#include <string>
#include <thread>

#include <Kokkos_Core.hpp>

namespace {

using Bytes = Kokkos::View<char *>;

void inject(const std::string &line) {
    std::ofstream("/dev/kfd-inject", std::ios::in) << line << '\n';
}

// Moves pages that lie wholly inside the view.
void migrate(const Bytes &view, int pages, const std::string &route) {
    const auto page = reinterpret_cast<std::uintptr_t>(view.data()) / 4096 + 1;
    const std::string fields =
        " addr=" + std::to_string(page) + " pages=" + std::to_string(pages) + " trigger=1 " + route;
    inject("migrate_start" + fields);
    inject("migrate_end" + fields);
}

} // namespace

int main(int argc, char **argv) {
    Kokkos::ScopeGuard kokkos(argc, argv);
    const Bytes grid("grid", 8 << 20), halo("halo", 2 << 20);

    Kokkos::Profiling::pushRegion("setup");
    migrate(grid, 1024, "from=0 to=0x1a2b");
    Kokkos::Profiling::popRegion();

    for (int step = 0; step < 3; step++) {
        Kokkos::Profiling::pushRegion("solve");
        migrate(halo, 256, "from=0 to=0x1a2b");
        migrate(halo, 256, "from=0x1a2b to=0");
        Kokkos::parallel_for("relax", 1000, [=](int index) { grid(index) += halo(index); });
        Kokkos::Profiling::popRegion();
    }

    // Both GPUs report the one stall.
    Kokkos::Profiling::pushRegion("output");
    inject("queue_eviction trigger=2\nqueue_eviction trigger=2 gpu=0xbeef");
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    inject("queue_restore\nqueue_restore gpu=0xbeef");
    Kokkos::Profiling::popRegion();
}
