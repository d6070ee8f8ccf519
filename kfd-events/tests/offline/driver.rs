//! What the real driver does that its events do not say outright. The lines follow its own, as the
//! tests on the null GPU record them.

use kfd_events::Cause::{self, *};
use kfd_events::analysis::{Limit, Report, Verdict};

use crate::support::*;

fn causes(report: &Report) -> Vec<(Cause, u64)> {
    report.processes[0].causes.iter().map(|part| (part.cause, part.stopped_ns / MS)).collect()
}

fn ids(report: &Report) -> Vec<&str> {
    report.findings.iter().map(|finding| finding.id).collect()
}

fn on_driver(minor: u32) -> Tape {
    Tape::new().edit("driver=1.18", &format!("driver=1.{minor}"))
}

fn with_vram(tape: Tape, at: u64, used: u64, gtt: u64) -> Tape {
    tape.line(format!("evidence at={at} vram_used_percent={used} gtt_percent_of_vram={gtt}"))
}

#[test]
fn an_eviction_inside_a_migration_is_its_doing_whichever_is_read_first() {
    for (trigger, cause) in [(0, Migration), (2, Migration), (3, VramPressure)] {
        let migration = |tape: Tape| tape.migrate(SECOND, 0x100, 8, "a->0", trigger);
        let inside = |tape: Tape| tape.stall(SECOND + MS / 2, 500 * MS, 0);
        for tape in [migration(inside(Tape::new())), inside(migration(Tape::new()))] {
            let report = tape.stall(2 * SECOND, 400 * MS, 0).report();
            assert_eq!(causes(&report), [(cause, 500), (Unknown, 400)]);
        }
    }
    let of_another = Tape::new().migrate(SECOND, 0x100, 8, "a->0", 0).edit("-42", "-43");
    assert_eq!(causes(&of_another.stall(SECOND + MS / 2, 500 * MS, 0).report()), [(Unknown, 500)]);
}

#[test]
fn vram_is_named_only_on_evidence() {
    let verdict = |minor: u32, length_ms: u64, used: u64, gtt: u64| {
        let tape =
            with_vram(on_driver(minor), SECOND, used, 0).stall(2 * SECOND, length_ms * MS, 2);
        let part =
            with_vram(tape, 3 * SECOND, used, gtt).report().processes.remove(0).causes.remove(0);
        (part.cause, part.candidates)
    };
    assert_eq!(verdict(23, 100, 95, 0), (VramPressure, vec![]));
    assert_eq!(verdict(23, 100, 58, 58), (VramPressure, vec![]));
    assert_eq!(verdict(23, 100, 5, 0), (Unknown, vec![VramPressure]));
    // On Linux 6.12 any child stops its parent for 100 ms, however full VRAM is.
    assert_eq!(verdict(17, 100, 5, 0), (Unknown, vec![ChildProcess]));
    assert_eq!(verdict(17, 100, 95, 0), (Unknown, vec![ChildProcess, VramPressure]));
    assert_eq!(verdict(17, 1500, 95, 0), (VramPressure, vec![]));
}

#[test]
fn a_kernel_worker_is_not_blamed_for_vram_and_a_culprit_needs_a_stack() {
    let part = |culprit: &str| {
        let tape = on_driver(17)
            .line(format!("culprit at={SECOND} pid=42 cause=vram_pressure by_pid=7 {culprit}"));
        let part = tape.stall(SECOND, 100 * MS, 2).report().processes.remove(0).causes.remove(0);
        (part.cause, part.by.map(|name| name.to_string()))
    };
    assert_eq!(part("by=desktop frame=ttm_bo_validate"), (VramPressure, Some("desktop".into())));
    assert_eq!(part("by=kworker/u8:2 frame=ttm_bo_validate"), (VramPressure, None));
    // Earlier releases wrote this for a child's exit.
    assert_eq!(part("by=python3"), (Unknown, None));
}

#[test]
fn the_ttm_eviction_that_an_exit_can_raise_is_no_certain_stall() {
    let evicted = |tape: Tape| tape.queue("9", SECOND, 2);
    let probed = |culprit: &str| {
        evicted(on_driver(17).line(format!("culprit at={SECOND} pid=42 {culprit}")))
    };
    let unprobed = evicted(on_driver(17));
    let own_close = probed("cause=unknown by=job by_pid=42 frame=amdgpu_flush");
    let shortage = probed("cause=vram_pressure by=game by_pid=7 frame=ttm_bo_validate");
    let vram_full = evicted(with_vram(on_driver(17), SECOND, 98, 0));
    let slow_exit = vram_full.clone().line(format!("process_last_seen at={SECOND} pid=42"));
    let outlived = unprobed.clone().line(format!("process_alive at={} pid=42", 1100 * MS));
    // The milliseconds until the process leaves, and then those that are certain and possible.
    for (tape, lasts_ms, expected) in [
        (&own_close, 3, (0, 0)),
        (&own_close, 2000, (0, 0)),
        (&unprobed, 3, (0, 3)),
        (&unprobed, 2000, (0, 2000)),
        (&unprobed, 6000, (6000, 6000)),
        (&outlived, 2000, (2000, 2000)),
        (&shortage, 2000, (2000, 2000)),
        (&vram_full, 3, (0, 3)),
        (&vram_full, 2000, (2000, 2000)),
        (&slow_exit, 2000, (0, 2000)),
        (&evicted(on_driver(23)), 2000, (2000, 2000)),
    ] {
        for end in ["process_exit", "process_exec"] {
            let tape = tape.clone().line(format!("{end} at={} pid=42", SECOND + lasts_ms * MS));
            let (report, text) = (tape.clone().report(), tape.text());
            let stalls = &report.processes[0].stalls;
            let found = (stalls.stopped_ns / MS, stalls.possible_ns.unwrap() / MS);
            assert_eq!(found, expected, "{text}");
            assert_eq!(causes(&report).is_empty(), expected.0 == 0, "{text}");
        }
    }
}

#[test]
fn the_ttm_eviction_before_a_sleep_belongs_to_the_sleep() {
    let tape = on_driver(23).queue("9", SECOND, 2).queue("9", 1200 * MS, 3);
    let report = tape.queue("a", 5 * SECOND, 0).queue("a", 5100 * MS, 0).report();
    assert_eq!(causes(&report), [(Suspend, 300)]);
}

#[test]
fn a_vm_fault_stops_its_process_until_it_exits_and_no_restore_ends_that() {
    let fault = Tape::new().line("owner pid=42").raw(SECOND, 10, "vm_faults", "1 2a:job");
    let report = fault
        .stall(2 * SECOND, SECOND, 0)
        .line(format!("process_exit at={} pid=42", 5 * SECOND))
        .report();
    assert_eq!(causes(&report), [(VmFault, 4000)]);
    assert_eq!(report.processes[0].stalls.stopped_ns_by_trigger["vm_fault"], 4 * SECOND);
    assert_eq!(ids(&report), ["vm_fault"]);
    assert!(matches!(
        report.check(Limit::Stall(std::time::Duration::from_secs(3))),
        Verdict::Broken(_)
    ));
}

#[test]
fn a_fault_that_only_the_log_tells_of_proves_no_limit_on_stalls() {
    let line =
        "amdgpu 0000:05:00.0: amdgpu: [gfxhub] page fault (src_id:0 ring:24 vmid:8 pasid:32770)";
    let report = Tape::new()
        .line(format!("kernel_log at={SECOND} line={}", line.replace(' ', r"\x20")))
        .report();
    assert_eq!(ids(&report), ["vm_fault"]);
    assert!(matches!(
        report.check(Limit::Stall(std::time::Duration::from_secs(1))),
        Verdict::Unproved(_)
    ));
}

#[test]
fn an_eviction_that_hangs_the_scheduler_lasts_through_the_reset() {
    let report = Tape::new()
        .queue("9", SECOND, 1)
        .raw(10 * SECOND, 10, "device", "3 1 HWS hang")
        .queue("9", 10 * SECOND, 3)
        .queue("a", 10 * SECOND + 9 * MS, 0)
        .queue("9", 13 * SECOND - MS, 1)
        .line(format!("process_exit at={} pid=42", 13 * SECOND))
        .report();
    assert_eq!(causes(&report), [(Suspend, 12_000)]);
}

#[test]
fn a_reset_stops_a_process_without_queues_only_once_it_makes_one() {
    let evicted = Tape::new()
        .raw(SECOND, 10, "device", "3 1 user trigger")
        .line(format!("no_queues at={SECOND} pid=42"))
        .queue("9", SECOND, 3);
    assert_eq!(evicted.clone().report().processes, []);
    let later = format!("queue_created at={} pid=42", 90 * SECOND);
    assert_eq!(causes(&evicted.clone().line(&later).report()), [(Suspend, 10_000)]);
    assert_eq!(evicted.queue("a", 2 * SECOND, 0).line(later).report().processes, []);
}

#[test]
fn the_runtimes_prefetch_for_a_queue_does_not_hide_that_xnack_is_off() {
    let job = Tape::new()
        .edit("processes=all", "processes=command")
        .edit("begin", "env name=HSA_XNACK value=0\nbegin");
    let prefetched = job.migrate(SECOND, 0x100, 1196, "0->a", 0);
    assert!(ids(&prefetched.clone().edit(" 0:0 ", " a:0 ").report()).contains(&"xnack_off"));
    assert!(!ids(&prefetched.edit(" 0:0 ", " a:ffffffff ").report()).contains(&"xnack_off"));
}

#[test]
fn a_freed_buffer_takes_its_round_trips_with_it_whenever_the_unmap_is_read() {
    // The driver does not tell of freeing the first of these two ranges.
    let trip = |tape: Tape, n: u64| {
        [(0, "0->a", 1), (10, "a->0", 2)].into_iter().fold(tape, |tape, (ms, route, trigger)| {
            let at = n * SECOND + ms * MS;
            tape.migrate(at, 0x200, 0x200, route, trigger).migrate(
                at + 2 * MS,
                0x400,
                0x200,
                route,
                trigger,
            )
        })
    };
    let free = |tape: Tape, n: u64| {
        tape.raw(
            n * SECOND + 20 * MS,
            10,
            "unmaps",
            format!("b {} -42 @400(200) a 2", n * SECOND + 20 * MS),
        )
    };
    let trips = |tape: Tape| {
        Vec::from_iter(tape.report().processes[0].ping_pong.iter().map(|bounce| bounce.round_trips))
    };
    assert!(trips((1..=8).fold(Tape::new(), |tape, n| free(trip(tape, n), n))).is_empty());
    assert!(trips((1..=8).fold((1..=8).fold(Tape::new(), trip), free)).is_empty());
    assert!(trips((1..=8).fold((1..=8).fold(Tape::new(), free), trip)).is_empty());
    assert_eq!(trips(trip(free((1..=8).fold(Tape::new(), trip), 8), 9)), [8]);
}
