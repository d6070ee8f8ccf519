//! What fuzzing found, each cut down to its smallest input.

use kfd_events::recording::{Header, Reader, Writer};
use kfd_events::{BootTime, Decoder, Detail, Fact, Item, Note, Pid};

fn read(file: &[u8]) -> Vec<Item> {
    Reader::new(file).unwrap().collect::<Result<_, _>>().unwrap()
}

fn read_body(body: &str) -> Vec<Item> {
    read(format!("kfd-recording 1\nbegin\n{body}").as_bytes())
}

fn assert_replays_unchanged(items: &[Item]) {
    let mut writer = Writer::new(Vec::new(), &Header::default()).unwrap();
    for item in items {
        writer.write(item).unwrap();
    }
    let mut replayed = read(&writer.finish().unwrap());
    assert_eq!(replayed.pop().map(|item| item.name()), Some("end"));
    assert_eq!(replayed, items);
}

fn pids(items: &[Item]) -> Vec<Option<u32>> {
    let pid = |item: &Item| match item {
        Item::Event(event) => event.pid.map(Pid::get),
        other => panic!("not an event: {other}"),
    };
    items.iter().map(pid).collect()
}

#[test]
fn a_damaged_line_does_not_become_an_event_when_recorded_again() {
    let items = read_body("3 1\n");
    assert!(matches!(items[..], [Item::Malformed(_)]));
    assert_replays_unchanged(&items);
}

#[test]
fn a_scrap_of_a_runtime_log_does_not_become_an_event_when_recorded() {
    let items = read(b"fROCr HMM event: 1 QUEUE_RESTORE CPU\n");
    assert!(matches!(items[..], [Item::Malformed(_), Item::Event(_)]));
    assert_replays_unchanged(&items);
}

#[test]
fn a_bad_kernel_line_is_not_replayed_as_a_runtime_log() {
    let mut items = Vec::new();
    let read_at = Some(BootTime::from_nanos(1));
    Decoder::new().feed(b"ROCr HMM event\n", read_at, |item| items.push(item));
    assert!(matches!(items[..], [Item::Malformed(_)]));
    assert_replays_unchanged(&items);
}

#[test]
fn an_owner_is_given_only_to_an_event_that_names_a_thread() {
    assert_eq!(pids(&read_body("owner pid=9\nk 3 1\n")), [None]);
}

#[test]
fn an_owner_whose_line_is_missing_does_not_pass_to_a_later_one() {
    let items = read_body("k 3 1\nowner pid=9\nk 9 1 -42 a 0\nk 1 7:x\n");
    assert_eq!(pids(&items), [None, Some(42), None]);
}

#[test]
fn a_sentence_that_starts_like_a_reset_does_not_become_one_when_recorded() {
    let items = read(b"9 1000 -42 a 1\n3 1 job 2a python3\n4 1\n");
    let names = Vec::from_iter(items.iter().map(Item::name));
    assert_eq!(names, ["queue_eviction", "malformed", "gpu_post_reset"]);
    assert_replays_unchanged(&items);
}

#[test]
fn a_restore_in_the_drivers_form_keeps_its_own_mark_inside_a_runtime_log() {
    let eviction = "ROCr HMM event: 500 QUEUE_EVICTION USERPTR GPU0(0x55d0)\n";
    let restores = "a 1000 -0 a 0\n".repeat(2);
    let items = read((eviction.repeat(2) + &restores + &restores).as_bytes());
    let is_final_restore = |item: &&Item| matches!(item, Item::Event(event) if matches!(event.detail, Detail::QueueRestore { rescheduled: false, .. }));
    assert_eq!(items.iter().filter(is_final_restore).count(), 4);
    assert_replays_unchanged(&items);
}

#[test]
fn clues_with_a_damaged_pid_are_damaged() {
    let items = read_body("clues at=1 pid=4[ switches=1\n");
    assert!(matches!(items[..], [Item::Malformed(_)]));
    assert_replays_unchanged(&items);
}

#[test]
fn a_frame_that_escaping_makes_long_is_kept() {
    let frame = "\0".repeat(100);
    let items = read_body(&format!("culprit at=1 pid=42 cause=compaction by=k frame={frame}\n"));
    let [Item::Note(Note { fact: Fact::Culprit(culprit), .. })] = &items[..] else {
        panic!("{items:?}");
    };
    assert_eq!(culprit.frames, [frame]);
    assert_replays_unchanged(&items);
}

#[test]
fn an_earlier_header_that_is_cut_short_gives_no_value_of_its_command() {
    let file = "kfd-recording 1\narg value=serve\narg value=--api-key\narg value=KEY\n";
    let reader = Reader::new(file.as_bytes()).unwrap();
    let words = Vec::from_iter(reader.header().command.iter().map(ToString::to_string));
    assert_eq!(words, ["serve", "--api-key"]);
}
