//! Bytes in, items out. Nothing here does I/O or reads a clock.

pub(crate) mod cursor;
pub(crate) mod kernel_line;
pub(crate) mod split;

use crate::event::driver_version::DriverVersion;
use crate::event::item::{Flaw, Item};
use crate::event::lane::Lane;
use crate::event::line::Origin;
use crate::event::units::{BootTime, DEFAULT_PAGE_SIZE, GpuId};
use kernel_line::malformed;
use split::{LineSink, Splitter};

/// The longest line that is decoded. Today's drivers stop at 95 bytes.
pub(crate) const MAX_LINE: usize = 1024;

/// Turns the bytes of one event descriptor into items, however they are split over reads.
///
/// It reads every known driver's lines, and never fails: a line that it cannot read, or one of more
/// than 1024 bytes, becomes [`Item::Malformed`].
///
/// ```
/// use kfd_events::{Decoder, Detail, EvictionTrigger, Item};
///
/// let mut decoder = Decoder::new();
/// let mut items = Vec::new();
/// decoder.feed(b"9 2057866106 -42", None, |item| items.push(item));
/// decoder.feed(b"42 1a2b 1\n", None, |item| items.push(item));
///
/// let [Item::Event(event)] = &items[..] else { panic!("expected one event") };
/// assert_eq!(event.pid.map(|pid| pid.get()), Some(4242));
/// assert!(matches!(event.detail, Detail::QueueEviction { trigger: EvictionTrigger::Userptr, .. }));
/// ```
#[derive(Debug, Clone)]
pub struct Decoder {
    splitter: Splitter,
    origin: Origin,
    page_size: u64,
    driver: Option<DriverVersion>,
}

impl Decoder {
    /// A decoder for lines of any kind, from any GPU, that count in 4096-byte pages.
    pub fn new() -> Self {
        Self {
            splitter: Splitter::new(MAX_LINE),
            origin: Origin::default(),
            page_size: DEFAULT_PAGE_SIZE,
            driver: None,
        }
    }

    /// Says which GPU the descriptor belongs to, for the kinds of line that do not.
    #[must_use]
    pub fn gpu(mut self, gpu: GpuId) -> Self {
        self.origin.gpu = Some(gpu);
        self
    }

    /// Says that the descriptor carries one lane, which makes every other kind malformed.
    #[must_use]
    pub fn lane(mut self, lane: Lane) -> Self {
        self.origin.lane = Some(lane);
        self
    }

    /// Sets the size of a page, in bytes, on the host that sent the lines.
    #[must_use]
    pub fn page_size(mut self, bytes: u64) -> Self {
        self.page_size = bytes;
        self
    }

    #[must_use]
    pub(crate) fn driver(mut self, driver: Option<DriverVersion>) -> Self {
        self.driver = driver;
        self
    }

    /// Decodes every line that `bytes` completes. `read_at` is the time of the kinds that have none.
    pub fn feed(&mut self, bytes: &[u8], read_at: Option<BootTime>, sink: impl FnMut(Item)) {
        self.origin.read_at = read_at;
        let Self { origin, page_size, driver, .. } = *self;
        self.splitter.feed(bytes, &mut Feed { origin, page_size, driver, sink });
    }

    /// Ends the input. What was left without a newline may be cut short, so it is malformed.
    pub fn finish(&mut self) -> Option<Item> {
        self.splitter.finish().map(|bytes| malformed(&bytes, self.origin, Flaw::Unfinished))
    }
}

impl Default for Decoder {
    fn default() -> Self {
        Self::new()
    }
}

struct Feed<F> {
    origin: Origin,
    page_size: u64,
    driver: Option<DriverVersion>,
    sink: F,
}

impl<F: FnMut(Item)> LineSink for Feed<F> {
    fn try_ahead(&mut self, bytes: &[u8]) -> Option<usize> {
        kernel_line::decode_common(bytes, &self.origin, self.page_size, &mut self.sink)
    }

    fn line(&mut self, line: &[u8]) {
        let item = kernel_line::decode(line, &self.origin, self.page_size);
        (self.sink)(kernel_line::adjust_to(self.driver, item));
    }

    fn too_long(&mut self, start: &[u8]) {
        (self.sink)(malformed(start, self.origin, Flaw::TooLong));
    }
}
