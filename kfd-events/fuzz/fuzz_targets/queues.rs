//! A job's memory and files, damaged in any way, through the reader of queues.
//!
//! An input is a list of changes. Each has two bytes for its place, one for its length, and then its bytes.

#![no_main]

#[path = "../../tests/offline/job_image.rs"]
#[allow(dead_code, reason = "the tests use more of it")]
mod job_image;

use job_image::Image;
use kfd_events::internal::QueueReader;
use kfd_events_fuzz::check_text;
use libfuzzer_sys::fuzz_target;

fuzz_target!(|input: &[u8]| {
    let (mut image, mut reader, mut rest) = (Image::new(), QueueReader::default(), input);
    // It is read before the damage too, so that what the reader remembers goes out of date.
    reader.search(&image, Some(1)).unwrap();
    reader.read(&image).unwrap();
    while let Some((&[low, high, len], tail)) = rest.split_first_chunk() {
        let bytes;
        (bytes, rest) = tail.split_at(tail.len().min(len.into()));
        let place = usize::from(u16::from_le_bytes([low, high]));
        image.bytes.iter_mut().skip(place).zip(bytes).for_each(|(old, new)| *old = *new);
    }
    for reader in [&mut reader, &mut QueueReader::default()] {
        let before = reader.read(&image);
        reader.search(&image, Some(1)).unwrap();
        for queue in before.into_iter().chain(reader.read(&image)).flatten() {
            let words = queue.head.to_string();
            assert!(words.len() < 8192);
            check_text(&words);
        }
    }
    assert!(image.reads.get() < 100_000);
});
