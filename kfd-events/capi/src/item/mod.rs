//! One element of the stream, as C sees it.

mod convert;
#[cfg(test)]
mod tests;

use std::ffi::{CString, c_char};
use std::sync::OnceLock;

use kfd_events::{BootTime, GpuId, Item, Pid};

use crate::boundary::guard;
use crate::codes::{KFD_EVENTS_GPU_ID_NONE, KFD_EVENTS_PID_NONE, KFD_EVENTS_TIME_NONE};
use crate::detail::{kfd_events_bytes, kfd_events_detail};
use crate::owned::{Arena, Owned};
use crate::status::{Failure, KFD_EVENTS_OK};

/// An event, a report of loss, or a marker.
#[repr(C)]
#[derive(Debug)]
pub struct kfd_events_item {
    /// KFD_EVENTS_KIND_*.
    pub kind: u32,
    /// The GPU's `id`, or KFD_EVENTS_GPU_ID_NONE.
    pub gpu_id: u32,
    /// The process, or KFD_EVENTS_PID_NONE. In a container it is not what getpid returns.
    pub pid: u32,
    /// On CLOCK_BOOTTIME: the driver's stamp, else the moment of reading, else KFD_EVENTS_TIME_NONE.
    pub time_ns: u64,
    /// The kind's name, such as "queue_eviction".
    pub name: *const c_char,
    /// The kind's own fields. Never NULL.
    pub detail: *const kfd_events_detail,
    /// The driver's line without its newline. Empty if the item is not from a line.
    pub line: kfd_events_bytes,
    /// The end of the line, if a newer driver put fields there that the library does not know.
    pub extra: kfd_events_bytes,
}

struct Source {
    item: Item,
    /// Made on demand, because it costs more than all the rest.
    description: OnceLock<CString>,
}

type OwnedItem = Owned<kfd_events_item, Source>;

fn to_c(item: &Item, arena: &mut Arena) -> kfd_events_item {
    // SAFETY: every member is made of integers and raw pointers, for which zero is valid.
    let mut detail: kfd_events_detail = unsafe { std::mem::zeroed() };
    let kind = convert::fill(&mut detail, item, arena);
    let (pid, line, extra): (_, &[u8], &[u8]) = match item {
        Item::Event(event) => (event.pid, event.line().as_bytes(), event.extra()),
        Item::Malformed(malformed) => (None, malformed.line().as_bytes(), &[]),
        _ => (None, &[], &[]),
    };
    kfd_events_item {
        kind,
        gpu_id: item.gpu().map_or(KFD_EVENTS_GPU_ID_NONE, GpuId::get),
        pid: pid.map_or(KFD_EVENTS_PID_NONE, Pid::get),
        time_ns: item.time().map_or(KFD_EVENTS_TIME_NONE, BootTime::as_nanos),
        name: arena.string(item.name()),
        detail: arena.one(detail),
        line: convert::bytes(line, arena),
        extra: convert::bytes(extra, arena),
    }
}

pub(crate) fn lend(item: Item) -> *const kfd_events_item {
    let source = Source { item, description: OnceLock::new() };
    OwnedItem::new(source, |source, arena| to_c(&source.item, arena)).lend()
}

/// What the item says, in words that are safe for a terminal and may change between releases. The
/// text lasts as long as the item. A failure gives an empty string, never NULL.
///
/// # Safety
/// `item` is NULL, or came from kfd_events_collector_next and has not been freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kfd_events_item_describe(item: *const kfd_events_item) -> *const c_char {
    let mut text = c"".as_ptr();
    guard(|| {
        // SAFETY: the caller's promise.
        let owned = unsafe { OwnedItem::borrow(item) }.ok_or_else(|| Failure::null("item"))?;
        let Source { item, description } = &owned.source;
        // `Display` escapes any NUL.
        text =
            description.get_or_init(|| CString::new(item.to_string()).unwrap_or_default()).as_ptr();
        Ok(KFD_EVENTS_OK)
    });
    text
}

/// Frees an item, before or after its collector.
///
/// # Safety
/// `item` is NULL, or came from kfd_events_collector_next and is not used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kfd_events_item_free(item: *const kfd_events_item) {
    // SAFETY: the caller's promise.
    unsafe { OwnedItem::free(item) }
}
