//! Tells of a stall while it lasts.

use std::time::Duration;

use super::stalls::StallTracker;
use super::{Ending, Stall};
use crate::analysis::hash::Map;
use crate::model::event::{Detail, Event};
use crate::model::header::Header;
use crate::model::item::Item;
use crate::model::units::{BootTime, Pid};

const MAX_ALERTS: usize = 1024;

/// A verdict on a long stall.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum StallAlert {
    /// The stall has passed the threshold, and the driver is still trying to end it.
    Ongoing(Stall),
    /// A stall that was announced is over, or can no longer be followed.
    Ended(Stall),
}

/// Announces each stall that is still being retried after a threshold, and then its end.
///
/// It goes by the events' stamps alone, so a replay gives the same alerts.
///
/// ```
/// use std::time::Duration;
/// use kfd_events::analysis::{StallAlert, StallAlerts};
/// use kfd_events::recording::Reader;
///
/// let reader = Reader::new(&b"9 0 -42 a 1\na 2000000000 -42 a R\na 3000000000 -42 a 0\n"[..])?;
/// let mut alerts = StallAlerts::new(reader.header(), Duration::from_secs(1));
/// let mut told = Vec::new();
/// for item in reader {
///     alerts.push(&item?, |alert| told.push(alert));
/// }
/// assert!(matches!(told[..], [StallAlert::Ongoing(_), StallAlert::Ended(_)]));
/// # Ok::<(), kfd_events::recording::ReadError>(())
/// ```
#[derive(Debug)]
pub struct StallAlerts {
    tracker: StallTracker,
    threshold: Duration,
    announced: Map<Option<Pid>, Stall>,
    /// Another GPU's copy of a stall can be read after the stall's end was told.
    told_until: Map<Option<Pid>, BootTime>,
}

impl StallAlerts {
    /// Alerts for the stream that `header` describes.
    pub fn new(header: &Header, threshold: Duration) -> Self {
        Self {
            tracker: StallTracker::new(header),
            threshold,
            announced: Map::default(),
            told_until: Map::default(),
        }
    }

    /// Takes the next item, and hands `sink` any alerts that it causes.
    #[inline]
    pub fn push(&mut self, item: &Item, mut sink: impl FnMut(StallAlert)) {
        let is_memory = |event: &Event| {
            event
                .kind()
                .is_some_and(|kind| crate::model::kind::EventMask::MEMORY.contains(kind.mask()))
        };
        if !matches!(item, Item::Event(event) if is_memory(event)) {
            self.judge(item, &mut sink);
        }
    }

    fn judge(&mut self, item: &Item, sink: &mut dyn FnMut(StallAlert)) {
        self.tracker.push(item, &mut |_| {});
        if self.told_until.len() > MAX_ALERTS {
            self.told_until.clear();
        }
        let tracker = &self.tracker;
        let is_over = |pid: &Option<Pid>, _: &mut Stall| {
            tracker.open_stall(*pid).is_none_or(|stall| stall.ending != Ending::Open)
        };
        for (pid, announced) in self.announced.extract_if(is_over) {
            let lost = Stall { ending: Ending::Interrupted, ..announced };
            let stall = tracker.stall_at(pid, announced.start).unwrap_or(lost);
            self.told_until.insert(pid, stall.end);
            sink(StallAlert::Ended(stall));
        }

        if let Item::Event(Event {
            detail: Detail::QueueRestore { rescheduled: true },
            time: Some(time),
            pid,
            ..
        }) = *item
            && !self.announced.contains_key(&pid)
            && self.announced.len() < MAX_ALERTS
            && self.told_until.get(&pid).is_none_or(|&until| until < time)
            && let Some(stall) =
                tracker.open_stall(pid).filter(|stall| stall.ending == Ending::Open)
            && time.duration_since(stall.start) >= self.threshold
        {
            let stall = Stall { end: time, waited_until: time, ..stall };
            self.announced.insert(pid, stall);
            sink(StallAlert::Ongoing(stall));
        }
    }
}
