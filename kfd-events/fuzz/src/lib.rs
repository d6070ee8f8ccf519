//! The checks that both fuzz targets make.

use std::fmt::Display;

use kfd_events::recording::{Header, Reader, Writer};
use kfd_events::{Fact, Item, Note};
use serde::Serialize;
use serde::de::IgnoredAny;

/// Checks that `value` can be shown, and that its input cannot steer a terminal through it.
pub fn check_text(value: &impl Display) {
    let text = value.to_string();
    assert!(!text.contains(char::is_control), "a control character in {text:?}");
}

/// Checks that `value` becomes one line of valid JSON.
pub fn check_json(value: &impl Serialize) {
    let json = serde_json::to_string(value).expect("it serialises");
    assert!(!json.contains('\n'), "more than one line: {json}");
    serde_json::from_str::<IgnoredAny>(&json).expect("the JSON is valid");
}

/// Records `items` and reads them back, without the end that the writer adds.
pub fn replay(header: &Header, items: &[Item]) -> (Header, Vec<Item>) {
    let mut writer = Writer::new(Vec::new(), header).expect("memory takes the header");
    for item in items {
        writer.write(item).expect("memory takes the item");
    }
    // A fixed time keeps the clock out of the coverage.
    let mut end = Note::now(Fact::End);
    end.time = kfd_events::BootTime::from_nanos(0);
    let end = Item::Note(end);
    writer.write(&end).expect("memory takes the end");
    let file = writer.finish().expect("memory takes the rest");

    let reader = Reader::new(&file[..]).expect("a written header can be read");
    let header = reader.header().clone();
    let mut replayed: Vec<Item> =
        reader.collect::<Result<_, _>>().expect("written items can be read");
    assert_eq!(replayed.pop(), Some(end));
    (header, replayed)
}
