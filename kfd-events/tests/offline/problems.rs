//! The known problems, as findings and host checks see them.

use kfd_events::analysis::{Confidence, Finding};
use kfd_events::recording::Reader;

use crate::support::*;
use kfd_events::internal::HostCheck;

fn finding(tape: Tape, id: &str) -> Option<Finding> {
    tape.report().findings.into_iter().find(|finding| finding.id == id)
}

/// The numbers of the reports that a remedy links to, and how far it can be trusted.
fn sources(finding: Option<Finding>) -> (Vec<String>, Confidence) {
    let Finding { remedy, confidence, .. } = finding.unwrap();
    let remedy = remedy.unwrap();
    let links = remedy.split([' ', ',', ')']).filter(|word| word.contains("https://"));
    (links.map(|link| link.rsplit('/').next().unwrap().into()).collect(), confidence.unwrap())
}

#[test]
fn a_faults_remedy_goes_by_the_gpu_its_firmware_and_the_kernel() {
    use Confidence::{Confirmed, Experiment};
    for (traits, kernel, links, confidence) in [
        ("gfx=gfx1151", "6.12.0", &["5724", "6146"][..], Confirmed),
        ("gfx=gfx1151 mes_firmware=131 dkms=0", "6.12.0", &["5724"], Confirmed),
        ("gfx=gfx1150 mes_firmware=128 dkms=1", "6.12.0", &["6146"], Experiment),
        ("gfx=gfx1151 mes_firmware=128 dkms=0", "6.12.0", &[], Experiment),
        ("gfx=gfx1100", "6.18.3-arch1-1", &["5051"], Confirmed),
        ("gfx=gfx1100", "6.18.30", &[], Experiment),
        ("gfx=gfx942 dkms=1", "6.18.3", &[], Experiment),
    ] {
        let tape = Tape::on(traits).edit("6.12.0", kernel).raw(SECOND, 10, "vm_faults", "1 2a:job");
        let (found, completeness) = sources(finding(tape, "vm_fault"));
        assert!(
            found == links && completeness == confidence,
            "{traits} {kernel}: {found:?} {completeness:?}"
        );
    }
}

#[test]
fn each_cause_of_a_reset_has_its_own_remedy() {
    for (traits, cause, words) in [
        ("gfx=gfx1151 mes_firmware=128", "MES hang", "cwsr_enable=0"),
        ("gfx=gfx1201", "MES hang", "fewer processes"),
        ("gfx=gfx942", "HWS hang", "fewer processes"),
        ("gfx=gfx1151", "job hang on ring:gfx_0.0.0", "lockup_timeout"),
        ("gfx=gfx942", "RAS error", "--ecc"),
        ("gfx=gfx942", "user trigger", "who asked"),
        ("gfx=gfx942", "unknown", "kernel's log"),
    ] {
        let tape = Tape::on(traits).raw(SECOND, 10, "device", format!("3 1 {cause}"));
        let remedy = finding(tape, "gpu_reset").unwrap().remedy.unwrap();
        assert!(remedy.contains(words), "{cause}: {remedy}");
        assert_eq!(remedy.contains("cwsr"), words.contains("cwsr"), "{cause}: {remedy}");
    }
    // Turning wave saving off did not help on the broken firmware.
    let tape = Tape::on("gfx=gfx1151 mes_firmware=131").raw(SECOND, 10, "device", "3 1 MES hang");
    assert_eq!(sources(finding(tape, "gpu_reset")).0, ["5724"]);
}

#[test]
fn a_host_is_checked_only_for_what_its_gpus_can_have() {
    let checks = |tape: Tape, kernel| {
        let gpus = Reader::new(tape.text().as_bytes()).unwrap().header().coverage.gpus.clone();
        let all = HostCheck::all(&gpus, kernel).into_iter();
        all.map(|check| (check.id, check.remedy.is_some())).collect::<Vec<_>>()
    };
    let on = |traits| checks(Tape::on(traits), "6.12.0");
    assert_eq!(
        on("gfx=gfx1151 mes_firmware=131 dkms=0"),
        [("mes_firmware", true), ("dkms", false)]
    );
    assert_eq!(
        on("gfx=gfx1150 mes_firmware=128 dkms=1"),
        [("mes_firmware", false), ("dkms", true)]
    );
    assert_eq!(on("gfx=gfx1100 mes_firmware=131 dkms=1 iommu_translates=0"), [("iommu", false)]);
    assert_eq!(on("gfx=gfx908 iommu_translates=1"), [("iommu", true)]);
    let partitions = Tape::on("gfx=gfx942 iommu_translates=1").edit("06:00.0", "05:00.0");
    assert_eq!(checks(partitions, "7.0.0-280-generic"), []);
    assert_eq!(checks(Tape::new(), "7.0.0-28-generic"), [("kernel", true)]);
}

#[test]
fn migrations_are_slow_only_if_they_fill_the_run_and_move_little() {
    let migrations = |pages: u64, threads: u64, each_ms: u64| {
        (0..100 * threads).fold(Tape::new(), |tape, n| {
            let (at, what) =
                (n / threads * SECOND, format!("-42 @{:x}({pages:x}) a->0", n * pages));
            tape.raw(at, 10, "migrations", format!("5 {at} {what} 0:0 2"))
                .line(format!("k 6 {} {what} 2 0", at + each_ms * MS))
        })
    };
    let slow = migrations(512, 1, 900);
    assert!(
        finding(slow.clone(), "slow_migrations")
            .unwrap()
            .summary
            .contains("spent 90.0 s of 100 s (90 %)")
    );
    assert_eq!(finding(slow, "no_evictions"), None);
    // Eight threads that wait at once do not wait eight times as long.
    assert_eq!(finding(migrations(512, 8, 100), "slow_migrations"), None);
    assert_eq!(finding(migrations(1 << 22, 1, 900), "slow_migrations"), None);
}

#[test]
fn unset_xnack_is_a_possibility_only_for_a_job_that_moved_nothing() {
    let job = |traits| Tape::on(traits).edit("processes=all", "processes=command");
    assert!(finding(job("gfx=gfx950"), "xnack_off").unwrap().summary.contains("may"));
    for tape in [
        Tape::on("gfx=gfx950"),
        job("gfx=gfx1100"),
        job("gfx=gfx950").migrate(SECOND, 16, 16, "0->a", 0),
        job("gfx=gfx950").edit("begin", "env name=HSA_XNACK value=1\nbegin"),
    ] {
        assert_eq!(finding(tape, "xnack_off"), None);
    }
}
