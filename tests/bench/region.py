"""Prints the nanoseconds of an empty context manager and of an empty region: medians of runs."""

import statistics
import timeit

import kfd_events

COUNT, RUNS = 1_000_000, 5


class Empty:
    def __enter__(self):
        return self

    def __exit__(self, kind, value, traceback):
        pass


with kfd_events.Profiler(simulate="healthy") as profiler:
    # The baseline is made once, which is its best case. A region is made each time.
    names = {"empty": Empty(), "profiler": profiler}
    statements = ["with empty: pass", "with profiler.region('step'): pass"]
    runs = [
        [timeit.timeit(it, globals=names, number=COUNT) for it in statements] for _ in range(RUNS)
    ]
assert profiler.report()["regions"][0]["count"] == COUNT * RUNS
print(*(statistics.median(times) / COUNT * 1e9 for times in zip(*runs)))
