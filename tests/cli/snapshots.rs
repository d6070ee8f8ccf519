//! The whole output of each command on each case. A snapshot shows that a change altered nothing by
//! accident, and proves nothing right. After a change that is meant, run with `INSTA_UPDATE=always`.

use std::fmt::Write;
use std::fs;

use crate::common::{Run, tool};

const COMMANDS: &[&str] = &[
    "report --all",
    "report --format json",
    "replay --count 20",
    "replay --count 20 --format json",
    "spans",
    "spans --format json",
    "trace -o -",
    "diff long-stall.kfd",
    "diff --format json long-stall.kfd",
];
/// Longer outputs repeat themselves, so only their start and their length are kept.
const KEPT_LINES: usize = 60;

/// Puts each key of a JSON document on one line. Any other text stays as it is.
fn compact(output: String) -> String {
    match serde_json::from_str::<serde_json::Map<_, _>>(&output) {
        Ok(keys) if output.starts_with("{\n") => {
            keys.iter().map(|(key, value)| format!("{key}: {value}\n")).collect()
        }
        _ => output,
    }
}

#[test]
fn every_command_prints_what_it_did_before() {
    let cases = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases");
    for entry in
        fs::read_dir(cases).unwrap().map(Result::unwrap).filter(|entry| entry.path().is_file())
    {
        let (case, mut text) = (entry.file_name().into_string().unwrap(), String::new());
        // A date without a year depends on today's, so such a log has no lasting output.
        let report = tool("report --all").arg(&case).current_dir(cases).finish();
        if report.stdout.contains("its dates have no year") {
            continue;
        }
        for command in COMMANDS {
            let outcome = tool(command).arg(&case).current_dir(cases).finish();
            let output = compact(outcome.stdout);
            let (status, length) = (outcome.status.unwrap(), output.lines().count());
            writeln!(text, "$ kfd-watch {command} {case}  # status {status}, {length} lines")
                .unwrap();
            for line in outcome.stderr.lines().chain(output.lines().take(KEPT_LINES)) {
                writeln!(text, "{line}").unwrap();
            }
        }
        insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(case, text);
        });
    }
}
