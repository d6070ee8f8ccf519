"""Regions and named buffers, on the simulator."""

import asyncio
import gc
import os
import subprocess
import threading
import time
import weakref

import numpy
import pytest
import torch

import kfd_events

# The buffer that the ping-pong scenario moves.
BOUNCING = (0x7F39_C000_0000, 2 << 20)


@pytest.fixture
def profiler():
    with kfd_events.Profiler(simulate="healthy") as profiler:
        yield profiler


def first_step(profiler, is_wanted):
    for _ in range(600):
        with profiler.region("step") as step:
            time.sleep(0.1)
        # Both GPUs report each stall, and evictions nest, so a plain sum would exceed this.
        assert step.stall_ns <= step.total_ns
        if is_wanted(step):
            return step
    pytest.fail("no such step came")


def counts(profiler):
    return {region["name"]: region["count"] for region in profiler.report()["regions"]}


def test_a_step_tells_of_its_stall_once():
    with kfd_events.Profiler(simulate="eviction-storm") as profiler:
        step = first_step(profiler, lambda it: it.complete and it.stall_ns > 0.75 * it.total_ns)
    assert step.total_ns >= 100_000_000
    assert (step.name, step.possible_stall_ns) == ("step", step.stall_ns)
    assert profiler.report()["processes"][0]["pid"] == os.getpid()
    assert 'region "step"' in profiler.report_text()


def test_a_step_that_could_not_see_stalls_is_not_complete():
    with kfd_events.Profiler(simulate="eviction-storm", events="memory") as profiler:
        step = first_step(profiler, lambda _: True)
    assert (step.complete, step.possible_stall_ns) == (False, None)
    assert step.why_incomplete == "queue_eviction events were not collected"


def test_a_named_buffer_is_in_the_report_and_in_every_view_of_the_recording(tmp_path):
    path, name = tmp_path / "job.kfd", 'é "grid"\x1b\n'
    with kfd_events.Profiler(simulate="ping-pong", record=path) as profiler:
        profiler.name_buffer(BOUNCING, name)
        with profiler.region("solve"):
            for _ in range(3):
                first_step(profiler, lambda it: it.bytes_to_system > 0 and it.page_faults > 0)
    [buffer] = profiler.report()["buffers"]
    assert (buffer["name"], buffer["regions"][0]["name"]) == (name, "solve")
    assert buffer["bytes_to_gpu"] >= 4 << 20
    assert "\x1b" not in profiler.report_text()
    page = profiler.report_html()
    assert page.startswith("<!DOCTYPE html>") and "\x1b" not in page
    assert 'class="row region"' in page and "” bounces" in page
    assert kfd_events.report(path)["buffers"] == [buffer]

    rows = [row for row in kfd_events.spans(path) if row["buffer"] == name]
    moved = sum(row["size_bytes"] or 0 for row in rows)
    assert moved == buffer["bytes_to_gpu"] + buffer["bytes_to_system"]
    assert "step" in {row["region"] for row in rows}
    assert name in {item.get("buffer") for item in kfd_events.replay(path)}
    for format_, words in [("json", b'"buffer":"\xc3\xa9 \\"grid'), ("text", b'buffer "\xc3\xa9 ')]:
        replayed = subprocess.check_output(["kfd-watch", "replay", path, "--format", format_])
        assert words in replayed and b"\x1b" not in replayed


def test_tensors_and_arrays_are_named_from_their_lowest_byte_to_their_highest(tmp_path):
    tensor, array = torch.zeros(10, 8), numpy.zeros(100)
    first = array.ctypes.data
    cases = [
        (tensor, tensor.data_ptr(), 320),
        (tensor.T, tensor.data_ptr(), 320),
        (tensor[:, 2], tensor.data_ptr() + 8, 9 * 32 + 4),
        (tensor[0].expand(1000, 8), tensor.data_ptr(), 32),
        (array, first, 800),
        (array[::-2], first + 8, 792),
    ]
    with kfd_events.Profiler(simulate="healthy", record=tmp_path / "job.kfd") as profiler:
        for buffer, _, _ in cases:
            profiler.name_buffer(buffer, "x")
        profiler.forget_buffer(array)
        with pytest.raises(TypeError, match="pass a tensor"):
            profiler.name_buffer([1, 2, 3], "x")
        with pytest.raises(ValueError, match="an address"):
            profiler.name_buffer((-1, 1), "x")
    lines = (tmp_path / "job.kfd").read_text().splitlines()
    notes = [line.split()[1:] for line in lines if line.startswith("range_name ")]
    notes = [dict(word.split("=") for word in note) for note in notes]
    found = [(int(note["address"], 0), int(note["size"], 0), "name" in note) for note in notes]
    assert found == [(start, size, True) for _, start, size in cases] + [(first, 800, False)]


def test_a_decorator_makes_a_region_of_each_call(profiler):
    @profiler.region("factorial")
    def factorial(n):
        """Recurses."""
        return 1 if n == 0 else n * factorial(n - 1)

    @profiler.region("nap")
    async def nap():
        await asyncio.sleep(0.05)
        return "rested"

    assert (factorial(4), factorial.__doc__, asyncio.run(nap())) == (24, "Recurses.", "rested")
    regions = {region["name"]: region for region in profiler.report()["regions"]}
    assert regions["factorial"]["count"] == 5
    assert regions["nap"]["total_ns"] >= 45_000_000
    with pytest.raises(TypeError, match="generator"):
        profiler.region("lazy")(lambda: (yield))


def test_threads_share_a_profiler(profiler):
    def work():
        for _ in range(20_000):
            with profiler.region("step"):
                pass

    with profiler.region("first") as first:
        pass
    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert counts(profiler) == {"first": 1, "step": 80_000}
    with pytest.raises(kfd_events.Error, match="32,768"):
        _ = first.stall_ns


def test_synchronize_runs_at_both_edges_and_its_exception_reaches_the_caller():
    calls = []

    def synchronize():
        calls.append(len(calls))
        if len(calls) == 4:
            raise RuntimeError("HIP error")

    with kfd_events.Profiler(simulate="healthy", synchronize=synchronize) as profiler:
        with profiler.region("good"):
            assert calls == [0]
        with pytest.raises(RuntimeError, match="HIP error"), profiler.region("bad") as bad:
            pass
        with pytest.raises(KeyError), profiler.region("raising"):
            raise KeyError
    with profiler.region("late"):
        pass
    assert (len(calls), bad.total_ns > 0) == (5, True)
    assert counts(profiler) == {"good": 1, "bad": 1, "raising": 1}


def test_a_region_gives_no_figures_until_it_has_ended(profiler):
    region = profiler.region("step")
    with pytest.raises(kfd_events.Error, match="no result"):
        _ = region.stall_ns
    with region, pytest.raises(kfd_events.Error, match="no result"):
        _ = region.stall_ns
    with pytest.raises(kfd_events.Error, match="only once"), region:
        pass
    assert region.total_ns > 0


def test_a_profiler_in_a_cycle_is_collected():
    class Trainer:
        def __init__(self):
            self.profiler = kfd_events.Profiler(simulate="healthy", synchronize=self.wait)

        def wait(self):
            pass

    profiler = weakref.ref(Trainer().profiler)
    gc.collect()
    assert profiler() is None


def test_bad_arguments_name_the_remedy(tmp_path):
    with pytest.raises(ValueError, match="use one of tour"):
        kfd_events.Profiler(simulate="storm")
    with pytest.raises(ValueError, match="use a group"):
        kfd_events.Profiler(simulate="tour", events="stalls")
    with pytest.raises(TypeError, match="must be a function"):
        kfd_events.Profiler(simulate="tour", synchronize=True)
    with pytest.raises(kfd_events.Error) as failure:
        kfd_events.Profiler(simulate="tour", gpus="7")
    assert failure.value.remedy.startswith("choose from")

    (tmp_path / "old.kfd").write_text("precious")
    with pytest.raises(FileExistsError, match="another name"):
        kfd_events.Profiler(simulate="tour", record=tmp_path / "old.kfd")
    assert (tmp_path / "old.kfd").read_text() == "precious"
    with pytest.raises(kfd_events.Error, match="recording is incomplete"):
        kfd_events.Profiler(simulate="tour", record="/dev/full").close()
