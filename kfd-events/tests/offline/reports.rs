//! A report's figures, coverage and limits.

use std::time::Duration;

use kfd_events::EventKind;
use kfd_events::analysis::{Basis, KindCoverage, Limit, Report, Verdict};

use crate::support::{MS, SECOND, Tape, report, summary};

fn bounces(report: &Report) -> Vec<(u64, u64, u64, Option<&str>)> {
    let bounces = report.processes[0].ping_pong.iter();
    bounces
        .map(|bounce| {
            (
                bounce.address / 4096,
                bounce.size_bytes / 4096,
                bounce.round_trips,
                bounce.name.as_deref(),
            )
        })
        .collect()
}

#[test]
fn page_faults_have_percentiles_and_unpaired_halves() {
    let pair = |n: u64| {
        format!(
            "7 {0} -42 @{n:x}(a) R\n8 {1} -42 @{n:x}(a) M\n",
            n * SECOND,
            n * SECOND + n * n * 1000
        )
    };
    let strays = "7 1 -42 @fff(a) R\n7 2 -42 @fff(a) R\n8 3 -42 @fff(b) M\n";
    let faults =
        &report(&((1..=100).map(pair).collect::<String>() + strays)).processes[0].page_faults;
    assert_eq!((faults.count, faults.unpaired), (Some(102), Some(3)));
    assert_eq!(
        [faults.p50_ns, faults.p99_ns, faults.max_ns],
        [Some(2_500_000), Some(9_801_000), Some(10_000_000)]
    );
}

#[test]
fn a_start_from_before_a_loss_is_not_paired_with_an_end_from_after_it() {
    let tape = Tape::new().raw(SECOND, 10, "page_faults", "7 5 -42 @1(a) R").loss(
        SECOND,
        "page_faults",
        0xc0,
    );
    let faults = &tape.line("k 8 9000000000 -42 @1(a) M").report().processes[0].page_faults;
    assert_eq!((faults.unpaired, faults.max_ns), (Some(2), None));
}

#[test]
fn migrations_count_ends_and_leave_failures_out_of_the_bytes() {
    let tape =
        Tape::new().migrate(SECOND, 0x100, 256, "0->a", 0).migrate(2 * SECOND, 0x900, 1, "a->0", 2);
    let migrations = &tape
        .line("k 6 9 -42 @5(10) 0->a 0 -12")
        .line("k 5 9 -42 @7(1) 0->a 0:0 0")
        .report()
        .processes[0]
        .migrations;
    assert_eq!(
        (migrations.count, migrations.failed, migrations.unpaired),
        (Some(3), Some(1), Some(2))
    );
    assert_eq!((migrations.bytes_to_gpu, migrations.bytes_to_system), (Some(1 << 20), Some(4096)));
    assert_eq!(
        (migrations.bandwidth_to_gpu, &migrations.failed_by_errno),
        (Some(1000 << 20), &[(12, 1)].into())
    );
}

#[test]
fn a_range_bounces_whatever_the_sizes_of_its_pieces() {
    let round = |tape: Tape, n: u64| {
        let at = n * SECOND;
        let gone = tape.migrate(at, 0x200, 0x200, "0->a", 1).migrate(at, 0x9000 + n, 1, "0->a", 1);
        [0x200, 0x280, 0x300]
            .into_iter()
            .fold(gone, |tape, page| tape.migrate(at, page, 0x80, "a->0", 2))
    };
    // The last quarter never comes back, and so never leaves again.
    assert_eq!(bounces(&(0..7).fold(Tape::new(), round).report()), [(0x200, 0x180, 7, None)]);
}

#[test]
fn repeats_in_one_direction_are_no_round_trips() {
    let routes = ["0->a"; 9].into_iter().chain(["a->0"; 9]);
    assert_eq!(
        bounces(
            &routes.fold(Tape::new(), |tape, route| tape.migrate(SECOND, 1, 1, route, 1)).report()
        ),
        []
    );
}

#[test]
fn a_reused_address_has_the_name_of_its_time() {
    let trips = |tape: Tape, at: u64, count: u64| {
        (0..count).fold(tape, |tape, _| {
            tape.migrate(at, 0x10, 4, "0->a", 1).migrate(at, 0x10, 4, "a->0", 2)
        })
    };
    let name =
        |at: u64, name: &str| format!("range_name at={at} address=0x10000 size=8192 name={name}");
    // The second name is in the stream before the first one's events have been read.
    let named = Tape::new().line(name(SECOND, "old")).line(name(5 * SECOND, "new"));
    let report = trips(trips(named, 2 * SECOND, 3), 6 * SECOND, 4).report();
    assert_eq!(
        bounces(&report),
        [(0x12, 2, 7, None), (0x10, 2, 4, Some("new")), (0x10, 2, 3, Some("old"))]
    );
}

#[test]
fn a_bouncing_range_survives_more_addresses_than_can_be_followed() {
    let line = |n: u64| match n % 1000 {
        0 => format!("6 {n} -42 @1(1) 0->a 1\n6 {n} -42 @1(1) a->0 2\n"),
        _ => format!("5 {n} -42 @{0:x}(1) 0->a 0:0 1\n6 {n} -42 @{0:x}(2) 0->a 1\n", n * 4),
    };
    let report = report(&(0..150_000).map(line).collect::<String>());
    assert_eq!(bounces(&report), [(1, 1, 150, None)]);
    assert_eq!(report.processes[0].migrations.unpaired, Some(300_000));
}

#[test]
fn too_many_processes_are_summed_and_the_worst_is_kept() {
    let text: String = (1..=20_000)
        .map(|pid| {
            format!(
                "9 {pid}000 -{pid} a 0\na {pid}{:03} -{pid} a 0\n",
                if pid == 7 { 900 } else { 1 }
            )
        })
        .collect();
    let report = report(&text);
    assert!(report.processes.len() <= 1025);
    assert_eq!(
        report.processes.iter().map(|process| process.stalls.total_ns).sum::<u64>(),
        19_999 + 900
    );
    assert!(
        report.processes.iter().any(|process| process.pid.is_some_and(|pid| pid.get() == 7)
            && process.stalls.total_ns == 900)
    );
}

fn troubled_partitions() -> Tape {
    let mut tape = Tape::new().edit("0000:06:00.0 partition=0", "0000:05:00.0 partition=1");
    for (at, gpu, lane, raw) in [
        (1000, 10, "vm_faults", "1 2a:a"),
        (1400, 11, "vm_faults", "1 2a:a"),
        (1500, 10, "vm_faults", "1 2b:b"),
        (2100, 10, "vm_faults", "1 2a:a"),
        (3000, 10, "device", "2 1:5"),
        (4000, 10, "device", "3 1 RAS error"),
        (4001, 11, "device", "3 1 RAS error"),
        (9000, 10, "device", "4 1"),
        (9001, 11, "device", "4 1"),
        (9100, 10, "device", "3 2"),
    ] {
        tape = tape.raw(at * MS, gpu, lane, raw);
    }
    tape
}

#[test]
fn repeats_of_a_fault_or_reset_count_once_and_keep_their_raw_number() {
    let report = troubled_partitions().report();
    let [gpu] = &report.gpus[..] else { panic!("{:?}", report.gpus) };
    assert_eq!(
        [gpu.vm_faults, gpu.raw_vm_faults, gpu.resets, gpu.raw_resets, gpu.throttles],
        [3, 4, 2, 3, 1]
    );
}

#[test]
fn ranks_stay_apart_worst_first_and_share_their_devices_events() {
    let rank = |n: u32, tape: Tape| {
        summary(&tape.edit("coverage", &format!("job rank={n}\ncoverage")).text())
    };
    let report = Report::new([
        rank(0, Tape::new().edit("boot_id=one", "boot_id=calm")),
        rank(1, troubled_partitions().stall(20 * SECOND, SECOND, 0)),
        rank(2, troubled_partitions().stall(20 * SECOND, 3 * SECOND, 0)),
        rank(3, troubled_partitions().edit("boot_id=one", "boot_id=two")),
    ]);
    let rank_of = |source: usize| report.sources[source].rank.unwrap();
    let stalled: Vec<_> = report
        .processes
        .iter()
        .map(|process| (rank_of(process.source), process.stalls.total_ns))
        .collect();
    assert_eq!(stalled, [(2, 3 * SECOND), (1, SECOND)]);
    assert_eq!(rank_of(3), 0);
    let total = report.gpus.iter().fold([0; 3], |sum, gpu| {
        [sum[0] + gpu.vm_faults, sum[1] + gpu.resets, sum[2] + gpu.throttles]
    });
    assert_eq!(total, [6, 4, 2]);
}

#[test]
fn counters_give_only_what_they_can() {
    let sample = "counters at=9 pid=7 since=1 stalled_ns=5000000 page_faults=2 bytes_to_gpu=4096 bytes_to_system=0";
    let process = &Tape::new().line(sample).line(sample).report().processes[0];
    assert_eq!(
        (process.basis, process.stalls.total_ns, process.stalls.count),
        (Basis::Counters, 10 * MS, None)
    );
    assert_eq!(
        (process.page_faults.count, process.migrations.bytes_to_gpu, process.migrations.count),
        (Some(4), Some(8192), None)
    );
}

#[test]
fn coverage_tells_each_kind_apart() {
    let tape = Tape::new().edit("0x7fffffffffffffff", "0x3ff").edit("begin", "gap subject=events events=0x1 gpus=11 certain=0 reason=x\ngap subject=events events=0x2 gpus=10,11 certain=1 reason=y\nbegin");
    let kinds = &tape.loss(SECOND, "migrations", 0x30).report().sources[0].coverage.kinds;
    use {EventKind::*, KindCoverage::*};
    let found = [QueueEviction, MigrateEnd, UnmapFromGpu, VmFault, ThermalThrottle]
        .map(|kind| kinds[&kind]);
    assert_eq!(found, [Complete, Lossy, NotCollected, Unknown, NotCollected]);
}

#[test]
fn a_limit_is_met_only_where_coverage_proves_it() {
    let stall = Limit::Stall(Duration::from_millis(10));
    let calm = || Tape::new().stall(SECOND, 10 * MS, 0);
    assert_eq!(calm().report().check(stall), Verdict::Met);
    assert_eq!(calm().loss(SECOND, "migrations", 0x30).report().check(stall), Verdict::Met);
    assert!(matches!(calm().stall(2 * SECOND, 2, 0).report().check(stall), Verdict::Broken(_)));
    for doubtful in [
        calm().loss(9 * SECOND, "queues", 0x300).text(),
        calm().line("unseen_children at=5").text(),
        calm().line("gpu_added at=5 gpu=3").text(),
        calm().queue("9", 50 * SECOND, 1).text(),
        calm().edit("0x7fffffffffffffff", "0x4f0").text(),
        calm().edit("begin", "gap subject=other_processes gpus= certain=1 reason=x\nbegin").text(),
        calm().0,
        "9 1 -42 a 0\na 2 -42 a 0\n".into(),
    ] {
        assert!(matches!(report(&doubtful).check(stall), Verdict::Unproved(_)), "{doubtful}");
    }

    let busy = troubled_partitions()
        .line("page_counters at=1 pid=42 gpu=10 since=1 counted_until=1 bytes_to_gpu=0 bytes_to_system=0")
        .migrate(SECOND, 1, 2, "0->a", 0)
        .line("page_counters at=2000000000 pid=42 gpu=10 since=1 counted_until=1900000000 bytes_to_gpu=8192 bytes_to_system=0")
        .raw(1, 10, "page_faults", "7 1 -42 @1(a) R")
        .report();
    let limits = [
        (Limit::MigratedBytes as fn(u64) -> Limit, 8192),
        (Limit::PageFaults, 1),
        (Limit::VmFaults, 3),
        (Limit::Throttles, 1),
        (Limit::Resets, 2),
    ];
    for (limit, found) in limits {
        assert_eq!(busy.check(limit(found)), Verdict::Met);
        assert!(matches!(busy.check(limit(found - 1)), Verdict::Broken(_)));
    }
}
