//! What a report makes of the looks at a job's queues, and of the job's own callers.

use std::time::Duration;

use kfd_events::analysis::{Assessment, Finding, Limit, Report, Severity, Verdict};

use crate::support::{MS, SECOND, Tape};

fn job() -> Tape {
    Tape::new().edit("processes=all", "processes=command").line(worker(42, 0))
}

fn worker(pid: u32, rank: u32) -> String {
    format!(
        "process at=0 pid={pid} started=0 rank={rank}\nprocess_name at=0 pid={pid} name=train.py"
    )
}

fn state(pid: u32, name: &str, since: u64, until: u64) -> String {
    format!("progress at={} pid={pid} state={name} since={}", until * SECOND, since * SECOND)
}

fn waiting(pid: u32, kernel: &str, since: u64, until: u64) -> String {
    state(pid, "no_progress", since, until) + &format!(" queue=10,2,dispatch kernel={kernel}")
}

fn finding<'a>(report: &'a Report, id: &str) -> Option<&'a Finding> {
    report.findings.iter().find(|finding| finding.id == id)
}

#[test]
fn work_that_has_waited_for_thirty_seconds_is_reported_with_its_kernel() {
    let report = job().line(waiting(42, "gemm", 10, 11)).line(waiting(42, "gemm", 10, 50)).report();
    let found = finding(&report, "no_progress").unwrap();
    let summary = "the GPU work of train.py rank 0 (pid 42) did not advance for 40.0 s, and it was not seen to go on";
    assert_eq!((&*found.summary, found.severity), (summary, Severity::Warning));
    assert!(found.evidence[0].ends_with("2 packets waiting, the first is the kernel gemm"));
    assert!(finding(&report, "no_evictions").is_none() && !format!("{found:?}").contains("hung"));
}

#[test]
fn a_long_kernel_that_ends_is_no_trouble_and_a_job_that_ends_waiting_is_not_cleared() {
    let ended = |seconds: u64| {
        job()
            .line(waiting(42, "gemm", 10, 10 + seconds))
            .line(state(42, "running", 60, 61))
            .report()
    };
    assert_eq!(finding(&ended(40), "no_progress").unwrap().severity, Severity::Info);
    assert!(finding(&ended(29), "no_progress").is_none());
    assert_eq!([ended(40).verdict, ended(29).verdict], [Assessment::Clear; 2]);
    let killed = job().line(waiting(42, "gemm", 10, 20)).report();
    assert_eq!((killed.verdict, finding(&killed, "no_evictions")), (Assessment::Unknown, None));
}

#[test]
fn a_stall_explains_the_wait_that_it_covers_and_no_other() {
    let stalled = job().stall(9 * SECOND, 45 * SECOND, 1).line(waiting(42, "gemm", 10, 54));
    assert!(finding(&stalled.clone().report(), "no_progress").is_none());
    let later =
        stalled.line(state(42, "running", 54, 55)).line(waiting(42, "scan", 60, 95)).report();
    assert!(finding(&later, "no_progress").unwrap().summary.contains("35.0 s"));
}

#[test]
fn the_rank_that_differs_is_pointed_out() {
    let with = |odd: String| {
        let tape = (1..4).fold(job(), |tape, rank| tape.line(worker(42 + rank, rank)));
        let tape = [42, 43, 45]
            .into_iter()
            .fold(tape, |tape, pid| tape.line(waiting(pid, "reduce", 10, 50)));
        finding(&tape.line(odd).report(), "no_progress").unwrap().evidence[0].clone()
    };
    let start = "train.py rank 2 (pid 44) differs from the 3 other workers: when it was last seen,";
    assert_eq!(with(state(44, "idle", 9, 10)), format!("{start} its queues were empty"));
    assert_eq!(
        with(waiting(44, "gemm", 9, 50)),
        format!("{start} its work was waiting at another kernel")
    );
    assert!(!with(waiting(44, "reduce", 9, 50)).contains("differs"));
    assert!(!with(state(44, "unknown", 9, 10) + " reason=blocked").contains("differs"));
}

#[test]
fn progress_or_the_run_list_settles_a_process_that_is_older_than_the_watch() {
    let older =
        |line: String| Tape::new().line("earlier_stall_possible at=0 pid=42").line(line).report();
    let passes =
        |report: Report| report.check(Limit::Stall(Duration::from_millis(1))) == Verdict::Met;
    assert!(passes(older(state(42, "running", 1, 2))));
    assert!(passes(older(state(42, "idle", 1, 2) + " on_run_list=1")));
    assert!(!passes(older(state(42, "idle", 1, 2))) && !passes(older(waiting(42, "gemm", 1, 3))));
    let stopped = older(state(42, "stopped", 1, 2));
    assert!(finding(&stopped, "open_stall").unwrap().summary.contains("since before the watch"));
}

#[test]
fn a_fault_names_only_the_kernel_that_was_seen_at_that_fault() {
    let evidence = |seen_at: u64| {
        let heads = format!("queue_heads at={seen_at} pid=42 queue=10,1,dispatch kernel=gemm");
        let tape = job()
            .line(format!("read at={SECOND} gpu=10 lane=vm_faults\nowner pid=42\nk 1 2a:train.py"));
        finding(&tape.line(heads).report(), "vm_fault").unwrap().evidence.join("\n")
    };
    assert!(
        evidence(SECOND).contains("a queue of train.py rank 0 (pid 42) waited at the kernel gemm")
    );
    assert!(!evidence(50 * SECOND).contains("gemm"));
}

/// A job whose own call has stopped it ten times. Each of `callers` has frames that are separated by `<`.
fn own_stalls(cause: &str, callers: &[&str]) -> Report {
    let tape = (1..=10).fold(job(), |tape, second| {
        let culprit =
            format!("culprit at={} pid=42 cause={cause} by=loader by_pid=42", second * SECOND);
        tape.line(culprit).stall(second * SECOND, 200 * MS, 1)
    });
    let notes = callers.iter().map(|frames| {
        let frames = frames.replace(' ', r"\x20").replace('<', " frame=");
        format!("callers at={SECOND} pid=42 cause={cause} thread=loader frame={frames}")
    });
    notes.fold(tape, Tape::line).report()
}

#[test]
fn the_commonest_callers_are_shown_even_if_they_come_after_many_others() {
    let rare =
        Vec::from_iter((0..40).map(|number| format!("fork (libc.so.6)<start{number} (job)")));
    let common = ["fork (libc.so.6)<save(int (*)()) (job)"; 5];
    let report = own_stalls("fork", &Vec::from_iter(rare.iter().map(String::as_str).chain(common)));
    assert_eq!(
        report.processes[0].causes[0].callers,
        ["fork (libc.so.6)", "save(int (*)()) (job)"]
    );
    let line = "the job's most common stack, in thread \"loader\": fork (libc.so.6) < save(int (*)()) (job)";
    assert!(report.findings[0].evidence.iter().any(|evidence| evidence == line));
}

#[test]
fn the_callers_pick_the_remedy() {
    for (cause, frames, words) in [
        (
            "madvise",
            "madvise (libc.so.6)<free (libjemalloc.so.2)<main (job)",
            "MALLOC_CONF=dirty_decay_ms:-1",
        ),
        (
            "madvise",
            "madvise (libc.so.6)<0x1234 (libtcmalloc_minimal.so.4)",
            "TCMALLOC_RELEASE_RATE=0",
        ),
        ("munmap", "munmap (libc.so.6)<free (libc.so.6)<main (job)", "MALLOC_MMAP_MAX_=0"),
        ("munmap", "munmap (libc.so.6)<main (job)", "if they come from malloc or new"),
        (
            "fork",
            "_Fork (libc.so.6)<fork (libc.so.6)<PyObject_Vectorcall (python3.12)",
            "set_start_method",
        ),
        // The allocator is only further up the stack.
        (
            "madvise",
            "madvise (libc.so.6)<hook (job)<free (libjemalloc.so.2)",
            "hipHostMalloc), or stop",
        ),
        (
            "fork",
            "fork (libc.so.6)<launch (libmpi.so)<PyObject_Vectorcall (python3.12)",
            "posix_spawn",
        ),
    ] {
        let remedy = own_stalls(cause, &[frames]).findings[0].remedy.clone().unwrap();
        assert!(remedy.contains(words), "{frames}: {remedy}");
    }
}
