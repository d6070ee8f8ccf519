//! Single lines. Expected values are worked out from the kernel's format strings.

use kfd_events::{Decoder, EventMask, GpuId, Item, Lane};
use serde_json::{Value, json};

use crate::support::decode;

fn json_of(decoder: Decoder, line: &[u8]) -> Value {
    let items = decode(decoder, &[line, b"\n"].concat());
    assert_eq!(items.len(), 1, "{items:?}");
    serde_json::to_value(&items[0]).unwrap()
}

fn assert_has(found: &Value, expected: Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(found.get(key), Some(value), "{key} in {found}");
    }
}

fn on(lane: Lane) -> Decoder {
    Decoder::new().gpu(GpuId::new(0x1234).unwrap()).lane(lane)
}

#[test]
fn every_kind_and_dialect_has_its_values() {
    let cases: &[(&[u8], Value)] = &[
        (
            b"1 109a:hip: worker",
            json!({"event": "vm_fault", "tid": 4250, "task": "hip: worker", "pid": null, "time_ns": null}),
        ),
        (b"1 2a:", json!({"task": ""})),
        (b"1 2a:\xff\x1b", json!({"task": "\u{fffd}\u{1b}", "task_hex": "ff1b"})),
        (
            b"2 200001100010001:1a",
            json!({"bitmask": "0x200001100010001", "interrupt_total": 26, "reasons": ["ppt0", "tdc_gfx", "temp_gpu", "temp_hotspot", "fit"]}),
        ),
        (b"2 8000800000000100:0", json!({"reasons": ["unknown_8", "prochot_gfx", "unknown_63"]})),
        (b"3 1f", json!({"event": "gpu_pre_reset", "sequence": 31, "cause": null})),
        (b"3 1 job hang on ring:comp_1.0.0", json!({"cause": "job hang on ring:comp_1.0.0"})),
        (b"4 2 ", json!({"event": "gpu_post_reset", "sequence": 2, "cause": null})),
        (
            b"5 86400123456789 -4242 @7f3a2c000(200) 0->beef ffffffff:1a2b 1",
            json!({"event": "migrate_start", "time_ns": 86400123456789u64, "gpu_id": 48879, "pid": 4242, "address": "0x7f3a2c000000",
                   "size_bytes": 2097152, "from": "system", "to": "gpu:48879", "prefetch": null, "preferred": "gpu:6699", "trigger": "pagefault_gpu"}),
        ),
        (
            b"6 1 -2 @3(4) beef->0 3",
            json!({"gpu_id": 48879, "to": "system", "trigger": "ttm_eviction", "error": null}),
        ),
        (b"6 1 -2 @3(4) 0->beef 0 0", json!({"trigger": "prefetch", "error": 0})),
        (b"6 1 -2 @3(4) 0->beef 2 -12", json!({"trigger": "pagefault_cpu", "error": 12})),
        (b"6 1 -2 @3(4) 0->beef 2 75", json!({"error": 75})),
        (b"7 1 -2 @10(a) W", json!({"address": "0x10000", "gpu_id": 10, "access": "write"})),
        (b"8 1 -0 @10(a) U", json!({"resolution": "updated", "pid": null})),
        (b"9 1 -2 a 5", json!({"trigger": "criu_restore"})),
        (b"a 1 -2 a", json!({"event": "queue_restore", "rescheduled": false})),
        (b"a 1 -2 a 0", json!({"rescheduled": false})),
        (b"a 1 -2 a \0", json!({"rescheduled": false})),
        (b"a 1 -2 a R", json!({"rescheduled": true})),
        (b"b 1 -2 @3(10) a 2", json!({"size_bytes": 65536, "trigger": "unmap_from_cpu"})),
        (b"c 400000 -1 5", json!({"event": "process_start", "tid": 4194304, "task": "-1 5"})),
        (b"d 2a a b", json!({"event": "process_end", "task": "a b"})),
        (b"c 1234567 -1 5", json!({"event": "dropped", "count": 5, "time_ns": 1234567})),
        (b"e 1234567 -1 15", json!({"event": "dropped", "count": 15})),
        (
            b"e 1234567 -1 1a2b",
            json!({"event": "queue_restore", "rescheduled": true, "gpu_id": 6699}),
        ),
    ];
    for (line, expected) in cases {
        let found = json_of(Decoder::new(), line);
        assert_has(&found, expected.clone());
        assert_eq!(found.get("extra"), None, "{found}");
    }
}

#[test]
fn what_a_newer_driver_adds_is_kept() {
    let cases: &[(&[u8], Value)] = &[
        (b"1f 12 whatever", json!({"event": "unknown", "id": 31, "raw": "1f 12 whatever"})),
        (b"e something else", json!({"event": "unknown", "id": 14})),
        (b"9 1 -2 a 17", json!({"trigger": "unknown_17"})),
        (b"9 1 -2 a 1 more 7", json!({"trigger": "userptr", "extra": "more 7"})),
        (b"6 1 -2 @3(4) 0->a 1 -22 9", json!({"error": 22, "extra": "9"})),
        (b"6 1 -2 @3(4) 0->a 1 12x", json!({"error": null, "extra": "12x"})),
        (b"a 1 -2 a R 3", json!({"rescheduled": true, "extra": "3"})),
        (b"7 1 -2 @3(a) X", json!({"access": "unknown_88"})),
    ];
    cases
        .iter()
        .for_each(|(line, expected)| assert_has(&json_of(Decoder::new(), line), expected.clone()));
}

#[test]
fn a_bad_line_is_malformed_and_the_next_one_decodes() {
    let too_long = [b'9'; 5000];
    let lines: &[&[u8]] = &[
        b"",
        b"0 1",
        b"hello",
        b"9 1 -2 a",
        b"9 1 -2 a 1x",
        b"9 -1 -2 a 1",
        b"9 99999999999999999999 -2 a 1",
        b"9 1 -4294967296 a 1",
        b"7 1 -2 @ffffffffffffffff(a) R",
        b"5 1 -2 @3(4) 0->a",
        &too_long,
    ];
    for line in lines {
        let items = decode(Decoder::new(), &[line, &b"\n3 1\n"[..]].concat());
        let [Item::Malformed(bad), good] = &items[..] else { panic!("{items:?}") };
        assert_eq!(bad.line().as_bytes(), &line[..line.len().min(1024)]);
        assert_eq!(good.name(), "gpu_pre_reset");
    }
}

#[test]
fn a_line_with_no_end_is_refused_once() {
    let (mut decoder, mut names) = (Decoder::new(), Vec::new());
    for _ in 0..10_000 {
        decoder.feed(&[b'x'; 999], None, |item| names.push(item.name()));
    }
    decoder.feed(b"\n3 1\n", None, |item| names.push(item.name()));
    assert_eq!(names, ["malformed", "gpu_pre_reset"]);
}

#[test]
fn a_task_name_forges_nothing_outside_its_lane() {
    for forged in ["3 1", "2 1:1", "9 1 -2 a 1", "c 1234567 -1 5", "e 1 -1 5", "e 1 -1 1234", "f x"]
    {
        for (lane, start) in [(Lane::VmFaults, "1 2a:"), (Lane::Processes, "d 2a ")] {
            let items = decode(on(lane), format!("{start}\n{forged}\n").as_bytes());
            assert!(matches!(items[..], [Item::Event(_), Item::Malformed(_)]), "{items:?}");
        }
    }
}

#[test]
fn id_14_is_a_retry_only_where_it_names_the_queue_lanes_own_gpu() {
    assert_has(
        &json_of(on(Lane::Queues), b"e 1 -2 1234"),
        json!({"event": "queue_restore", "pid": 2}),
    );
    assert_has(
        &json_of(on(Lane::Queues), b"e 1 -2 1235"),
        json!({"event": "dropped", "count": 1235, "gpu_id": 0x1234}),
    );
    assert_has(
        &json_of(on(Lane::Unmaps), b"e 1 -2 1234"),
        json!({"event": "dropped", "count": 1234}),
    );
}

#[test]
fn addresses_follow_the_page_size() {
    let found = json_of(Decoder::new().page_size(65536), b"b 1 -2 @3(2) a 0");
    assert_has(&found, json!({"address": "0x30000", "size_bytes": 131072}));
}

#[test]
fn words_never_carry_a_control_character() {
    let items = decode(Decoder::new(), b"1 2a:\x1b[2J\r\xc2\x9b\xe2\x80\xae\xff\n");
    assert!(items[0].to_string().ends_with(r#""\x1b[2J\r\u{9b}\u{202e}\xff""#), "{}", items[0]);
}

#[test]
fn masks_take_groups_and_the_names_of_amds_tools() {
    for (text, bits) in [
        ("health", 0xd),
        ("power", 0x2),
        ("MEMORY", 0x4f0),
        ("queues,process", 0x1b00),
        ("VMFAULT,Gpu-Reset", 0xd),
        ("VM_PAGE_FAULT, POST_RESET", 0x9),
        ("all", u64::MAX >> 1),
    ] {
        assert_eq!(text.parse::<EventMask>().unwrap().bits(), bits, "{text}");
    }
    for text in ["RING_HANG", "", "queue"] {
        assert!(text.parse::<EventMask>().is_err(), "{text}");
    }
}
