//! The report's figures, as tables. A cell is empty where nothing was seen.

use super::frame::Column::{Figure, Name, Prose};
use super::page::Page;
use crate::analysis::report::figures::{Basis, IncidentReport, ProcessReport};
use crate::event::words::{Bytes, Nanos};
use crate::render::bytes::bytes_moved;
use crate::render::text::active_processes;
use crate::render::text::incidents::latest_incidents;
use crate::render::text::incidents::with_workload;
use crate::render::text::job::stall_time_or_unknown;
use crate::render::text::page::{host_tag, with_commas};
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

fn incomplete(why: Option<&str>) -> String {
    why.map(|why| format!("incomplete: {why}")).unwrap_or_default()
}

pub(super) fn write_tables(page: &mut Page<'_>) {
    write_processes(page);
    write_incidents(page);
    write_gpus(page);
    write_regions(page);
    write_buffers(page);
    write_bounces(page);
}

fn process_row(page: &Page<'_>, process: &ProcessReport) -> [String; 8] {
    let ProcessReport { stalls, migrations, .. } = process;
    let basis = (process.basis == Basis::Counters).then(|| "from counters".into());
    let title = with_commas([Some(process.title()), process.workload.title(), basis]);
    let causes = process.causes.iter().map(|cause| Some(cause.to_string()));
    [
        page.tagged(process.source, title),
        stall_time_or_unknown(stalls.stopped_ns, stalls.possible_ns),
        count(process.causes.iter().map(|cause| cause.stalls).sum::<u64>()),
        seen(stalls.longest.first().map(|stall| stall.duration_ns), Nanos),
        with_commas(causes),
        count(process.page_faults.count),
        moved(migrations.certain_bytes_to_gpu, migrations.bytes_to_gpu),
        moved(migrations.certain_bytes_to_system, migrations.bytes_to_system),
    ]
}

fn write_processes(page: &mut Page<'_>) {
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
    let rows = active_processes(page.report).into_iter().map(|one| process_row(page, one));
    page.html.table("Processes", columns, rows.collect());
}

fn write_incidents(page: &mut Page<'_>) {
    let (all, shown) = (&page.report.incidents, latest_incidents(page.report, INCIDENTS));
    let row = |incident: &&IncidentReport| {
        let time = incident.time_ns.map(|time| page.times.moment(incident.unix_ns, time));
        let host = host_tag(&page.report.sources[incident.source], incident.host.as_deref());
        let device = incident.pci.map(|pci| pci.to_string());
        let detail = page.tagged(incident.source, with_workload(incident));
        [time.unwrap_or_default(), host + &device.unwrap_or_default(), detail]
    };
    let rows: Vec<_> = shown.iter().map(row).collect();
    page.html.table("Incidents", [Name("Time"), Name("GPU"), Prose("What")], rows);
    page.html.more(all.len() - shown.len(), "incident");
}

fn write_gpus(page: &mut Page<'_>) {
    let columns = [Name("GPU"), Figure("Resets"), Figure("VM faults"), Figure("Throttles")];
    let troubled =
        page.report.gpus.iter().filter(|gpu| gpu.resets + gpu.vm_faults + gpu.throttles > 0);
    let rows = troubled.map(|gpu| {
        let host = host_tag(&page.report.sources[gpu.source], gpu.host.as_deref());
        let title = page.tagged(gpu.source, host + &gpu_title(gpu));
        [title, count(gpu.resets), count(gpu.vm_faults), count(gpu.throttles)]
    });
    page.html.table("GPUs", columns, rows.collect());
}

fn write_regions(page: &mut Page<'_>) {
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
    let rows = page.report.regions.iter().map(|region| {
        [
            page.tagged(region.source, &region.name),
            count(region.count),
            Nanos(region.total_ns).to_string(),
            stall_time_or_unknown(region.stall_ns, region.possible_stall_ns),
            count(region.page_faults),
            moved(region.certain_bytes_to_gpu, region.bytes_to_gpu),
            moved(region.certain_bytes_to_system, region.bytes_to_system),
            incomplete(region.why_incomplete.as_deref()),
        ]
    });
    page.html.table("Regions", columns, rows.collect());
}

fn write_buffers(page: &mut Page<'_>) {
    let columns =
        [Name("Buffer"), Figure("To GPU"), Figure("To host"), Name("Mostly in"), Name("Coverage")];
    let rows = page.report.buffers.iter().map(|buffer| {
        [
            page.tagged(buffer.source, &buffer.name),
            moved(buffer.certain_bytes_to_gpu, buffer.bytes_to_gpu),
            moved(buffer.certain_bytes_to_system, buffer.bytes_to_system),
            buffer.regions.first().map(|region| region.name.clone()).unwrap_or_default(),
            incomplete(buffer.why_incomplete.as_deref()),
        ]
    });
    page.html.table("Named buffers", columns, rows.collect());
}

fn write_bounces(page: &mut Page<'_>) {
    let columns =
        [Name("Process"), Name("Buffer"), Figure("Address"), Figure("Size"), Figure("Round trips")];
    let mut rows = Vec::new();
    for process in &page.report.processes {
        rows.extend(process.ping_pong.iter().map(|bounce| {
            [
                page.tagged(process.source, process.title()),
                bounce.name.clone().unwrap_or_default(),
                format!("{:#x}", bounce.address),
                seen(bounce.size_bytes, Bytes),
                count(bounce.round_trips),
            ]
        }));
    }
    page.html.table("Memory that bounces", columns, rows);
}
