//! The view of a stream that tells only of long stalls.

use std::time::Duration;

use super::track::Tracker;
use super::track::alerts::StallAlert;
use super::track::update::Update;
use crate::event::item::Item;
use crate::recording::header::Header;

/// Announces each stall whose certain time passes a threshold, and then its end.
///
/// It goes by the stream alone, so a replay gives the same alerts. A stall that nothing retries is
/// announced at the next of the notes that a [`Session`](crate::Session) adds while one is open.
///
/// ```
/// use std::time::Duration;
/// use kfd_events::analysis::{StallAlert, StallAlerts};
/// use kfd_events::recording::Reader;
///
/// let reader = Reader::new(&b"9 0 -42 a 1\na 2000000000 -42 a R\na 3000000000 -42 a 0\n"[..])?;
/// let mut alerts = StallAlerts::new(reader.header(), Duration::from_secs(1));
/// let mut seen = Vec::new();
/// for item in reader {
///     alerts.push(&item?, |alert| seen.push(alert));
/// }
/// assert!(matches!(seen[..], [StallAlert::Ongoing(_), StallAlert::Ended(_)]));
/// # Ok::<(), kfd_events::recording::ReadError>(())
/// ```
#[derive(Debug)]
pub struct StallAlerts(Tracker);

impl StallAlerts {
    /// Alerts for the stream that `header` describes.
    pub fn new(header: &Header, threshold: Duration) -> Self {
        Self(Tracker::new(header).with_alerts(threshold))
    }

    /// Takes the next item, and hands `sink` any alerts that it causes.
    pub fn push(&mut self, item: &Item, mut sink: impl FnMut(StallAlert)) {
        self.0.push(item, |update, _| {
            if let Update::Alert(alert) = update {
                sink(*alert);
            }
        });
    }
}
