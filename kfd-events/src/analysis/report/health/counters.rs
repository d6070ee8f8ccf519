//! What a GPU's own files in sysfs say about its fitness.

use super::action::Action;
use crate::event::log::failure::Wear;
use crate::event::words::Count;

/// The lowest of the driver's default limits on retired pages. The one in force is not in sysfs.
const LOWEST_DEFAULT_LIMIT: u64 = 128;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct DeviceReading {
    /// Its PCI configuration reads as all ones.
    pub is_off_the_bus: bool,
    // These count from the start of the driver.
    pub uncorrectable: u64,
    pub corrected: u64,
    pub deferred: u64,
    // These count over the GPU's life.
    pub retired_pages: u64,
    pub unretirable_pages: u64,
    /// The limit on retired pages, if one was set by hand.
    pub page_limit: Option<u64>,
    /// Why some of this could not be read.
    pub doubt: Option<String>,
}

/// A single deferred error is a bad page that the driver retires, and may be the only one.
pub(super) fn for_wear(wear: &Wear) -> Option<(Action, String)> {
    let is_one_bad_page = !Wear { deferred: wear.deferred.saturating_sub(1), ..*wear }.is_worn();
    let action = if is_one_bad_page { Action::Unknown } else { Action::Service };
    wear.is_worn().then(|| (action, format!("it has {wear}")))
}

impl DeviceReading {
    /// `None` if nothing in it speaks against the GPU.
    pub(super) fn verdict(&self, counts_uncorrectable: bool) -> Option<(Action, String)> {
        // The driver warns at nine tenths of its limit.
        let most = self.page_limit.map_or(LOWEST_DEFAULT_LIMIT, |limit| (9 * limit).div_ceil(10));
        let deferred = if counts_uncorrectable { self.deferred } else { 0 };
        let verdicts = [
            (self.retired_pages >= most).then(|| {
                (Action::Service, format!("it has retired {}", Count(self.retired_pages, "page")))
            }),
            (self.unretirable_pages > 0).then(|| {
                (
                    Action::Service,
                    format!("it could not retire {}", Count(self.unretirable_pages, "bad page")),
                )
            }),
            (counts_uncorrectable && self.uncorrectable > 1).then(|| {
                (
                    Action::Service,
                    format!("it has counted {} uncorrectable errors", self.uncorrectable),
                )
            }),
            for_wear(&Wear { total_corrected: self.corrected, deferred, ..Wear::default() }),
            self.is_off_the_bus.then(|| (Action::Reboot, "it has left the bus".into())),
            self.doubt.clone().map(|doubt| (Action::Unknown, doubt)),
        ];
        verdicts.into_iter().flatten().rev().max_by_key(|(action, _)| *action)
    }
}
