// The profiler through both headers, and the descriptor that can be polled, on the simulator.

#include <chrono>
#include <cstring>
#include <fstream>
#include <iterator>
#include <thread>
#include <vector>

#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <kfd_events.hpp>

#include "expect.h"

namespace {

using kfd_events::Format;
using kfd_events::Profiler;
using kfd_events::Region;
using kfd_events::Result;

kfd_events::Options playing(const char *scenario) {
    kfd_events::Options options;
    options.scenario = scenario;
    return options;
}

bool has(const std::string &text, const char *words) { return text.find(words) != text.npos; }

template <class Action> kfd_events_status status_of(Action action) {
    try {
        action();
    } catch (const kfd_events::Error &error) {
        return error.status();
    }
    return KFD_EVENTS_OK;
}

// Times steps until one has what is wanted.
template <class Test> Result first_step(const Profiler &profiler, Test is_wanted) {
    for (int tries = 0; tries < 300; tries++) {
        Region step(profiler, "step");
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
        const Result result = step.result();
        // Both GPUs report each stall, and evictions nest, so a plain sum would exceed this.
        EXPECT(result.stall_ns <= result.total_ns && result.total_ns >= 100'000'000);
        if (is_wanted(result))
            return result;
    }
    EXPECT(!"such a step");
    return {};
}

void a_stall_is_counted_once() {
    const Profiler profiler(playing("eviction-storm"));
    // A step that ends before an eviction's first retry is not complete, so wait for one that is.
    const Result step = first_step(
        profiler, [](const Result &it) { return it.complete && it.stall_ns > it.total_ns / 4 * 3; });
    EXPECT(step.name == "step" && step.possible_stall_ns == step.stall_ns);
    EXPECT(has(profiler.report(), "region \"step\""));

    kfd_events::Options blind = playing("eviction-storm");
    blind.events = KFD_EVENTS_MASK_MEMORY;
    const Result unseen = Profiler(blind).region("step").result();
    EXPECT(!unseen.complete && !unseen.possible_stall_ns);
    EXPECT(unseen.why_incomplete == "queue_eviction events were not collected");
}

void names_stay_text_and_reach_the_recording() {
    kfd_events::Options options = playing("ping-pong");
    options.record = "profile.kfd";
    const Profiler profiler(options);
    EXPECT(status_of([&] { Profiler second(options); }) == KFD_EVENTS_ERROR_RECORDING);

    // This is the buffer that the scenario moves.
    profiler.name_range(reinterpret_cast<void *>(0x7f39c0000000), 2 << 20, "gr\x1bid\xff");
    Region whole = profiler.region(std::string("whole"));
    for (int trip = 0; trip < 4; trip++)
        first_step(profiler, [](const Result &it) { return it.bytes_to_system && it.page_faults; });
    whole.end();
    profiler.stop();
    EXPECT(whole.result().bytes_to_gpu >= 6 << 20);
    EXPECT(has(profiler.report(), "\"gr\\x1bid") && !has(profiler.report(), "\x1b"));
    EXPECT(has(profiler.report(Format::json), "\"name\":\"gr\\u001bid\xef\xbf\xbd\""));
    const std::string page = profiler.report(Format::html);
    EXPECT(has(page, "gr\\x1bid\xef\xbf\xbd\xe2\x80\x9d bounces") && !has(page, "\x1b"));
    EXPECT(status_of([&] { profiler.region("late").result(); }) == KFD_EVENTS_ERROR_NO_RESULT);

    std::ifstream file("profile.kfd");
    const std::string recording(std::istreambuf_iterator<char>(file), {});
    EXPECT(has(recording, "whole") && has(recording, "\nend ") && unlink("profile.kfd") == 0);

    options.record = "/dev/full";
    EXPECT(status_of([&] { Profiler(options).stop(); }) == KFD_EVENTS_ERROR_RECORDING);
}

void the_synchronize_function_runs_at_each_edge_and_may_throw() {
    int calls = 0, failing_call = 3;
    kfd_events::Options options = playing("healthy");
    options.synchronize = [&] {
        if (++calls == failing_call)
            throw calls;
    };
    Profiler first(options);
    const Profiler profiler = std::move(first);
    {
        Region region(profiler, "a");
        const Region moved = std::move(region);
    }
    EXPECT(calls == 2);
    try {
        Region region(profiler, "b");
        EXPECT(!"an exception");
    } catch (int call) {
        EXPECT(call == 3);
    }
    failing_call = calls + 2;
    static_cast<void>(profiler.region("c"));
    EXPECT(profiler.region("d").result().complete);
}

void threads_and_a_forked_child_share_the_code() {
    const Profiler profiler(playing("healthy"));
    std::vector<std::thread> threads;
    for (int thread = 0; thread < 4; thread++)
        threads.emplace_back([&] {
            for (int step = 0; step < 250; step++)
                Region region(profiler, "step");
        });
    for (std::thread &thread : threads)
        thread.join();

    const pid_t child = fork();
    if (child == 0) {
        alarm(60);
        Region region(profiler, "step");
        EXPECT(status_of([&] { region.result(); }) == KFD_EVENTS_ERROR_FORKED);
        EXPECT(status_of([&] { profiler.stop(); }) == KFD_EVENTS_ERROR_FORKED);
        kfd_events_profiler_free(profiler.native_handle());
        // A leak checker would find the memory of the threads that were left behind.
        execlp("true", "true", nullptr);
        _exit(EXIT_FAILURE);
    }
    int status = 1;
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
    EXPECT(has(profiler.report(Format::json), "\"name\":\"step\",\"count\":1000,"));
}

void bad_arguments() {
    EXPECT(status_of([] { Profiler(playing("storm")); }) == KFD_EVENTS_ERROR_INVALID_ARGUMENT);
    const Profiler profiler(playing("healthy"));
    kfd_events_profiler *handle = profiler.native_handle();
    const kfd_events_coverage *coverage;
    const kfd_events_region *region;
    const char *text;
    std::uint64_t id;
    EXPECT_ERROR(kfd_events_profiler_begin(nullptr, "a", &id), INVALID_ARGUMENT, "`profiler`");
    EXPECT_ERROR(kfd_events_profiler_begin(handle, nullptr, &id), INVALID_ARGUMENT, "`name`");
    EXPECT_ERROR(kfd_events_profiler_begin(handle, "a", nullptr), INVALID_ARGUMENT, "`region_id`");
    EXPECT_ERROR(kfd_events_profiler_report(handle, 9, &text), INVALID_ARGUMENT, "`format`");
    EXPECT_OK(kfd_events_profiler_begin(handle, "open", &id));
    EXPECT_ERROR(kfd_events_profiler_result(handle, id, &region), NO_RESULT, "end it");
    EXPECT_OK(kfd_events_profiler_name_range(handle, &id, SIZE_MAX, "all that follows"));
    EXPECT_OK(kfd_events_profiler_forget_range(handle, nullptr, SIZE_MAX));
    profiler.stop();
    EXPECT_ERROR(kfd_events_profiler_end(handle, id), STOPPED, "start a new one");
    EXPECT_OK(kfd_events_profiler_coverage(handle, &coverage));
    EXPECT(coverage->scope == KFD_EVENTS_SCOPE_THIS_PROCESS && coverage->gpu_count == 2);
    kfd_events_coverage_free(coverage);
}

void a_collector_can_be_polled() {
    kfd_events_options options;
    EXPECT_OK(kfd_events_options_init(&options, sizeof options));
    options.scenario = "healthy";
    options.events = KFD_EVENTS_MASK_GPU_PRE_RESET;
    kfd_events_collector *collector;
    EXPECT_OK(kfd_events_collector_start(&options, &collector));
    pollfd wait = {-1, POLLIN, 0};
    EXPECT_OK(kfd_events_collector_fd(collector, &wait.fd));
    EXPECT(poll(&wait, 1, 0) == 0);

    const kfd_events_item *item;
    std::uint64_t id;
    EXPECT_OK(kfd_events_collector_flush(collector, &id));
    EXPECT(poll(&wait, 1, 30000) == 1);
    EXPECT_OK(kfd_events_collector_next(collector, 0, &item));
    kfd_events_item_free(item);
    EXPECT(kfd_events_collector_next(collector, 0, &item) == KFD_EVENTS_TIMEOUT);
    EXPECT(poll(&wait, 1, 0) == 0);

    EXPECT_OK(kfd_events_collector_stop(collector));
    EXPECT(poll(&wait, 1, 0) == 1);
    EXPECT(kfd_events_collector_next(collector, 0, &item) == KFD_EVENTS_END);
    kfd_events_collector_free(collector);
}

} // namespace

int main() {
    a_stall_is_counted_once();
    names_stay_text_and_reach_the_recording();
    the_synchronize_function_runs_at_each_edge_and_may_throw();
    threads_and_a_forked_child_share_the_code();
    bad_arguments();
    a_collector_can_be_polled();
}
