//! Picks the items that the options ask for.

use anyhow::{Result, bail};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use kfd_events::internal::Filter;
use kfd_events::recording::{Format, Header};
use kfd_events::{GpuSelector, Location, Pid};

use super::{EventOptions, values};

#[derive(Debug, Clone, Default, Args)]
pub struct FilterOptions {
    #[command(flatten)]
    pub events: EventOptions,
    /// Only these processes; events of no process still show
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::pid)]
    pub pid: Vec<Pid>,
    /// Only this Slurm job, systemd unit, pod or container; of a pod's uid or a container's id, 8 characters do
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub workload: Option<String>,
}

impl FilterOptions {
    /// Also narrows `header` to what gets through, so that the rest is not taken to be quiet.
    pub fn filter(&self, header: &mut Header) -> Result<Filter> {
        Ok(self.without_workload(header)?.workload(header, self.workload.as_deref()))
    }

    fn without_workload(&self, header: &mut Header) -> Result<Filter> {
        if header.format.is_log() && header.coverage.gpus.is_empty() {
            let devices = self.events.gpu.iter().map(|selector| match selector {
                GpuSelector::Pci(pci) => Ok(*pci),
                _ => bail!("a kernel log names a GPU only by its PCI address: use one, such as --gpu 0000:c5:00.0"),
            });
            let devices = devices.collect::<Result<Vec<_>>>()?;
            return Ok(
                Filter::new(header, self.events.events(), &[], &self.pid).devices(header, &devices)
            );
        }
        let gpus = self.events.gpu.iter().map(|&selector| locations(selector, header));
        let gpus = gpus.collect::<Result<Vec<_>>>()?.concat();
        Ok(Filter::new(header, self.events.events(), &gpus, &self.pid))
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
        (_, Format::Recording | Format::KernelLog) => {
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
        _ => bail!(
            "bare kernel lines and amd-smi name a GPU only by its id: use one, such as --gpu 0x1a2b"
        ),
    })
}
