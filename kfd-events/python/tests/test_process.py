"""The collector, and life among threads, signals, forks and the interpreter's exit."""

import itertools
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import kfd_events

# This scenario has no event of these kinds.
SILENT = {"simulate": "healthy", "events": "health"}


def python(script, *words):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script, *words]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_a_collector_iterates_over_the_chosen_events():
    with kfd_events.Collector(simulate="eviction-storm", events="queues") as collector:
        first = list(itertools.islice(collector, 20))
    items = first + list(collector)
    assert {item["event"] for item in items} == {"queue_eviction", "queue_restore"}
    assert {(item["pid"], item["process"]) for item in items} == {(5120, "llama-server")}
    assert (collector.get(), collector.gaps) == (None, [])


def test_get_takes_a_timeout():
    with kfd_events.Collector(**SILENT) as collector:
        began = time.monotonic()
        assert (collector.get(0), collector.get(0.25)) == (None, None)
        assert time.monotonic() - began >= 0.25
        for timeout in (-1, float("nan")):
            with pytest.raises(ValueError, match="timeout"):
                collector.get(timeout)
    assert collector.get(float("inf")) is None


def test_other_threads_run_during_a_wait_and_can_end_it():
    collector, results = kfd_events.Collector(**SILENT), []
    waiter = threading.Thread(target=lambda: results.append(list(collector)), daemon=True)
    waiter.start()
    time.sleep(0.3)
    assert results == []
    collector.close()
    waiter.join(60)
    assert results == [[]]


def test_ctrl_c_ends_a_wait():
    script = f"""
import kfd_events, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
collector = kfd_events.Collector(**{SILENT})
try:
    print("waiting", flush=True)
    list(collector)
except KeyboardInterrupt:
    print("interrupted")
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as child:
        assert child.stdout.readline() == b"waiting\n"
        time.sleep(0.3)
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=60)[0] == b"interrupted\n"


def test_forked_data_loader_workers_neither_hang_nor_take_events(tmp_path):
    script = """
import os, sys, time, torch, kfd_events
parent = os.getpid()
def synchronize():
    assert os.getpid() == parent

class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 8
    def __getitem__(self, index):
        with profiler.region("load") as region:
            time.sleep(0.05)
        for use in (collector.get, profiler.report, lambda: region.stall_ns):
            try:
                use()
                return -1
            except kfd_events.Error as error:
                assert "fork" in error.remedy
        collector.close()
        profiler.close()
        return index

collector = kfd_events.Collector(simulate="ping-pong", events="page_fault_start,page_fault_end")
profiler = kfd_events.Profiler(simulate="ping-pong", synchronize=synchronize, record=sys.argv[1])
with profiler, collector, profiler.region("epoch"):
    loader = torch.utils.data.DataLoader(Slow(), num_workers=1, multiprocessing_context="fork")
    assert [int(batch) for batch in loader] == list(range(8))
    if (child := os.fork()) == 0:
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
print(*(item["event"] for item in collector))
"""
    events = python(script, tmp_path / "job.kfd").split()
    assert len(events) >= 4
    assert events == (["page_fault_start", "page_fault_end"] * len(events))[: len(events)]
    report = kfd_events.report(tmp_path / "job.kfd")
    assert [(it["name"], it["count"]) for it in report["regions"]] == [("epoch", 1)]
    assert report["sources"][0]["coverage"]["finished"]


def test_an_exit_with_everything_still_running_is_clean_and_ends_the_recording(tmp_path):
    script = """
import sys, threading, time, kfd_events
profiler = kfd_events.Profiler(simulate="tour", record=sys.argv[1])
def measure():
    while True:
        with profiler.region("step"):
            profiler.report()
for work in (measure, lambda: list(kfd_events.Collector(simulate="eviction-storm"))):
    threading.Thread(target=work, daemon=True).start()
time.sleep(0.3)
"""
    python(script, tmp_path / "job.kfd")
    assert kfd_events.report(tmp_path / "job.kfd")["sources"][0]["coverage"]["finished"]


@pytest.mark.skipif(os.path.exists("/dev/kfd"), reason="this host has the driver")
def test_without_the_driver_the_error_says_what_to_do():
    with pytest.raises(kfd_events.Error, match="simulate=") as failure:
        kfd_events.Collector()
    assert failure.value.problem == "there is no /dev/kfd"


def test_the_example_puts_its_steps_on_pytorchs_clock(tmp_path):
    example = Path(__file__).parent.parent / "examples" / "pytorch_steps.py"
    subprocess.run([sys.executable, example, tmp_path], check=True, timeout=300)
    events = json.loads((tmp_path / "both.json").read_text())["traceEvents"]
    steps = [event for event in events if event.get("name") == "step"]
    starts, ends = ([float(it["ts"]) for it in steps if it["ph"] == edge] for edge in "be")
    assert len(starts) == len(ends) == 5
    # Each of our steps holds the middle of one of PyTorch's own losses.
    losses = [it["ts"] + it["dur"] / 2 for it in events if it.get("name") == "aten::mse_loss"]
    for start, end in zip(sorted(starts), sorted(ends)):
        assert sum(start < loss < end for loss in losses) == 1
