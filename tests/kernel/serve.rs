//! `serve`.

use std::fs;

use nix::sys::signal::Signal;

use crate::common::*;
use crate::rig::*;

const STALL_SECONDS: &str = "kfd_stall_seconds_total";

#[test]
#[ignore = "needs the rig"]
fn counters_are_by_device_and_count_a_shared_event_once() {
    // The two GPUs become partitions of one device.
    let sysfs = sysfs_copy();
    fs::write(
        sysfs.path().join("topology/nodes/2/properties"),
        "location_id 1281\ngfx_target_version 90402\n",
    )
    .unwrap();
    let server = tool("serve --listen 0 --sysfs").arg(sysfs.path()).watching();
    for gpu in GPUS {
        inject(&format!(
            "gpu_pre_reset gpu={gpu} seq=9\nvmfault gpu={gpu} pid=77\nmigrate_end gpu={gpu} pages=3 to={gpu}"
        ));
    }
    // Only a kernel that prints errors can report a failed migration.
    let has_errors = series().has_migration_errors();
    if has_errors {
        inject("migrate_end pages=100 to=0x1a2b error=-12");
    }
    inject("migrate_end pages=1 from=0x1a2b\nthermal_throttle\npage_fault_start\npage_fault_end");
    let metrics = server.scrape();
    assert_eq!(metrics.sum("kfd_failed_migrations_total"), has_errors.then_some(1.0));
    for (series, value) in [
        (r#"kfd_resets_total{pci="0000:05:00.0"}"#, 1.0),
        (r#"kfd_events_total{kind="gpu_pre_reset""#, 2.0),
        ("kfd_vm_faults_total", 1.0),
        ("kfd_throttles_total", 1.0),
        (r#"kfd_migrated_bytes_total{direction="to_gpu""#, 24576.0),
        (r#"kfd_migrated_bytes_total{direction="to_system""#, 4096.0),
        ("kfd_page_fault_duration_seconds_count", 1.0),
    ] {
        assert_eq!(metrics.sum(series), Some(value), "{series}");
    }
}

#[test]
#[ignore = "needs the rig"]
fn stall_time_rises_during_a_stall_and_stops_after_a_lost_restore() {
    let server = tool("serve --listen 0").watching();
    let seconds = || server.scrape().sum(STALL_SECONDS).unwrap();
    let mut job = GpuProcess::start("job");
    let began = std::time::Instant::now();
    job.inject("queue_eviction\nqueue_eviction gpu=0xbeef");
    let (first, second) = (seconds(), seconds());
    assert!(0.0 < first && first < second && second <= began.elapsed().as_secs_f64());

    freeze(&server);
    job.inject("queue_restore gpu=0xbeef\nqueue_restore_rescheduled repeat=1000\nqueue_restore");
    server.signal(Signal::SIGCONT);
    assert_eq!(seconds(), seconds());
    assert_eq!(server.scrape().sum(r#"kfd_losses_total{cause="kernel_buffer""#), Some(1.0));
}

#[test]
#[ignore = "needs the rig"]
fn without_privilege_what_cannot_be_seen_is_left_out() {
    let metrics = User::Nobody.tool("serve --listen 0").watching().scrape();
    let found = [
        STALL_SECONDS,
        "kfd_migrated_bytes_total",
        "kfd_resets_total",
        "kfd_coverage_all_processes",
    ]
    .map(|series| metrics.sum(series));
    assert_eq!(found, [None, None, Some(0.0), Some(0.0)]);
}

#[test]
#[ignore = "needs the rig"]
fn a_stall_stops_counting_when_its_process_exits_even_in_a_container() {
    for start in [GpuProcess::start, GpuProcess::start_in_container] {
        let server = tool("serve --listen 0").watching();
        let read = || {
            let metrics = server.scrape();
            [STALL_SECONDS, "kfd_stalled_processes"].map(|series| metrics.sum(series).unwrap())
        };
        let mut job = start("job");
        job.inject("queue_eviction trigger=2");
        assert_eq!(read()[1], 1.0);
        job.exit();
        let after_exit = read();
        assert_eq!((read(), after_exit[1]), (after_exit, 0.0));
    }
}

#[test]
#[ignore = "needs the rig"]
fn a_process_that_was_reaped_before_it_was_looked_up_is_charged_nothing() {
    let server = tool("serve --listen 0").watching();
    freeze(&server);
    for trigger in [0, 1, 2] {
        let mut job = GpuProcess::start("brief");
        job.inject(&format!("queue_eviction trigger={trigger}"));
        job.exit();
    }
    server.signal(Signal::SIGCONT);
    let metrics = server.scrape();
    assert_eq!(
        [STALL_SECONDS, "kfd_stalled_processes"].map(|series| metrics.sum(series)),
        [Some(0.0); 2]
    );
}

#[test]
#[ignore = "needs the rig"]
fn a_port_alone_is_served_over_ipv6_and_ipv4_whatever_the_hosts_default() {
    for is_v6_only in ["1", "0"] {
        fs::write("/proc/sys/net/ipv6/bindv6only", is_v6_only).unwrap();
        let _server = tool("serve --listen :9863").watching();
        for address in ["[::1]:9863", "127.0.0.1:9863"] {
            std::net::TcpStream::connect(address).expect(address);
        }
    }
}
