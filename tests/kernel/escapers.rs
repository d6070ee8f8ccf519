//! What `run` claims when a descendant uses a GPU unseen, and when none uses one at all.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::common::*;
use crate::rig::*;
use crate::run::{processes, run};
use crate::workers::{STALL, WORKER, proved, stalls};

/// Arguments with which a worker is stopped for 2 s at least, and then lives on for as long.
const LONG_STALL: &str = "'queue_eviction repeat=1 gap_us=2000000' 'queue_restore gap_us=2500000'";

fn coverage(report: &Value) -> &Value {
    &report["sources"][0]["coverage"]
}

#[test]
#[ignore = "needs the rig"]
fn an_escaper_is_named_and_gets_the_counters_figures() {
    let folder = open_folder();
    let setuid = folder.path().join("setuid");
    fs::copy(WORKER, &setuid).unwrap();
    fs::set_permissions(&setuid, PermissionsExt::from_mode(0o4755)).unwrap();
    for (options, program, name) in [
        ("", "/job/clients/open-static", "open-static"),
        ("", "./setuid", "setuid"),
        ("", &format!("env -i {WORKER}"), "open-plain"),
        ("--no-preload", WORKER, "open-plain"),
    ] {
        let script = format!("{program} {LONG_STALL}; exit");
        let mut command = run(User::Nobody, &format!("--max-stall 1h {options}"), &script);
        let report =
            command.current_dir(&folder).finish().expect(3).says("cannot be proved").document();
        assert_eq!(coverage(&report)["unfollowed"][0]["name"], name, "{report}");
        let [escaper] = processes(&report) else { panic!("{report}") };
        assert_has(escaper, &json!({"name": name, "basis": "counters"}));
        assert!(escaper["stalls"]["total_ns"].as_u64().unwrap() >= 1_999_000_000, "{escaper}");
    }
}

#[test]
#[ignore = "needs the rig"]
fn an_escaper_that_is_gone_at_once_still_leaves_limits_unproved() {
    let script = format!("{WORKER}; /job/clients/open-static {STALL}; exit");
    for user in User::PRELOADING {
        let report = run(user, "--max-stall 1h", &script).finish().expect(3).document();
        assert_eq!(ids(&report), [""; 0], "{user:?}");
    }
}

#[test]
#[ignore = "needs the rig"]
fn children_that_never_open_the_device_take_nothing_from_the_proof() {
    let script = format!("sleep 0.2; (cat /proc/version; env -i ls) >&2; {WORKER} {STALL}; exit");
    for user in User::ALL {
        let report = proved(user, &script);
        assert_eq!(stalls(&report), [("open-plain", 1)]);
        assert_eq!(coverage(&report)["blind_spots"], json!([]));
    }
}

#[test]
#[ignore = "needs the rig"]
fn a_job_that_uses_no_gpu_proves_nothing_and_is_told_where_run_belongs() {
    for user in User::ALL {
        let mut command = user.tool("run --max-stall 1h -- sh -c");
        let ended = command.arg("sleep 0.2; exit").finish().expect(3);
        ended
            .says("no watched process was seen to use a GPU")
            .says("where the job's own processes start");
    }
}

#[test]
#[ignore = "needs the rig"]
fn leaving_children_out_is_said_and_the_claim_covers_the_command_alone() {
    let script = format!("exec 3<>/dev/kfd; {WORKER} {STALL}; exit");
    for user in User::ALL {
        let report =
            run(user, "--max-stall 1ns --no-children", &script).finish().expect(0).document();
        assert_eq!(coverage(&report)["blind_spots"], json!(["children_left_out"]), "{user:?}");
    }
}
