//! Builds inputs by hand, and reads them.

use kfd_events::PciAddress;
use kfd_events::analysis::{Report, Summary};
use kfd_events::recording::{Reader, TimeZone};
use kfd_events::{Decoder, Item};
use proptest::test_runner::{Config, RngSeed};

pub const MS: u64 = 1_000_000;
pub const SECOND: u64 = 1000 * MS;

pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(0x6b66_6421),
        failure_persistence: None,
        ..Config::default()
    }
}

pub fn decode(mut decoder: Decoder, bytes: &[u8]) -> Vec<Item> {
    let mut items = Vec::new();
    decoder.feed(bytes, None, |item| items.push(item));
    items.extend(decoder.finish());
    items
}

pub fn read(bytes: impl AsRef<[u8]>) -> Vec<Item> {
    Reader::in_zone(bytes.as_ref(), TimeZone::UTC).unwrap().map(Result::unwrap).collect()
}

pub fn summary(text: &str) -> Summary {
    let reader = Reader::in_zone(text.as_bytes(), TimeZone::UTC).unwrap();
    let mut summary = Summary::new(reader.header());
    for item in reader.map(Result::unwrap) {
        assert!(!matches!(item, Item::Malformed(_)), "{item}");
        summary.push(&item);
    }
    summary
}

pub fn report(text: &str) -> Report {
    Report::new([summary(text)])
}

/// Each message has its second. `@86` stands for the driver's prefix for the GPU on bus 86.
pub fn log_of(messages: &[(u64, &str)]) -> String {
    let line = |(second, text): &(u64, &str)| match text.strip_prefix('@') {
        Some(rest) => {
            format!("[{second:5}.000000] amdgpu 0000:{}:00.0: amdgpu:{}\n", &rest[..2], &rest[2..])
        }
        None => format!("[{second:5}.000000] {text}\n"),
    };
    messages.iter().map(line).collect()
}

/// Each finding's id, and the bus of its GPU.
pub fn blamed(report: &Report) -> Vec<String> {
    let bus = |pci: PciAddress| format!(" {}", &pci.to_string()[5..7]);
    report
        .findings
        .iter()
        .map(|finding| format!("{}{}", finding.id, finding.pci.map(bus).unwrap_or_default()))
        .collect()
}

/// A recording of two GPUs, `a` and `b`, written line by line. It runs from 0 to 100 s.
#[derive(Clone)]
pub struct Tape(pub String);

impl Tape {
    pub fn new() -> Self {
        Self::on("gfx=gfx942")
    }

    /// `traits` are the keys that describe both GPUs.
    pub fn on(traits: &str) -> Self {
        Self(format!(
            "kfd-recording 1\nhost name=n1 boot_id=one kernel=6.12.0 driver=1.18 page_size=4096\n\
             gpu index=0 node=1 id=10 pci=0000:05:00.0 partition=0 {traits}\n\
             gpu index=1 node=2 id=11 pci=0000:06:00.0 partition=0 {traits}\n\
             coverage processes=all events=0x7fffffffffffffff\nbegin at=0 offset_ns=1700000000000000000\n"
        ))
    }

    pub fn edit(self, old: &str, new: &str) -> Self {
        assert!(self.0.contains(old), "{old}");
        Self(self.0.replace(old, new))
    }

    pub fn line(self, line: impl AsRef<str>) -> Self {
        Self(self.0 + line.as_ref() + "\n")
    }

    pub fn raw(self, at: u64, gpu: u32, lane: &str, raw: impl AsRef<str>) -> Self {
        self.line(format!("read at={at} gpu={gpu} lane={lane}\nk {}", raw.as_ref()))
    }

    /// An eviction (`9`) or restore (`a`) of pid 42 on GPU `a`.
    pub fn queue(self, id: &str, at: u64, last_field: impl std::fmt::Display) -> Self {
        self.raw(at, 10, "queues", format!("{id} {at} -42 a {last_field}"))
    }

    pub fn stall(self, start: u64, length: u64, trigger: u8) -> Self {
        self.queue("9", start, trigger).queue("a", start + 1, "R").queue("a", start + length, 0)
    }

    /// A migration of pid 42 that takes 1 ms.
    pub fn migrate(self, at: u64, page: u64, pages: u64, route: &str, trigger: u8) -> Self {
        let what = format!("-42 @{page:x}({pages:x}) {route}");
        self.raw(at, 10, "migrations", format!("5 {at} {what} 0:0 {trigger}"))
            .line(format!("k 6 {} {what} {trigger} 0", at + MS))
    }

    pub fn loss(self, at: u64, lane: &str, events: u64) -> Self {
        self.line(format!(
            "loss at={at} since={} gpu=10 lane={lane} events={events:#x} cause=kernel_buffer",
            at - MS
        ))
    }

    pub fn text(self) -> String {
        self.line(format!("end at={} whole=1", 100 * SECOND)).0
    }

    pub fn report(self) -> Report {
        report(&self.text())
    }
}
