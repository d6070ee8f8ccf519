//! The short sections: inputs, findings, GPUs, regions, and the bars that show when.

use super::page::{Page, count_of, with_commas};
use crate::analysis::report::Report;
use crate::analysis::report::figures::{
    Confidence, Finding, GpuReport, RegionReport, Severity, Source,
};
use crate::event::coverage::Processes;
use crate::event::text::Text;
use crate::event::units::SECOND_NS;
use crate::event::words::{Count, Nanos};
use crate::event::workload::Workload;
use crate::recording::header::Format;
use crate::render::bytes::moved_to;
use crate::render::times::Times;
use crate::render::tone::Tone;

pub(super) fn write_heading(page: &mut Page<'_>, source: &Source) {
    page.line(page.paint(Tone::Strong, input_line(source, &page.times)));
}

pub(super) fn write_finding(page: &mut Page<'_>, finding: &Finding) {
    let label = match finding.severity {
        Severity::Critical => page.paint(Tone::Critical, "critical"),
        Severity::Warning => page.paint(Tone::Warning, "warning"),
        _ => page.paint(Tone::Info, "info"),
    };
    page.line(format_args!("{label:<8}  {}{}", page.tag(finding.source), finding.summary));
    for evidence in place_of(page.report, finding).iter().chain(&finding.evidence) {
        page.line(format_args!("          - {evidence}"));
    }
    if let Some((remedy, later)) = finding.steps.split_first() {
        let lead = remedy_lead(finding);
        page.line(format_args!("          {} {remedy}", page.paint(Tone::Good, lead)));
        later.iter().for_each(|step| page.line(format_args!("            {step}")));
    }
}

/// Whose job and which GPU a finding is about, where the input has several and its summary does not say.
pub(crate) fn place_of(report: &Report, finding: &Finding) -> Option<String> {
    let source = &report.sources[finding.source];
    let is_of_a_host = source.coverage.processes != Processes::Command;
    let workload = finding.workload.as_ref().filter(|it| is_of_a_host || it.managed_parts() > 0);
    let has_several =
        report.gpus.iter().filter(|gpu| gpu.source == finding.source).nth(1).is_some();
    let device = finding
        .pci
        .map(|pci| format!("GPU {pci}"))
        .filter(|it| has_several && !finding.summary.contains(it));
    let parts = [
        workload.and_then(Workload::title).map(|it| format!("in {it}")),
        device.map(|it| format!("on {it}")),
    ];
    Some(with_commas(parts)).filter(|words| !words.is_empty())
}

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
        (region.possible_stall_ns.filter(|&possible| possible > region.stall_ns))
            .map(|possible| format!("possibly up to {}", Nanos(possible))),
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
    let strips: Vec<_> =
        strips.iter().filter_map(|(label, amounts)| Some((label, strip(amounts)?))).collect();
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
        "{name}: {}{}{}{}{}",
        Count(source.events, noun),
        if has_length { format!(" in {}", Nanos(source.observed_ns)) } else { String::new() },
        from.unwrap_or_default(),
        if source.simulated { " (simulated)" } else { "" },
        source.exit_status.map(how_the_command_ended).unwrap_or_default()
    )
}

fn how_the_command_ended(status: u8) -> String {
    match status {
        0 => "; the command succeeded".into(),
        129..=192 => format!("; the command ended with status {status} (signal {})", status - 128),
        _ => format!("; the command failed with status {status}"),
    }
}

pub(crate) fn gpu_title(gpu: &GpuReport) -> String {
    match (gpu.pci, gpu.gpu_id) {
        (Some(pci), _) => format!("GPU {pci}"),
        (None, Some(id)) => format!("GPU id {id}"),
        (None, None) => "GPU (not named)".into(),
    }
}

/// The words before a remedy, which say how far it can be trusted.
pub(crate) fn remedy_lead(finding: &Finding) -> &'static str {
    let is_confirmed = finding.confidence == Some(Confidence::Confirmed);
    if is_confirmed { "try (confirmed by a report):" } else { "try (an experiment):" }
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
