//! The queues of a real process: when to search for them again, and whether all have been found.

use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use super::address_space::ProcessMemory;
use super::look::{Look, QueueReading, Queues};
use super::queues::QueueReader;
use super::run_list;
use crate::event::gpu::Gpu;
use crate::event::progress::Unreadable;
use crate::event::units::{GpuId, Pid};
use crate::sys::files::{numbered_entries, read_value};

/// A search reads all mappings. Unless the driver tells of a new queue, it is repeated only this often.
const SEARCH_INTERVAL: Duration = Duration::from_secs(10);
/// The `type` of a compute queue in sysfs. The others copy data, and are not AQL queues.
const COMPUTE: u32 = 0;
/// The run list is empty for a moment whenever it is rebuilt, so its absence has to be seen this often.
const RUN_LIST_READS: u32 = 3;
const RUN_LIST_PAUSE: Duration = Duration::from_millis(15);

pub(crate) struct ProcessQueues {
    in_proc: Pid,
    /// The driver's folder of its queues. It is not known inside a pid namespace.
    listing: Option<PathBuf>,
    gpus_with_run_list: Vec<GpuId>,
    memory: Option<ProcessMemory>,
    reader: QueueReader,
    /// The ids of its queues when it was last searched, and how many of those compute.
    listed: (Vec<u32>, usize),
    /// When that was. `None` if another search is due.
    searched: Option<Instant>,
    has_lacked_some: bool,
}

impl ProcessQueues {
    /// The run lists of `gpus` are read too, if this process may.
    pub(crate) fn new(in_proc: Pid, listing: Option<PathBuf>, gpus: &[Gpu]) -> Self {
        Self {
            in_proc,
            listing,
            gpus_with_run_list: run_list::gpus_with_one(gpus),
            memory: None,
            reader: QueueReader::default(),
            listed: Default::default(),
            searched: None,
            has_lacked_some: false,
        }
    }

    fn read_listing(&mut self) {
        let Some(folder) = &self.listing else { return };
        let ids = numbered_entries(folder).unwrap_or_default();
        if ids != self.listed.0 {
            let computes =
                |id: &&u32| read_value(folder.join(format!("{id}/type"))) == Some(COMPUTE);
            let count = ids.iter().filter(computes).count();
            (self.listed, self.searched, self.has_lacked_some) = ((ids, count), None, false);
        }
    }
}

impl Queues for ProcessQueues {
    fn look(&mut self) -> Result<Look, Unreadable> {
        self.read_listing();
        if self.memory.take_if(|memory| memory.has_gone()).is_some() {
            (self.reader, self.searched) = Default::default();
        }
        let memory = match &mut self.memory {
            Some(memory) => memory,
            none => none.insert(ProcessMemory::open(self.in_proc)?),
        };
        let is_current = |searched: Instant| {
            searched.elapsed() < SEARCH_INTERVAL
                || (self.listing.is_some() && !self.has_lacked_some)
        };
        let queues =
            match self.searched.is_some_and(is_current).then(|| self.reader.read(memory)).flatten()
            {
                Some(queues) => queues,
                None => {
                    self.reader.search(memory, self.listing.as_ref().map(|_| self.listed.1))?;
                    self.searched = Some(Instant::now());
                    self.reader.read(memory).unwrap_or_default()
                }
            };
        if memory.has_gone() {
            return Err(Unreadable::Gone);
        }
        let lacks_some = match self.listing {
            Some(_) => queues.len() < self.listed.1,
            None => queues.is_empty() && self.reader.has_doorbells(),
        };
        // The driver lists a queue a moment before the runtime has finished making it.
        let is_news = lacks_some && !self.has_lacked_some;
        self.has_lacked_some = lacks_some;
        self.searched.take_if(|_| is_news || (queues.is_empty() && !lacks_some));
        Ok(Look { queues, lacks_some })
    }

    fn are_on_run_list(&self, queues: &[QueueReading]) -> Option<bool> {
        let has_list = |queue: &QueueReading| self.gpus_with_run_list.contains(&queue.head.gpu_id);
        (!queues.is_empty() && queues.iter().all(has_list)).then_some(())?;
        for _ in 1..RUN_LIST_READS {
            if run_list::has_all(queues)? {
                return Some(true);
            }
            thread::sleep(RUN_LIST_PAUSE);
        }
        run_list::has_all(queues)
    }
}
