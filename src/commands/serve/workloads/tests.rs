//! The series of workloads, on a clock that the test sets.

use kfd_events::BootTime;
use kfd_events::recording::Reader;

use crate::commands::serve::metrics::Metrics;

const HEADER: &str = "kfd-recording 1\nhost driver=1.18 page_size=4096\n\
                      gpu index=0 node=1 id=10 pci=0000:05:00.0 partition=0\n\
                      coverage processes=all events=0x7fffffffffffffff\nbegin at=0\n";
const SECOND: u64 = 1_000_000_000;

/// Times are in seconds.
struct Monitor(Metrics);

impl Monitor {
    fn new() -> Self {
        Self(Metrics::new(Reader::new(HEADER.as_bytes()).unwrap().header()).unwrap())
    }

    fn feed(&mut self, tag: &str, at: u64, rest: &str) {
        let text = format!("{HEADER}{tag} at={} {rest}\nend at=0 whole=1\n", at * SECOND);
        let mut items = Vec::from_iter(Reader::new(text.as_bytes()).unwrap().map(Result::unwrap));
        items.pop();
        items.iter().for_each(|item| self.0.push(item));
    }

    fn place(&mut self, at: u64, pid: u32, job: u32) {
        self.feed("process", at, &format!("pid={pid} started=0 cgroup=/slurm/uid_1/job_{job}"));
    }

    fn queue_line(&mut self, id: char, at: u64, pid: u32, last: u8) {
        let line = format!("{id} {} -{pid} a {last}", at * SECOND);
        self.feed("read", at, &format!("gpu=10 lane=queues\nk {line}"));
    }

    fn stop(&mut self, at: u64, pid: u32) {
        self.queue_line('9', at, pid, 2);
    }

    fn restore(&mut self, at: u64, pid: u32) {
        self.queue_line('a', at, pid, 0);
    }

    fn exit(&mut self, at: u64, pid: u32) {
        self.feed("process_exit", at, &format!("pid={pid}"));
    }

    /// Each series of stall time, under the values of its labels.
    fn scrape(&mut self, at: u64) -> Vec<(String, f64)> {
        let page = String::from_utf8(self.0.render(BootTime::from_nanos(at * SECOND))).unwrap();
        let series = |line: &str| {
            let (labels, value) =
                line.strip_prefix("kfd_workload_stall_seconds_total{")?.rsplit_once("} ")?;
            Some((labels.split('"').skip(1).step_by(2).collect(), value.parse().unwrap()))
        };
        page.lines().filter_map(series).collect()
    }
}

fn series<const N: usize>(values: [(&str, f64); N]) -> [(String, f64); N] {
    values.map(|(labels, value)| (labels.to_owned(), value))
}

#[test]
fn series_stay_while_a_process_runs_and_go_five_minutes_after_the_last() {
    let mut monitor = Monitor::new();
    for pid in [41, 42] {
        monitor.place(1, pid, 7);
        monitor.stop(2, pid);
        monitor.restore(5, pid);
    }
    monitor.exit(6, 41);
    for at in [10, 1000] {
        assert_eq!(monitor.scrape(at), series([("7", 6.0)]));
    }
    monitor.exit(1001, 42);
    assert_eq!(monitor.scrape(1299), series([("7", 6.0)]));
    assert_eq!(monitor.scrape(1301), []);
}

#[test]
fn a_workload_that_came_and_went_long_before_a_scrape_is_still_shown() {
    let mut monitor = Monitor::new();
    monitor.place(1, 42, 7);
    monitor.stop(2, 42);
    monitor.restore(4, 42);
    monitor.exit(5, 42);
    monitor.stop(6, 43);
    monitor.restore(7, 43);
    assert_eq!(monitor.scrape(9000), series([("", 1.0), ("7", 2.0)]));
}

#[test]
fn a_stall_is_counted_once_when_its_process_moves() {
    let mut monitor = Monitor::new();
    monitor.place(1, 42, 7);
    monitor.stop(2, 42);
    assert_eq!(monitor.scrape(5), series([("7", 3.0)]));
    monitor.place(6, 42, 8);
    monitor.restore(7, 42);
    monitor.stop(8, 42);
    monitor.restore(9, 42);
    assert_eq!(monitor.scrape(10), series([("7", 5.0), ("8", 1.0)]));
}

#[test]
fn beyond_the_bound_time_is_summed_until_there_is_room() {
    let mut monitor = Monitor::new();
    for pid in 1..=620 {
        monitor.place(1, pid, pid);
        monitor.stop(2, pid);
        monitor.restore(3, pid);
    }
    let crowded = monitor.scrape(4);
    assert_eq!(crowded.len(), 501);
    assert_eq!(crowded.iter().map(|one| one.1).sum::<f64>(), 620.0);
    assert!(crowded.contains(&("(other workloads)".into(), 120.0)));

    monitor.place(5, 700, 700);
    monitor.stop(6, 700);
    (1..=620).for_each(|pid| monitor.exit(7, pid));
    monitor.scrape(8);
    // The stall that is under way stays in the sum. Only the next one is the job's own.
    assert_eq!(monitor.scrape(400), series([("(other workloads)", 514.0), ("700", 0.0)]));
    monitor.restore(401, 700);
    monitor.stop(402, 700);
    assert_eq!(monitor.scrape(404), series([("(other workloads)", 515.0), ("700", 2.0)]));
}
