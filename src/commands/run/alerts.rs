//! Tells of a long stall, and of work that does not advance, while the command is still running.

use std::collections::HashSet;
use std::io::{self, IsTerminal};
use std::thread;
use std::time::Duration;

use crossbeam_channel::Sender;
use kfd_events::analysis::StallAlert;
use kfd_events::internal::{Context, NO_PROGRESS_NS, ProcessId, Tracker, Update, process_title};
use kfd_events::recording::Header;
use kfd_events::render::Nanos;
use kfd_events::{BootTime, EventMask, Fact, Item, Note, Progress, WorkState};

use crate::terminal::print::text::describe_stall;
use crate::terminal::say;

#[derive(Debug)]
pub struct Alerts {
    tracker: Tracker,
    /// A log gets no stalls and only a process's first lack of progress, because the report has the rest.
    is_terminal: bool,
    /// The processes whose lack of progress has been announced.
    waiting: HashSet<ProcessId>,
    lines: Sender<String>,
}

impl Alerts {
    pub fn new(header: &Header, threshold: Duration) -> Option<Self> {
        // A terminal can be paused, so another thread writes to it.
        let (lines, waiting) = crossbeam_channel::bounded(256);
        thread::Builder::new()
            .name("kfd-alerts".into())
            .spawn(move || waiting.iter().for_each(say::plain))
            .ok()?;
        let tracker = Tracker::new(header).with_alerts(threshold);
        Some(Self {
            tracker,
            is_terminal: io::stderr().is_terminal(),
            waiting: HashSet::new(),
            lines,
        })
    }

    pub fn push(&mut self, item: &Item) {
        // Memory events come by the million, and bear only on a stall's cause.
        if let Item::Event(event) = item
            && !self.is_terminal
            && event.kind().is_some_and(|kind| EventMask::MEMORY.contains(kind.mask()))
        {
            return;
        }
        let mut looked_at = None;
        self.tracker.push(item, |update, context| match update {
            Update::Alert(StallAlert::Ongoing(stall) | StallAlert::Ended(stall))
                if self.is_terminal =>
            {
                let _ = self.lines.try_send(line(stall.process, context, describe_stall(stall).1));
            }
            Update::Note(_, process) => looked_at = process,
            Update::ProcessEnded(process, _) => _ = self.waiting.remove(&process),
            _ => {}
        });
        if let (Item::Note(Note { time, fact: Fact::Progress(progress), .. }), Some(process)) =
            (item, looked_at)
            && let Some(words) = self.news_of(process, *time, progress)
        {
            let _ = self.lines.try_send(line(process, self.tracker.context(), words));
        }
    }

    fn news_of(
        &mut self,
        process: ProcessId,
        time: BootTime,
        progress: &Progress,
    ) -> Option<String> {
        let waited_ns = time.as_nanos().saturating_sub(progress.since.as_nanos());
        match progress.state {
            WorkState::NoProgress if waited_ns >= NO_PROGRESS_NS => {
                let is_stopped =
                    self.tracker.ongoing_stalls().any(|stall| stall.process == process);
                let head =
                    progress.queues.first().map(|queue| format!(": {queue}")).unwrap_or_default();
                (!is_stopped && self.waiting.insert(process)).then(|| {
                    format!("its GPU work has not advanced for {}{head}", Nanos(waited_ns))
                })
            }
            WorkState::Running if self.is_terminal => {
                self.waiting.remove(&process).then(|| "its GPU work advances again".into())
            }
            _ => None,
        }
    }
}

fn line(process: ProcessId, context: &Context, words: String) -> String {
    let who = match process.pid() {
        Some(pid) => {
            process_title(context.name_of(process), context.rank_of(process), Some(pid), None)
        }
        None => "a process".into(),
    };
    format!("kfd-watch: {who}: {words}")
}
