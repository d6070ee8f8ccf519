//! A step as a sentence.

use std::fmt::{self, Display, Formatter};

use super::{Reset, Step, Trouble};
use crate::event::detail::Detail;
use crate::event::log::Logged;
use crate::event::words::{Count, Nanos};

impl Step {
    fn who(&self) -> Option<String> {
        let thread = self.incident.as_ref().and_then(|incident| match &incident.detail {
            Detail::VmFault { tid, task } => Some((tid, task)),
            _ => None,
        });
        let name = self.name.as_ref().filter(|name| !name.as_bytes().is_empty());
        match (self.pid, name, thread) {
            (Some(pid), Some(name), _) => Some(format!("{name} (pid {pid})")),
            (Some(pid), None, _) => Some(format!("pid {pid}")),
            (None, _, thread) => {
                thread.map(|(tid, task)| format!("the process of thread {tid} \"{task}\""))
            }
        }
    }

    fn write_reset(&self, reset: &Reset, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("the GPU was reset")?;
        reset.mode.iter().try_for_each(|mode| write!(f, " ({mode})"))?;
        match (self.incident.as_ref().map(|incident| &incident.detail), reset.cause) {
            (Some(Detail::GpuPreReset { cause: Some(cause), .. }), _) => {
                write!(f, ", cause: {cause}")?;
            }
            (_, Some(cause)) => write!(f, ", cause: {}", cause.name())?,
            _ => {}
        }
        if reset.erased_vram {
            f.write_str(", which erased VRAM")?;
        }
        match (reset.has_succeeded, self.last_time.nanos_since(self.time)) {
            (None, _) => f.write_str(", and was not seen to recover"),
            (Some(false), _) => f.write_str(", and did not recover"),
            (Some(true), 0) => f.write_str(", and recovered"),
            (Some(true), took) => write!(f, ", and recovered after {}", Nanos(took)),
        }
    }
}

impl Display for Step {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.who().iter().try_for_each(|who| write!(f, "{who}: "))?;
        match &self.trouble {
            Trouble::Fault { first, suppressed } => {
                write!(f, "{}, in {}", first.words(), Count(self.reports(), "report"))?;
                match suppressed {
                    0 => Ok(()),
                    more => write!(f, ", with {more} more suppressed"),
                }
            }
            Trouble::Hang(hang) => hang.fmt(f),
            Trouble::RingTimeout(ring, recovery) => {
                Logged::RingTimeout(ring.clone(), *recovery).fmt(f)
            }
            Trouble::Reset(reset) => self.write_reset(reset, f),
            Trouble::HardwareError(words) => f.write_str(words),
            Trouble::Throttle { limits, .. } if limits.as_bytes().is_empty() => {
                f.write_str("throttled; the driver named no limit")
            }
            Trouble::Throttle { limits, is_thermal, .. } => {
                Logged::Throttle { limits: limits.clone(), is_thermal: *is_thermal }.fmt(f)
            }
        }
    }
}
