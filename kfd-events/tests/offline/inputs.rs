//! Files as people bring them.

use kfd_events::recording::{Format, ReadError, Reader};
use serde_json::json;

use crate::support::{MS, read, report};

pub const RECORDING: &str = include_str!("../fixtures/version-1.kfd");
const BARE: &str = "1 2a:a b\n9 100 -42 a 1\na 200 -42 a \0\n6 300 -42 @1(2) 0->a 1\n4 1\n";
const LOG: &str = "\
ROCr HMM event: 7000000000 PAGE_FAULT_START Write GPU1(0x5600aa10) 140737488289792
ROCr HMM event: 7000100000 MIGRATE_START PAGEFAULT_GPU CPU->GPU1(0x5600aa10) [0x7fffffff0000, 0x7fffffff3fff]
ROCr HMM event: 7000200000 MIGRATE_END PAGEFAULT_GPU CPU->GPU1(0x5600aa10) [0x7fffffff0000, 0x7fffffff3fff]
ROCr HMM event: 7000300000 PAGE_FAULT_END Migration GPU1(0x5600aa10) 140737488289792
ROCr HMM event: 7001000000 UNMAP_FROM_GPU UNKNOWN GPU?(48879) [(nil), 0xfff]
ROCr HMM event: 7002000000 QUEUE_EVICTION USERPTR GPU0(0x5600aa00)
ROCr HMM event: 7003000000 QUEUE_EVICTION USERPTR GPU1(0x5600aa10)
ROCr HMM event: 7008000000 QUEUE_RESTORE GPU0(0x5600aa00)
ROCr HMM event: 7009000000 QUEUE_RESTORE TTM GPU1(0x5600aa10)
";

fn error(bytes: impl AsRef<[u8]>) -> String {
    Reader::new(bytes.as_ref())
        .and_then(Iterator::collect::<Result<Vec<_>, ReadError>>)
        .unwrap_err()
        .to_string()
}

#[test]
fn pasting_and_editors_change_nothing() {
    for clean in [RECORDING, BARE, LOG] {
        for messy in [
            clean.replace('\n', "\r\n"),
            clean.replace('\n', " \t\n\n"),
            clean.replace('\n', "\n    "),
            clean.trim_end().to_owned(),
            format!("\u{feff}{clean}"),
            format!("(venv) me@n17:~/run$ cat events\n{clean}me@n17:~/run$ "),
            format!("```\n{clean}```\n"),
        ] {
            assert_eq!(read(&messy), read(clean), "{messy}");
        }
    }
}

#[test]
fn a_log_from_a_web_page_or_from_grep_in_colour_is_the_same_log() {
    assert_eq!(read(LOG.replace(' ', "\u{a0}")), read(LOG));
    assert_eq!(read(LOG.replace("QUEUE", "\x1b[01;31m\x1b[KQUEUE\x1b[m\x1b[K")), read(LOG));
}

#[test]
fn a_pipe_that_gives_one_byte_at_a_time_changes_nothing() {
    struct Trickle<'a>(&'a [u8]);
    impl std::io::Read for Trickle<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
            self.0.read(&mut buffer[..1])
        }
    }
    for text in [RECORDING, BARE, LOG] {
        let reader = Reader::new(Trickle(text.as_bytes())).unwrap();
        assert_eq!(reader.header(), Reader::new(text.as_bytes()).unwrap().header());
        assert_eq!(reader.map(Result::unwrap).collect::<Vec<_>>(), read(text));
    }
}

#[test]
fn a_runtime_log_is_typed_and_its_stall_time_is_a_lower_bound() {
    assert_eq!(Reader::new(LOG.as_bytes()).unwrap().header().format, Format::RuntimeLog);
    let events = serde_json::to_value(read(LOG)).unwrap();
    assert_eq!(events[0]["address"], "0x7fffffff0000");
    assert_eq!(
        events[2],
        json!({"event": "migrate_end", "time_ns": 7000200000u64, "gpu_id": null, "local_gpu": 1, "pid": null, "address": "0x7fffffff0000",
               "size_bytes": 16384, "from": "system", "to": "local:1", "trigger": "pagefault_gpu", "error": null})
    );
    assert_eq!(
        [&events[4]["gpu_id"], &events[4]["size_bytes"], &events[4]["trigger"]],
        [&json!(48879), &json!(4096), &json!(null)]
    );

    let report = report(LOG);
    let process = &report.processes[0];
    assert_eq!((process.stalls.total_ns, process.stalls.lower_bound), (7 * MS, true));
    assert_eq!(process.page_faults.p50_ns, Some(300_000));
    let notes = &report.sources[0].coverage.notes;
    assert!(notes[0].contains("lower bound") && notes[1].contains("whether a migration failed"));
}

#[test]
fn the_exit_of_one_run_in_a_log_does_not_stall_the_next() {
    let exit = "ROCr HMM event: 1000 QUEUE_EVICTION USERPTR GPU0(0x1111)\n";
    let stalls = &report(&format!("{exit}{LOG}")).processes[0].stalls;
    assert_eq!((stalls.total_ns, stalls.left_by_exit, stalls.open), (7 * MS, Some(1), Some(0)));
}

#[test]
fn a_damaged_log_loses_only_its_damaged_lines() {
    let damage = "ROCr HMM event error: Read returned -1\nROCr HMM event: 5 QUEUE_EVROCr HMM event: 6 QUEUE_RESTORE GPU0(0x1)\n";
    let names: Vec<_> = read(damage).iter().map(|item| item.name()).collect();
    assert_eq!(names, ["malformed", "malformed", "queue_restore"]);
}

#[test]
fn utf_16_and_gzip_read_as_plain_text_does() {
    let log = "[   10.000000] amdgpu 0000:05:00.0: amdgpu: GPU reset begin!\n";
    for text in [BARE, LOG, RECORDING, log] {
        let as_windows_saves_it = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            let bytes: Vec<u8> = as_windows_saves_it.encode_utf16().flat_map(to_bytes).collect();
            assert_eq!(read(&bytes), read(text));
            let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
            std::io::Write::write_all(&mut packed, &bytes).unwrap();
            assert_eq!(read(packed.finish().unwrap()), read(text));
        }
    }
}

#[test]
fn what_is_not_events_is_refused_with_its_cause() {
    assert!(error("Dear all,\nmy job is slow.\n").contains("no line holds an event"));
    assert!(error("{\"event\":\"vm_fault\"}\n").contains("JSON"));
    for packed in [
        &b"\x28\xb5\x2f\xfd\0"[..],
        b"\xfd7zXZ\0\0\x04",
        b"BZh91AY&SY\xc1\n",
        b"PK\x03\x04\x14\0",
        b"9\0 \0",
    ] {
        assert!(error(packed).contains("neither text nor gzip"), "{packed:?}");
    }
    assert!(error(BARE.replace('\n', "\r")).contains("CR alone"));
    assert!(error("k 9 1 -2 a 1\n").contains("without its first lines"));
    assert!(error(RECORDING.replace("kfd-recording 1", "kfd-recording 2")).contains("version 2"));
    assert!(error(RECORDING.replace("page_size=4096", "page_size=x")).contains("line 2"));
    assert!(error(RECORDING.repeat(2)).contains("another recording"));
    assert_eq!(read("\n \n"), []);
}
