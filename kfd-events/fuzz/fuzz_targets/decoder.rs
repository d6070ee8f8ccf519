//! Any bytes through a `Decoder`, with any settings and any split into reads.
//!
//! An input is one byte each for the lane, the GPU and the page size, four that give the sizes of
//! the reads, and then the stream.

#![no_main]

use kfd_events::recording::Reader;
use kfd_events::{BootTime, Decoder, GpuId, Item, Lane};
use kfd_events_fuzz::{check_json, check_text, replay};
use libfuzzer_sys::fuzz_target;

/// Each lane with a line that it accepts. Addresses are 0, which no page size can overflow.
const LANES: [(Option<Lane>, &[u8]); 9] = [
    (None, b"9 7 -42 1a2b 1"),
    (Some(Lane::Device), b"3 1 RAS error"),
    (Some(Lane::VmFaults), b"1 2a:python3"),
    (Some(Lane::Processes), b"d 2a python3"),
    (Some(Lane::Queues), b"a 7 -42 1a2b R"),
    (Some(Lane::PageFaults), b"7 7 -42 @0(1a2b) W"),
    (Some(Lane::Migrations), b"6 7 -42 @0(1) 0->1a2b 0 -12"),
    (Some(Lane::Unmaps), b"b 7 -42 @0(1) 1a2b 2"),
    (Some(Lane::Newer), b"20 anything"),
];
const PAGE_SIZES: [u64; 8] = [4096, 16_384, 65_536, 0, 1, 4097, 1 << 63, u64::MAX];
const READ_AT: Option<BootTime> = Some(BootTime::from_nanos(5_000_000_000));

fuzz_target!(|input: &[u8]| {
    let Some((&[lane, gpu, page, ref sizes @ ..], stream)) = input.split_first_chunk::<7>() else {
        return;
    };
    let (lane, good_line) = LANES[usize::from(lane) % LANES.len()];
    let page_size = PAGE_SIZES[usize::from(page) % PAGE_SIZES.len()];
    let mut decoder = Decoder::new().page_size(page_size);
    if let Some(lane) = lane {
        decoder = decoder.lane(lane);
    }
    if let Some(gpu) = GpuId::new((gpu % 16).into()) {
        decoder = decoder.gpu(gpu);
    }

    let items = decode(&decoder, [stream]);
    for item in &items {
        check_text(item);
        check_json(item);
    }
    assert_eq!(decode(&decoder, split(stream, sizes)), items, "the split changed the items");

    let alone = decode(&decoder, [good_line, b"\n"]);
    assert!(matches!(alone[..], [Item::Event(_)]), "the good line gave {alone:?}");
    let after = decode(&decoder, [stream, b"\n", good_line, b"\n"]);
    assert_eq!(after.last(), alone.last(), "the stream harmed the next line");

    // A recording takes only the page sizes that a host can have.
    if page_size.is_power_of_two() {
        let start = format!("kfd-recording 1\nhost page_size={page_size}\nbegin\n");
        let reader = Reader::new(start.as_bytes()).expect("the header is valid");
        assert_eq!(replay(reader.header(), &items).1, items, "the recording changed the items");
    }
});

fn decode<'a>(fresh: &Decoder, reads: impl IntoIterator<Item = &'a [u8]>) -> Vec<Item> {
    let mut decoder = fresh.clone();
    let mut items = Vec::new();
    for read in reads {
        decoder.feed(read, READ_AT, |item| items.push(item));
    }
    items.extend(decoder.finish());
    items
}

/// Cuts `stream` into reads of `sizes`, over and over. One extra byte a round ensures progress.
fn split<'a>(mut stream: &'a [u8], sizes: &[u8]) -> Vec<&'a [u8]> {
    let mut reads = Vec::new();
    while !stream.is_empty() {
        for &size in sizes.iter().chain(&[1]) {
            let (read, rest) = stream.split_at(stream.len().min(size.into()));
            reads.push(read);
            stream = rest;
        }
    }
    reads
}
