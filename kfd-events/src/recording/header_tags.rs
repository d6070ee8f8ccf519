//! The lines of a recording's header, written and read side by side.

use super::command_line::without_values;
use super::fields::{Fields, Tag};
use super::header::Header;
use super::segment_tags::{read_segment, write_segment};
use crate::event::coverage::Processes;
use crate::event::driver_version::DriverVersion;
use crate::event::gap::{Gap, GapSubject};
use crate::event::gap_cause::GapCause;
use crate::event::gpu::{Gpu, Traits};
use crate::event::text::Text;
use crate::event::units::GpuId;

pub(super) fn write_header(header: &Header, out: &mut Vec<u8>) {
    let coverage = &header.coverage;
    header.segment.iter().for_each(|segment| write_segment(out, segment));
    Tag::new(out, "host")
        .text("name", header.host.as_ref())
        .text("boot_id", header.boot_id.as_ref())
        .text("kernel", header.kernel.as_ref())
        .maybe("driver", coverage.driver)
        .maybe("page_size", header.page_size)
        .put("simulated", u8::from(coverage.simulated));
    Tag::new(out, "job")
        .text("id", header.job.as_ref())
        .maybe("rank", header.rank)
        .maybe("watcher", header.watcher);
    for pid in &header.pids {
        Tag::new(out, "only").put("pid", pid);
    }
    if header.workload.is_some() {
        Tag::new(out, "only_workload").text("name", header.workload.as_ref());
    }
    for word in without_values(&header.command) {
        Tag::new(out, "arg").text("value", Some(word.as_bytes()));
    }
    for (name, value) in &header.environment {
        Tag::new(out, "env").text("name", Some(name)).text("value", Some(value));
    }
    coverage.gpus.iter().for_each(|gpu| write_gpu(out, gpu));
    Tag::new(out, "coverage")
        .put("processes", coverage.processes.name())
        .hex("events", coverage.events.bits());
    coverage.gaps.iter().for_each(|gap| write_gap(out, gap));
    Tag::new(out, "begin")
        .time("at", header.started)
        .maybe("offset_ns", header.wall_clock_offset)
        .maybe("counted", header.counts_lines.then_some(1));
}

/// Takes one line of a header. `Some(false)` for a tag of no header; `None` for a damaged line.
pub(super) fn read_header_line(
    header: &mut Header,
    tag: &[u8],
    fields: Fields<'_>,
) -> Option<bool> {
    let coverage = &mut header.coverage;
    match tag {
        b"host" => {
            header.host = fields.string("name");
            header.boot_id = fields.string("boot_id");
            header.kernel = fields.string("kernel");
            coverage.simulated = fields.flag("simulated");
            coverage.driver = fields.word("driver").and_then(read_version);
            if fields.word("page_size").is_some() {
                header.page_size =
                    Some(fields.get("page_size").filter(|size: &u64| size.is_power_of_two())?);
            }
        }
        b"job" => {
            (header.job, header.rank) = (fields.string("id"), fields.get("rank"));
            header.watcher = fields.pid("watcher");
        }
        b"segment" => header.segment = Some(read_segment(fields)?),
        b"only" => header.pids.push(fields.pid("pid")?),
        b"only_workload" => header.workload = Some(fields.string("name")?),
        b"arg" => header.command.push(Text::new(fields.bytes("value")?)),
        b"env" => header.environment.push((fields.string("name")?, fields.string("value")?)),
        b"gpu" => coverage.gpus.push(read_gpu(fields)?),
        b"gap" => coverage.gaps.push(read_gap(fields)?),
        b"coverage" => {
            coverage.events = fields.events()?;
            coverage.processes = [Processes::All, Processes::Command, Processes::Own]
                .into_iter()
                .find(|processes| fields.word("processes") == Some(processes.name()))
                .unwrap_or_default();
        }
        b"begin" => {
            header.counts_lines = fields.flag("counted");
            (header.started, header.wall_clock_offset) =
                (fields.time("at"), fields.get("offset_ns"))
        }
        _ => return Some(false),
    }
    Some(true)
}

fn read_version(text: &str) -> Option<DriverVersion> {
    let (major, minor) = text.split_once('.')?;
    Some(DriverVersion { major: major.parse().ok()?, minor: minor.parse().ok()? })
}

fn write_gpu(out: &mut Vec<u8>, gpu: &Gpu) {
    let flag = |is_set: bool| is_set.then_some(1);
    Tag::new(out, "gpu")
        .put("index", gpu.index)
        .put("node", gpu.node)
        .put("id", gpu.id)
        .put("pci", gpu.pci)
        .put("partition", gpu.partition)
        .text("gfx", gpu.gfx.as_ref())
        .maybe("render_minor", gpu.render_minor)
        .maybe("unique_id", gpu.unique_id)
        .maybe("apu", flag(gpu.traits.is_apu))
        .maybe("lacks_svm", flag(gpu.traits.lacks_svm))
        .maybe("throttle_logging_off", flag(gpu.traits.throttle_logging_off))
        .maybe("vm_faults_off", flag(gpu.traits.vm_faults_off))
        .maybe("large_carve_out", gpu.traits.large_carve_out.map(u8::from))
        .maybe("virtual_function", flag(gpu.traits.is_virtual_function))
        .maybe("noretry", gpu.traits.noretry)
        .maybe("xnack_blocked", flag(gpu.traits.xnack_blocked))
        .maybe("hive", gpu.traits.hive)
        .maybe("mes_firmware", gpu.traits.mes_firmware)
        .maybe("dkms", gpu.traits.has_dkms.map(u8::from))
        .maybe("iommu_translates", gpu.traits.iommu_translates.map(u8::from));
}

fn read_gpu(fields: Fields<'_>) -> Option<Gpu> {
    Some(Gpu {
        index: fields.get("index")?,
        node: fields.get("node")?,
        id: fields.gpu("id")?,
        pci: fields.get("pci")?,
        partition: fields.get("partition")?,
        gfx: fields
            .string("gfx")
            .filter(|gfx| gfx.bytes().all(|byte| byte.is_ascii_alphanumeric())),
        render_minor: fields.get("render_minor"),
        unique_id: fields.get("unique_id"),
        traits: Traits {
            is_apu: fields.flag("apu"),
            lacks_svm: fields.flag("lacks_svm"),
            throttle_logging_off: fields.flag("throttle_logging_off"),
            vm_faults_off: fields.flag("vm_faults_off"),
            large_carve_out: fields.get("large_carve_out").map(|flag: u8| flag == 1),
            is_virtual_function: fields.flag("virtual_function"),
            noretry: fields.get("noretry"),
            xnack_blocked: fields.flag("xnack_blocked"),
            hive: fields.get("hive"),
            mes_firmware: fields.get("mes_firmware"),
            has_dkms: fields.get("dkms").map(|flag: u8| flag == 1),
            iommu_translates: fields.get("iommu_translates").map(|flag: u8| flag == 1),
        },
    })
}

fn write_gap(out: &mut Vec<u8>, gap: &Gap) {
    let gpus: Vec<String> = gap.gpus.iter().map(GpuId::to_string).collect();
    let mut tag = Tag::new(out, "gap");
    match gap.subject {
        GapSubject::Events(events) => tag.put("subject", "events").hex("events", events.bits()),
        GapSubject::Gpu => tag.put("subject", "gpu"),
        GapSubject::ForbiddenGpu => tag.put("subject", "forbidden_gpu"),
        GapSubject::OtherProcesses => tag.put("subject", "other_processes"),
        GapSubject::RealTime => tag.put("subject", "real_time"),
    };
    tag.put("gpus", gpus.join(","))
        .put("certain", u8::from(gap.certain))
        .text(
            "reason",
            Some(Vec::from_iter([gap.problem()].into_iter().chain(gap.remedy())).join("; ")),
        )
        .maybe("cause", gap.cause.name())
        // Without a remedy, the reason is the problem.
        .text("problem", gap.remedy().map(|_| gap.problem()))
        .text("remedy", gap.remedy());
}

fn read_gap(fields: Fields<'_>) -> Option<Gap> {
    let subject = match fields.word("subject")? {
        "events" => GapSubject::Events(fields.events()?),
        "forbidden_gpu" => GapSubject::ForbiddenGpu,
        "other_processes" => GapSubject::OtherProcesses,
        "real_time" => GapSubject::RealTime,
        // A gap that this release does not know must still rule out a clean verdict.
        _ => GapSubject::Gpu,
    };
    let gpus = fields.word("gpus")?.split(',').filter_map(|id| GpuId::new(id.parse().ok()?));
    let (reason, remedy) = (fields.string("reason")?, fields.string("remedy"));
    // The problem is only a part of the reason, so without its remedy the whole is kept.
    let problem = fields.string("problem").filter(|_| remedy.is_some());
    Some(Gap {
        subject,
        gpus: gpus.collect(),
        certain: fields.flag("certain"),
        cause: fields.word("cause").map_or(GapCause::Unknown, GapCause::from_name),
        problem: problem.unwrap_or(reason),
        remedy,
    })
}
