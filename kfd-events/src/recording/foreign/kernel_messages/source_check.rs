//! Checks that the texts which are looked for are the driver's own.

use std::path::Path;

use super::part::Part;
use super::table::{OF_THE_DRIVER, PROCESS, RESTORE_WORKERS, Row};
use crate::event::log::failure::Failure;
use crate::event::log::{Hang, Logged};
use crate::recording::foreign::pattern::Values;

const ONLY_AFTER_6_12: [&str; 11] = [
    "MES(%d, %d) failed to respond to msg=%s",
    "failed to remove queue from MES",
    "Ring %s reset succeeded",
    "Ring %s reset failed",
    "GPU %s begin!. Source: %d",
    "Uncorrectable hardware error(",
    "Runlist is getting oversubscribed due to%t. Expect",
    "Process %n pid %d thread %n pid %d",
    "SMU: bus error for message",
    "SMU: No response",
    "finishing device.",
];

/// The text without white space, the joints of string literals, and the letters after a `%`.
fn outline(text: &str) -> String {
    let text: String = text.replace("\\t", "").split_whitespace().collect();
    let text = text.replace("\"\"", "").replace("%ps", "%s").replace("%s%s%s%s", "%s");
    let is_modifier = |c: char| c.is_ascii_digit() || c == 'l';
    let mut pieces = text.split('%');
    let first = pieces.next().unwrap().to_owned();
    pieces.fold(first, |all, piece| {
        let mut rest = piece.trim_start_matches(is_modifier).chars();
        rest.next();
        all + "%" + rest.as_str()
    })
}

/// The lines with a string literal or a worker's name. A mark for each other keeps literals apart.
fn quotes(source: &str) -> String {
    let is_wanted = |line: &str| line.contains('"') || line.contains("_work");
    source.lines().map(|line| if is_wanted(line) { line } else { ";" }).collect()
}

fn sources(folder: &Path) -> String {
    let read = |path: &Path| match path.is_dir() {
        true => sources(path),
        false if path.extension().is_none_or(|extension| extension != "c") => String::new(),
        false => outline(&quotes(&String::from_utf8_lossy(&std::fs::read(path).unwrap()))),
    };
    folder.read_dir().unwrap().map(|entry| read(&entry.unwrap().path())).collect()
}

#[test]
#[ignore = "needs the kernels' source: run tests/log-messages"]
fn every_text_is_in_the_kernels_source() {
    let folders = std::env::var("KFD_KERNEL_SOURCES").unwrap();
    let kernels: Vec<_> = folders.lines().map(|folder| sources(Path::new(folder))).collect();
    // A pattern can end with the sign of a number, which the source has only as `%d`.
    let has = |source: &String, pattern: &str| {
        source.contains(&format!("\"{}", outline(pattern.trim_end_matches('-'))))
    };
    let anywhere = |pattern: &str| {
        // Some messages start with the number of a hardware error.
        let numbered = format!("{{%d}} {pattern}");
        kernels.iter().any(|source| has(source, pattern) || has(source, &numbered))
    };
    let others = ["workqueue: %s hogged CPU for >%dus %d times", "%s: %d callbacks suppressed"];
    // One row stands for the texts of every kind of error, and the source has a sign only as part of `%d`.
    let spelled_out =
        |row: &Row| row.0.replace("%s hardware", "correctable hardware").replace("-%d", "%d");
    let spelled_out = Vec::from_iter(OF_THE_DRIVER.iter().map(spelled_out));
    let patterns = spelled_out.iter().map(String::as_str).chain(PROCESS).chain(others);
    // The two kernels from later Debian suites can be out of reach. Then only their own texts are excused.
    let excused: &[&str] = if kernels.len() < 4 { &ONLY_AFTER_6_12 } else { &[] };
    let missing: Vec<_> =
        patterns.filter(|pattern| !anywhere(pattern) && !excused.contains(pattern)).collect();
    assert!(missing.is_empty(), "no kernel has {missing:#?}");

    for (source, folder) in kernels.iter().zip(folders.lines()) {
        let parts = OF_THE_DRIVER.iter().filter(|row| has(source, row.0));
        let parts: Vec<_> = parts.filter_map(|row| (row.1)(&Values::default())).collect();
        let says = |is_it: fn(&Logged) -> bool| {
            parts.iter().any(|part| matches!(part, Part::Start(logged, _) if is_it(logged)))
        };
        assert!(
            says(|logged| matches!(logged, Logged::Fault(_)))
                && says(|logged| matches!(logged, Logged::Hang(Hang::Mes(_))))
                && says(|logged| matches!(logged, Logged::Hang(Hang::Preemption)))
                && says(|logged| matches!(logged, Logged::ResetEnded { .. }))
                && says(|logged| matches!(logged, Logged::Failure(Failure::ErrorInterrupt)))
                && says(|logged| matches!(logged, Logged::Throttle { .. }))
                && says(|logged| matches!(logged, Logged::Oversubscribed(_)))
                && PROCESS.iter().any(|pattern| has(source, pattern))
                && ["GPU %s begin!", "ring %s timeout, signaled"]
                    .iter()
                    .all(|one| has(source, one))
                && RESTORE_WORKERS.iter().all(|name| source.contains(&format!("void{name}("))),
            "{folder} words one kind of message in a new way"
        );
    }
}
