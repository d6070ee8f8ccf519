//! `list`: the GPUs.

use std::io::{self, Write};

use anyhow::Result;
use clap::Args;
use kfd_events::{Gpu, GpuSelector};

use crate::options::{DriverOptions, Format, FormatOption, output};
use crate::status;
use crate::terminal::say;

#[derive(Debug, Args)]
pub struct Options {
    #[command(flatten)]
    format: FormatOption,
    /// GPUs, by index (3), GPU id (0x1a2b or id:6699) or PCI address
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    gpu: Vec<GpuSelector>,
    #[command(flatten)]
    driver: DriverOptions,
}

pub fn run(options: &Options) -> Result<u8> {
    let mut topology = options.driver.topology()?;
    topology.skipped.iter().for_each(say::warning);
    topology.gpus = topology.select(&options.gpu)?;
    if options.driver.simulate.is_some() {
        say::note("these GPUs are simulated");
    } else if topology.gpus.is_empty() {
        say::note("the driver lists no GPU; `kfd-watch doctor` may say why");
    }
    let mut stdout = io::stdout().lock();
    match options.format.format {
        Format::Json => output::json_document(stdout, &topology)?,
        Format::Text => {
            writeln!(
                stdout,
                "INDEX  NODE  GPU ID          PCI           PARTITION  GFX      RENDER NODE  UNIQUE ID"
            )?;
            topology.gpus.iter().try_for_each(|gpu| writeln!(stdout, "{}", row(gpu)))?;
        }
    }
    Ok(status::DONE)
}

fn row(gpu: &Gpu) -> String {
    let Gpu { index, node, pci, partition, .. } = gpu;
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".into());
    let id = format!("{0} ({0:#x})", gpu.id.get());
    let gfx = or_dash(gpu.gfx.clone());
    let render = or_dash(gpu.render_minor.map(|minor| format!("renderD{minor}")));
    let unique = or_dash(gpu.unique_id.map(|id| format!("{id:#x}")));
    format!(
        "{index:<5}  {node:<4}  {id:<14}  {pci:<12}  {partition:<9}  {gfx:<7}  {render:<11}  {unique}"
    )
}
