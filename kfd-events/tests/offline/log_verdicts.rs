//! When a log earns an all-clear.

use kfd_events::analysis::{Assessment, Report, Summary};
use kfd_events::recording::Reader;
use kfd_events::render::{ReportText, TimeZone};

use crate::support::*;

const STARTED: (u64, &str) = (3, "@05 SMU is initialized successfully!");

fn after_boot(lines: &[&str]) -> Report {
    report(&log_of(&Vec::from_iter(
        [STARTED].into_iter().chain(lines.iter().map(|&line| (100, line))),
    )))
}

#[test]
fn a_line_of_trouble_that_no_rule_knows_is_counted_and_quoted() {
    let report = after_boot(&[
        "@05 widget 1 failed to spin",
        "@05 widget 2 failed to spin",
        "[drm] *ERROR* gadget \x07 broke",
    ]);
    let coverage = &report.sources[0].coverage;
    assert_eq!(
        (report.verdict, coverage.unknown_lines, coverage.unknown_quotes.len()),
        (Assessment::Unknown, 3, 2)
    );
    let text = ReportText::new(&report, TimeZone::UTC).to_string();
    assert!(
        text.contains("No verdict: 3 lines")
            && text.contains("widget 1 failed to spin")
            && !text.contains('\x07'),
        "{text}"
    );
}

#[test]
fn doubt_of_any_kind_gives_no_verdict() {
    for lines in [
        &["@05 Failed to export SMU metrics table!"][..],
        &["@05 \t MORE_FAULTS: 0x1"],
        &["@05 Ring gfx_0.0.0 reset failed"],
        &["gmc_v11_0_process_interrupt: 90 callbacks suppressed"],
        &["@05 [drm] *ERROR* [CRTC:85:crtc-0] flip_done timed out"],
        &[
            "[drm:amddrm_sched_entity_push_job [amd_sched]] *ERROR* Trying to push to a killed entity",
        ],
        &["@05 Direct firmware load for amdgpu/gc_11_0_0_mes.bin failed with error -2"],
        &[
            "WARNING: CPU: 1 PID: 7 at lib/refcount.c:28 refcount_warn_saturate+0xba/0x110",
            " amdgpu_bo_unref+0x1e/0x30 [amdgpu]",
        ],
        &[
            "Out of memory: Killed process 41 (python3) total-vm:9800kB, anon-rss:9000kB, file-rss:0kB, shmem-rss:0kB",
        ],
        &["workqueue: svm_range_restore_work [amdgpu] hogged CPU for >10000us 4 times"],
    ] {
        assert_eq!(after_boot(lines).verdict, Assessment::Unknown, "{lines:?}");
    }
    assert_eq!(report(&log_of(&[(1, "usb 1-2: new device")])).verdict, Assessment::Unknown);
    assert_eq!(Report::new([]).verdict, Assessment::Unknown);
}

#[test]
fn the_trouble_of_other_devices_and_what_healthy_hosts_print_leave_it_clear() {
    for lines in [
        &["nvme nvme0: I/O 12 QID 3 timeout, reset controller"][..],
        &[
            "i915 0000:00:02.0: [drm] *ERROR* GPU HANG",
            "[drm:nv_drm_master_set [nvidia_drm]] *ERROR* Failed to grab modeset ownership",
        ],
        &[
            "pcieport 0000:00:01.1: AER: Uncorrectable (Fatal) error message received from 0000:41:00.0",
        ],
        &[
            "AMD-Vi: Event logged [IO_PAGE_FAULT device=0000:41:00.0 domain=0x0010 address=0x1000 flags=0x0020]",
        ],
        &["pcieport 0000:62:00.0: pciehp: Slot(6): Link Down"],
        &[
            "BUG: kernel NULL pointer dereference, address: 0",
            "RIP: 0010:ext4_read+0x1/0x9 [ext4]",
            " ? amdgpu_drm_ioctl+0x4e/0x90 [amdgpu]",
            "Modules linked in: amdgpu ext4",
        ],
        &[
            "Command line: ro amdgpu.gpu_recovery=1 panic=5",
            "amdkcl: module verification failed: signature and/or required key missing",
        ],
        &[
            "@05 Direct firmware load for amdgpu/gc_11_0_0_mes_2.bin failed with error -2",
            "kfd kfd: amdgpu: added device 1002:744c",
        ],
        &[
            "@05 0 uncorrectable hardware errors detected in umc block",
            "@05 MODE1 reset",
            "@05 GPU mode1 reset",
            "@05 GPU smu mode1 reset",
        ],
        &[
            "@05 {2}[Hardware Error]: aca entry[00].STATUS=0xdc2040000000011b",
            "@05 {2}socket: 1, die: 3, 2 new correctable hardware errors detected in umc block",
        ],
    ] {
        let report = after_boot(lines);
        assert_eq!(report.verdict, Assessment::Clear, "{lines:?}: {:?}", report.why_unknown);
    }
}

#[test]
fn the_same_errors_count_when_they_name_a_gpu() {
    for (line, id) in [
        (
            "pcieport 0000:00:01.1: AER: Uncorrected (Non-Fatal) error received: 0000:05:00.0",
            "pcie_error 05",
        ),
        (
            "AMD-Vi: Event logged [IO_PAGE_FAULT device=0000:05:00.0 domain=0x0010 address=0x1000 flags=0x0020]",
            "iommu_fault 05",
        ),
        (
            "DMAR: [DMA Read NO_PASID] Request device [05:00.0] fault addr 0xfff0000 [fault reason 0x06]",
            "iommu_fault 05",
        ),
    ] {
        assert_eq!(blamed(&after_boot(&[line])), [id]);
    }
}

#[test]
fn a_log_that_is_not_read_to_its_end_is_not_cleared() {
    let log = log_of(&[STARTED]);
    let reader = Reader::new(log.as_bytes()).unwrap();
    let mut summary = Summary::new(reader.header());
    reader.take(1).for_each(|item| summary.push(&item.unwrap()));
    assert_eq!(
        (Report::new([summary]).verdict, report(&log).verdict),
        (Assessment::Unknown, Assessment::Clear)
    );
}

#[test]
fn a_recording_is_clear_only_if_it_could_have_seen_a_crash_or_a_stall() {
    assert_eq!(Tape::new().report().verdict, Assessment::Clear);
    assert_eq!(Tape::new().stall(SECOND, 20 * SECOND, 1).report().verdict, Assessment::Trouble);
    assert_eq!(Tape::new().loss(SECOND, "device", 0xc).report().verdict, Assessment::Unknown);
    assert_eq!(report(&Tape::new().0).verdict, Assessment::Unknown);
}

#[test]
fn a_kernels_known_problem_does_not_apply_under_dkms_or_if_another_kernel_has_it_too() {
    let boot = |release: &str, driver: &str| {
        let fault = "@05 [gfxhub] page fault (src_id:0 ring:40 vmid:8 pasid:32779)";
        log_of(&[
            (0, &format!("Linux version {release} (gcc)")),
            (2, driver),
            (3, "kfd kfd: amdgpu: added device 1002:744c"),
            (90, fault),
        ])
    };
    let own = "[drm] amdgpu kernel modesetting enabled.";
    let blames_the_kernel =
        |log: String| report(&log).findings[0].remedy.as_ref().unwrap().contains("6.17.9");
    assert!(blames_the_kernel(boot("6.18.4", own)));
    assert!(!blames_the_kernel(boot("6.18.4", "[drm] amdgpu version: 6.16.6")));
    assert!(!blames_the_kernel(boot("6.17.9", own) + &boot("6.18.4", own)));
}

#[test]
fn an_oom_kill_is_trouble_if_the_driver_was_asking_for_the_memory() {
    let kill = |frame| {
        after_boot(&[
            "python3 invoked oom-killer: gfp_mask=0x100dc2(GFP_HIGHUSER|__GFP_ZERO), order=0, oom_score_adj=0",
            frame,
            "Out of memory: Killed process 41 (shell) total-vm:9800kB, anon-rss:9000kB, file-rss:0kB, shmem-rss:0kB",
        ])
    };
    let by_driver = kill(" amdgpu_ttm_tt_populate+0x7f/0xd0 [amdgpu]");
    assert_eq!(
        [by_driver.verdict, kill(" do_anonymous_page+0x1/0x9").verdict],
        [Assessment::Trouble, Assessment::Unknown]
    );
    assert!(!by_driver.findings[0].summary.contains("which used"));
}
