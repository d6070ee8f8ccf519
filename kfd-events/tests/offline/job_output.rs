//! The runtime's fatal errors, inside any log.

use kfd_events::analysis::Report;
use kfd_events::recording::{Format, ReadError, Reader};

use crate::support::*;

const FAULT: &str = "Memory access fault by GPU node-3 (Agent handle: 0x55d0c0a01230) on address 0x7f2291c04000. Reason: Write access to a read-only page.";
const TOLD: &str = "a GPU had a memory fault at a bad address, 0x7f2291c04000, on KFD node 3";

#[test]
fn an_error_is_found_behind_any_prefix_and_after_any_amount_of_output() {
    let bar = " 41%|####      | 82/200 [19:40<28:19, 14.40s/it]\r".repeat(50_000);
    let steps = "step 410 loss 1.92\n".repeat(120_000);
    for before in [
        "",
        "[rank3]: ",
        "  12: ",
        "[1,3]<stderr>:",
        "\x1b[36m(Worker pid=77)\x1b[0m ",
        "{\"level\":\"error\",\"text\":\"",
        &bar,
        &steps,
    ] {
        let report = report(&format!("4 7900 XTX cards\n{before}{FAULT}\nAborted\n"));
        assert_eq!(
            Vec::from_iter(report.findings.iter().map(|finding| &*finding.summary)),
            [TOLD],
            "{:.40}",
            before
        );
        assert_eq!(report.sources[0].format, Format::JobOutput);
    }
}

#[test]
fn an_error_that_is_wrapped_anywhere_after_its_first_words_is_the_same() {
    for at in "Memory access fault by GPU".len()..FAULT.len() {
        let wrapped = format!("{}\n{}\n", FAULT[..at].trim_end(), FAULT[at..].trim_start());
        assert_eq!(report(&wrapped).findings[0].summary, TOLD, "{wrapped}");
    }
}

#[test]
fn an_address_that_is_cut_is_not_told() {
    let report = report(&FAULT[..FAULT.find("4000").unwrap()]);
    assert_eq!(
        report.findings[0].summary,
        "a GPU had a memory fault at a bad address, on KFD node 3"
    );
}

#[test]
fn the_copies_of_ranks_are_merged_within_a_file_and_across_files() {
    let copy = |rank: u32| {
        format!(
            "HW Exception by GPU node-{} (Agent handle: 0x55{rank}0) reason :GPU Hang\n",
            2 + rank % 2
        )
    };
    let echo = "RuntimeError: HIP error: unspecified launch failure\n";
    let together = report(&(copy(0) + &copy(0) + &copy(1) + echo + &copy(2)));
    let apart = Report::new((0..3).map(|rank| summary(&copy(rank))));
    for report in [together, apart] {
        assert_eq!((report.findings.len(), report.incidents.len()), (1, 1));
        assert_eq!(
            report.findings[0].summary,
            "the runtime reported a GPU hang, on KFD nodes 2, 3, in 3 processes"
        );
    }
}

#[test]
fn the_reason_decides_what_a_fault_is() {
    for (line, id) in [
        (&*FAULT.replace("Write access to a read-only page", "DRAM ECC failure"), "hardware_error"),
        (&FAULT.replace("Write access to a read-only page", "Generic hang recovery"), "gpu_hang"),
        ("HW Exception by GPU node-1 (Agent handle: 0x1) reason :ECC", "hardware_error"),
        (
            "Queue at 0x7f00 inactivated due to async error:\n\tHSA_STATUS_ERROR_ILLEGAL_INSTRUCTION:  The agent attempted to execute an illegal shader instruction.",
            "shader_error",
        ),
        (
            "Callback: Queue 0x7f00 Aborting with error : HSA_STATUS_ERROR_OUT_OF_RESOURCES: No. Code: 0x1008 Available Free mem : 20000 MB",
            "runtime_error",
        ),
        ("torch.OutOfMemoryError: HIP out of memory. Tried to allocate 2.00 GiB", "vram_exhausted"),
    ] {
        assert_eq!(blamed(&report(line)), [id], "{line}");
    }
}

#[test]
fn in_a_journal_the_error_joins_the_kernels_reset_of_the_same_time_and_host() {
    let journal = |job: &str| {
        let reset = "Mar 03 10:10:10 n1 kernel: amdgpu 0000:05:00.0: amdgpu: GPU reset begin!";
        report(&format!(
            "{reset}\n{job} train[41]: HW Exception by GPU node-1 (Agent handle: 0x1) reason :GPU Hang\n"
        ))
    };
    assert_eq!(blamed(&journal("Mar 03 10:10:11 n1")), ["gpu_reset 05"]);
    for other in ["Mar 03 10:10:11 n2", "Mar 03 12:10:11 n1"] {
        assert_eq!(blamed(&journal(other)), ["gpu_reset 05", "gpu_hang"]);
    }
}

#[test]
fn output_without_an_error_is_refused_and_never_cleared() {
    for text in
        ["step 1\nAborting with error : disk full\n", "[2026-03-11 04:12:07,118] [INFO] starting\n"]
    {
        let items = Reader::new(text.as_bytes()).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        assert!(matches!(items, Err(ReadError::NotEvents { .. })), "{text}");
    }
}
