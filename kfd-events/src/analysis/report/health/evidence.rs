//! What one input says about the fitness of its GPUs.

use std::collections::BTreeMap;

use crate::analysis::report::figures::Source;
use crate::analysis::report::totals::diagnosis::Diagnosis;
use crate::analysis::report::totals::episodes::EpisodeGroup;
use crate::analysis::report::totals::finished::FinishedSummary;
use crate::analysis::report::totals::fitness::{Fitness, LastFitness};
use crate::analysis::track::blind_spot::BlindSpot;
use crate::analysis::track::incidents::incident::LONGEST_RESET_NS;
use crate::event::gpu::PciAddress;
use crate::event::kind::EventMask;
use crate::event::log::ResetCause;
use crate::event::log::boot::{Boot, Host};
use crate::event::log::failure::Wear;
use crate::event::log::incident_kind::IncidentKind;
use crate::event::units::BootTime;
use crate::recording::header::Format;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct GpuKey {
    pub(super) host: Option<String>,
    pub(super) pci: Option<PciAddress>,
}

/// Each count is of episodes.
#[derive(Debug, Clone, PartialEq, Default)]
pub(crate) struct Counts {
    pub(super) uncorrectable: u64,
    pub(super) overheated: u64,
    /// Those that nobody asked for, and that no job is known to have caused.
    pub(super) unexplained_resets: u64,
    pub(super) resets: u64,
    pub(super) of_jobs: u64,
    pub(super) others: u64,
    pub(super) wear: Wear,
    pub(super) was_reset_for_another: bool,
}

#[derive(Debug, Clone, PartialEq, Default)]
pub(crate) struct GpuEvidence {
    pub(super) unique_id: Option<u64>,
    pub(super) counts: Counts,
    // The rest is about the input's last boot.
    /// With its time in nanoseconds since 1970, if that is known.
    pub(super) fitness: Option<(Fitness, Option<i64>)>,
    pub(super) has_error: bool,
    pub(super) has_unknown_lines: bool,
    pub(super) was_removed: bool,
}

#[derive(Debug, Clone, PartialEq, Default)]
pub(crate) struct Evidence {
    pub(super) boot_id: Option<String>,
    pub(super) start_unix_ns: Option<i64>,
    pub(super) is_kernel_log: bool,
    /// Why its silence does not show that its GPUs are fit.
    pub(super) doubt: Option<String>,
    pub(super) gpus: BTreeMap<GpuKey, GpuEvidence>,
}

impl Counts {
    /// A new diagnosis does not compile until it is here.
    fn add(&mut self, diagnosis: Diagnosis, group: &EpisodeGroup) {
        use Diagnosis::*;
        let resets = group.counts[IncidentKind::Reset];
        self.resets += resets;
        match diagnosis {
            _ if diagnosis.is_uncorrectable() => self.uncorrectable += group.episodes,
            Overheated => self.overheated += group.episodes,
            Wear => self.wear.add(&group.wear),
            Reset
                if group.examples.iter().any(|it| {
                    it.origin.reset().is_some_and(|it| it.cause == Some(ResetCause::Request))
                }) => {}
            Fault | QueueReset | ShaderError | OomKill | MemoryLimit | VramExhausted | Job(_) => {
                self.of_jobs += group.episodes
            }
            Uncorrectable | ErrorOfSomeGpu | PcieError | ResetForError | ResetOfSomeGpu
            | LeftBus | Unreachable | StartFailed | ResumeFailed | SmuHang | DriverCrash
            | HungTask | Reset | FetcherFault | SchedulerHang | RingTimeout | IommuFault
            | IllegalCommand => {
                self.unexplained_resets += resets;
                self.others += group.episodes;
            }
            PcieCorrected | OtherOomKill | Throttle => {}
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.uncorrectable += other.uncorrectable;
        self.overheated += other.overheated;
        self.unexplained_resets += other.unexplained_resets;
        self.resets += other.resets;
        self.of_jobs += other.of_jobs;
        self.others += other.others;
        self.wear.deferred = self.wear.deferred.max(other.wear.deferred);
        self.wear.add(&Wear { deferred: 0, ..other.wear });
        self.was_reset_for_another |= other.was_reset_for_another;
    }
}

impl Evidence {
    pub(crate) fn new(finished: &FinishedSummary, source: &Source) -> Self {
        let header = finished.header();
        let key = |host: &Option<Host>, pci| {
            let boot = Boot { host: host.clone(), number: 0 };
            let host = boot.short_host(header.host.as_deref()).or(host.as_ref().map(Host::as_str));
            GpuKey { host: host.map(Into::into), pci }
        };
        let last_boots =
            BTreeMap::from_iter(finished.log.boots.keys().map(|boot| (&boot.host, boot.number)));
        let is_last =
            |boot: &Boot| last_boots.get(&boot.host).is_none_or(|&last| last <= boot.number);

        let mut gpus: BTreeMap<GpuKey, GpuEvidence> = BTreeMap::new();
        for gpu in &header.coverage.gpus {
            let known = gpus.entry(key(&None, Some(gpu.pci))).or_default();
            known.unique_id = known.unique_id.or(gpu.unique_id);
        }
        for (boot, facts) in &finished.log.boots {
            for pci in facts.gpus.keys().copied().map(Some).chain([None]) {
                gpus.entry(key(&boot.host, pci)).or_default();
            }
        }
        for ((diagnosis, device), group) in finished.incidents.episodes() {
            let gpu = gpus.entry(key(&device.host, device.pci)).or_default();
            gpu.counts.add(diagnosis, &group);
            // Another input may have counted these, and one error must not pass for two.
            let alike = finished.incidents.look_alikes;
            let doubtful = alike[IncidentKind::HardwareError]
                .max(alike[IncidentKind::PcieError])
                .max(alike[IncidentKind::Reset]);
            if diagnosis.is_uncorrectable() {
                gpu.counts.uncorrectable -= doubtful.min(group.episodes);
            }
            gpu.has_error |= diagnosis.is_uncorrectable() && group.boots.iter().any(is_last);
            for &pci in &group.bystanders {
                gpus.entry(key(&device.host, Some(pci)))
                    .or_default()
                    .counts
                    .was_reset_for_another = true;
            }
        }
        for (device, last) in
            finished.incidents.fitness().0.iter().filter(|(_, last)| is_last(&last.boot))
        {
            let unix_ns = Some(last.since)
                .filter(|&time| time > BootTime::BOOT)
                .and_then(|time| finished.wall_clock.unix_nanos(time));
            gpus.entry(key(&device.host, device.pci)).or_default().fitness =
                Some((at_the_end(last, finished), unix_ns));
        }
        for ((host, pci), &number) in &finished.log.unexplained.devices {
            gpus.entry(key(host, *pci)).or_default().has_unknown_lines |=
                is_last(&Boot { host: host.clone(), number });
        }
        for pci in finished.completeness.removed_devices() {
            gpus.entry(key(&None, Some(pci))).or_default().was_removed = true;
        }
        if gpus.is_empty() {
            gpus.insert(key(&None, None), GpuEvidence::default());
        }
        Self {
            boot_id: header.boot_id.clone(),
            start_unix_ns: source.start_unix_ns,
            is_kernel_log: header.format == Format::KernelLog,
            doubt: doubt(finished, source),
            gpus,
        }
    }
}

fn at_the_end(last: &LastFitness, finished: &FinishedSummary) -> Fitness {
    let has_one_clock =
        finished.log.boots.len() <= 1 || finished.wall_clock.unix_nanos(last.since).is_some();
    let is_overdue =
        finished.observed.is_some_and(|(_, end)| last.since.plus(LONGEST_RESET_NS) < end);
    match last.fitness {
        Fitness::Resetting
            if has_one_clock
                && is_overdue
                && last.since > BootTime::BOOT
                && finished.header().format.is_log() =>
        {
            Fitness::OutOfUse("its reset never ended")
        }
        fitness => fitness,
    }
}

fn doubt(finished: &FinishedSummary, source: &Source) -> Option<String> {
    use BlindSpot::{CutShort, EmptyWindow, NoDriverLine};
    match finished.header().format {
        Format::KernelLog if source.coverage.malformed > 0 => {
            Some("some of the log's lines could not be read".into())
        }
        Format::KernelLog if finished.log.has_untimed_message => {
            Some("some of the log's lines have no time".into())
        }
        Format::KernelLog => {
            let mut spots = source.coverage.blind_spots.iter();
            spots
                .find(|spot| matches!(spot, CutShort | EmptyWindow | NoDriverLine))
                .map(ToString::to_string)
        }
        Format::Recording => {
            finished.completeness.why_incomplete(EventMask::RESETS).map(|why| why.to_string())
        }
        _ => Some("only the kernel's log or a recording shows whether a GPU is fit".into()),
    }
}
