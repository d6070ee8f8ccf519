//! A report as text: one verdict first, and each thing once.

use kfd_events::analysis::{Assessment, Report, Summary};
use kfd_events::recording::Reader;

use crate::support::{MS, SECOND, Tape, report};

const CHECKPOINT: u8 = 4;

fn of_all(tapes: impl IntoIterator<Item = Tape>) -> String {
    let summary = |tape: Tape| {
        let text = tape.text();
        let reader = Reader::new(text.as_bytes()).unwrap();
        let mut summary = Summary::new(reader.header());
        reader.for_each(|item| summary.push(&item.unwrap()));
        summary
    };
    Report::new(tapes.into_iter().map(summary)).to_string()
}

fn cases() -> impl Iterator<Item = (String, Report)> {
    let cases = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/cases");
    let folders = ["", "crashes", "logs"]
        .map(|folder| std::fs::read_dir(format!("{cases}/{folder}")).unwrap());
    folders
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file())
        .filter_map(|path| {
            let reader = Reader::new(std::fs::File::open(&path).unwrap()).ok()?;
            let mut summary = Summary::new(reader.header());
            reader.flatten().for_each(|item| summary.push(&item));
            Some((path.display().to_string(), Report::new([summary])))
        })
}

#[test]
fn every_case_opens_with_its_verdict_and_repeats_no_line() {
    assert!(cases().count() > 80);
    for (name, report) in cases() {
        let text = report.to_string();
        let openings: &[&str] = match report.verdict {
            Assessment::Trouble => &["Critical: ", "Warning: "],
            Assessment::Unknown => &["No verdict: "],
            Assessment::Clear => &["Nothing is wrong: ", "The log shows no GPU trouble."],
        };
        assert!(openings.iter().any(|opening| text.starts_with(opening)), "{name}\n{text}");
        let is_clear = report.verdict == Assessment::Clear;
        assert!(is_clear || !format!("{report:#}").contains("elsewhere"), "{name}\n{text}");
        // A command is never in the middle of a line.
        let mut commands = text.lines().filter(|line| {
            ["kfd-watch ", "sysctl ", "rocgdb ", "amd-smi m"].iter().any(|it| line.contains(it))
        });
        assert!(commands.all(|line| line.starts_with("        ")), "{name}\n{text}");
        let steps = Vec::from_iter(text.lines().filter(|line| line.starts_with("    - ")));
        assert!(
            steps.iter().all(|step| steps.iter().filter(|it| *it == step).count() == 1),
            "{name}\n{text}"
        );
    }
}

#[test]
fn a_healthy_run_has_two_lines() {
    let checked = "Checked 100 s of all processes on n1 for evictions, migrations, page faults, VM faults, resets, throttling.\n";
    let quiet =
        "Nothing is wrong: the GPU's work was never stopped. If the job is slow, look elsewhere.\n";
    assert_eq!(of_all([Tape::new()]), format!("{quiet}{checked}"));
    let brief = of_all([Tape::new().stall(SECOND, 100 * MS, CHECKPOINT)]);
    assert_eq!(
        brief,
        format!(
            "Nothing is wrong: no process was stopped for more than 100 ms (0.1 % of its time).\n{checked}"
        )
    );
}

#[test]
fn nobody_is_sent_elsewhere_while_anything_is_wrong() {
    let stalled = Tape::new().stall(SECOND, 9 * SECOND, CHECKPOINT);
    let reset = Tape::new().line("read at=5 gpu=10 lane=device\nk 3 1 MES hang");
    let failed = Tape::new().line("command_exit at=5 status=134");
    for (tapes, opening) in [
        (vec![Tape::new(), stalled], "Warning: "),
        (vec![reset], "Critical: "),
        (vec![failed], "The driver shows nothing wrong, but the command ended with status 134"),
    ] {
        let text = of_all(tapes);
        assert!(
            text.starts_with(opening)
                && !text.contains("elsewhere")
                && !text.contains("Nothing is wrong"),
            "{text}"
        );
    }
}

#[test]
fn a_time_and_its_cause_are_said_once() {
    let tape =
        Tape::new().stall(SECOND, 4 * SECOND, CHECKPOINT).stall(9 * SECOND, 3 * SECOND, CHECKPOINT);
    let text = report(&tape.text()).to_string();
    assert_eq!(
        ["7.00 s", "by a checkpoint"].map(|words| text.matches(words).count()),
        [1, 1],
        "{text}"
    );
}

#[test]
fn a_kernels_name_cannot_become_a_command_or_a_link() {
    let case = include_str!("../../../tests/cases/old-kernel-advice.kfd");
    let text = report(&case.replace("7.0.0-28-generic", r"7.0.0-28\x0a$\x20evil\x0ahttps://evil"))
        .to_string();
    assert!(text.contains(r"the kernel is 7.0.0-28\n$ evil\nhttps://evil, so"), "{text}");
}

#[test]
fn the_reader_of_a_kernel_log_is_not_sent_to_that_log() {
    let log = "[ 9.000000] amdgpu 0000:03:00.0: amdgpu: GPU reset begin!\n\
               [11.000000] amdgpu 0000:03:00.0: amdgpu: GPU reset(1) succeeded!\n";
    let text = report(log).to_string();
    assert!(text.contains("just before the reset") && !text.contains("dmesg"), "{text}");
}
