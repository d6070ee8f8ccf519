//! Bytes moved, where a migration's events say more or less than the truth.

use serde_json::json;

use crate::common::users::User;
use crate::common::*;
use crate::job::*;

#[test]
#[ignore = "needs the null GPU"]
fn pages_that_were_discarded_move_again() {
    for user in USERS {
        let run = Job::agreeing(user, "kfd-job managed=32 repeat=4 cpu togpu madvise end");
        assert_eq!(run.truth().to_gpu, 128 * MIB);
        run.tool("report --max-migrated 64MiB").expect(3).says("128 MiB migrated, over the limit");
        run.tool("report --max-migrated 128MiB").expect(0);
        // If the driver restores the range before the job writes to it again, that write stops the job too.
        run.assert_causes(&["migration", "madvise", "copy_on_write"]);
        let rows = run.tool("spans --format json").expect(0).lines();
        for key in ["size_bytes", "certain_bytes"] {
            assert_eq!(rows.iter().map(|row| number(&row[key])).sum::<u64>(), 128 * MIB);
        }
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn a_prefetch_that_moves_nothing_adds_nothing() {
    for (steps, moved_mib) in [
        ("managed=32 cpu gpu togpu", 32),
        ("managed=32 cpu togpu fork gpu", 32),
        ("shared=32 cpu share togpu gpu", 0),
    ] {
        for user in USERS {
            let run = Job::agreeing(user, &format!("HSA_XNACK=1 kfd-job {steps}"));
            assert_eq!(run.truth().to_gpu, moved_mib * MIB);
            run.tool(&format!("report --max-migrated {moved_mib}MiB")).expect(0);
            let drawn = run.report["sources"][0]["timeline"]["migrated_bytes"].as_array().unwrap();
            assert!(drawn.iter().map(number).sum::<u64>() <= moved_mib * MIB);
        }
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn a_job_that_dies_before_its_counters_are_read_is_still_bounded() {
    for user in USERS {
        let run = Job::of(user, "HSA_XNACK=1 kfd-job managed=32 cpu gpu togpu truth kill");
        run.truth().assert_bounded_by(run.process());
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn on_a_driver_whose_counters_are_not_safe_the_figure_is_an_upper_bound() {
    let _dkms = crate::harmless::PretendDkms::start();
    for user in USERS {
        let run = Job::of(user, &format!("HSA_XNACK=1 kfd-job managed=32 cpu gpu togpu {TRUTH}"));
        let asked =
            json!({"bytes_to_gpu": 64 * MIB, "certain_bytes_to_gpu": 0, "upper_bound": true});
        assert_has(&run.process()["migrations"], &asked);
        assert!(run.tool("report --all").stdout.contains("up to 64.0 MiB to GPU"));
        run.tool("report --max-migrated 48MiB").expect(3).says("cannot be proved");
        run.tool("report --max-migrated 64MiB").expect(0);
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn a_buffer_that_both_sides_touch_bounces() {
    for user in USERS {
        let run = Job::agreeing(user, "HSA_XNACK=1 kfd-job managed=8 repeat=6 cpu gpu end");
        // Its last trip is only one way.
        let bounce = json!({"size_bytes": 8 * MIB, "round_trips": 5, "by_page_faults": true});
        assert_has(&run.process()["ping_pong"][0], &bounce);
        assert!(run.finding("ping_pong")["remedy"].as_str().unwrap().starts_with("prefetch"));
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn new_buffers_at_one_address_do_not_bounce() {
    for user in USERS {
        let run =
            Job::agreeing(user, "HSA_XNACK=1 kfd-job repeat=6 managed=8 cpu gpu cpu munmap end");
        assert_eq!((run.truth().to_gpu, run.truth().to_system), (48 * MIB, 48 * MIB));
        assert_eq!(run.process()["ping_pong"], json!([]));
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn a_buffer_that_is_larger_than_vram_pushes_itself_out() {
    for user in USERS {
        let run = Job::agreeing(user, "HSA_XNACK=1 PATIENCE_MS=200000 kfd-job managed=640 gpu");
        assert!(run.truth().to_system > 0);
        assert!(run.ids().contains(&"vram_migrations"));
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn metrics_and_a_watcher_that_starts_late_count_what_moved_since() {
    let steps = format!("managed=32 cpu togpu cpu pause gpu togpu {TRUTH}");
    let folder = users::open_folder();
    let job = piped(
        User::Nobody
            .command("sh")
            .args(["-c", &format!("HSA_XNACK=1 kfd-job {steps}")])
            .current_dir(&folder),
    );
    eventually(|| folder.path().join("paused").exists());
    let server = tool("serve --listen 0").watching();
    std::fs::write(folder.path().join("helped"), "").unwrap();
    assert_eq!(Truth::all_in(&outcome(job).expect(0).stdout)[0].to_gpu, 64 * MIB);
    let metrics = server.scrape();
    for name in [
        "kfd_migrated_bytes_total",
        "kfd_migrated_certain_bytes_total",
        "kfd_workload_migrated_bytes_total",
    ] {
        assert_eq!(metrics.sum(name), Some((32 * MIB) as f64), "{name} in {metrics:?}");
    }
}
