//! Hosts, boots and clocks: what is counted once, and what is kept apart.

use serde_json::{Value, json};

use crate::common::{Run, ids, tool};
use crate::verdicts::report;

const LOGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases/logs");

fn kinds(report: &Value) -> String {
    let kinds =
        report["incidents"].as_array().unwrap().iter().map(|one| one["kind"].as_str().unwrap());
    Vec::from_iter(kinds).join(" ")
}

fn on_logs(args: &str) -> Value {
    tool(&format!("report --format json {args}")).current_dir(LOGS).finish().expect(0).document()
}

#[test]
fn two_hosts_stay_apart_in_two_files_and_in_one() {
    let two_files = on_logs("node-a.log node-b.log");
    let details = two_files["incidents"].as_array().unwrap().iter().map(|one| &one["detail"]);
    assert!(
        details.eq([
            "the GPU was reset, and recovered after 2.00 s",
            "the GPU was reset, and did not recover"
        ]
        .iter())
    );

    let one_file = report("logs/log-two-hosts.log");
    assert_eq!(ids(&one_file), ["gpu_reset", "vm_fault"]);
    assert_eq!([0, 1].map(|place| &one_file["incidents"][place]["host"]), ["node1", "node2"]);
    assert!(one_file["sources"][0]["host"].is_null());
}

#[test]
fn one_crash_counts_once_whichever_inputs_tell_of_it_and_in_either_order() {
    let files = [
        "crash.kfd",
        "crash-dmesg.log",
        "crash-journal.log",
        "crash-dmesg-drifted.log",
        "log-tokyo.log",
    ];
    for (one, other) in files.iter().flat_map(|one| files.map(|other| (one, other))) {
        // Two copies of one boot's `dmesg` have the same stamps, so these two are of different boots.
        let are_two_boots = *one != other && one.contains("dmesg") && other.contains("dmesg");
        let report = on_logs(&format!("{one} {other}"));
        assert_eq!(
            kinds(&report).split(' ').count(),
            if are_two_boots { 4 } else { 2 },
            "{one} {other}"
        );
    }
    let limited =
        tool("report crash.kfd crash-dmesg-drifted.log --max-resets 1").current_dir(LOGS).finish();
    assert!(!limited.stderr.contains("broken"), "{limited:#?}");
}

#[test]
fn a_recording_keeps_the_name_that_its_log_gives_a_crash() {
    assert_eq!(ids(&on_logs("ring-timeout.log ring-timeout.kfd"))[0], "ring_timeout");
    assert_eq!(ids(&on_logs("fault-reset.kfd")), ["vm_fault"]);
}

#[test]
fn the_line_before_tells_which_of_two_equal_hours_is_meant() {
    let log = std::fs::read_to_string(format!("{LOGS}/log-autumn.log"))
        .unwrap()
        .replace("Oct 25", "2026-10-25");
    let noise = |minute: u32| {
        format!("2026-10-25 02:{minute:02}:00 node7 cron[9]: nothing to do\n").repeat(3000)
    };
    let long = noise(0)
        + &noise(5)
        + &log.replacen("disconnect\n", &format!("disconnect\n{}", noise(1)), 1);
    for text in [log, long] {
        let report = tool("report --format json -")
            .env("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
            .feed(text)
            .document();
        assert_eq!(report["incidents"][0]["time"], "2026-10-25T01:10:00.000000000Z");
    }
}

#[test]
fn a_time_of_day_means_the_same_in_a_piped_log() {
    let window = "--since 03:00 --until 04:00";
    let log = std::fs::read(format!("{LOGS}/log-three-days.log")).unwrap();
    let piped = tool(&format!("report --format json - {window}")).feed(log).expect(0).document();
    assert_eq!(kinds(&piped), "reset");
    assert_eq!(piped["incidents"], on_logs(&format!("log-three-days.log {window}"))["incidents"]);
}

#[test]
fn a_jobs_error_joins_the_kernels_fault_at_the_same_address_and_no_other() {
    let fault = |address: &str| {
        format!(
            "Memory access fault by GPU node-1 (Agent handle: 0x55d0) on address {address}. Reason: Unknown.\n"
        )
    };
    let with_log = |job: String| {
        tool("report --format json - saved/reference.log").current_dir(LOGS).feed(job).document()
    };

    let joined = with_log(fault("0x7d20c4416000"));
    assert_eq!((ids(&joined), &joined["findings"][0]["pid"]), (vec!["vm_fault"], &json!(6120)));
    assert!(joined["findings"][0]["evidence"].to_string().contains("KFD node 1"));

    let apart = with_log(fault("0x7f0000001000"));
    assert_eq!([0, 1].map(|place| &apart["findings"][place]["pid"]), [&json!(6120), &json!(null)]);
}

#[test]
fn a_jobs_error_joins_only_the_crash_of_its_own_host() {
    let error = "train[42]: HW Exception by GPU node-1 (Agent handle: 0x1) reason :GPU Hang";
    for other in ["crash.kfd", "crash-journal.log"] {
        let report_for = |host: &str| {
            let job = format!("2026-12-25T22:40:13+0000 {host} {error}\n");
            tool(&format!("report --format json - {other}")).current_dir(LOGS).feed(job).document()
        };
        for same in ["h3", "h3.example.org"] {
            assert_eq!(kinds(&report_for(same)), "vm_fault reset", "{same} {other}");
        }
        let apart = report_for("h4");
        assert!(ids(&apart).contains(&"gpu_hang"), "{other}");
        assert!(!apart["findings"].to_string().contains("can be its cause"), "{other}");
    }
}

#[test]
fn each_view_of_a_log_of_two_hosts_says_which_had_the_reset() {
    for (command, words) in [
        ("replay", "node2: a reset began"),
        ("report", "on node2, GPU 0000:c7:00.0"),
        ("report --all", "node2  0000:c7:00.0"),
        ("report --format html", "node2  0000:c7:00.0"),
        ("trace -o -", "kernel log of GPU 0000:c7:00.0 on node2"),
    ] {
        let run = tool(&format!("{command} log-two-hosts.log")).current_dir(LOGS).finish();
        assert!(run.stdout.contains(words), "{run:#?}");
    }
}
