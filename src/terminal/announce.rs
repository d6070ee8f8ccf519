//! What `watch` and `serve` say when they begin, and when they cannot prove causes.

use kfd_events::render::Count;
use kfd_events::{Coverage, EventMask, Fact, GapSubject, Item, Note, Processes};

use super::say;

/// Says what will not be seen and then, last, that watching has begun.
pub fn watching(coverage: &Coverage, suffix: &str) {
    for gap in &coverage.gaps {
        match gap.subject {
            GapSubject::OtherProcesses => say::warning(format_args!(
                "{gap}; or start the job with `kfd-watch run -- COMMAND`, which needs no privilege"
            )),
            // These are usual on today's hosts, and `doctor` tells of them.
            GapSubject::RealTime => {}
            GapSubject::Events(events)
                if coverage.events.is_all()
                    && (gap.cause.hides_nothing()
                        || !gap.certain && events == EventMask::PROCESS) => {}
            _ => say::warning(gap),
        }
    }
    let noun = if coverage.simulated { "simulated GPU" } else { "GPU" };
    let whose =
        if coverage.processes == Processes::All { "all processes" } else { "device events only" };
    say::plain(format_args!(
        "watching {}, {whose}{suffix}",
        Count(coverage.gpus.len() as u64, noun)
    ));
}

/// Says so if the item tells that stalls come without the kernel's stacks. A session tells that once.
pub fn missing_stacks(item: &Item) {
    if let Item::Note(Note { fact: Fact::StacksMissing(gap), .. }) = item {
        say::warning(gap);
    }
}
