//! The short sections: inputs, GPUs, regions, and the bars that show when.

use super::page::{Page, count_of, with_commas};
use crate::analysis::report::figures::{GpuReport, RegionReport, Source};
use crate::event::text::Text;
use crate::event::units::SECOND_NS;
use crate::event::words::{Count, Nanos};
use crate::recording::header::Format;
use crate::render::bytes::moved_to;
use crate::render::times::Times;
use crate::render::tone::Tone;
use crate::render::verdict::how_the_command_ended;

pub(super) fn write_gpu(page: &mut Page<'_>, gpu: &GpuReport) {
    let counted = |merged: u64, raw: u64, noun: &str| {
        let reports =
            if raw == merged { String::new() } else { format!(" ({})", Count(raw, "report")) };
        (raw > 0).then(|| format!("{}{reports}", Count(merged, noun)))
    };
    let counts = with_commas([
        counted(gpu.resets, gpu.raw_resets, "reset"),
        counted(gpu.vm_faults, gpu.raw_vm_faults, "VM fault"),
        counted(gpu.throttles, gpu.raw_throttles, "throttle"),
    ]);
    page.line(format_args!(
        "{}{}{}: {counts}",
        page.tag(gpu.source),
        page.host_tag(gpu.source, gpu.host.as_deref()),
        page.paint(Tone::Strong, gpu_title(gpu))
    ));
}

pub(super) fn write_region(page: &mut Page<'_>, region: &RegionReport) {
    let figures = with_commas([
        Some(format!("{} in {}", Nanos(region.total_ns), Count(region.count, "run"))),
        Some(format!("stopped {}", Nanos(region.stall_ns))),
        (region.possible_stall_ns.map(|possible| Nanos(possible).to_string()))
            .filter(|possible| *possible != Nanos(region.stall_ns).to_string())
            .map(|possible| format!("possibly up to {possible}")),
        count_of(Some(region.page_faults), "page fault"),
        moved_to("GPU", region.certain_bytes_to_gpu, region.bytes_to_gpu),
        moved_to("system", region.certain_bytes_to_system, region.bytes_to_system),
        region.why_incomplete.as_ref().map(|why| format!("incomplete: {why}")),
    ]);
    let name = page.paint(Tone::Strong, format!("region \"{}\"", Text::new(&region.name)));
    page.line(format_args!("{}{name}: {figures}", page.tag(region.source)));
}

pub(super) fn write_timeline(page: &mut Page<'_>, index: usize) {
    let Source { timeline, observed_ns, is_worth_a_timeline, .. } = &page.report.sources[index];
    let strips = [
        ("stopped", &timeline.stall_ns),
        ("migrations", &timeline.migrated_bytes),
        ("page faults", &timeline.page_faults),
        ("GPU trouble", &timeline.device_events),
        ("loss", &timeline.loss_ns),
    ];
    // Each worker of a job has a strip of its own for its stalls.
    let has_workers = page.report.job.is_some() && !page.shows_all();
    let strips: Vec<_> = strips
        .iter()
        .skip(has_workers.into())
        .filter_map(|(label, amounts)| Some((label, strip(amounts)?)))
        .collect();
    if *is_worth_a_timeline && *observed_ns > 0 && !strips.is_empty() {
        page.blank_line();
        let title = format!("{}when, over {}", page.tag(index), Nanos(*observed_ns));
        page.line(page.paint(Tone::Strong, title));
        strips.iter().for_each(|(label, strip)| page.row(label, strip));
    }
}

/// What an input is, and how much it holds.
pub(crate) fn input_line(source: &Source, times: &Times) -> String {
    let text = |label: &str, value: &Option<String>| {
        value.as_ref().map(|value| format!("{label}{}", Text::new(value)))
    };
    let rank = source.rank.map(|rank| format!("rank {rank}"));
    let name = with_commas([
        text("", &source.file),
        text("host ", &source.host),
        text("job ", &source.job),
        rank,
    ]);
    let from = source.start_unix_ns.map(|nanos| format!(" from {}", times.start_of_input(nanos)));
    let noun = match source.format {
        Format::KernelLog => "GPU message",
        Format::JobOutput => "GPU error",
        _ => "event",
    };
    // How long a few pasted lines took says nothing.
    let has_length = !source.format.is_log() || source.observed_ns >= SECOND_NS;
    format!(
        "{name}{}{}{}{}{}{}",
        if name.is_empty() { "" } else { ": " },
        Count(source.events, noun),
        if has_length { format!(" in {}", Nanos(source.observed_ns)) } else { String::new() },
        from.unwrap_or_default(),
        if source.simulated { " (simulated)" } else { "" },
        source
            .exit_status
            .map(|status| format!("; {}", how_the_command_ended(status)))
            .unwrap_or_default()
    )
}

pub(crate) fn gpu_title(gpu: &GpuReport) -> String {
    match (gpu.pci, gpu.gpu_id) {
        (Some(pci), _) => format!("GPU {pci}"),
        (None, Some(id)) => format!("GPU id {id}"),
        (None, None) => "GPU (not named)".into(),
    }
}

/// Bars scaled to the highest, or `None` if there is nothing to show.
fn strip(amounts: &[u64]) -> Option<String> {
    amounts.iter().max().filter(|&&highest| highest > 0).map(|&highest| bars(amounts, highest))
}

/// Bars on which `highest`, which is not 0, is a full one.
pub(super) fn bars(amounts: &[u64], highest: u64) -> String {
    const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let bars: String = amounts
        .iter()
        .map(|&amount| BARS[(u128::from(amount) * 8).div_ceil(highest.into()) as usize])
        .collect();
    format!("|{bars}|")
}
