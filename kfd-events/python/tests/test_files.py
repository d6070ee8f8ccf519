"""Reports, spans and replay, and the tool that the wheel installs."""

import gzip
import json
import os
import pickle
import subprocess
import sys

import pytest

import kfd_events

# Two GPUs report one stall of 2 s. Then 512 pages move in 1 ms, for a fault that takes 3 ms.
LINES = """\
9 1000000000 -42 a 2
9 1000000000 -42 b 2
a 3000000000 -42 a 0
a 3000000000 -42 b 0
7 4000000000 -42 @7f000(a) W
5 4001000000 -42 @7f000(200) 0->a 0:0 1
6 4002000000 -42 @7f000(200) 0->a 1 0
8 4003000000 -42 @7f000(a) M
"""
OF_EVERY_SORT = """\
kfd-recording 1
gpu index=0 node=1 id=10 pci=0000:05:00.0 partition=0
coverage processes=all events=0x7fffffffffffffff
begin at=0 offset_ns=1700000000000000000
process_name at=1 pid=42 name=train
region_start at=1 id=1 name=step
read at=1000000000 gpu=10 lane=queues
k 9 1000000000 -42 a 2
read at=5000000000 gpu=10 lane=queues
k a 4000000000 -42 a R
k a 5000000000 -42 a 0
counters at=6000000000 pid=43 since=5000000000 stalled_ns=500000000
loss at=7000000000 since=6000000000 gpu=10 lane=queues events=0x300 cause=kernel_buffer
kernel_log at=7000000000 line=amdgpu\\x200000:05:00.0:\\x20GPU\\x20reset\\x20begin!
gpu_added at=8000000000 gpu=11
unfollowed at=8000000000 pid=44 name=worker
region_end at=9000000000 id=1 name=step
end at=9000000000 whole=1
"""
COLUMNS = "span start_ns duration_ns time pid process gpu_id trigger cause ending address \
size_bytes from to buffer region certain_bytes pci workload"


@pytest.fixture
def path(tmp_path):
    (tmp_path / "events.txt").write_text(LINES)
    return tmp_path / "events.txt"


def tool(*words):
    return subprocess.run(["kfd-watch", *words], capture_output=True, check=True, text=True).stdout


def test_a_comparison_is_the_tools(path):
    comparison = kfd_events.diff(path, path)
    assert comparison["verdict"] == "unproved"
    assert comparison == json.loads(tool("diff", path, path, "--format", "json"))


def test_a_report_is_the_tools(path):
    report = kfd_events.report(path)
    assert report["processes"][0]["stalls"]["stopped_ns"] == 2_000_000_000
    assert report == json.loads(tool("report", path, "--format", "json"))
    assert len(kfd_events.report(path, str(path))["sources"]) == 2


def test_spans_have_every_column(path):
    with pytest.warns(UserWarning, match="does not say what was subscribed to or lost"):
        rows = sorted(kfd_events.spans(path), key=lambda row: row["start_ns"])
    assert [list(row) for row in rows] == [COLUMNS.split()] * 3
    assert [(row["span"], row["duration_ns"], row["size_bytes"]) for row in rows] == [
        ("stall", 2_000_000_000, None),
        ("page_fault", 3_000_000, None),
        ("migration", 1_000_000, 2 << 20),
    ]
    assert (rows[0]["trigger"], rows[0]["ending"], rows[0]["pid"]) == ("ttm", "restored", 42)


def test_spans_say_that_events_were_lost_and_which_file_a_row_is_from(tmp_path):
    for name in ["a.kfd", "b.kfd"]:
        tool("watch", "--simulate=eviction-storm", "--count", "9", "--record", tmp_path / name)
    whole = (tmp_path / "b.kfd").read_text()
    loss = "loss at=2 since=1 gpu=10 lane=queues events=0x300 cause=kernel_buffer\n"
    (tmp_path / "b.kfd").write_text(whole.replace("\nend ", f"\n{loss}end "))
    with pytest.warns(UserWarning, match="b.kfd.*events were lost") as warnings:
        rows = kfd_events.spans(tmp_path)
    assert len(warnings) == 1
    assert {row["file"] for row in rows} == {str(tmp_path / "a.kfd"), str(tmp_path / "b.kfd")}


def test_a_page_has_the_verdict_and_the_charts(path):
    page = kfd_events.report_html(path)
    assert page.lower().startswith("<!doctype html>")
    assert "2.00 s" in page
    assert "<svg" in page


def test_replay_gives_the_tools_events_from_gzip_too(path):
    packed = path.with_suffix(".gz")
    packed.write_bytes(gzip.compress(LINES.encode()))
    theirs = [json.loads(line) for line in tool("replay", path, "--format", "json").splitlines()]
    assert list(kfd_events.replay(packed)) == theirs
    assert len(theirs) == 8


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_replay_gives_every_line_that_the_tool_prints(tmp_path):
    (tmp_path / "all.kfd").write_text(OF_EVERY_SORT)
    printed = tool("replay", tmp_path / "all.kfd", "--format", "json")
    theirs = [json.loads(line) for line in printed.splitlines()]
    assert list(kfd_events.replay(tmp_path / "all.kfd")) == theirs
    expected = "region_start queue_eviction queue_restore stall_ongoing stall_ended counters \
loss kernel_log gpu_added region_end"
    assert {item["event"] for item in theirs} >= set(expected.split())


def test_a_folder_stands_for_its_recordings_and_segments_are_joined(tmp_path):
    # One stall runs from 1 s to 3 s, across the edge at 2 s.
    bodies = ["k 9 1000000000 -42 a 2", "k a 3000000000 -42 a 0"]
    for index, body in enumerate(bodies):
        begin, end = 2 * index * 10**9, 2 * (index + 1) * 10**9
        text = f"kfd-recording 1\nsegment run=0 number={index + 1}\nbegin at={begin} offset_ns=0\n"
        text += f"{body}\nend at={end} whole=1\n"
        (tmp_path / f"{index}.kfd.gz").write_bytes(gzip.compress(text.encode()))
    with pytest.warns(UserWarning, match="does not say what was subscribed to"):
        assert [row["duration_ns"] for row in kfd_events.spans(tmp_path)] == [2 * 10**9]
    assert kfd_events.report(tmp_path)["processes"][0]["stalls"]["stopped_ns"] == 2 * 10**9
    events = [item["event"] for item in kfd_events.replay(tmp_path)]
    assert events[:2] == ["queue_eviction", "queue_restore"]


def test_a_file_that_is_cut_short_is_never_read_in_silence(tmp_path):
    path = tmp_path / "cut.gz"
    path.write_bytes(gzip.compress(LINES.encode() * 50)[:-6])
    with pytest.warns(UserWarning, match="ends early|may be missing") as warnings:
        kfd_events.spans(path)
    assert "ends early" in str(warnings[0].message)
    with pytest.warns(UserWarning, match="ends early"):
        list(kfd_events.replay(path))
    assert "ends early" in str(kfd_events.report(path)["sources"][0]["coverage"]["notes"])


@pytest.mark.parametrize("name", ["report", "report_html", "spans", "replay"])
def test_a_bad_file_is_an_ordinary_exception(name, tmp_path):
    read = getattr(kfd_events, name)
    with pytest.raises(FileNotFoundError) as missing:
        read(tmp_path / "none.kfd")
    assert missing.value.filename == str(tmp_path / "none.kfd")

    (tmp_path / "new.kfd").write_text("kfd-recording 99\n")
    with pytest.raises(kfd_events.Error, match="newer release") as failure:
        list(read(tmp_path / "new.kfd"))
    # A worker process passes its exceptions on by pickling them.
    assert pickle.loads(pickle.dumps(failure.value)).remedy == failure.value.remedy


def test_the_tool_runs_a_command(tmp_path):
    tool("run", "--simulate=healthy", "--report", tmp_path / "report", "--", "true")
    assert "simulated" in (tmp_path / "report").read_text()
    assert kfd_events.__version__ in tool("--version")


def test_a_logs_dates_are_local_as_they_are_for_the_tool(tmp_path):
    log = tmp_path / "journal.log"
    log.write_text("2026-12-26 07:40:12 h3 kernel: amdgpu 0000:41:00.0: amdgpu: GPU reset begin!\n")
    script = "import kfd_events, sys; print(kfd_events.report(sys.argv[1])['incidents'][0]['time'])"
    printed = subprocess.run(
        [sys.executable, "-c", script, log],
        env={**os.environ, "TZ": "JST-9"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert printed.stdout.startswith("2026-12-25T22:40:12")
