//! What fuzzing found, each cut down to its smallest input.

use kfd_events::recording::{Header, Reader, Writer};
use kfd_events::{BootTime, Decoder, Item, Pid};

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
