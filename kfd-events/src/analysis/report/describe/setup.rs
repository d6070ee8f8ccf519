//! Says what ran, and on which GPUs and kernel.

use std::collections::{BTreeMap, BTreeSet};

use crate::analysis::report::figures::Setup;
use crate::analysis::report::totals::finished::FinishedSummary;
use crate::analysis::track::completeness::Completeness;
use crate::event::text::Text;
use crate::recording::command_line::without_values;
use crate::recording::header::Header;

/// The driver names only the architecture. These are the names that people know the common ones by.
const PRODUCTS: &[(&str, &str)] = &[
    ("gfx908", "Instinct MI100"),
    ("gfx90a", "Instinct MI200 series"),
    ("gfx942", "Instinct MI300 series"),
    ("gfx950", "Instinct MI350 series"),
    ("gfx1030", "Navi 21"),
    ("gfx1100", "Navi 31"),
    ("gfx1150", "Strix Point"),
    ("gfx1151", "Strix Halo"),
    ("gfx1200", "Navi 44"),
    ("gfx1201", "Navi 48"),
];

pub(super) fn describe(finished: &FinishedSummary) -> Setup {
    let header = finished.header();
    let logged = finished.log.boots.values().filter_map(|boot| boot.kernel.clone());
    let kernels = header.kernel.iter().map(Text::new).chain(logged).map(|it| it.to_string());
    Setup {
        command: command(header).map(|words| Text::new(words).to_string()),
        kernels: listed(BTreeSet::from_iter(kernels)),
        gpus: gpus(finished),
    }
}

/// The command that was watched, without its values.
pub(crate) fn command(header: &Header) -> Option<String> {
    // A recording that is cut short inside its header has not had its values taken out.
    let command = without_values(&header.command);
    let words = Vec::from_iter(command.iter().map(Text::to_string_lossy));
    (is_of_a_command(header) && !words.is_empty()).then(|| words.join(" "))
}

pub(crate) fn is_of_a_command(header: &Header) -> bool {
    Completeness::is_about_a_job(header) && !header.is_picked()
}

fn gpus(finished: &FinishedSummary) -> Option<String> {
    let mut devices = BTreeMap::<&str, BTreeSet<_>>::new();
    for gpu in &finished.header().coverage.gpus {
        if let Some(gfx) = &gpu.gfx {
            devices.entry(gfx).or_default().insert(gpu.pci);
        }
    }
    if devices.is_empty() {
        // A log can lack some GPUs' lines, so it does not tell how many there are.
        let logged = finished.log.boots.values().flat_map(|boot| boot.gpus.values());
        return listed(BTreeSet::from_iter(
            logged.filter_map(|family| (*family)?.gfx().map(model)),
        ));
    }
    listed(devices.iter().map(|(gfx, devices)| format!("{} × {}", devices.len(), model(gfx))))
}

fn model(gfx: &str) -> String {
    match PRODUCTS.iter().find(|product| product.0 == gfx) {
        Some((_, product)) => format!("{gfx} ({product})"),
        None => Text::new(gfx).to_string(),
    }
}

fn listed(all: impl IntoIterator<Item = String>) -> Option<String> {
    Some(Vec::from_iter(all).join(", ")).filter(|list| !list.is_empty())
}
