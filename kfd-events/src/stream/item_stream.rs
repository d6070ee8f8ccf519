//! A subscription as an asynchronous stream, for tokio.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::Stream;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::subscription::Subscription;
use crate::event::error::Error;
use crate::event::item::Item;

/// A [`Stream`] of items, which starts no thread. It needs the `tokio` feature.
///
/// The kernel's buffers are read only while the stream is polled, so a task that does slow work
/// between items gets an [`Item::Loss`]. The stream ends only after an error.
///
/// ```
/// use kfd_events::{Detail, EvictionTrigger, Pid, Subscription, sim::Simulator};
/// use tokio_stream::StreamExt;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), kfd_events::Error> {
/// let simulator = Simulator::new();
/// let mut items = Subscription::builder().simulator(&simulator).subscribe()?.into_stream()?;
/// simulator.raise(0, Pid::this(), &Detail::queue_eviction(EvictionTrigger::Svm));
/// assert_eq!(items.next().await.expect("no end")?.name(), "queue_eviction");
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct ItemStream {
    subscription: AsyncFd<Subscription>,
    ready: VecDeque<Item>,
    has_failed: bool,
}

impl Subscription {
    /// Hands the subscription to the current tokio runtime.
    ///
    /// # Errors
    /// Outside a runtime.
    ///
    /// # Panics
    /// tokio panics if the runtime was built without `enable_io`.
    pub fn into_stream(self) -> Result<ItemStream, Error> {
        let failure = Error::system::<io::Error>("register with a tokio runtime");
        tokio::runtime::Handle::try_current().map_err(|error| failure(io::Error::other(error)))?;
        // SAFETY: a subscription owns its descriptor and never changes it, and the stream lends it
        // only by shared reference, so it cannot be replaced.
        #[allow(unsafe_code)]
        let registered = unsafe { AsyncFd::register_with_interest(self, Interest::READABLE) };
        let subscription = registered.map_err(|error| failure(error.into()))?;
        Ok(ItemStream { subscription, ready: VecDeque::new(), has_failed: false })
    }
}

impl ItemStream {
    /// The subscription, for its coverage and settings, and to check for added and removed GPUs.
    pub fn subscription(&self) -> &Subscription {
        self.subscription.get_ref()
    }

    fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        // A forked child would wait for ever, because the runtime's events go to the parent.
        self.subscription.get_ref().check_process()?;
        let mut guard = ready!(self.subscription.poll_read_ready_mut(context))
            .map_err(Error::system("wait for events"))?;
        if guard.get_inner_mut().read(|item| self.ready.push_back(item))? == 0 {
            // tokio is edge-triggered, so readiness is cleared only once nothing is left.
            guard.clear_ready();
        }
        Poll::Ready(Ok(()))
    }
}

impl Stream for ItemStream {
    type Item = Result<Item, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while self.ready.is_empty() && !self.has_failed {
            if let Err(error) = ready!(self.poll_read(context)) {
                self.has_failed = true;
                return Poll::Ready(Some(Err(error)));
            }
        }
        Poll::Ready(self.ready.pop_front().map(Ok))
    }
}
