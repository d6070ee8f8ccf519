// Scoped regions for C++17, over the profiler of <kfd_events.h>.
// SPDX-License-Identifier: MIT OR Apache-2.0
//
//     kfd_events::Options options;
//     options.synchronize = [] { (void)hipDeviceSynchronize(); };
//     kfd_events::Profiler profiler(options);
//     {
//         kfd_events::Region step(profiler, "step");
//         train();
//     }
//     std::cout << profiler.report();
//
// Any thread may use a profiler. Once it is stopped, and in a forked child, regions and names do
// nothing.

#ifndef KFD_EVENTS_HPP
#define KFD_EVENTS_HPP

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include <kfd_events.h>

namespace kfd_events {

// A failure of the library. `what` gives its cause and its remedy.
class Error : public std::runtime_error {
public:
    Error(kfd_events_status status, const char *message)
        : std::runtime_error(message), status_(status) {}

    // One of KFD_EVENTS_ERROR_*.
    kfd_events_status status() const noexcept { return status_; }

private:
    kfd_events_status status_;
};

// How to profile. An empty member takes its default.
struct Options {
    // Waits for the program's GPU work, at both edges of every region. Without it a region covers
    // the time in which work was submitted, not the time in which it ran.
    std::function<void()> synchronize;
    // A file to record to, for kfd-watch. One that has content is refused.
    std::string record;
    // The GPUs to watch, as in kfd_events_options.
    std::string gpus;
    // A scenario to simulate instead of reading the driver, such as "eviction-storm".
    std::string scenario;
    // KFD_EVENTS_MASK_* bits.
    std::uint64_t events = KFD_EVENTS_MASK_ALL;
    // Whether the reading thread asks for real-time priority.
    bool real_time = false;
};

// What happened during a region. kfd_events_region describes each member.
struct Result {
    std::string name;
    std::uint64_t total_ns = 0;
    std::uint64_t stall_ns = 0;
    // Empty if nothing bounds it.
    std::optional<std::uint64_t> possible_stall_ns;
    std::uint64_t events = 0;
    std::uint64_t page_faults = 0;
    std::uint64_t migrations = 0;
    std::uint64_t bytes_to_gpu = 0;
    std::uint64_t bytes_to_system = 0;
    bool complete = false;
    // The parts of the bytes above that the driver's counters prove.
    std::uint64_t certain_bytes_to_gpu = 0;
    std::uint64_t certain_bytes_to_system = 0;
    // Why it is not complete. Empty if it is.
    std::string why_incomplete;
};

enum class Format : std::uint32_t {
    text = KFD_EVENTS_FORMAT_TEXT,
    json = KFD_EVENTS_FORMAT_JSON,
    html = KFD_EVENTS_FORMAT_HTML,
};

// A name in either kind of string. It borrows the text for the length of a call.
class Name {
public:
    Name(const char *text) noexcept : text_(text) {}
    Name(const std::string &text) noexcept : text_(text.c_str()) {}
    const char *c_str() const noexcept { return text_; }

private:
    const char *text_;
};

namespace detail {

struct Free {
    void operator()(kfd_events_profiler *profiler) const { kfd_events_profiler_free(profiler); }
    void operator()(const kfd_events_region *region) const { kfd_events_region_free(region); }
    void operator()(const char *report) const { kfd_events_report_free(report); }
};

inline void check(kfd_events_status status) {
    if (status < 0)
        throw Error(status, kfd_events_last_error());
}

// Code that is instrumented goes on working in a forked worker, and after the profiler's stop.
inline void check_mark(kfd_events_status status) {
    if (status != KFD_EVENTS_ERROR_FORKED && status != KFD_EVENTS_ERROR_STOPPED)
        check(status);
}

inline const char *unless_empty(const std::string &text) {
    return text.empty() ? nullptr : text.c_str();
}

// An exception cannot pass through the library, so it waits here until the call has returned.
inline std::exception_ptr &thrown() noexcept {
    thread_local std::exception_ptr exception;
    return exception;
}

inline void synchronize(void *function) noexcept {
    try {
        (*static_cast<std::function<void()> *>(function))();
    } catch (...) {
        thrown() = std::current_exception();
    }
}

} // namespace detail

class Profiler;

// A stretch of the program's work, which ends with its scope. It must not outlive its profiler.
// Regions may nest and overlap, and each covers the whole process for its time.
class [[nodiscard]] Region {
public:
    // This and `end` pass on what the synchronize function throws. The destructor drops it.
    Region(const Profiler &profiler, Name name);
    Region(Region &&other) noexcept
        : profiler_(other.profiler_), id_(std::exchange(other.id_, 0)),
          is_open_(std::exchange(other.is_open_, false)), may_throw_(other.may_throw_) {}
    Region(const Region &) = delete;
    Region &operator=(const Region &) = delete;
    ~Region() { close(); }

    // Ends it early. A second call does nothing.
    void end() {
        if (const std::exception_ptr exception = close())
            std::rethrow_exception(exception);
    }

    // Ends it if need be, and tells what happened in it.
    Result result() {
        end();
        const kfd_events_region *region = nullptr;
        detail::check(kfd_events_profiler_result(profiler_, id_, &region));
        const std::unique_ptr<const kfd_events_region, detail::Free> owner(region);
        Result result;
        result.name = region->name;
        result.total_ns = region->total_ns;
        result.stall_ns = region->stall_ns;
        if (region->possible_stall_ns != KFD_EVENTS_UNBOUNDED)
            result.possible_stall_ns = region->possible_stall_ns;
        result.events = region->events;
        result.page_faults = region->page_faults;
        result.migrations = region->migrations;
        result.bytes_to_gpu = region->bytes_to_gpu;
        result.bytes_to_system = region->bytes_to_system;
        if (kfd_events_api_version() >= 3) {
            result.certain_bytes_to_gpu = region->certain_bytes_to_gpu;
            result.certain_bytes_to_system = region->certain_bytes_to_system;
        }
        result.complete = region->complete != 0;
        if (kfd_events_api_version() >= 4 && region->why_incomplete)
            result.why_incomplete = region->why_incomplete;
        return result;
    }

private:
    std::exception_ptr take_thrown() const noexcept {
        return may_throw_ ? std::exchange(detail::thrown(), nullptr) : nullptr;
    }

    std::exception_ptr close() noexcept {
        if (!std::exchange(is_open_, false))
            return nullptr;
        kfd_events_profiler_end(profiler_, id_);
        return take_thrown();
    }

    kfd_events_profiler *profiler_;
    std::uint64_t id_ = 0;
    bool is_open_ = false;
    bool may_throw_;
};

// Attributes this process's events to regions of its work, and to named buffers.
class Profiler {
public:
    explicit Profiler(const Options &chosen = Options()) {
        kfd_events_options options;
        detail::check(kfd_events_options_init(&options, sizeof options));
        options.events = chosen.events;
        options.flags = chosen.real_time ? KFD_EVENTS_FLAG_REAL_TIME : 0;
        options.gpus = detail::unless_empty(chosen.gpus);
        options.scenario = detail::unless_empty(chosen.scenario);
        if (chosen.synchronize)
            synchronize_ = std::make_unique<std::function<void()>>(chosen.synchronize);
        kfd_events_profiler *profiler = nullptr;
        detail::check(kfd_events_profiler_start(&options, detail::unless_empty(chosen.record),
                                                synchronize_ ? detail::synchronize : nullptr,
                                                synchronize_.get(), &profiler));
        handle_.reset(profiler);
    }

    Region region(Name name) const { return Region(*this, name); }

    // Names a buffer, so that the report can say how much of it moved in which region.
    void name_range(const void *address, std::size_t size_bytes, Name name) const {
        detail::check_mark(
            kfd_events_profiler_name_range(native_handle(), address, size_bytes, name.c_str()));
    }

    // Ends any name that overlaps the range. Call it when the buffer is freed.
    void forget_range(const void *address, std::size_t size_bytes) const {
        detail::check_mark(kfd_events_profiler_forget_range(native_handle(), address, size_bytes));
    }

    // The report so far, or the last one after a stop.
    std::string report(Format format = Format::text) const {
        const char *text = nullptr;
        detail::check(
            kfd_events_profiler_report(native_handle(), static_cast<std::uint32_t>(format), &text));
        return std::unique_ptr<const char, detail::Free>(text).get();
    }

    // Stops collecting, and throws if the recording was not written whole. The destructor also
    // stops, but cannot tell of that.
    void stop() const { detail::check(kfd_events_profiler_stop(native_handle())); }

    // For the calls of <kfd_events.h> that have no counterpart here.
    kfd_events_profiler *native_handle() const noexcept { return handle_.get(); }

private:
    friend class Region;

    std::unique_ptr<std::function<void()>> synchronize_;
    std::unique_ptr<kfd_events_profiler, detail::Free> handle_;
};

inline Region::Region(const Profiler &profiler, Name name)
    : profiler_(profiler.native_handle()), may_throw_(profiler.synchronize_ != nullptr) {
    detail::check_mark(kfd_events_profiler_begin(profiler_, name.c_str(), &id_));
    is_open_ = id_ != 0;
    if (const std::exception_ptr exception = take_thrown()) {
        close();
        std::rethrow_exception(exception);
    }
}

} // namespace kfd_events

#endif
