//! A kernel log gives the same answer in every form that people save and paste it in.

use kfd_events::analysis::{Report, Summary};
use kfd_events::recording::{Format, ReadError, Reader};
use proptest::prelude::*;

use crate::support::*;
use kfd_events::render::TimeZone;

const GPU: &str = "amdgpu 0000:2d:00.0: amdgpu:";
/// 2026-03-03 10:10:10 UTC.
const START: i64 = 1_772_532_610;

/// A fault, a hang and a reset among other drivers' lines, each with its second.
fn crash() -> Vec<(u32, String)> {
    [
        (0, "usb 1-2: new high-speed USB device number 4"),
        (1, "@ [gfxhub] page fault (src_id:0 ring:40 vmid:8 pasid:32779)"),
        (1, "@  in process render.py pid 6120 thread worker pid 6121)"),
        (1, "@   in page starting at address 0x00007d20c4412000 from client 10"),
        (1, "@ \t Faulty UTCL2 client ID: SQC (data) (0xa)"),
        (1, "@ \t RW: 0x1"),
        (3, "@ MES failed to respond to msg=REMOVE_QUEUE"),
        (3, "@ GPU reset begin!"),
        (4, "nvme nvme0: I/O 12 QID 3 timeout, reset controller"),
        (5, "@ GPU reset(2) succeeded!"),
    ]
    .map(|(second, text)| (10 + second, text.replace('@', GPU)))
    .into()
}

const EPISODE: [&str; 3] = [
    "render.py (pid 6120): a shader (SQC (data)) wrote to a bad address, 0x7d20c4412000",
    "the scheduler (MES) did not answer REMOVE_QUEUE",
    "the GPU was reset, and recovered",
];

/// In a form, `%` is the second and `$` the message.
fn lines(form: &str) -> Vec<String> {
    let tab = if form.starts_with('{') { "\\t" } else { "\t" };
    let line = |(second, text): (u32, String)| {
        form.replace('%', &second.to_string()).replace('$', &text.replace('\t', tab))
    };
    crash().into_iter().map(line).collect()
}

#[track_caller]
fn report_on(text: &str) -> Report {
    let report = report(text);
    let told: Vec<&str> = report.incidents.iter().map(|incident| &*incident.detail).collect();
    assert!(
        told.len() == 3 && told.iter().zip(EPISODE).all(|(a, b)| a.starts_with(b)),
        "{told:#?}\n{text}"
    );
    assert_eq!((report.findings.len(), report.sources[0].format), (1, Format::KernelLog), "{text}");
    report
}

#[track_caller]
fn in_both_orders(form: &str) -> [Report; 2] {
    let mut lines = lines(form);
    let forwards = report_on(&lines.join("\n"));
    lines.reverse();
    [forwards, report_on(&(lines.join("\r\n") + "\r\n"))]
}

#[test]
fn seconds_since_boot_are_read_after_any_prefix() {
    for form in [
        "[   %.250000] $",
        "> [   %.250000] $",
        "    > > [%.250000] $ ",
        "<3>[   %.250000] $",
        "kern  :err   : [   %.250000] $",
        "[   %.250000][ T1234] $",
        "[   %.250000 <    0.000007>] $",
        "[   %.250000] node7 kernel: $",
        "node7: [   %.250000] $",
        "/var/log/dmesg:[   %.250000] $",
        "\x1b[32m[   %.250000] \x1b[0m\x1b[33m$\x1b[0m",
        "[\u{a0}\u{a0}%.250000]\u{a0}$",
        "3,901,%250000,-;$",
        "[pod/debug-x/shell] [   %.250000] $",
        "[pod/debug-x/shell] 2026-12-11T16:03:20.000000001Z [   %.250000] $",
        "2026-12-11T16:03:20.000000001Z stdout F [   %.250000] $",
        "worker-1  | [   %.250000] $",
        "  2001\t[   %.250000] $",
        "2001:[   %.250000] $",
        "\0\0\0[   %.250000] $",
        "(any words) => [   %.250000] $",
        "Dec 11 16:03:20 node7 collect.sh[77]: [   %.250000] $",
        "{\"log\":\"[   %.250000] $\\n\",\"stream\":\"stdout\"}",
    ] {
        for report in in_both_orders(form) {
            let fault = &report.incidents[0];
            assert_eq!(
                (fault.time_ns.unwrap().as_nanos(), fault.unix_ns),
                (11_250 * MS, None),
                "{form}"
            );
        }
    }
}

#[test]
fn dates_are_read_in_any_form_and_language() {
    for form in [
        "[Tue Mar  3 10:10:% 2026] $",
        "[Di Mär  3 10:10:% 2026] $",
        "[mar. mars  3 10:10:% 2026] $",
        "[Вт мар  3 10:10:% 2026] $",
        "[二 3月  3 10:10:% 2026] $",
        "kern  :err   : [Tue Mar  3 10:10:% 2026] $",
        "2026-03-03T11:10:%,000000+01:00 $",
        "2026-03-03T05:10:%-0500 node7 kernel: $",
        "2026-03-03T10:10:%.000000Z node7 kernel: [ 4210.250007] $",
        "Tue 2026-03-03 10:10:% UTC node7 kernel: $",
        "17725326%.000000 node7 kernel: $",
        "Tue 2026-03-03 19:10:% JST node7 kernel: $",
        "Tue 2026-03-03 07:10:% -03 node7 kernel: $",
        "<3>1 2026-03-03T10:10:%Z node7 kernel - - [meta a=\"b\"] $",
        "  2001\t2026-03-03T10:10:%Z node7 kernel: $",
        "node7: [Tue Mar  3 10:10:% 2026] $",
        "{\"__REALTIME_TIMESTAMP\":\"17725326%000000\",\"_TRANSPORT\":\"kernel\",\"MESSAGE\":\"$\"}",
    ] {
        for report in in_both_orders(form) {
            assert_eq!(report.incidents[0].unix_ns, Some((START + 1) * SECOND as i64), "{form}");
        }
    }
}

#[test]
fn a_date_without_a_year_is_of_the_last_twelve_months() {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
    for form in [
        "Mar 03 10:10:% node7 kernel: $",
        "Mar  3 10:10:%.000000 mar kernel: [ 4210.250007] $",
        "dic 03 10:10:% node7 kernel: $",
        "/var/log/kern.log.1:Mar  3 10:10:% node7 kernel: $",
    ] {
        for report in in_both_orders(form) {
            let seconds = report.incidents[0].unix_ns.unwrap() / SECOND as i64;
            assert_eq!(seconds % 86_400, (START + 1) % 86_400, "{form}");
            assert!((-2 * 86_400..366 * 86_400).contains(&(now - seconds)), "{form}");
            assert!(report.sources[0].host.is_some());
        }
    }
}

#[test]
fn a_local_date_goes_through_the_callers_zone() {
    for (form, hours) in [("[Tue Mar  3 10:10:% 2026] $", 1), ("2026-03-03T10:10:%Z $", 0)] {
        let text = lines(form).join("\n");
        let reader = Reader::in_zone(text.as_bytes(), TimeZone::posix("CET-1").unwrap()).unwrap();
        let start = reader.header().started.unwrap().as_nanos() / SECOND;
        assert_eq!(start as i64, START - hours * 3600);
    }
}

#[test]
fn no_time_is_made_up_for_lines_without_one() {
    for form in ["$", "kernel: $", "> $", "Xyz 03 10:10:% node7 kernel: $"] {
        for report in in_both_orders(form) {
            assert!(
                report.incidents.iter().all(|one| one.time_ns.is_none() && one.unix_ns.is_none())
            );
        }
    }
}

#[test]
fn lines_that_a_pager_cut_still_count() {
    let cut =
        |line: &String| if line.len() > 80 { format!("{}>", &line[..79]) } else { line.clone() };
    let lines = lines("Mar 03 10:10:% node7 kernel: $");
    let report = report(&lines.iter().map(cut).collect::<Vec<_>>().join("\n"));
    let kinds: Vec<_> = report.incidents.iter().map(|incident| incident.kind).collect();
    assert_eq!(kinds, ["vm_fault", "scheduler_hang", "reset"]);
    // The pid was cut, and its first digits would name another process.
    assert_eq!(report.incidents[0].pid, None);
}

#[test]
fn a_long_journal_is_read_in_either_order_and_in_any_pieces() {
    let noise = |minute: u32| {
        (0..3000)
            .map(move |n| format!("Mar 03 10:{minute:02}:{:02} node7 sshd[9]: line {n}", n / 50))
    };
    let crash = lines("Mar 03 10:10:% node7 kernel: $");
    let mut lines: Vec<String> = noise(9).chain(crash).chain(noise(11)).collect();
    for _ in 0..2 {
        let text = lines.join("\n") + "\n";
        let whole = report_on(&text);
        assert_eq!(whole.sources[0].observed_ns, 179 * SECOND);
        let (head, tail) = text.as_bytes().split_at(text.len() / 2 + 7);
        let reader = Reader::in_zone(std::io::Read::chain(head, tail), TimeZone::UTC).unwrap();
        let mut summary = Summary::new(reader.header());
        reader.for_each(|item| summary.push(&item.unwrap()));
        assert_eq!(Report::new([summary]), whole);
        lines.reverse();
    }
}

#[test]
fn lines_that_are_wrapped_at_any_width_are_joined() {
    let cut = |line: &String, width: usize| {
        Vec::from_iter(line.as_bytes().chunks(width).map(|piece| str::from_utf8(piece).unwrap()))
            .join("\n")
    };
    let between_words = |line: &String, width: usize| {
        let mut rows = vec![String::new()];
        for word in line.split_inclusive(' ') {
            if rows.last().unwrap().len() + word.trim_end().len() > width {
                rows.push(String::new());
            }
            *rows.last_mut().unwrap() += word;
        }
        Vec::from_iter(rows.iter().map(|row| row.trim_end())).join("\n")
    };
    for (form, width) in ["[   %.250000] $", "Mar 03 10:10:% node7 kernel: $"]
        .into_iter()
        .flat_map(|form| (50..=100).map(move |width| (form, width)))
    {
        for wrap in [cut, between_words] {
            let wrapped = Vec::from_iter(lines(form).iter().map(|line| wrap(line, width)));
            report_on(&wrapped.join("\n"));
            report_on(&format!(
                "Here is my log, which is longer than any of its lines could be, as one long paragraph of prose is:\n{}\nThanks!",
                wrapped.join("\n")
            ));
        }
    }
}

#[test]
fn the_fields_of_a_kmsg_record_are_no_wrapped_text() {
    let report = report(
        &[
            "[gfxhub0] no-retry page fault (src_id:0 ring:0 vmid:3 pasid:3)",
            " Process kfd-job pid 224 thread kfd-job pid 224",
            "  in page starting at address 0x0000000123400000 from IH client 0x1b (UTCL2)",
        ]
        .map(|text| format!("3,640,15905619,-;amdgpu 0000:00:02.0: {text}\n SUBSYSTEM=pci\n DEVICE=+pci:0000:00:02.0\n"))
        .concat(),
    );
    assert_eq!(report.incidents[0].pid, kfd_events::Pid::new(224));
    report_on(&lines("3,1,%000000,-;$\n SUBSYSTEM=pci\n DEVICE=+pci:0000:03:00.0").join("\n"));
}

#[test]
fn a_long_log_that_has_its_newest_line_first_loses_nothing() {
    let fault = |n: u32| {
        let start = format!("[{}.000000] {GPU}", 20 * n);
        format!(
            "{start}  Process job pid {n} thread job pid {n}\n{start} [gfxhub] page fault (src_id:0 ring:40 vmid:8 pasid:1)\n"
        )
    };
    let report = report(&(1..=20_000).rev().map(fault).collect::<String>());
    assert_eq!((report.gpus[0].vm_faults, report.incidents[0].pid.unwrap().get()), (20_000, 1));
}

#[test]
fn an_unknown_prefix_on_every_line_is_a_label() {
    for form in ["node7 >> $", "out(%) = $"] {
        report_on(&lines(form).join("\n"));
    }
}

#[test]
fn an_excerpt_that_is_pasted_before_its_log_counts_once() {
    let log = lines("[ 90%.250007] $");
    report_on(&format!(
        "{}\nand all of it:\n[ 1.000000] usb 1-2: new device\n{}",
        log[6..].join("\n"),
        log.join("\n")
    ));
}

#[test]
fn one_stray_line_decides_no_format() {
    let log = lines("[   %.250000] $").join("\n");
    for stray in [
        "4 7900 XTX cards",
        "3 1 RAS error",
        "9 1000000000 -42 1a2b 1",
        "EVENT: VMFAULT",
        "ROCr HMM event: 1 QUEUE_RESTORE GPU0(0x1)",
    ] {
        report_on(&format!("{stray}\n{log}"));
    }
    let events = "9 1000000000 -42 1a2b 1\na 3000000000 -42 1a2b 0\n";
    for stray in ["4 7900 XTX cards", "[ 1.000000] usb 1-2: new device", "EVENT: VMFAULT"] {
        let names = Vec::from_iter(
            read(format!("{stray}\n{events}{stray}\n{events}")).iter().map(|item| item.name()),
        );
        assert_eq!(names, ["malformed", "queue_eviction", "queue_restore"].repeat(2), "{stray}");
    }
}

#[test]
fn every_format_is_read_behind_a_label_and_with_markdowns_escapes() {
    let amd_smi = "GPU: 0\n    EVENT: QUEUE_EVICTION\n    MESSAGE:\n        NS: 1000\n        PID: 42\n        NODE: 0x1a2b\n        EVICT_TRIGGER: 1\n";
    let texts = [
        "9 1000000000 -42 1a2b 1\n3 1 RAS error\n",
        "ROCr HMM event: 1000 QUEUE_EVICTION SVM GPU0(0x1)\n",
        amd_smi,
        &Tape::new().stall(SECOND, SECOND, 1).text(),
    ];
    for text in texts {
        for label in ["     7\t", "7:", "job-1  | ", "[pod/a/b] 2026-12-11T16:03:20.000000001Z "] {
            assert_eq!(
                read(text.lines().map(|line| format!("{label}{line}\n")).collect::<String>()),
                read(text),
                "{label}{text}"
            );
        }
        assert_eq!(read(text.replace('_', "\\_")), read(text));
    }
}

#[test]
fn a_program_cannot_speak_for_the_kernel() {
    let reset = format!("{GPU} GPU reset begin!");
    for forged in [
        format!("Mar 03 10:10:11 node7 sshd[9]: {reset}"),
        format!("Mar 03 10:10:11 node7 kernel[77]: {reset}"),
        format!("Mar 03 10:10:11 node7 bash: kernel: {reset}"),
        format!("Mar 03 10:10:11 node7 app[5]: one\n                      {reset}"),
        format!("Mar 03 10:10:11 node7 kernel: audit: exe=\"/tmp/ {reset}\""),
        format!("user  :warn  : [ 11.000000] {reset}"),
        format!("<12>[ 11.000000] {reset}"),
        format!("12,5,11000000,-;{reset}"),
        format!("2026-03-03T10:10:11Z node7 bash: kernel: {reset}"),
        format!("Mar 03 10:10:11 node7 app[5]: [ 11.000000] {reset}"),
        format!("<14>1 2026-03-03T10:10:11Z node7 kernel - - - {reset}"),
        format!(r#"{{"_TRANSPORT":"syslog","SYSLOG_IDENTIFIER":"kernel","MESSAGE":"a\n{reset}"}}"#),
    ] {
        let report =
            report(&format!("Mar 03 10:10:10 node7 kernel: usb 1-2: new device\n{forged}\n"));
        assert_eq!(report.incidents, [], "{forged}");
    }
}

#[test]
fn a_message_behind_an_unknown_prefix_is_neither_believed_nor_passed_over() {
    let text = format!("[ 1.000000] usb 1-2: new device\nsomeone wrote {GPU} GPU reset begin!\n");
    let reader = Reader::new(text.as_bytes()).unwrap();
    let names: Vec<_> = reader.map(|item| item.unwrap().name()).collect();
    assert_eq!(names, ["malformed", "end"]);
}

#[test]
fn a_journal_without_the_kernels_lines_is_refused() {
    for text in ["Mar 03 10:10:10 node7 systemd[1]: Started something.\n", "-- No entries --\n"] {
        let error = Reader::new(text.as_bytes()).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        assert!(
            matches!(error, Err(ReadError::NotEvents { advice, .. }) if advice.contains("sudo"))
        );
    }
}

/// Names made of the pieces that a forger would try.
fn hostile_name() -> impl Strategy<Value = String> {
    let pieces = [
        "\n",
        "\namdgpu: ",
        "amdgpu:",
        " pid 1",
        " thread ",
        " pid 7\n",
        ")",
        ">",
        "ring ",
        "Process",
        " ",
        "MODE2 reset",
        " timeout, sign",
        "Failed to evict",
        "GPU reset begin",
        "Linux version",
        "RW: 0x1",
        "x",
    ];
    let name = prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..5);
    name.prop_map(|pieces| pieces.concat().chars().take(15).collect())
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn a_process_name_forges_no_message_and_no_pid(
        name in hostile_name(),
        thread in hostile_name(),
        newline in prop::sample::select(vec!["\n", "\n[ 2.000000] ", "\\x0a"]),
    ) {
        let line = format!("{GPU}  Process {name} pid 61 thread {thread} pid 62").replace('\n', newline);
        let fault = format!("{GPU} [gfxhub] page fault (src_id:0 ring:40 vmid:8 pasid:32779)");
        let report = report(&format!("[ 2.000000] {fault}\n[ 2.000000] {line}\n"));
        prop_assert_eq!(report.incidents.len(), 1);
        prop_assert!(report.incidents[0].pid.is_none_or(|pid| pid.get() == 61), "{:?}", report.incidents);
    }
}
