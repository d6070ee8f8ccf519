//! The grammar of one line, for every driver. The shape of a line decides, never a version.
//!
//! Release numbers other than 6.1, 6.12, 7.2 and 7.3 are approximate.
//!
//! | From | The driver adds |
//! |---|---|
//! | 5.10 | Ids 1 to 4. Until 5.17 a read returns at most 8 bytes, and until 5.15 throttle bits are the firmware's own, so each is named `unknown_N` |
//! | 6.0 | Ids 5 to 11 |
//! | 6.11 | A reset's cause |
//! | 6.12 | A last field on every restore: `0`, or in some releases up to 6.18 a NUL byte |
//! | 6.13, ROCm 6.4 | A migration's error; the 8192-byte buffer |
//! | 6.16, ROCm 7 | Process starts and ends, as ids 12 and 13 |
//! | 7.2 | Pids as the process's own namespace numbers them |
//! | Patches | A count of dropped lines as id 12 or 14; id 14 as a rescheduled restore |

use std::mem::ManuallyDrop;

use super::cursor::Cursor;
use crate::event::codes::{
    Access, EvictionTrigger, MigrationTrigger, Outcome, Resolution, UnmapTrigger,
};
use crate::event::detail::{Detail, Migration};
use crate::event::driver_event::Event;
use crate::event::driver_version::DriverVersion;
use crate::event::item::{Flaw, Item, Malformed};
use crate::event::kind::EventKind;
use crate::event::lane::Lane;
use crate::event::line::{Line, Origin, SHORT_LINE};
use crate::event::text::{SmallBytes, Text};
use crate::event::throttle::ThrottleReasons;
use crate::event::units::{AddressRange, BootTime, GpuId, Location, Pid, Tid};
use kfd_sys as c;

/// Masks have room for ids up to 63. A little more is tolerated, but not every hex word.
const HIGHEST_ID: u32 = 0xff;
/// A thread id is at most `400000`, so a longer first field of id 12 is a time.
const LONGEST_TID: usize = 6;

/// Hands `sink` the line that `bytes` start with, and returns its length, if it is whole and of a
/// kind that comes in storms, in the form that today's drivers give it.
// Each arm builds its own item and passes it on through a pointer, so that it is never copied.
#[inline(never)]
pub(crate) fn decode_common(
    bytes: &[u8],
    origin: &Origin,
    page_size: u64,
    sink: &mut dyn FnMut(Item),
) -> Option<usize> {
    let mut padded;
    let window = match bytes.first_chunk() {
        Some(window) => window,
        None => {
            padded = [0; SHORT_LINE];
            padded[..bytes.len()].copy_from_slice(bytes);
            &padded
        }
    };
    let mut parser = Parser::new(window, origin, page_size);
    parser.cursor.rewind(2);
    macro_rules! attempt {
        ($id:expr) => {
            // These kinds own nothing, and a drop would keep the detail out of registers.
            if let Some(detail) = parser.stamped_detail($id).map(ManuallyDrop::new)
                && let len = parser.cursor.position()
                && window.get(len) == Some(&b'\n')
                && origin.lane.is_none_or(|lane| belongs(&detail, lane))
            {
                let Parser { time, gpu, pid, .. } = parser;
                let detail = ManuallyDrop::into_inner(detail);
                sink(Item::Event(Event {
                    time,
                    gpu,
                    pid,
                    detail,
                    line: Line { bytes: SmallBytes::prefix_of(window, len), origin: *origin },
                    extra_len: 0,
                    local_gpu: None,
                    is_renumbered: false,
                    is_adopted: false,
                }));
                return Some(len);
            }
        };
    }
    match window {
        [b'5', b' ', ..] => attempt!(c::KFD_SMI_EVENT_MIGRATE_START),
        [b'6', b' ', ..] => attempt!(c::KFD_SMI_EVENT_MIGRATE_END),
        [b'7', b' ', ..] => attempt!(c::KFD_SMI_EVENT_PAGE_FAULT_START),
        [b'8', b' ', ..] => attempt!(c::KFD_SMI_EVENT_PAGE_FAULT_END),
        [b'9', b' ', ..] => attempt!(c::KFD_SMI_EVENT_QUEUE_EVICTION),
        [b'a', b' ', ..] => attempt!(c::KFD_SMI_EVENT_QUEUE_RESTORE),
        [b'b', b' ', ..] => attempt!(c::KFD_SMI_EVENT_UNMAP_FROM_GPU),
        _ => {}
    }
    None
}

/// Decodes any line.
pub(crate) fn decode(line: &[u8], origin: &Origin, page_size: u64) -> Item {
    let mut parser = Parser::new(line, origin, page_size);
    match parser.line() {
        Ok((detail, extra_len)) => {
            let Parser { time, gpu, pid, .. } = parser;
            let line = Line::new(line, *origin);
            Item::Event(Event {
                time,
                gpu,
                pid,
                detail,
                line,
                extra_len,
                local_gpu: None,
                is_renumbered: false,
                is_adopted: false,
            })
        }
        Err(reason) => malformed(line, *origin, reason),
    }
}

/// Corrects an item for what only the version of its driver can tell.
pub(crate) fn adjust_to(driver: Option<DriverVersion>, mut item: Item) -> Item {
    if let Item::Event(Event { detail: Detail::ThermalThrottle { reasons, .. }, .. }) = &mut item
        && let Some(driver) = driver
    {
        *reasons = reasons.of_driver(driver);
    }
    item
}

#[inline(always)]
fn belongs(detail: &Detail, lane: Lane) -> bool {
    detail.kind().map_or(!lane.has_names(), |kind| lane.events().contains(kind.mask()))
}

/// The kind that a line claims to be, whether or not the rest can be read.
pub(crate) fn claimed_kind(line: &[u8]) -> Option<EventKind> {
    let mut cursor = Cursor::new(line);
    let kind = EventKind::from_id(cursor.hex32()?)?;
    cursor.expect(b" ")?;
    cursor.peek().is_ascii_hexdigit().then_some(kind)
}

struct Parser<'a> {
    cursor: Cursor<'a>,
    /// In `decode_common`, which uses none of the methods that look at its end, it runs on.
    line: &'a [u8],
    origin: &'a Origin,
    page_size: u64,
    time: Option<BootTime>,
    gpu: Option<GpuId>,
    pid: Option<Pid>,
}

impl<'a> Parser<'a> {
    #[inline(always)]
    fn new(line: &'a [u8], origin: &'a Origin, page_size: u64) -> Self {
        let (time, gpu) = (origin.read_at, origin.gpu);
        Self { cursor: Cursor::new(line), line, origin, page_size, time, gpu, pid: None }
    }

    /// The detail, and the length of what follows it.
    fn line(&mut self) -> Result<(Detail, u16), Flaw> {
        let id =
            self.cursor.hex32().filter(|id| (1..=HIGHEST_ID).contains(id)).ok_or(Flaw::NoId)?;
        if self.cursor.expect(b" ").is_none() && !self.at_end() {
            return Err(Flaw::NoId);
        }
        let detail = self.detail(id).ok_or(Flaw::BadFields)?;
        let extra_len = match self.rest() {
            [] => 0,
            [b' ', extra @ ..] => extra.trim_ascii_start().len() as u16,
            _ => return Err(Flaw::BadFields),
        };
        if self.origin.lane.is_none_or(|lane| belongs(&detail, lane)) {
            Ok((detail, extra_len))
        } else {
            Err(Flaw::WrongLane)
        }
    }

    #[inline(always)]
    fn stamped_detail(&mut self, id: u32) -> Option<Detail> {
        Some(match id {
            c::KFD_SMI_EVENT_MIGRATE_START => {
                let (range, from, to) = self.route()?;
                let prefetch = self.location()?;
                self.cursor.expect(b":")?;
                let preferred = self.location()?;
                self.cursor.expect(b" ")?;
                let trigger = MigrationTrigger::from_code(self.cursor.signed()?);
                let migration = Migration { range, from, to, trigger };
                Detail::MigrateStart { migration, prefetch, preferred }
            }
            c::KFD_SMI_EVENT_MIGRATE_END => {
                let (range, from, to) = self.route()?;
                let trigger = MigrationTrigger::from_code(self.cursor.signed()?);
                let outcome = self
                    .optional(
                        #[inline(always)]
                        |cursor| cursor.signed(),
                    )
                    .map_or(Outcome::NotReported, Outcome::from_code);
                Detail::MigrateEnd { migration: Migration { range, from, to, trigger }, outcome }
            }
            c::KFD_SMI_EVENT_PAGE_FAULT_START => {
                let (address, letter) = self.page_fault()?;
                Detail::PageFaultStart { address, access: Access::from_code(letter) }
            }
            c::KFD_SMI_EVENT_PAGE_FAULT_END => {
                let (address, letter) = self.page_fault()?;
                Detail::PageFaultEnd { address, resolution: Resolution::from_code(letter) }
            }
            c::KFD_SMI_EVENT_QUEUE_EVICTION => {
                self.stamp()?;
                self.named_gpu()?;
                self.cursor.expect(b" ")?;
                Detail::QueueEviction { trigger: EvictionTrigger::from_code(self.cursor.signed()?) }
            }
            c::KFD_SMI_EVENT_QUEUE_RESTORE => {
                self.stamp()?;
                self.named_gpu()?;
                let flag = self.optional(|cursor| match cursor.peek() {
                    b'R' | b'0' => cursor.letter(),
                    _ => cursor.expect(b"\0").map(|()| b'0'),
                });
                Detail::QueueRestore { rescheduled: flag == Some(b'R') }
            }
            c::KFD_SMI_EVENT_UNMAP_FROM_GPU => {
                let range = self.stamped_range()?;
                self.named_gpu()?;
                self.cursor.expect(b" ")?;
                let trigger = UnmapTrigger::from_code(self.cursor.signed()?);
                Detail::UnmapFromGpu { range, trigger }
            }
            _ => return None,
        })
    }

    fn detail(&mut self, id: u32) -> Option<Detail> {
        Some(match id {
            c::KFD_SMI_EVENT_MIGRATE_START..=c::KFD_SMI_EVENT_UNMAP_FROM_GPU => {
                self.stamped_detail(id)?
            }
            c::KFD_SMI_EVENT_VMFAULT => {
                let tid = Tid::new(self.cursor.hex32()?);
                self.cursor.expect(b":")?;
                Detail::VmFault { tid, task: self.text() }
            }
            c::KFD_SMI_EVENT_THERMAL_THROTTLE => {
                let reasons = ThrottleReasons::from_bits(self.cursor.hex()?);
                self.cursor.expect(b":")?;
                Detail::ThermalThrottle { reasons, interrupt_total: self.cursor.hex()? }
            }
            c::KFD_SMI_EVENT_GPU_PRE_RESET | c::KFD_SMI_EVENT_GPU_POST_RESET => {
                let (sequence, text) = self.number_and_text()?;
                let cause = (!text.as_bytes().is_empty()).then_some(text);
                match id {
                    c::KFD_SMI_EVENT_GPU_PRE_RESET => Detail::GpuPreReset { sequence, cause },
                    _ => Detail::GpuPostReset { sequence, cause },
                }
            }
            c::KFD_SMI_EVENT_DROPPED_EVENT if self.first_field_len() > LONGEST_TID => {
                self.drop_count()?
            }
            c::KFD_SMI_EVENT_PROCESS_START => {
                let (tid, task) = self.number_and_text()?;
                Detail::ProcessStart { tid: Tid::new(tid), task }
            }
            c::KFD_SMI_EVENT_PROCESS_END => {
                let (tid, task) = self.number_and_text()?;
                Detail::ProcessEnd { tid: Tid::new(tid), task }
            }
            c::KFD_SMI_EVENT_DROPPED_EVENT_V2 => self.id_14().unwrap_or_else(|| self.unknown(id)),
            _ => self.unknown(id),
        })
    }

    /// A rescheduled restore if the last field is this GPU's id, else a drop count.
    fn id_14(&mut self) -> Option<Detail> {
        self.stamp()?;
        let field = self.cursor.position();
        let as_gpu = self.cursor.hex32().filter(|_| self.at_end()).and_then(GpuId::new);
        self.cursor.rewind(field);
        let as_count = self.cursor.decimal().filter(|_| self.at_end());
        let is_own_id = as_gpu.is_some()
            && as_gpu == self.origin.gpu
            && self.origin.lane.is_none_or(|lane| lane == Lane::Queues);
        self.cursor.rewind(self.line.len());
        match as_count {
            Some(count) if !is_own_id => {
                self.pid = None;
                Some(Detail::Dropped { count })
            }
            _ => {
                self.gpu = Some(as_gpu?);
                Some(Detail::QueueRestore { rescheduled: true })
            }
        }
    }

    fn drop_count(&mut self) -> Option<Detail> {
        self.stamp()?;
        // The line names the listener, which did nothing.
        self.pid = None;
        Some(Detail::Dropped { count: self.cursor.decimal()? })
    }

    fn unknown(&mut self, id: u32) -> Detail {
        (self.time, self.pid) = (self.origin.read_at, None);
        self.cursor.rewind(self.line.len());
        Detail::Unknown { id }
    }

    /// `%lld -%d `.
    #[inline(always)]
    fn stamp(&mut self) -> Option<()> {
        self.time = Some(BootTime::from_nanos(self.cursor.long_decimal()?));
        self.cursor.expect(b" -")?;
        self.pid = Pid::new(self.cursor.long_decimal()?.try_into().ok()?);
        self.cursor.expect(b" ")
    }

    /// `%lld -%d @%lx(`.
    #[inline(always)]
    fn stamped_address(&mut self) -> Option<u64> {
        self.stamp()?;
        self.cursor.expect(b"@")?;
        let page = self.cursor.long_hex()?;
        self.cursor.expect(b"(")?;
        page.checked_mul(self.page_size)
    }

    /// `%lld -%d @%lx(%lx) `.
    #[inline(always)]
    fn stamped_range(&mut self) -> Option<AddressRange> {
        let start = self.stamped_address()?;
        let size = self.cursor.hex()?.checked_mul(self.page_size)?;
        self.cursor.expect(b") ")?;
        Some(AddressRange { start, size })
    }

    /// `%lld -%d @%lx(%lx) %x->%x `.
    #[inline(always)]
    fn route(&mut self) -> Option<(AddressRange, Option<Location>, Option<Location>)> {
        let range = self.stamped_range()?;
        let from = self.location()?;
        self.cursor.expect(b"->")?;
        let to = self.location()?;
        self.cursor.expect(b" ")?;
        self.gpu = match (from.and_then(Location::gpu), to.and_then(Location::gpu)) {
            (Some(_), Some(to)) => self.gpu.or(Some(to)),
            (from, to) => from.or(to).or(self.gpu),
        };
        Some((range, from, to))
    }

    /// `%lld -%d @%lx(%x) %c`.
    #[inline(always)]
    fn page_fault(&mut self) -> Option<(u64, u8)> {
        let address = self.stamped_address()?;
        self.named_gpu()?;
        self.cursor.expect(b") ")?;
        Some((address, self.cursor.letter()?))
    }

    #[inline(always)]
    fn named_gpu(&mut self) -> Option<()> {
        self.gpu = GpuId::new(self.cursor.hex32()?).or(self.gpu);
        Some(())
    }

    #[inline(always)]
    fn location(&mut self) -> Option<Option<Location>> {
        if self.cursor.expect(b"ffffffff").is_some() {
            return Some(None);
        }
        self.cursor.hex32().map(Location::from_wire)
    }

    /// A whole field that only some drivers send. Anything else in its place stays unread.
    #[inline(always)]
    fn optional<T>(&mut self, read: impl FnOnce(&mut Cursor<'a>) -> Option<T>) -> Option<T> {
        let before = self.cursor.position();
        self.cursor.expect(b" ")?;
        let value = read(&mut self.cursor).filter(|_| matches!(self.cursor.peek(), b' ' | b'\n'));
        if value.is_none() {
            self.cursor.rewind(before);
        }
        value
    }

    /// `%x` or `%x %s`.
    fn number_and_text(&mut self) -> Option<(u32, Text)> {
        let number = self.cursor.hex32()?;
        if !self.at_end() {
            self.cursor.expect(b" ")?;
        }
        Some((number, self.text()))
    }

    fn text(&mut self) -> Text {
        let text = Text::new(self.rest());
        self.cursor.rewind(self.line.len());
        text
    }

    fn first_field_len(&self) -> usize {
        self.rest().iter().take_while(|&&byte| byte != b' ').count()
    }

    #[inline(always)]
    fn rest(&self) -> &[u8] {
        self.line.get(self.cursor.position()..).unwrap_or_default()
    }

    #[inline(always)]
    fn at_end(&self) -> bool {
        self.cursor.position() >= self.line.len()
    }
}

pub(crate) fn malformed(bytes: &[u8], origin: Origin, flaw: Flaw) -> Item {
    let claimed_kind = claimed_kind(bytes);
    Item::Malformed(Malformed { line: Line::new(bytes, origin), flaw, claimed_kind })
}
