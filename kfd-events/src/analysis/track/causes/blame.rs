//! The cause of one stall, and how it is known.

use std::fmt;

use crate::event::cause::{Cause, Culprit};
use crate::event::codes::EvictionTrigger;
use crate::event::text::Text;

/// The kernel keeps this much of a task's name.
const NAME_BYTES: usize = 15;

/// How a cause is known.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum CauseBasis {
    /// A probe took the task and its kernel stack as it raised the eviction.
    Stack,
    /// It follows from the trigger, from the driver's other events, or from how full VRAM was.
    #[default]
    Inferred,
}

/// What opened a [`Stall`](crate::analysis::Stall). It displays as words that follow "stopped", such as
/// `by memory compaction (kcompactd0)`, and is safe for a terminal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub struct Blame {
    /// The cause.
    pub cause: Cause,
    /// How it is known.
    pub basis: CauseBasis,
    /// Padded with zeroes, which a name cannot hold.
    pub(super) task: [u8; NAME_BYTES],
    /// Whether the task is one of the stopped process's threads.
    pub(crate) is_own: bool,
    /// What would fit a TTM eviction that nothing explains.
    pub(crate) suspects: &'static [Cause],
}

impl Blame {
    /// The name of the task that did it, if a probe saw that.
    pub fn by(&self) -> Option<Text> {
        self.task.split(|&byte| byte == 0).next().filter(|name| !name.is_empty()).map(Text::new)
    }

    pub(crate) fn inferred(cause: Cause) -> Self {
        Self { cause, ..Self::default() }
    }

    pub(crate) fn from_trigger(trigger: Option<EvictionTrigger>) -> Self {
        Self::inferred(trigger.and_then(Cause::from_trigger).unwrap_or_default())
    }

    /// `None` if the note proves nothing. Earlier releases named VRAM for every TTM eviction, with no stack.
    pub(crate) fn from_culprit(culprit: &Culprit) -> Option<Self> {
        if culprit.cause == Cause::VramPressure
            && culprit.frames.is_empty()
            && culprit.by_pid.is_some()
        {
            return None;
        }
        // For these causes, a kernel worker only does what another task has asked for.
        let is_delegated = matches!(culprit.cause, Cause::VramPressure | Cause::Suspend)
            && culprit.by.as_bytes().starts_with(b"kworker/");
        let name = if is_delegated { &[] } else { culprit.by.as_bytes() };
        let mut task = [0; NAME_BYTES];
        task.iter_mut().zip(name).for_each(|(kept, byte)| *kept = *byte);
        let is_own = culprit.pid.is_some() && culprit.pid == culprit.by_pid;
        Some(Self { basis: CauseBasis::Stack, task, is_own, ..Self::inferred(culprit.cause) })
    }

    /// Whether nothing has shown the cause.
    pub(crate) fn is_unexplained(&self) -> bool {
        (self.cause, self.basis) == (Cause::Unknown, CauseBasis::Inferred)
    }

    /// Whether the cause is a guess. One that follows from the driver's own events is not.
    pub(crate) fn is_guess(&self) -> bool {
        use Cause::{Checkpoint, Migration, Suspend, VmFault};
        self.basis == CauseBasis::Inferred
            && !matches!(self.cause, Migration | VmFault | Suspend | Checkpoint)
    }

    /// The words for several stalls, of which this task opened most but not all.
    pub(crate) fn fmt_among(&self, has_others: bool, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_unexplained() {
            return f.write_str("for an unknown reason");
        }
        let lead = if self.is_guess() { "most likely by" } else { "by" };
        let others = if has_others { " and others" } else { "" };
        match self.by() {
            _ if self.is_own
                && (self.cause.is_a_call() || self.cause == Cause::Migration)
                && !has_others =>
            {
                write!(f, "{lead} its own {}", self.cause.meaning())
            }
            Some(task) => write!(f, "{lead} {} ({task}{others})", self.cause.meaning()),
            None => write!(f, "{lead} {}", self.cause.meaning()),
        }
    }
}

impl fmt::Display for Blame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_among(false, f)
    }
}
