//! `diff`, and the commands that a report ends with.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::common::{Run, tool, tool_path};
use crate::recordings::{MS, SECOND, each_second, recording, stall};

fn of_a_job(rank: u32, lines: &str) -> String {
    recording(&format!("process_name at=0 pid=42 name=<b>\\x1bjob\n{lines}"), 100 * SECOND)
        .replace("processes=all", "processes=command")
        .replace("begin at", &format!("job rank={rank}\nbegin at"))
}

#[test]
fn folders_are_matched_by_rank_in_every_format() {
    let folder = tempfile::tempdir().unwrap();
    for (name, rank, length) in
        [("before/a", 0, 0), ("before/b", 1, 400), ("after/a", 1, 100), ("after/b", 0, 0)]
    {
        let (path, lines) = (
            folder.path().join(name).with_extension("kfd"),
            each_second(42, length.min(100), length * MS),
        );
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, of_a_job(rank, &lines)).unwrap();
    }
    let diff = |args: &str| tool(&format!("diff {args}")).current_dir(&folder).finish().expect(0);
    let document = diff("before after --format json").document();
    assert_eq!(document["verdict"], "better");
    let share = json!({"name": "stopped_share", "before": 0.4, "after": 0.1});
    assert_eq!(
        [&document["figures"][0], &document["processes"][0]["figures"][0]],
        [&share, &share]
    );
    assert_eq!((&document["processes"][0]["rank"], &document["settings"]), (&json!(1), &json!([])));

    let text = diff("after before").stdout;
    assert!(
        text.starts_with(r"worse: the job was stopped 10.0 % of the time before, and 40.0 % after"),
        "{text}"
    );
    let page = diff("before after --format html").stdout;
    assert!(
        page.contains("<h1>The second run was better")
            && page.contains("&lt;b&gt;")
            && !page.contains("<b>"),
        "{page}"
    );
    assert!(
        diff("before after/a.kfd").stdout.starts_with("unproved: the runs differ in their ranks")
    );
}

#[test]
fn a_run_in_which_nothing_happens_still_has_its_settings() {
    let folder = tempfile::tempdir().unwrap();
    let record = |file: &str, value: &str| {
        let mut run =
            tool(&format!("run --simulate=healthy --events queues --record {file} -- true"));
        run.env("HSA_USE_SVM", value)
            .env("API_TOKEN", value)
            .current_dir(&folder)
            .finish()
            .expect(0);
        let path = folder.path().join(file);
        fs::write(
            &path,
            fs::read_to_string(&path)
                .unwrap()
                .replace("proactiveness=20", &format!("proactiveness={value}")),
        )
        .unwrap();
    };
    record("a", "1");
    record("b", "0");
    let changed = |name: &str| json!({"name": name, "before": "1", "after": "0"});
    let document =
        tool("diff a b --format json").current_dir(&folder).finish().expect(0).document();
    assert_eq!(
        document["settings"],
        json!([changed("HSA_USE_SVM"), changed("vm.compaction_proactiveness")])
    );
}

#[test]
fn a_report_with_a_remedy_ends_with_commands_that_work() {
    let folder = tempfile::tempdir().unwrap();
    let storm = of_a_job(0, &each_second(42, 100, 400 * MS));
    let lone = storm.replace("job rank=0\n", "");
    for (name, text, first_command) in [
        ("job.kfd", &lone, "after.kfd"),
        ("a $b.kfd", &lone, "before.kfd"),
        ("rank.kfd", &storm, "mkdir"),
    ] {
        let folder = tempfile::tempdir_in(&folder).unwrap();
        fs::write(folder.path().join(name), text).unwrap();
        let report = tool("report").arg(name).current_dir(&folder).finish().expect(0).stdout;
        let script = report.split_once(", and compare:\n").unwrap().1;
        assert!(script.lines().next().unwrap().contains(first_command), "{script}");
        let script =
            script.replace("kfd-watch", &tool_path()).replace("-- COMMAND", "--simulate -- true");
        let outcome =
            Command::new("sh").args(["-ec", &script]).current_dir(&folder).finish().expect(0);
        assert!(outcome.stdout.contains("\nbefore  "), "{outcome:#?}");
    }
    let healthy = recording("", 100 * SECOND);
    assert!(!tool("report -").feed(healthy).expect(0).stdout.contains("To test"));
}

#[test]
fn a_run_that_was_recorded_is_its_own_baseline() {
    let folder = tempfile::tempdir().unwrap();
    let mut run = tool("run --simulate=fault-reset --record job.kfd -- sh -c");
    run.arg("until grep -q '^k 3 ' job.kfd; do sleep 0.05; done").current_dir(&folder);
    run.finish().expect(0).says("\n    kfd-watch diff job.kfd after.kfd\n");
}

#[test]
fn bad_inputs_are_named() {
    tool("diff tests/cases/long-stall.kfd no-such-file").finish().expect(1).says("no-such-file");
    tool("diff - -").finish().expect(1).says("only once");
}

#[test]
fn no_output_has_a_value_from_a_command_line() {
    let folder = tempfile::tempdir().unwrap();
    let run = |args: &str| tool(args).current_dir(&folder).finish().expect(0);
    let live = run(
        "run --simulate --record new.kfd --report new.html -- true serve KEY1 --api-key KEY2 --token=KEY3 -pKEY4",
    );
    let new = fs::read_to_string(folder.path().join("new.kfd")).unwrap();
    assert!(
        new.contains("arg value=true\narg value=--api-key\narg value=--token\narg value=-p\n"),
        "{new}"
    );
    // Earlier releases recorded every word.
    let old = new.replace("arg value=--token\n", "arg value=KEY5\narg value=--other=KEY6\n");
    fs::write(folder.path().join("old.kfd"), old).unwrap();
    let mut outputs =
        vec![live.stderr, new, fs::read_to_string(folder.path().join("new.html")).unwrap()];
    for format in ["text", "json", "html"] {
        outputs.push(run(&format!("report old.kfd --format {format}")).stdout);
        outputs.push(run(&format!("diff old.kfd new.kfd --format {format}")).stdout);
        assert!(outputs.last().unwrap().contains("true --api-key --other -p"));
    }
    outputs.extend(
        ["replay old.kfd --format json", "trace old.kfd -o -"].map(|args| run(args).stdout),
    );
    assert!(outputs.iter().all(|output| !output.contains("KEY")));
}

/// A job whose workers are each stopped `count` times. The times are in milliseconds.
fn stopped(workers: u32, count: u64, [first, length, gap]: [u64; 3], seconds: u64) -> String {
    let mut lines = String::from_iter((42..50).map(|pid| {
        format!("process at=0 pid={pid} started=0\nprocess_name at=0 pid={pid} name=job\n")
    }));
    for (number, worker) in
        (0..count).flat_map(|number| (0..workers).map(move |worker| (number, worker)))
    {
        lines +=
            &stall(42 + worker, (first + number * gap + u64::from(worker) * 60) * MS, length * MS);
    }
    recording(&lines, seconds * SECOND).replace("processes=all", "processes=command")
}

#[test]
fn the_verdict_follows_from_the_figures_of_the_reports() {
    let quiet = |seconds| stopped(0, 0, [0; 3], seconds);
    let load = |seconds| stopped(1, 100, [1000, 50, 100], seconds);
    for (before, after, verdict, words) in [
        (
            stopped(1, 1000, [0, 80, 100], 100),
            stopped(1, 1000, [0, 99, 100], 100),
            "worse",
            "80.0 % of the time before, and 99.0 %",
        ),
        (
            stopped(1, 100, [1000, 50, 500], 62),
            stopped(8, 100, [1000, 50, 500], 62),
            "worse",
            "8.1 % of the time before, and 64.5 %",
        ),
        (quiet(3600), stopped(1, 1, [100_000, 30_000, 0], 3600), "unproved", "30.0 s"),
        (
            load(20),
            load(80),
            "unproved",
            "in the first 20.0 s, which both runs share, it was 25.0 % and 25.0 %",
        ),
        (stopped(1, 100, [10_000, 200, 500], 62), quiet(5), "unproved", "it was 0 % and 0 %"),
        (stopped(1, 100, [10_000, 200, 500], 62), quiet(40), "better", "32.3 %"),
    ] {
        let before_file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&before_file, before).unwrap();
        let text = tool("diff").arg(before_file.path()).arg("-").feed(after).expect(0).stdout;
        assert!(text.starts_with(verdict) && text.contains(words), "{text}");
    }
}

#[test]
fn stalls_that_are_only_possible_are_not_shown_as_gone() {
    let before = tempfile::NamedTempFile::new().unwrap();
    fs::write(&before, stopped(1, 100, [0, 50, 100], 10)).unwrap();
    // An SVM eviction just before the exit may be a stall, or only the freeing of a queue.
    for (open_ms, share, change) in [(4000, json!(null), "not seen"), (3, json!(0.0), "gone")] {
        let lines = format!(
            "process at=0 pid=42 started=0\nprocess_name at=0 pid=42 name=job\nk 9 {} -42 a 0\nprocess_exit at={} pid=42\n",
            10 * SECOND - open_ms * MS,
            10 * SECOND
        );
        let after = recording(&lines, 10 * SECOND).replace("processes=all", "processes=command");
        let diff = |options: &str| tool(options).arg(before.path()).arg("-").feed(after.clone());
        let document = diff("diff --format json").expect(0).document();
        assert_eq!(document["figures"][0]["after"], share, "{document}");
        assert_eq!(document["processes"][0]["figures"][0]["after"], share, "{document}");
        let text = diff("diff").expect(0).stdout;
        let row = text.lines().find(|line| line.starts_with("  stopped  ")).unwrap();
        assert!(row.ends_with(change), "{text}");
    }
}
