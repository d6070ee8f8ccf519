//! Causes that a stack proves, and the candidates that the counters of each second give.

use kfd_events::Cause;
use kfd_events::analysis::{CauseBasis, Confidence, Report};
use kfd_events::recording::{Reader, Writer};
use kfd_events::render::{ReportText, TimeZone};
use serde_json::json;

use crate::support::{MS, SECOND, Tape, read, report};

const USERPTR: u8 = 1;

impl Tape {
    fn proved(self, start: u64, length: u64, culprit: &str) -> Self {
        self.line(format!("culprit at={start} pid=42 {culprit}")).stall(start, length, USERPTR)
    }
}

fn ids(report: &Report) -> Vec<&str> {
    report.findings.iter().map(|finding| finding.id).collect()
}

const KCOMPACTD: &str =
    "cause=compaction by=kcompactd0 by_pid=30 frame=compact_zone frame=kcompactd";

#[test]
fn stacks_share_out_the_stall_time_as_fact() {
    let report = Tape::new()
        .proved(SECOND, 400 * MS, "cause=fork by=python by_pid=42 frame=copy_page_range")
        .proved(2 * SECOND, 3000 * MS, KCOMPACTD)
        .proved(6 * SECOND, 100 * MS, KCOMPACTD)
        .report();
    assert_eq!(
        report.findings[0].summary,
        "pid 42 was stopped 3.50 s of 100 s (3.5 %): 3.10 s by memory compaction (kcompactd0), 400 ms by its own fork"
    );
    assert_eq!(ids(&report), ["compaction", "fork"]);
    assert_eq!(
        serde_json::to_value(&report.processes[0].causes[0]).unwrap(),
        json!({"cause": "compaction", "basis": "stack", "stalls": 2, "stopped_ns": 3100 * MS,
               "by": "kcompactd0", "frames": ["compact_zone", "kcompactd"], "candidates": [],
               "callers": [], "thread": null})
    );
}

#[test]
fn a_stack_outranks_the_hosts_counters() {
    let sample =
        |seconds, pages| format!("evidence at={} pgmigrate_success={pages}", seconds * SECOND);
    let busy = Tape::new().line(sample(0, 0)).line(sample(9, 900_000));
    let report = busy
        .proved(SECOND, SECOND, "cause=madvise by=job by_pid=42")
        .stall(3 * SECOND, 2 * SECOND, USERPTR)
        .report();
    let causes: Vec<_> =
        report.processes[0].causes.iter().map(|part| (part.cause, part.stopped_ns)).collect();
    assert_eq!(causes, [(Cause::Unknown, 2 * SECOND), (Cause::Madvise, SECOND)]);
}

#[test]
fn a_culprit_belongs_only_to_the_eviction_with_its_stamp() {
    let report = Tape::new()
        .line(format!("culprit at=5 pid=42 {KCOMPACTD}"))
        .stall(SECOND, SECOND, USERPTR)
        .report();
    assert_eq!(report.processes[0].causes[0].cause, Cause::Unknown);
    // A filter may have left its eviction out.
    assert_eq!(Tape::new().line(format!("culprit at=5 pid=42 {KCOMPACTD}")).report().processes, []);
}

#[test]
fn one_task_is_not_blamed_for_what_several_did() {
    let reclaim = |by: &str| format!("cause=reclaim by={by} by_pid=7");
    let tape = Tape::new().proved(SECOND, 2 * SECOND, &reclaim("kswapd0")).proved(
        4 * SECOND,
        SECOND,
        &reclaim("cc1"),
    );
    assert_eq!(
        tape.report().processes[0].causes[0].to_string(),
        "3.00 s by memory reclaim (kswapd0 and others)"
    );
}

#[test]
fn the_remedy_for_compaction_depends_on_who_asked_for_it() {
    let of = |frame: &str| {
        let culprit = format!("cause=compaction by=x frame=compact_zone frame={frame}");
        let finding =
            Tape::on("gfx=gfx1151").proved(SECOND, SECOND, &culprit).report().findings.remove(0);
        (finding.id, finding.remedy.unwrap().contains("proactiveness"), finding.confidence.unwrap())
    };
    assert_eq!(of("kcompactd"), ("compaction", true, Confidence::Confirmed));
    assert_eq!(of("sysctl_compaction_handler"), ("compaction", false, Confidence::Experiment));
    assert_eq!(of("try_to_compact_pages"), ("host_memory_short", false, Confidence::Confirmed));
}

#[test]
fn every_cause_has_a_remedy_and_only_the_hosts_causes_touch_the_host() {
    // A reset and a VM fault have findings of their own.
    for cause in Cause::ALL.iter().filter(|cause| ![Cause::Suspend, Cause::VmFault].contains(cause))
    {
        let report =
            Tape::new().proved(SECOND, SECOND, &format!("cause={} by=x", cause.name())).report();
        assert_eq!((report.processes[0].causes[0].cause, report.findings.len()), (*cause, 1));
        let remedy = report.findings[0].remedy.as_ref().unwrap();
        let is_host_wide = remedy.contains("sysctl") || remedy.contains("/sys/");
        let hosts = [Cause::Compaction, Cause::NumaBalancing, Cause::ThpCollapse, Cause::Ksm];
        assert_eq!(is_host_wide, hosts.contains(cause), "{remedy}");
        assert!(!is_host_wide || remedy.contains("sudo "), "{remedy}");
    }
}

#[test]
fn an_unknown_stack_is_shown_and_its_names_stay_text() {
    let culprit =
        r"cause=from_a_later_release by=evil\x1b[2J frame=offline_pages frame=bad\x0aline";
    let report = Tape::new().proved(SECOND, SECOND, culprit).report();
    let part = &report.processes[0].causes[0];
    assert_eq!((part.cause, part.basis), (Cause::Unknown, CauseBasis::Stack));
    let text = ReportText::new(&report, TimeZone::UTC).to_string();
    assert!(text.contains(r"offline_pages < bad\nline") && !text.contains('\x1b'), "{text}");
}

#[test]
fn a_trigger_can_be_enough() {
    for (trigger, cause) in [(2, Cause::Unknown), (4, Cause::Checkpoint), (0, Cause::Unknown)] {
        let part = Tape::new()
            .stall(SECOND, SECOND, trigger)
            .report()
            .processes
            .remove(0)
            .causes
            .remove(0);
        assert_eq!((part.cause, part.basis, part.by), (cause, CauseBasis::Inferred, None));
    }
}

#[test]
fn the_notes_are_written_as_they_are_read() {
    let notes = "culprit at=1 pid=42 cause=fork by=a\\x20b by_pid=42 frame=dup_mm\n\
        clues at=2 pid=42 window_ns=1 evictions=2\nstacks_missing at=3 reason=refused errno=1\n\
        stacks_missing at=4 reason=lost\n";
    let file = format!("kfd-recording 1\nbegin at=0\n{notes}");
    let mut writer =
        Writer::new(Vec::new(), Reader::new(file.as_bytes()).unwrap().header()).unwrap();
    read(&file).iter().for_each(|item| writer.write(item).unwrap());
    assert!(String::from_utf8(writer.finish().unwrap()).unwrap().contains(notes));
    assert!(
        report(&file).sources[0]
            .coverage
            .notes
            .iter()
            .any(|note| note.contains("stacks were lost"))
    );
}

/// A stall in each of the first ten seconds, and a counter that grows by `growth(second)`.
fn each_second(counters: &[&str], growth: impl Fn(u64) -> u64) -> Report {
    let (mut tape, mut total) = (Tape::new(), 0);
    for second in 0..30 {
        let values: String = counters.iter().map(|name| format!(" {name}={total}")).collect();
        tape = tape.line(format!(
            "evidence at={} kernel.numa_balancing=1 numa_multi_node=1{values}",
            second * SECOND
        ));
        if second < 10 {
            tape = tape.stall(second * SECOND + 300 * MS, 300 * MS, USERPTR);
        }
        total += growth(second);
    }
    tape.report()
}

#[test]
fn a_candidate_comes_before_the_jobs_calls_if_it_rises_with_the_stalls_and_not_without() {
    let candidates = |counters: &[&str], growth: fn(u64) -> u64| {
        let report = each_second(counters, growth);
        assert_eq!(ids(&report), ["stalls"]);
        let all = report.processes[0].causes[0].candidates.iter().copied();
        Vec::from_iter(all.take_while(|&cause| cause != Cause::Fork))
    };
    let moved = ["pgmigrate_success"];
    assert_eq!(
        candidates(&moved, |second| if second < 10 { 50_000 } else { 9 }),
        [Cause::Compaction]
    );
    assert_eq!(candidates(&moved, |_| 50_000), []);
    assert_eq!(candidates(&moved, |second| if second == 4 { 500_000 } else { 0 }), []);
    assert_eq!(
        candidates(&["pgmigrate_success", "numa_pte_updates"], |second| if second < 10 {
            50_000
        } else {
            0
        }),
        [Cause::Compaction, Cause::NumaBalancing]
    );
}

#[test]
fn background_compaction_gets_its_remedy_beside_a_short_burst_of_direct_compaction() {
    // Of 400,000 pages, 350,000 moved in a second in which `compact_stall` was flat.
    let finding = report(include_str!("../fixtures/compaction-hidden.kfd")).findings.remove(0);
    assert_eq!(finding.id, "stalls");
    assert!(
        finding
            .remedy
            .unwrap()
            .contains("vm.compaction_proactiveness=0 vm.watermark_boost_factor=0")
    );
    let evidence = finding.evidence.join("\n");
    assert!(
        evidence.contains("350000 pages moved in the background, and 50000 while"),
        "{evidence}"
    );
}
