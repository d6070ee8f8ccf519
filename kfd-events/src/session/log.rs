//! Adds the kernel log's messages about the session's GPUs and processes to its stream.

use super::Session;
use crate::event::item::Item;
use crate::event::note::{Fact, Note};

impl Session {
    pub(super) fn read_log(&mut self, is_last: bool, sink: &mut impl FnMut(&Item)) {
        let Some(log) = &mut self.log else { return };
        let coverage = &self.header.coverage;
        log.read(is_last, &mut |item| {
            let Item::Note(Note { fact: Fact::KernelLog(entry), .. }) = &item else { return };
            if entry.related_events().intersects(coverage.events)
                && entry.pci.is_none_or(|pci| coverage.gpus.iter().any(|gpu| gpu.pci == pci))
                && entry.owner().is_none_or(|pid| self.observer.is_about(pid))
            {
                self.outputs.push(&item, sink);
            }
        });
    }
}
