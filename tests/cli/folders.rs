//! Folders as inputs, and gzipped outputs.

use std::fs;
use std::io::Read;
use std::path::Path;

use serde_json::{Value, json};

use crate::common::*;

const SECOND: u64 = 1_000_000_000;
const HOUR: u64 = 3600 * SECOND;
/// Midnight at the start of 14 November 2023, in UTC.
const FIRST_DAY: u64 = 1_699_920_000 * SECOND;

/// A segment of a host that booted `booted` hours after the first midnight, and of a recorder that
/// started with it. `hours` count from that midnight too. Pid 42 is stopped for `stall_s` at 03:30.
fn write_segment(folder: &Path, number: u32, booted: u64, hours: [u64; 2], stall_s: u64) {
    let [begin, end] = hours.map(|hour| (hour - booted) * HOUR);
    let evicted = (hours[0] / 24 * 24 + 3).saturating_sub(booted) * HOUR + HOUR / 2;
    let stall = format!("k 9 {evicted} -42 a 2\nk a {} -42 a 0\n", evicted + stall_s * SECOND);
    let offset = FIRST_DAY + booted * HOUR;
    let text = format!(
        "kfd-recording 1\nsegment run=0 number={number}\nhost boot_id=b{booted} driver=1.18\n\
         gpu index=0 node=1 id=10 pci=0000:05:00.0 partition=0 gfx=gfx942\n\
         coverage processes=all events=0x7fffffffffffffff\nbegin at={begin} offset_ns={offset}\n\
         {}wall_clock at={end} offset_ns={offset}\nend at={end} whole=1\n",
        if stall_s > 0 { &stall } else { "" }
    );
    fs::write(folder.join(format!("{number}.kfd")), text).unwrap();
}

/// Stalls of 1 s, 2 s and 3 s on three nights. The host is down from noon to 14:00 on the second day.
fn three_nights() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    write_segment(folder.path(), 1, 0, [0, 24], 1);
    write_segment(folder.path(), 2, 0, [24, 36], 2);
    write_segment(folder.path(), 3, 38, [38, 48], 0);
    write_segment(folder.path(), 4, 38, [48, 56], 3);
    folder
}

fn stopped_seconds(report: &Value) -> Vec<u64> {
    let processes = report["processes"].as_array().unwrap().iter();
    processes.map(|process| process["stalls"]["stopped_ns"].as_u64().unwrap() / SECOND).collect()
}

#[test]
fn a_time_of_day_means_the_last_night_and_a_date_any_other() {
    let folder = three_nights();
    let ask = |window: &str| {
        let args = format!("report --format json --max-resets 0 {window}");
        tool(&args).arg(folder.path()).finish().expect(0)
    };
    let last = ask("--since 03:00 --until 04:00").says("--since is taken as 2023-11-16 03:00:00");
    assert_eq!(last.stderr.matches("--since is taken").count(), 1);
    assert_eq!(stopped_seconds(&last.document()), [3]);
    assert_eq!(last.document()["sources"][0]["observed_ns"], HOUR);
    assert_eq!(stopped_seconds(&ask("--since 2023-11-15T03:00 --until 04:00").document()), [2]);
    assert_eq!(stopped_seconds(&ask("--since 3h --until 4h").document()), [1]);
    tool("report --since 51h --until 3h").arg(folder.path()).finish().expect(1).says("swap");
}

#[test]
fn every_command_names_a_reboot_in_its_window() {
    let (folder, window) = (three_nights(), "--since 2023-11-15T03:00Z --until 2023-11-16T04:00Z");
    let run = |args: &str| {
        tool(&format!("{args} {window}")).arg(folder.path()).env("TZ", "XXX-2").finish()
    };
    let caution = "\nincomplete: there is no record from 2023-11-15 14:00:00 to 2023-11-15 \
                      16:00:00 (the host was rebooted)\n";
    assert!(run("report --max-resets 0").expect(3).stdout.contains(caution));

    let replayed = run("replay --format json").expect(0).lines();
    let gaps = Vec::from_iter(replayed.iter().filter(|line| line["event"] == "unrecorded"));
    assert_eq!(gaps.len(), 1);
    let (since, until) = (FIRST_DAY + 36 * HOUR, FIRST_DAY + 38 * HOUR);
    assert_has(
        gaps[0],
        &json!({"since_unix_ns": since, "until_unix_ns": until, "reason": "reboot"}),
    );

    let spans = run("spans --format json").expect(0).says("the host was rebooted").lines();
    let durations = Vec::from_iter(spans.iter().map(|span| span["duration_ns"].as_u64().unwrap()));
    assert_eq!(durations, [2 * SECOND, 3 * SECOND]);

    let trace = run("trace -o -").expect(0).document();
    let events = trace["traceEvents"].as_array().unwrap().iter();
    let edges = events.filter(|event| event["name"] == "unrecorded");
    let hours = Vec::from_iter(edges.map(|edge| edge["ts"].as_f64().unwrap() / 3600e6));
    assert_eq!(hours, [36.0, 38.0]);
}

#[test]
fn downtime_is_not_hidden_by_a_clock_that_was_behind_at_boot() {
    let folder = three_nights();
    // The host takes itself to have booted at the first midnight, and learns better a minute later.
    let (path, true_offset) = (folder.path().join("3.kfd"), FIRST_DAY + 38 * HOUR);
    let text = fs::read_to_string(&path).unwrap();
    let late = format!("{FIRST_DAY}\nwall_clock at={} offset_ns={true_offset}", 60 * SECOND);
    fs::write(path, text.replacen(&true_offset.to_string(), &late, 1)).unwrap();
    let ask = |since: &str| {
        let args = format!("report --max-resets 0 --since 2023-11-15T{since} --until 15:00");
        tool(&args).arg(folder.path()).finish()
    };
    ask("13:00").expect(3).says("from 2023-11-15T13:00:00.000Z to 2023-11-15T14:01:00.000Z");
    ask("14:30").expect(0);
}

#[test]
fn segments_are_joined_also_when_the_shell_lists_them() {
    let folder = three_nights();
    let report = tool("report --format json 2.kfd 1.kfd").current_dir(&folder).finish().expect(0);
    assert_eq!(stopped_seconds(&report.document()), [1 + 2]);
}

#[test]
fn a_folder_stands_for_its_recordings_and_for_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let run = |args: &str| tool(args).current_dir(&folder).finish();
    fs::write(folder.path().join("notes.txt"), "9 100 -42 a 2\n").unwrap();
    nix::unistd::mkfifo(&folder.path().join("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    run("report .").expect(1).says("holds no recording");

    for name in ["a.kfd", "b.kfd.gz"] {
        run(&format!("watch --simulate --count 1 --record {name}")).expect(0);
    }
    let report = run("report --format json .").expect(0).says("left out 2 files").document();
    let mut files = Vec::from_iter(report["sources"].as_array().unwrap().iter().map(|source| {
        assert_eq!(source["coverage"]["finished"], true);
        source["file"].as_str().unwrap()
    }));
    files.sort();
    assert_eq!(files, ["./a.kfd", "./b.kfd.gz"]);
    run("trace . --force -o a.kfd").expect(1).says("also an input");
}

#[test]
fn a_damaged_segment_is_named_and_not_passed_over() {
    let folder = tempfile::tempdir().unwrap();
    tool("watch --simulate --count 1 --keep").arg(folder.path()).finish().expect(0);
    let segment = fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
    let mut bytes = fs::read(&segment).unwrap();
    // The checksum is the last word but one.
    *bytes.iter_mut().nth_back(5).unwrap() ^= 1;
    fs::write(&segment, bytes).unwrap();
    tool("report --max-resets 9")
        .arg(folder.path())
        .finish()
        .expect(3)
        .says("kfd-0000000001-")
        .says("damaged");
}

#[test]
fn an_output_named_gz_is_whole_gzip() {
    let folder = tempfile::tempdir().unwrap();
    let args = "run --simulate --record job.kfd.gz --report report.txt.gz -- true";
    tool(args).current_dir(&folder).finish().expect(0);
    for (name, words) in [("job.kfd.gz", " whole=1\n"), ("report.txt.gz", "\nChecked ")] {
        let (file, mut text) = (fs::File::open(folder.path().join(name)).unwrap(), String::new());
        flate2::read::GzDecoder::new(file).read_to_string(&mut text).unwrap();
        assert!(text.contains(words), "{text}");
    }
}
