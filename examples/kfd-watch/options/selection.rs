//! Picks the items that the options ask for.

use anyhow::{Result, bail};
use clap::Args;
use kfd_events::recording::{Format, Header};
use kfd_events::{EventMask, Fact, GpuId, GpuSelector, Item, Location, Pid, Processes};

use crate::options::EventOptions;
use crate::options::values;

#[derive(Debug, Args)]
pub struct FilterOptions {
    #[command(flatten)]
    pub events: EventOptions,
    /// Only these processes; events of no process still show
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::pid)]
    pub pid: Vec<Pid>,
}

#[derive(Debug)]
pub struct Filter {
    events: EventMask,
    /// Empty for all.
    gpus: Vec<Location>,
    pids: Vec<Pid>,
    is_open: bool,
}

impl Filter {
    /// For a live stream, whose subscription already picks the kinds and GPUs.
    pub fn of_pids(pids: &[Pid], header: &mut Header) -> Self {
        if !pids.is_empty() && header.coverage.processes == Processes::All {
            header.coverage.processes = Processes::Command;
        }
        Self {
            events: EventMask::all(),
            gpus: Vec::new(),
            pids: pids.to_vec(),
            is_open: pids.is_empty(),
        }
    }

    /// Also narrows `header` to what gets through, so that nothing vouches for the rest.
    pub fn new(options: &FilterOptions, header: &mut Header) -> Result<Self> {
        let mut filter = Self::of_pids(&options.pid, header);
        filter.events = options.events.events();
        for &selector in &options.events.gpu {
            filter.gpus.extend(locations(selector, header)?);
        }
        filter.is_open &= filter.events.is_all() && filter.gpus.is_empty();
        header.coverage.events &= filter.events;
        header.coverage.gpus.retain(|gpu| filter.has_gpu(Some(gpu.id)));
        Ok(filter)
    }

    fn has_gpu(&self, gpu: Option<GpuId>) -> bool {
        self.has_location(gpu.map(Location::Gpu))
    }

    fn has_location(&self, location: Option<Location>) -> bool {
        self.gpus.is_empty() || location.is_none_or(|location| self.gpus.contains(&location))
    }

    pub fn has_pid(&self, pid: Option<Pid>) -> bool {
        self.pids.is_empty() || pid.is_none_or(|pid| self.pids.contains(&pid))
    }

    #[inline]
    pub fn keeps(&self, item: &Item) -> bool {
        self.is_open || self.matches(item)
    }

    fn matches(&self, item: &Item) -> bool {
        let has_any = |events: EventMask| self.events.intersects(events);
        match item {
            Item::Event(event) => {
                let is_asked = match (event.kind(), event.line().lane()) {
                    (Some(kind), _) => has_any(kind.mask()),
                    (None, Some(lane)) => has_any(lane.events()),
                    (None, None) => item.name() == "dropped" || self.events.is_all(),
                };
                is_asked && self.has_location(event.location()) && self.has_pid(event.pid)
            }
            Item::Loss(loss) => has_any(loss.events) && self.has_gpu(Some(loss.gpu)),
            Item::Malformed(bad) => {
                bad.line().lane().is_none_or(|lane| has_any(lane.events()))
                    && self.has_gpu(item.gpu())
            }
            Item::Note(note) => match &note.fact {
                Fact::ProcessName(pid, _) | Fact::ProcessExit(pid) => self.has_pid(Some(*pid)),
                Fact::Counters(counters) => self.has_pid(Some(counters.pid)),
                Fact::Evidence(evidence) => self.has_pid(evidence.pid()),
                _ => self.has_gpu(item.gpu()),
            },
            _ => true,
        }
    }
}

fn locations(selector: GpuSelector, header: &Header) -> Result<Vec<Location>> {
    let listed = &header.coverage.gpus;
    let found: Vec<Location> = listed
        .iter()
        .filter(|gpu| selector.matches(gpu))
        .map(|gpu| Location::Gpu(gpu.id))
        .collect();
    Ok(match (selector, header.format) {
        _ if !found.is_empty() => found,
        (_, Format::Recording) => {
            let names: Vec<String> =
                listed.iter().map(|gpu| format!("{} (id:{})", gpu.index, gpu.id)).collect();
            bail!("no GPU of the recording matches {selector}: choose from {}", names.join(", "))
        }
        (GpuSelector::Index(index), Format::RuntimeLog) => {
            vec![Location::LocalGpu(index.try_into()?)]
        }
        (_, Format::RuntimeLog) => {
            bail!("a runtime log has only its own GPU numbers: use one, such as --gpu 0")
        }
        (GpuSelector::Id(id), _) => vec![Location::Gpu(id)],
        _ => bail!("bare kernel lines name a GPU only by its id: use one, such as --gpu 0x1a2b"),
    })
}
