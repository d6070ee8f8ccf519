//! The recorder on made-up streams, with a clock of its own.

use std::fmt::Write;
use std::fs;
use std::sync::{Arc, Mutex};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tempfile::TempDir;

use super::*;
use crate::analysis::report::Report;
use crate::analysis::report::summary::Summary;
use crate::analysis::track::blind_spot::BlindSpot;
use crate::event::segment::UnrecordedReason;
use crate::recording::{Reader, Stream};

const MS: u64 = 1_000_000;
const OFFSET: i64 = 1_700_000_000_000_000_000;
const KIB: u64 = 1024;
const HEADER: &str = "kfd-recording 1\nhost boot_id=one driver=1.18\n\
    gpu index=0 node=1 id=10 pci=0000:05:00.0 partition=0 gfx=gfx942\n\
    coverage processes=all events=0x7fffffffffffffff\n\
    begin at=0 offset_ns=1700000000000000000 counted=1\n";
const RESET: &str = "k 3 1 MES hang";
const FAULT: &str = "k 1 2a:job";

/// A recorder, and the same stream as one plain recording.
struct Trial {
    folder: TempDir,
    recorder: Option<Recorder>,
    whole: String,
    now: u64,
    told: Arc<Mutex<Vec<bool>>>,
}

impl Trial {
    fn new(size: u64, text_limit: Option<u64>) -> Self {
        let (folder, told) = (tempfile::tempdir().unwrap(), Arc::<Mutex<Vec<bool>>>::default());
        let list = Arc::clone(&told);
        let listener = move |error: Option<&io::Error>| list.lock().unwrap().push(error.is_none());
        let mut claim = Claim::new(folder.path(), size, Box::new(listener)).unwrap();
        claim.text_limit = text_limit.unwrap_or(claim.text_limit);
        let recorder = Recorder::start(claim, Reader::new(HEADER.as_bytes()).unwrap().header());
        Self { folder, recorder: Some(recorder), whole: HEADER.into(), now: 0, told }
    }

    /// Lets time pass, and then plays lines in which `@` stands for the time.
    fn play(&mut self, pause_ms: u64, lines: &str) {
        self.now += pause_ms * MS;
        let lines = format!("{lines}\n").replace('@', &self.now.to_string()).replace('^', "@");
        let recorder = self.recorder.as_mut().unwrap();
        recorder.tick(BootTime::from_nanos(self.now));
        for item in Reader::new(format!("{HEADER}{lines}").as_bytes()).unwrap() {
            assert!(!matches!(item, Ok(Item::Malformed(_))), "{lines}");
            recorder.push(&item.unwrap());
        }
        // This stream has no pace of its own, so it waits for the disk.
        while !recorder.claim.disk.is_idle() {
            std::thread::sleep(std::time::Duration::from_micros(100));
        }
        self.whole += &lines;
    }

    fn raise(&mut self, lane: &str, line: &str) {
        self.play(1, &format!("read at=@ gpu=10 lane={lane}\n{line}"));
    }

    fn tick(&mut self, pause_ms: u64) {
        self.play(pause_ms, &format!("wall_clock at=@ offset_ns={OFFSET}"));
    }

    /// For each of these seconds, so many page faults at addresses that do not pack well.
    fn page_faults(&mut self, seconds: u64, each: u64) {
        for _ in 0..seconds {
            let mut lines = String::from("read at=@ gpu=10 lane=page_faults");
            for index in 0..each {
                let page = (self.now + index).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 20;
                write!(lines, "\nk 7 @ -42 ^{page:x}(a) W\nk 8 @ -42 ^{page:x}(a) U").unwrap();
            }
            self.play(1, &lines);
            self.tick(999);
        }
    }

    fn finish(&mut self) {
        self.play(1, "end at=@ whole=1");
        self.recorder.take().unwrap().finish();
    }

    fn files(&self) -> Vec<std::path::PathBuf> {
        let entries = fs::read_dir(&self.folder).unwrap();
        let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        files.sort();
        files
    }

    fn size(&self) -> u64 {
        let len = |file| fs::metadata(file).map_or(0, |file| file.len().next_multiple_of(4096));
        self.files().into_iter().map(len).sum()
    }

    fn of_folder(&self, window: [Option<u64>; 2]) -> Report {
        let [since, until] = window.map(|edge| Some(OFFSET + edge? as i64));
        let [stream] = &Stream::find(&[&self.folder])[..] else { panic!("expected one run") };
        report(stream.clone().between(since, until).unwrap().open(|_| {}).unwrap(), window)
    }

    fn of_whole(&self, window: [Option<u64>; 2]) -> Report {
        report(Reader::new(self.whole.as_bytes()).unwrap(), window)
    }
}

fn report(reader: Reader<impl io::Read>, window: [Option<u64>; 2]) -> Report {
    let mut summary = Summary::new(reader.header());
    let [since, until] = window.map(|edge| edge.map(BootTime::from_nanos));
    summary.set_window(since, until);
    reader.for_each(|item| summary.push(&item.unwrap()));
    Report::new([summary])
}

fn blind_spots(report: &Report) -> &[BlindSpot] {
    &report.sources[0].coverage.blind_spots
}

/// Three processes that are evicted, retried, restored and replaced.
fn play_history(steps: &[(u8, u32, u64)]) -> Trial {
    let (mut trial, mut open) = (Trial::new(1 << 30, Some(200)), [const { None::<Vec<u8>> }; 3]);
    for &(action, index, pause_ms) in steps {
        let pid = 42 + index;
        trial.tick(pause_ms);
        let evictions = open[index as usize].get_or_insert_with(|| {
            let born = trial.now;
            trial.play(1, &format!("process at=@ pid={pid} started=@ cgroup=/job{born}.service"));
            trial.play(0, &format!("process_name at=@ pid={pid} name=job{born}"));
            Vec::new()
        });
        match action {
            0..=2 if !evictions.contains(&action) => {
                evictions.push(action);
                let culprit = format!("culprit at=@ pid={pid} cause=compaction by=kcompactd0\n");
                let culprit = if action == 1 { &culprit } else { "" };
                trial.raise("queues", &format!("{culprit}k 9 @ -{pid} a {action}"));
            }
            3 if !evictions.is_empty() => trial.raise("queues", &format!("k a @ -{pid} a R")),
            4..=7 if evictions.pop().is_some() => {
                trial.raise("queues", &format!("k a @ -{pid} a 0"))
            }
            8 => {
                trial.play(1, &format!("process_exit at=@ pid={pid}"));
                open[index as usize] = None;
                trial.tick(1100);
            }
            _ => trial.raise("page_faults", &format!("k 7 @ -{pid} ^1(a) W\nk 8 @ -{pid} ^1(a) U")),
        }
    }
    trial.tick(10);
    trial.finish();
    trial
}

proptest! {
    #![proptest_config(Config {
        cases: 24,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn segments_tell_what_one_recording_would_and_still_do_after_a_deletion(
        steps in prop::collection::vec((0..10u8, 0..3u32, 1..3000u64), 40..80),
    ) {
        let trial = play_history(&steps);
        let (joined, whole) = (trial.of_folder([None; 2]), trial.of_whole([None; 2]));
        prop_assert_eq!(&joined.processes, &whole.processes);
        prop_assert_eq!(&joined.sources, &whole.sources);

        let files = trial.files();
        let alone = |file| report(Stream::find(&[file])[0].open(|_| {}).unwrap(), [None; 2]);
        let events: u64 = files.iter().map(|file| alone(file).sources[0].events).sum();
        prop_assert_eq!(events, whole.sources[0].events);

        fs::remove_file(&files[1]).unwrap();
        let gap = trial.of_folder([None; 2]).sources[0].coverage.unrecorded[0];
        let after = [Some(gap.until.as_nanos() + 1), None];
        let figures = |report: Report| {
            let stopped = report.processes.into_iter().filter(|it| it.stalls.stopped_ns > 0);
            let mut figures = Vec::from_iter(stopped.map(|it| {
                let causes = Vec::from_iter(it.causes.iter().map(|it| (it.cause, it.stopped_ns)));
                (it.name.map(|name| name.to_string()), it.stalls.stopped_ns, causes)
            }));
            figures.sort();
            figures
        };
        prop_assert_eq!(blind_spots(&trial.of_folder(after)).len(), 0);
        prop_assert_eq!(figures(trial.of_folder(after)), figures(trial.of_whole(after)));
    }
}

#[test]
fn a_flood_of_page_faults_pushes_out_neither_a_reset_nor_what_led_to_it() {
    let mut trial = Trial::new(256 * KIB, None);
    trial.page_faults(20, 300);
    trial.play(1, "process_name at=@ pid=42 name=job");
    trial.raise("queues", "k 9 @ -42 a 2");
    trial.page_faults(1, 300);
    trial.raise("device", RESET);
    let reset = trial.now;
    trial.raise("queues", "k a @ -42 a 0");
    for _ in 0..20 {
        trial.page_faults(5, 300);
        assert!(trial.size() <= 256 * KIB);
    }
    trial.finish();

    let around = trial.of_folder([Some(reset - 1001 * MS), Some(reset + MS)]);
    assert_eq!(blind_spots(&around), []);
    assert_eq!(around.gpus[0].resets, 1);
    let job = &around.processes[0];
    assert_eq!((job.stalls.stopped_ns, job.title()), (1002 * MS, "job (pid 42)".into()));
    let gaps = trial.of_folder([None; 2]).sources.remove(0).coverage.unrecorded;
    assert!(matches!(gaps[..], [gap] if gap.reason == UnrecordedReason::Deleted));
    // The newest stretch is there too.
    let last_second = trial.of_folder([Some(trial.now - 1001 * MS), None]);
    assert_eq!(last_second.processes[0].page_faults.count, Some(300));
}

#[test]
fn a_series_of_faults_pushes_out_neither_its_first_nor_a_long_stall() {
    let mut trial = Trial::new(256 * KIB, None);
    trial.raise("queues", "k 9 @ -42 a 1");
    trial.tick(2000);
    trial.raise("queues", "k a @ -42 a 0");
    trial.page_faults(10, 300);
    trial.raise("vm_faults", FAULT);
    let first = trial.now;
    for _ in 0..80 {
        trial.page_faults(1, 300);
        trial.raise("vm_faults", FAULT);
    }
    trial.finish();
    let report = trial.of_folder([None; 2]);
    assert_eq!(blind_spots(&report), [BlindSpot::Unrecorded]);
    assert_eq!(report.processes[0].stalls.stopped_ns, 2001 * MS);
    assert_eq!(report.incidents[0].time_ns, Some(BootTime::from_nanos(first)));
}

#[test]
fn old_incidents_leave_room_for_the_newest_minutes() {
    let mut trial = Trial::new(128 * KIB, None);
    for _ in 0..15 {
        trial.tick(3_600_000);
        trial.raise("device", RESET);
        trial.page_faults(2, 300);
    }
    trial.tick(3_600_000);
    trial.page_faults(20, 300);
    trial.finish();
    assert!(trial.size() <= 128 * KIB);
    assert_eq!(blind_spots(&trial.of_folder([Some(trial.now - 1001 * MS), None])), []);
    assert!(trial.of_folder([None; 2]).gpus[0].resets >= 3);
}

#[test]
fn a_lost_eviction_still_casts_doubt_when_its_segment_is_gone() {
    let mut trial = Trial::new(1 << 30, Some(200));
    trial.play(1, "loss at=@ since=1 gpu=10 lane=queues events=0x300 cause=kernel_buffer");
    trial.page_faults(5, 10);
    trial.finish();
    fs::remove_file(&trial.files()[0]).unwrap();
    let last_second = trial.of_folder([Some(trial.now - 1001 * MS), None]);
    assert_eq!(blind_spots(&last_second), [BlindSpot::EvictionsLost]);
}

#[test]
fn an_idle_recorder_shows_how_long_it_has_watched() {
    let mut trial = Trial::new(1 << 20, None);
    (0..=12).for_each(|_| trial.play(2000, ""));
    // It is not given an end, as if it were still running.
    trial.recorder.take().unwrap().finish();
    // It has watched for 26 s, and writes the time at least every 3 s.
    assert_eq!(blind_spots(&trial.of_folder([None, Some(23_000 * MS)])), []);
    let too_late = trial.of_folder([None, Some(27_000 * MS)]);
    assert_eq!(blind_spots(&too_late), [BlindSpot::Unrecorded, BlindSpot::Unfinished]);
}

#[test]
fn after_a_failure_it_says_so_and_resumes_with_the_stalls_that_are_open() {
    let mut trial = Trial::new(1 << 20, None);
    while trial.files().is_empty() {
        trial.tick(500);
    }
    fs::remove_file(&trial.files()[0]).unwrap();
    trial.raise("queues", "k 9 @ -42 a 2");
    while trial.told.lock().unwrap().len() < 2 {
        trial.tick(500);
    }
    let resumed = trial.now;
    trial.tick(700);
    trial.raise("queues", "k a @ -42 a 0");
    trial.finish();
    assert_eq!(*trial.told.lock().unwrap(), [false, true]);
    assert_eq!(trial.of_folder([Some(resumed), None]).processes[0].stalls.stopped_ns, 701 * MS);
}
