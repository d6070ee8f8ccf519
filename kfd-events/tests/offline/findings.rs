//! Each rule, with a case that fires and one that must not.

use kfd_events::Cause;
use kfd_events::analysis::{Confidence, Finding, Severity};

use crate::support::{MS, SECOND, Tape};

const SVM: u8 = 0;
const USERPTR: u8 = 1;
const TTM: u8 = 2;
const APU: &str = "gfx=gfx1151 apu=1";

fn find(tape: Tape, id: &str) -> Option<Finding> {
    tape.report().findings.into_iter().find(|finding| finding.id == id)
}

#[track_caller]
fn fires(id: &str, fires: Tape, stays_quiet: impl IntoIterator<Item = Tape>) -> Finding {
    for (index, tape) in stays_quiet.into_iter().enumerate() {
        assert_eq!(find(tape, id), None, "quiet case {index}");
    }
    let finding = find(fires, id).expect("it should fire");
    assert!(!finding.evidence.is_empty());
    assert_eq!(finding.remedy.is_some(), finding.confidence.is_some());
    finding
}

/// The host's counters name no cause. They make it the first candidate, whose remedy is given.
#[track_caller]
fn suspects(cause: Cause, remedy: &str, fits: Tape, others: impl IntoIterator<Item = Tape>) {
    for (index, tape) in others.into_iter().enumerate() {
        assert!(
            tape.report().processes[0].causes[0].candidates.first() != Some(&cause),
            "other case {index}"
        );
    }
    let report = fits.report();
    let part = &report.processes[0].causes[0];
    assert_eq!(
        (part.cause, part.candidates[0], report.findings[0].id),
        (Cause::Unknown, cause, "stalls")
    );
    assert!(
        report.findings[0].remedy.as_ref().unwrap().contains(remedy),
        "{:?}",
        report.findings[0]
    );
}

/// A closer rule fires only once a stack has shown its cause. Until then its remedy is one of several.
#[track_caller]
fn needs_a_stack(
    id: &str,
    cause: &str,
    remedy: &str,
    fits: Tape,
    others: impl IntoIterator<Item = Tape>,
) {
    let unproved = fits.clone().report().findings;
    assert!(
        unproved.iter().all(|finding| finding.id != id && !finding.summary.contains(" by ")),
        "{unproved:?}"
    );
    let advice = unproved.iter().find(|finding| finding.id == "stalls").unwrap().remedy.as_ref();
    let steps = Vec::from_iter(advice.unwrap().split("; if it is "));
    assert!(steps[0].contains("run --sudo") && steps[1].contains(remedy), "{steps:?}");
    let finding =
        fires(id, fits.with_stacks(cause), others.into_iter().map(|tape| tape.with_stacks(cause)));
    assert!(finding.remedy.unwrap().contains(remedy));
}

impl Tape {
    /// Puts a culprit before each eviction.
    fn with_stacks(self, cause: &str) -> Self {
        self.0.lines().fold(Self(String::new()), |tape, line| match line.strip_prefix("k 9 ") {
            Some(rest) => tape
                .line(format!(
                    "culprit at={} pid=42 cause={cause} by=task",
                    rest.split(' ').next().unwrap()
                ))
                .line(line),
            None => tape.line(line),
        })
    }

    /// The same stall as [`held`](Self::held), with the cause that a stack has shown.
    fn held_by(self, cause: &str, trigger: u8) -> Self {
        self.line(format!("culprit at={} pid=42 cause={cause} by=task", 10 * SECOND)).held(trigger)
    }

    /// A stall of 2 s, at 10 s.
    fn held(self, trigger: u8) -> Self {
        self.stall(10 * SECOND, 2 * SECOND, trigger)
    }

    /// Host counters that rise from 0 to these values between two times, and settings that stay.
    fn rising_between(self, from: u64, to: u64, counters: &str, settings: &str) -> Self {
        let zeroes: Vec<String> = counters
            .split(' ')
            .map(|pair| format!("{}=0", pair.split('=').next().unwrap()))
            .collect();
        let sample = |seconds: u64, counters: &str| {
            format!("evidence at={} {counters} {settings}", seconds * SECOND)
        };
        self.line(sample(from, &zeroes.join(" "))).line(sample(to, counters))
    }

    fn rising(self, counters: &str, settings: &str) -> Self {
        self.rising_between(9, 99, counters, settings)
    }

    fn process_has(self, readings: &str) -> Self {
        self.line(format!("evidence at=1 pid=42 {readings}"))
    }

    fn many_short(self, trigger: u8) -> Self {
        (0..200).fold(self, |tape, n| tape.stall(10 * SECOND + n * 20 * MS, 10 * MS, trigger))
    }

    fn retried_to_the_end(self, trigger: u8) -> Self {
        self.queue("9", 40 * SECOND, trigger).queue("a", 99 * SECOND, "R")
    }

    fn bouncing(self, trips: u64, triggers: [u8; 2]) -> Self {
        (0..trips).fold(self, |tape, n| {
            tape.migrate(n * SECOND, 1, 9, "0->a", triggers[0]).migrate(
                n * SECOND,
                1,
                9,
                "a->0",
                triggers[1],
            )
        })
    }
}

fn tape() -> Tape {
    Tape::new()
}

#[test]
fn a_healthy_run_raises_no_alarm_and_gets_no_remedy() {
    let unmap = |tape: Tape, n: u64| tape.raw(n, 10, "unmaps", format!("b {n} -42 @{n:x}(1) a 2"));
    let healthy = (1..400)
        .fold(tape().bouncing(1, [0, 2]), unmap)
        .stall(SECOND, 3 * MS, SVM)
        .rising("pgmigrate_success=900000", "");
    let findings = healthy
        .queue("9", 99 * SECOND, USERPTR)
        .line("process_exit at=99100000000 pid=42")
        .report()
        .findings;
    assert!(
        matches!(
            &findings[..],
            [Finding { id: "no_evictions", severity: Severity::Info, remedy: None, .. }]
        ),
        "{findings:?}"
    );
}

#[test]
fn no_evictions_needs_coverage() {
    let quiet = [
        tape().held(SVM),
        tape().loss(SECOND, "queues", 0x300),
        tape().edit("0x7fffffffffffffff", "0xf"),
        tape().line("unseen_children at=1"),
        tape().queue("9", SECOND, USERPTR),
        tape().queue("a", SECOND, 0),
    ];
    fires("no_evictions", tape().loss(SECOND, "unmaps", 0x400), quiet);
    assert_eq!(crate::support::report("b 1 -42 @1(1) a 2\n").findings, []);
}

#[test]
fn stalls_with_no_evidence_get_no_cause_but_a_next_step() {
    let finding = fires("stalls", tape().held(USERPTR), [tape().stall(SECOND, 200 * MS, USERPTR)]);
    assert_eq!(finding.summary, "pid 42 was stopped 2.00 s of 100 s (2.0 %)");
    assert!(finding.remedy.unwrap().contains("kfd-watch run --sudo"));
}

#[test]
fn compaction() {
    let (moved, on) = (
        "pgmigrate_success=300000 compact_stall=0",
        "vm.compaction_proactiveness=20 vm.watermark_boost_factor=15000",
    );
    let quiet = [
        tape().held(USERPTR).rising("pgmigrate_success=50", on),
        tape().held(TTM).rising(moved, on),
        tape().held(USERPTR).rising_between(50, 60, moved, on),
        tape().held(USERPTR).rising("pgmigrate_success=300000 numa_pages_migrated=299000", on),
    ];
    suspects(Cause::Compaction, "proactiveness=0", tape().held(USERPTR).rising(moved, on), quiet);
    let proved = |tape: Tape, settings| tape.held_by("compaction", SVM).rising(moved, settings);
    let finding = fires("compaction", proved(Tape::on(APU), on), []);
    assert!(
        finding
            .remedy
            .unwrap()
            .contains("vm.compaction_proactiveness=0 vm.watermark_boost_factor=0")
    );
    assert_eq!(finding.confidence, Some(Confidence::Confirmed));
    assert_eq!(
        find(proved(tape(), on), "compaction").unwrap().confidence,
        Some(Confidence::Experiment)
    );
    let off = "vm.compaction_proactiveness=0 vm.watermark_boost_factor=0";
    let finding = find(proved(Tape::on(APU), off), "compaction").unwrap();
    assert!(!finding.remedy.unwrap().contains("proactiveness"));
    assert_eq!(finding.confidence, Some(Confidence::Experiment));
}

#[test]
fn host_memory_short() {
    let direct = tape().held(SVM).rising("pgmigrate_success=300000 compact_stall=500", "");
    suspects(Cause::Compaction, "free host RAM", direct, []);
    let held = |frame: &str| tape().held_by(&format!("compaction frame={frame}"), SVM);
    fires("host_memory_short", held("try_to_compact_pages"), [held("kcompactd")]);
}

#[test]
fn pinned_memory_reclaimed() {
    let scanned = "pgscan_kswapd=900000";
    let quiet = [
        tape().held(TTM).rising(scanned, ""),
        tape().held(USERPTR).rising("pgscan_kswapd=900000 pgmigrate_success=300000", ""),
    ];
    suspects(Cause::Reclaim, "HSA_USERPTR", tape().held(USERPTR).rising(scanned, ""), quiet);
    let finding = fires(
        "pinned_memory_reclaimed",
        tape().held_by("reclaim", USERPTR),
        [tape().held_by("reclaim", SVM)],
    );
    assert!(finding.remedy.unwrap().contains("HSA_USERPTR_FOR_PAGED_MEM=0"));
}

#[test]
fn swapped_out() {
    let stuck = || tape().retried_to_the_end(SVM);
    let quiet = [
        stuck().process_has("swapped_kb=0").rising("pswpin=90000", ""),
        tape().held(SVM).process_has("swapped_kb=9"),
    ];
    needs_a_stack(
        "swapped_out",
        "reclaim",
        "mlock",
        stuck().rising("pgscan_kswapd=5", "").process_has("swapped_kb=900000"),
        quiet,
    );
}

#[test]
fn mapped_weights() {
    let quiet = [
        tape().many_short(USERPTR).process_has("model_mappings=0"),
        tape().many_short(USERPTR),
        tape().held(SVM).process_has("model_mappings=4"),
    ];
    needs_a_stack(
        "mapped_weights",
        "munmap",
        "GPU_PINNED_MIN_XFER_SIZE=1048576",
        tape().many_short(USERPTR).process_has("model_mappings=4"),
        quiet,
    );
}

#[test]
fn mapped_model_on_apu() {
    let loading = |tape: Tape| tape.held(SVM).process_has("model_mappings=1");
    needs_a_stack(
        "mapped_model_on_apu",
        "copy_on_write",
        "without mmap",
        loading(Tape::on(APU)),
        [loading(tape()), Tape::on(APU).held(SVM)],
    );
}

#[test]
fn kernel_regression() {
    let affected = || tape().edit("6.12.0", "7.0.0-28-generic");
    fires(
        "kernel_regression",
        affected().held(SVM),
        [tape().held(SVM), affected().stall(SECOND, 1500 * MS, SVM), affected()],
    );
}

#[test]
fn allocator_trims() {
    let trimming = |tape: Tape| tape.held(SVM).process_has("trimming_allocator=1");
    needs_a_stack(
        "allocator_trims",
        "madvise",
        "hipHostMalloc",
        trimming(tape()),
        [trimming(Tape::on(APU)), tape().held(SVM).process_has("trimming_allocator=0")],
    );
}

#[test]
fn no_counter_names_a_cause_and_each_candidate_gets_its_narrowest_step() {
    use Cause::*;
    let busy = tape()
        .many_short(USERPTR)
        .process_has("forked_children=4 limit_hits=9 merged=1 written=1")
        .rising("pgscan_kswapd=900000 pgmigrate_success=7", "");
    let report = busy.report();
    let (part, finding) = (&report.processes[0].causes[0], &report.findings[0]);
    assert_eq!((part.cause, finding.id, finding.owner), (Unknown, "stalls", None));
    assert_eq!(
        part.candidates,
        [
            Reclaim,
            Fork,
            Madvise,
            Mprotect,
            Munmap,
            CopyOnWrite,
            Compaction,
            CgroupLimit,
            Ksm,
            Writeback
        ]
    );
    let steps = Vec::from_iter(finding.remedy.as_ref().unwrap().split("; if it is "));
    assert!(steps.len() == 11 && steps[0].contains("kfd-watch run --sudo"), "{steps:#?}");
    assert_eq!(
        steps[8],
        "a control group's memory limit, use less host memory, or ask for more (Slurm's --mem, a pod's limit)"
    );
}

#[test]
fn numa_balancing() {
    let host = |pages: u64| tape().held(USERPTR).rising(&format!("numa_pte_updates={pages}"), "");
    suspects(Cause::NumaBalancing, "numactl", host(500_000), [host(0), host(50)]);
}

#[test]
fn thp_collapse() {
    let host =
        |count: u8| tape().many_short(SVM).rising(&format!("thp_collapse_alloc={count}"), "");
    suspects(Cause::ThpCollapse, "PR_SET_THP_DISABLE", host(90), [host(0), host(1)]);
    let finding = fires("thp_collapse", tape().held_by("thp_collapse", SVM), []);
    assert_eq!(finding.confidence, Some(Confidence::Experiment));
}

#[test]
fn vram_pressure() {
    let full = |tape: Tape| tape.line(format!("evidence at={} vram_used_percent=97", 11 * SECOND));
    let others = [full(Tape::on(APU).held(TTM)), full(tape().held(SVM)), tape().held(TTM)];
    fires("vram_pressure", full(tape().held(TTM)), others);
    fires(
        "vram_migrations",
        tape().bouncing(10, [1, 3]),
        [tape().bouncing(1, [1, 3]), Tape::on(APU).bouncing(10, [1, 3])],
    );
    let pushed_out = |mib: u64| tape().migrate(SECOND, 0x100, mib << 8, "a->0", 3);
    fires("vram_migrations", pushed_out(64), [pushed_out(63)]);
}

#[test]
fn ping_pong() {
    let finding = fires(
        "ping_pong",
        tape().bouncing(5, [1, 2]),
        [tape().bouncing(2, [1, 2]), tape().bouncing(50, [0, 0])],
    );
    assert!(finding.remedy.is_some());
    assert_eq!(
        find(Tape::on("gfx=gfx942 apu=1").bouncing(5, [1, 2]), "ping_pong").unwrap().remedy,
        None
    );
}

#[test]
fn xnack_off() {
    let with = |value: u8| {
        tape().edit(
            "coverage processes=all",
            &format!("env name=HSA_XNACK value={value}\ncoverage processes=command"),
        )
    };
    fires(
        "xnack_off",
        with(0),
        [with(1), with(0).bouncing(1, [0, 0]), with(0).edit("gfx942", "gfx1100")],
    );
}

#[test]
fn hang() {
    let quiet = [
        tape().queue("9", SECOND, USERPTR),
        tape().held(SVM),
        tape().queue("9", SECOND, 3),
        tape().queue("9", 1, SVM).queue("a", 2, "R"),
    ];
    let finding = fires("hang", tape().retried_to_the_end(SVM), quiet);
    assert!(finding.severity == Severity::Critical && finding.remedy.is_some());
    fires("hang", tape().retried_to_the_end(SVM).line("process_exit at=99500000000 pid=42"), []);
}

#[test]
fn open_stall() {
    assert_eq!(
        fires("open_stall", tape().queue("9", SECOND, TTM), [tape().retried_to_the_end(TTM)])
            .severity,
        Severity::Warning
    );
    assert_eq!(
        fires("open_stall", tape().queue("9", SECOND, USERPTR), []).severity,
        Severity::Info
    );
}

#[test]
fn eviction_before_reset() {
    let reset = |tape: Tape, seconds: u64| tape.raw(seconds * SECOND, 10, "device", "3 1 MES hang");
    let stuck = |tape: Tape| reset(tape.queue("9", SECOND, SVM), 4);
    let quiet = [reset(tape().held(SVM), 20), reset(tape().queue("9", SECOND, USERPTR), 90)];
    let finding = fires("eviction_before_reset", stuck(Tape::on("gfx=gfx1103")), quiet);
    assert!(finding.remedy.unwrap().contains("cwsr_enable=0"));
    assert_eq!(find(stuck(tape()), "eviction_before_reset").unwrap().remedy, None);
}

#[test]
fn device_trouble() {
    let device = |raw: &str| tape().raw(SECOND, 10, "device", raw);
    fires("gpu_reset", device("3 1 RAS error"), [device("2 1:1")]);
    fires("vm_fault", tape().raw(SECOND, 10, "vm_faults", "1 2a:x"), [device("3 1")]);
    fires(
        "gpu_removed",
        tape().line("gpu_removed at=1 gpu=10"),
        [tape().line("gpu_added at=1 gpu=9")],
    );
    assert_eq!(fires("throttling", device("2 100000000:1"), [tape()]).severity, Severity::Warning);
    // Before Linux 5.15 the bits are the firmware's own.
    let of_an_old_driver =
        fires("throttling", device("2 1:1").edit("driver=1.18", "driver=1.5"), []);
    assert_eq!(of_an_old_driver.evidence, ["limits reached: unknown_0"]);
    let at_full_power = fires("throttling", device("2 1:1"), []);
    assert_eq!((at_full_power.severity, at_full_power.remedy), (Severity::Info, None));
}

#[test]
fn failed_migrations_and_loss() {
    let ended =
        |error: i32| tape().raw(1, 10, "migrations", format!("6 1 -42 @1(1) 0->a 0 {error}"));
    assert!(fires("failed_migrations", ended(-12), [ended(0)]).evidence[0].contains("ENOMEM"));
    fires("events_lost", tape().loss(SECOND, "unmaps", 0x400), [tape()]);
}

#[test]
fn a_stall_that_was_only_caught_in_passing_is_no_reason_to_restart() {
    let report = Tape::new().queue("9", 99_900 * MS, 1).queue("a", 99_950 * MS, "R").report();
    let hang = report.findings.iter().find(|finding| finding.id == "hang").unwrap();
    assert_eq!(hang.remedy, None);
}
