//! The report's figures, as tables. A cell is empty where nothing was seen.

use super::Page;
use super::frame::Column::{Figure, Name, Prose};
use crate::analysis::report::figures::{Basis, IncidentReport, ProcessReport};
use crate::event::words::{Bytes, Nanos};
use crate::render::bytes::bytes_moved;
use crate::render::text::active_processes;
use crate::render::text::incidents::latest_incidents;
use crate::render::text::job::stall_time_or_unknown;
use crate::render::text::page::with_commas;
use crate::render::text::sections::gpu_title;

const INCIDENTS: usize = 100;

fn moved(certain: impl Into<Option<u64>>, possible: impl Into<Option<u64>>) -> String {
    let bounds = certain.into().zip(possible.into().filter(|&possible| possible > 0));
    bounds.map(|(certain, possible)| bytes_moved(certain, possible)).unwrap_or_default()
}

/// A zero proves nothing unless that kind was collected, so it is left out like an unknown figure.
fn seen<T: ToString>(figure: impl Into<Option<u64>>, show: fn(u64) -> T) -> String {
    let figure = figure.into().filter(|&figure| figure > 0);
    figure.map(|figure| show(figure).to_string()).unwrap_or_default()
}

fn count(figure: impl Into<Option<u64>>) -> String {
    seen(figure, u64::from)
}

fn incomplete(is_complete: bool) -> String {
    if is_complete { "" } else { "incomplete" }.into()
}

impl Page<'_> {
    pub(super) fn tables(&mut self) {
        self.processes();
        self.incidents();
        self.gpus();
        self.regions();
        self.buffers();
        self.bounces();
    }

    fn process_row(&self, process: &ProcessReport) -> [String; 8] {
        let ProcessReport { stalls, migrations, .. } = process;
        let basis = (process.basis == Basis::Counters).then(|| "from counters".into());
        let title = with_commas([Some(process.title()), process.workload.title(), basis]);
        let causes = process.causes.iter().map(|cause| Some(cause.to_string()));
        [
            self.tagged(process.source, title),
            stall_time_or_unknown(stalls.stopped_ns, stalls.possible_ns),
            count(process.causes.iter().map(|cause| cause.stalls).sum::<u64>()),
            seen(stalls.longest.first().map(|stall| stall.duration_ns), Nanos),
            with_commas(causes),
            count(process.page_faults.count),
            moved(migrations.certain_bytes_to_gpu, migrations.bytes_to_gpu),
            moved(migrations.certain_bytes_to_system, migrations.bytes_to_system),
        ]
    }

    fn processes(&mut self) {
        let columns = [
            Name("Process"),
            Figure("Stopped"),
            Figure("Stalls"),
            Figure("Longest"),
            Prose("Causes"),
            Figure("Page faults"),
            Figure("To GPU"),
            Figure("To host"),
        ];
        let rows = active_processes(self.report).into_iter().map(|one| self.process_row(one));
        self.html.table("Processes", columns, rows.collect());
    }

    fn incidents(&mut self) {
        let (all, shown) = (&self.report.incidents, latest_incidents(self.report, INCIDENTS));
        let row = |incident: &&IncidentReport| {
            let time = incident.time_ns.map(|time| self.times.moment(incident.unix_ns, time));
            let device = incident.pci.map(|pci| pci.to_string());
            let detail = self.tagged(incident.source, &incident.detail);
            [time.unwrap_or_default(), device.unwrap_or_default(), detail]
        };
        let rows: Vec<_> = shown.iter().map(row).collect();
        self.html.table("Incidents", [Name("Time"), Name("GPU"), Prose("What")], rows);
        self.html.more(all.len() - shown.len(), "incident");
    }

    fn gpus(&mut self) {
        let columns = [Name("GPU"), Figure("Resets"), Figure("VM faults"), Figure("Throttles")];
        let troubled =
            self.report.gpus.iter().filter(|gpu| gpu.resets + gpu.vm_faults + gpu.throttles > 0);
        let rows = troubled.map(|gpu| {
            let title = self.tagged(gpu.source, gpu_title(gpu));
            [title, count(gpu.resets), count(gpu.vm_faults), count(gpu.throttles)]
        });
        self.html.table("GPUs", columns, rows.collect());
    }

    fn regions(&mut self) {
        let columns = [
            Name("Region"),
            Figure("Runs"),
            Figure("Time"),
            Figure("Stopped"),
            Figure("Page faults"),
            Figure("To GPU"),
            Figure("To host"),
            Name("Coverage"),
        ];
        let rows = self.report.regions.iter().map(|region| {
            [
                self.tagged(region.source, &region.name),
                count(region.count),
                Nanos(region.total_ns).to_string(),
                stall_time_or_unknown(region.stall_ns, region.possible_stall_ns),
                count(region.page_faults),
                moved(region.certain_bytes_to_gpu, region.bytes_to_gpu),
                moved(region.certain_bytes_to_system, region.bytes_to_system),
                incomplete(region.complete),
            ]
        });
        self.html.table("Regions", columns, rows.collect());
    }

    fn buffers(&mut self) {
        let columns = [
            Name("Buffer"),
            Figure("To GPU"),
            Figure("To host"),
            Name("Mostly in"),
            Name("Coverage"),
        ];
        let rows = self.report.buffers.iter().map(|buffer| {
            [
                self.tagged(buffer.source, &buffer.name),
                moved(buffer.certain_bytes_to_gpu, buffer.bytes_to_gpu),
                moved(buffer.certain_bytes_to_system, buffer.bytes_to_system),
                buffer.regions.first().map(|region| region.name.clone()).unwrap_or_default(),
                incomplete(buffer.complete),
            ]
        });
        self.html.table("Named buffers", columns, rows.collect());
    }

    fn bounces(&mut self) {
        let columns = [
            Name("Process"),
            Name("Buffer"),
            Figure("Address"),
            Figure("Size"),
            Figure("Round trips"),
        ];
        let mut rows = Vec::new();
        for process in &self.report.processes {
            rows.extend(process.ping_pong.iter().map(|bounce| {
                [
                    self.tagged(process.source, process.title()),
                    bounce.name.clone().unwrap_or_default(),
                    format!("{:#x}", bounce.address),
                    seen(bounce.size_bytes, Bytes),
                    count(bounce.round_trips),
                ]
            }));
        }
        self.html.table("Memory that bounces", columns, rows);
    }
}
