//! A flight recorder's segments, written by hand.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use flate2::write::GzEncoder;
use kfd_events::analysis::{BlindSpot, Limit, Report, Summary, Verdict};
use kfd_events::recording::{ReadError, Reader, Stream, Writer};
use kfd_events::{BootTime, UnrecordedReason};

use crate::support::*;

const OFFSET: i64 = 1_700_000_000_000_000_000;

/// Segment `number` of a run that began at 0. It begins at `10 * (number - 1)` seconds.
fn segment(number: u64) -> Tape {
    let at = (number - 1) * 10 * SECOND;
    Tape::new()
        .edit("host ", &format!("segment run=0 number={number}\nhost "))
        .edit("begin at=0", &format!("begin at={at}"))
}

fn tick(tape: Tape, second: u64) -> Tape {
    tape.line(format!("wall_clock at={} offset_ns={OFFSET}", second * SECOND))
}

fn end(tape: Tape, second: u64) -> String {
    tick(tape, second).line(format!("end at={} whole=1", second * SECOND)).0
}

/// Pid 42 is stopped from 5 s to 24 s, across three segments.
fn long_stall() -> [String; 3] {
    let inherits = |tape: Tape| {
        tape.line("carried process_name at=1 pid=42 name=job").line(format!(
            "carried open_eviction at={} pid=42 gpu=10 trigger=2 retries=0",
            5 * SECOND
        ))
    };
    [
        end(segment(1).line("process_name at=1 pid=42 name=job").queue("9", 5 * SECOND, 2), 10),
        end(inherits(segment(2)), 20),
        end(inherits(segment(3)).queue("a", 24 * SECOND, 0), 30),
    ]
}

fn name(number: usize, label: &str) -> String {
    format!("kfd-{number:010}-20231114T221320Z{label}.kfd.gz")
}

/// Without its trailer, as a recorder leaves it until the end.
fn packed_so_far(text: &str) -> Vec<u8> {
    let mut gzip = GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(text.as_bytes()).and_then(|()| gzip.flush()).unwrap();
    gzip.get_ref().clone()
}

fn folder(segments: &[String]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (index, text) in segments.iter().enumerate() {
        fs::write(folder.path().join(name(index + 1, "")), packed_so_far(text)).unwrap();
    }
    folder
}

/// `window` is in seconds after [`OFFSET`].
fn report_on(streams: Vec<Stream>, window: [Option<i64>; 2]) -> Report {
    let [since, until] = window.map(|edge| Some(OFFSET + edge? * SECOND as i64));
    let summarise = |stream: Stream| {
        let reader = stream.open(|_| {}).unwrap();
        let offset = reader.header().wall_clock_offset.unwrap();
        let on_its_clock = |unix_ns: i64| BootTime::from_nanos((unix_ns - offset).max(0) as u64);
        let mut summary = Summary::new(reader.header());
        summary.set_window(since.map(on_its_clock), until.map(on_its_clock));
        reader.for_each(|item| summary.push(&item.unwrap()));
        summary
    };
    Report::new(streams.into_iter().filter_map(|it| it.between(since, until)).map(summarise))
}

fn ask(path: impl AsRef<Path>, since: i64, until: i64) -> Report {
    report_on(Stream::find(&[path]), [Some(since), Some(until)])
}

fn gaps(report: &Report) -> Vec<(i64, i64, UnrecordedReason)> {
    let second = |unix_ns| (unix_ns - OFFSET) / SECOND as i64;
    let all = report.sources.iter().flat_map(|source| &source.coverage.unrecorded);
    all.map(|gap| (second(gap.since_unix_ns), second(gap.until_unix_ns), gap.reason)).collect()
}

fn is_all_clear(report: &Report) -> bool {
    let limits = [Limit::Resets(0), Limit::Stall(Duration::ZERO)];
    let [resets, stalls] = limits.map(|limit| report.check(limit) == Verdict::Met);
    assert_eq!(resets, stalls);
    resets
}

#[test]
fn a_stall_across_segments_counts_once() {
    let segments = long_stall();
    for report in [report(&segments.concat()), ask(folder(&segments), 0, 30)] {
        let stalls = &report.processes[0].stalls;
        assert_eq!((stalls.count, stalls.stopped_ns), (Some(1), 19 * SECOND));
        assert_eq!(stalls.possible_ns, Some(19 * SECOND));
        assert_eq!((report.sources.len(), report.sources[0].events), (1, 2));
    }
}

#[test]
fn each_segment_alone_has_its_part_of_the_stall_and_the_name() {
    for (text, seconds) in long_stall().iter().zip([5, 10, 4]) {
        let report = report(text);
        assert_eq!(report.sources[0].observed_ns, 10 * SECOND);
        assert_eq!(report.processes[0].stalls.stopped_ns, seconds * SECOND);
        assert_eq!(report.processes[0].name.as_ref().unwrap().to_string(), "job");
    }
}

#[test]
fn a_deleted_stretch_is_named_and_doubted_but_the_time_after_it_is_not() {
    let folder = folder(&long_stall());
    fs::remove_file(folder.path().join(name(2, ""))).unwrap();
    let across = ask(&folder, 0, 30);
    assert_eq!(gaps(&across), [(10, 20, UnrecordedReason::Deleted)]);
    assert_eq!(across.processes[0].stalls.possible_ns, None);
    // The third segment shows that the eviction of 5 s was never undone in between.
    assert_eq!(across.processes[0].stalls.stopped_ns, 19 * SECOND);
    assert!(matches!(ask(&folder, 12, 18).check(Limit::Resets(0)), Verdict::Unproved(_)));
    assert_eq!(ask(&folder, 21, 30).processes[0].stalls.possible_ns, Some(3 * SECOND));
    assert!(is_all_clear(&ask(&folder, 25, 30)) && is_all_clear(&ask(&folder, 0, 4)));
}

#[test]
fn an_eviction_and_a_restore_on_two_sides_of_a_gap_are_not_one_stall() {
    let [first, ..] = long_stall();
    let report = report(&(first + &end(segment(3).stall(22 * SECOND, SECOND, 2), 30)));
    assert_eq!(report.processes[0].stalls.stopped_ns, (5 + 1) * SECOND);
}

#[test]
fn a_failed_write_leaves_a_gap_from_the_last_sure_moment_and_no_torn_event() {
    let torn = tick(segment(1), 4).queue("9", 6 * SECOND, 12).0;
    let after = segment(5).edit("number=5", "number=5 failed_since=0");
    let report = ask(folder(&[torn[..torn.len() - 2].into(), end(after, 50)]), 0, 50);
    assert_eq!(gaps(&report), [(4, 40, UnrecordedReason::WriteFailed)]);
    assert_eq!((report.sources[0].events, report.sources[0].coverage.malformed), (0, 0));
}

#[test]
fn downtime_is_named_whether_or_not_the_clock_began_again() {
    let restarted = segment(3).edit("run=0 number=3", &format!("run={} number=2", 20 * SECOND));
    // The host comes up 100 s after its first boot, and the recorder starts 20 s later.
    let rebooted = restarted
        .clone()
        .edit("boot_id=one", "boot_id=two")
        .edit("number=2", "number=3")
        .edit("offset_ns=1700000000", "offset_ns=1700000100")
        .line(format!("end at={} whole=1", 30 * SECOND));
    let folder = folder(&[end(segment(1), 10), end(restarted, 30), rebooted.0]);
    let [restart, reboot] =
        [(10, 20, UnrecordedReason::Restart), (30, 120, UnrecordedReason::Reboot)];
    assert_eq!(gaps(&ask(&folder, 0, 130)), [restart, reboot]);
    for (since, until, expected) in [(12, 15, restart), (40, 50, reboot), (110, 125, reboot)] {
        let report = ask(&folder, since, until);
        assert_eq!((gaps(&report), is_all_clear(&report)), (vec![expected], false));
    }
    for (since, until) in [(1, 9), (21, 29), (121, 129)] {
        assert!(is_all_clear(&ask(&folder, since, until)), "{since}");
    }
}

#[test]
fn time_that_the_folder_does_not_reach_is_not_all_clear() {
    let folder = folder(&[end(segment(3), 30)]);
    for (since, until, gap) in
        [(15, 25, (15, 20)), (-90, -80, (-90, 20)), (25, 35, (30, 35)), (50, 60, (30, 60))]
    {
        let report = ask(&folder, since, until);
        assert_eq!(gaps(&report), [(gap.0, gap.1, UnrecordedReason::OutOfRange)]);
        assert!(!is_all_clear(&report));
    }
}

#[test]
fn a_folder_that_is_still_written_vouches_for_its_past() {
    let folder = folder(&[end(segment(1), 10), tick(segment(2), 15).0]);
    assert!(is_all_clear(&ask(&folder, 2, 14)));
    let to_the_end = report_on(Stream::find(&[&folder]), [Some(2), None]);
    assert_eq!(to_the_end.sources[0].coverage.blind_spots, [BlindSpot::Unfinished]);
}

#[test]
fn a_reader_follows_a_renamed_segment_and_tells_of_one_that_is_deleted_under_it() {
    let folder = folder(&long_stall());
    let (streams, path) = (Stream::find(&[&folder]), |name| folder.path().join(name));
    fs::rename(path(name(2, "")), path(name(2, ".reset"))).unwrap();
    fs::remove_file(path(name(1, ""))).unwrap();
    assert_eq!(gaps(&report_on(streams, [None; 2])), [(0, 10, UnrecordedReason::Deleted)]);
}

#[test]
fn a_run_that_is_deleted_under_a_reader_is_one_gap() {
    let folder = folder(&long_stall());
    let streams = Stream::find(&[&folder]);
    folder.close().unwrap();
    assert_eq!(
        gaps(&report_on(streams, [Some(5), Some(25)])),
        [(0, 25, UnrecordedReason::Deleted)]
    );
}

#[test]
fn copies_empty_files_and_the_zeroes_of_a_power_cut_add_nothing() {
    let segments = long_stall();
    let (folder, mut zeroed) = (folder(&segments), packed_so_far(&segments[2]));
    zeroed.extend([0; 5000]);
    for (name, content) in [
        (name(3, ""), zeroed),
        (name(4, ""), Vec::new()),
        (name(5, ""), vec![0; 4096]),
        ("unpacked.kfd".into(), segments[1].replace('\n', "\r\n").into()),
    ] {
        fs::write(folder.path().join(name), content).unwrap();
    }
    let report = ask(&folder, 0, 30);
    assert_eq!((report.sources.len(), gaps(&report)), (1, vec![]));
    assert_eq!(report.processes[0].stalls.possible_ns, Some(19 * SECOND));
}

#[test]
fn one_input_takes_only_later_segments_of_the_same_run() {
    let [first, second, _] = long_stall();
    let others = [first.clone(), second.replace("run=0", "run=7"), Tape::new().text()];
    for other in others {
        let text = first.clone() + &other;
        let error = Reader::new(text.as_bytes()).unwrap().find_map(Result::err);
        assert!(matches!(error, Some(ReadError::Joined { .. })), "{other}");
    }
}

#[test]
fn what_was_joined_can_be_written_and_read_again() {
    let [first, _, third] = long_stall();
    let text = first + &third;
    let header = Reader::new(text.as_bytes()).unwrap().header().clone();
    let (items, mut writer) = (read(&text), Writer::new(Vec::new(), &header).unwrap());
    items.iter().for_each(|item| writer.write(item).unwrap());
    assert_eq!(read(writer.finish().unwrap()), items);
}

#[test]
fn a_damaged_or_emptied_segment_is_a_gap_wherever_it_lies() {
    let whole = |text: &str| {
        let mut gzip = GzEncoder::new(Vec::new(), Default::default());
        gzip.write_all(text.as_bytes()).unwrap();
        gzip.finish().unwrap()
    };
    let segments = [1, 2, 3].map(|number| end(segment(number), number * 10));
    for number in 1..=3 {
        let mut bad_checksum = whole(&segments[number - 1]);
        *bad_checksum.iter_mut().nth_back(5).unwrap() ^= 1;
        for content in [Vec::new(), vec![0; 9000], b"something else\n".to_vec(), bad_checksum] {
            let folder = folder(&segments);
            fs::write(folder.path().join(name(number, "")), content).unwrap();
            let (since, until) = (number as i64 * 10 - 10, number as i64 * 10);
            assert_eq!(gaps(&ask(&folder, 0, 30)), [(since, until, UnrecordedReason::Damaged)]);
            assert!(!is_all_clear(&report_on(Stream::find(&[&folder]), [None; 2])));
            let elsewhere = (since + 10) % 30;
            assert!(is_all_clear(&ask(&folder, elsewhere + 1, elsewhere + 9)), "{number}");
        }
    }
}

#[test]
fn a_segment_says_which_older_processes_are_still_in_doubt() {
    let later = |note: &str| {
        let process = format!(
            "carried {note} at={0} pid=42\ncarried process at={0} pid=42 started=1",
            10 * SECOND
        );
        report(&end(segment(2).edit("run=0", &format!("run={SECOND}")).line(process), 20))
    };
    assert!(is_all_clear(&later("no_earlier_stall")));
    assert_eq!(
        later("earlier_stall_possible").sources[0].coverage.blind_spots,
        [BlindSpot::EarlierStall]
    );
}
