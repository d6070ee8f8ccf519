//! The messages that are known. `tests/log-messages` checks the driver's against the source of the
//! rig's kernels.

use super::part::{Part, Process, TraceKind, TracePart};
use crate::event::log::failure::{ENOMEM, Failure, GpuPart, Loss, OomKill, Wear};
use crate::event::log::{
    Fault, Hang, LogContext, Logged, ResetCause, RingRecovery, RingTimeout, Unexplained,
};
use crate::event::text::Text;

use crate::recording::foreign::pattern::{Values, fit};

pub(super) type Row = (&'static str, fn(&Values) -> Option<Part>);

pub(super) const PROCESS: [&str; 6] = [
    "Process %n pid %d thread %n pid %d",
    "in process %n pid %d thread %n pid %d",
    "in process %n pid %d thread %n pid %d)",
    "for process %n pid %d thread %n pid %d",
    "for process %n pid %d thread %n pid %d)",
    "Process information: process %n pid %d thread %n pid %d",
];

/// The messages that follow the driver's prefix. The first row that fits whole is taken.
#[rustfmt::skip]
pub(super) const OF_THE_DRIVER: &[Row] = &[
    ("[%s] page fault (src_id:%d ring:%d vmid:%d pasid:%d)", |values| fault(values, 4)),
    ("[%s] %s page fault (src_id:%d ring:%d vmid:%d pasid:%d)", |values| fault(values, 5)),
    ("GPU fault detected: %d 0x%x", |values| fault(values, 2)),
    ("in page starting at address 0x%x from", |values| Some(Part::Address(values.number(0, 16)))),
    ("GCVM_L2_PROTECTION_FAULT_STATUS:0x%x", status),
    ("MMVM_L2_PROTECTION_FAULT_STATUS:0x%x", status),
    ("VM_L2_PROTECTION_FAULT_STATUS:0x%x", status),
    ("cookie node_id %d fault from die", |_| Some(Part::Die)),
    ("Faulty UTCL2 client ID: %t (0x", |values| Some(Part::Client(values.text(0)))),
    ("MORE_FAULTS: 0x", |_| Some(Part::Field)),
    ("WALKER_ERROR: 0x", |_| Some(Part::Field)),
    ("PERMISSION_FAULTS: 0x", |_| Some(Part::Field)),
    ("MAPPING_ERROR: 0x", |_| Some(Part::Field)),
    ("RW: 0x%x", |values| Some(Part::IsWrite(values.number(0, 16).map(|bit| bit != 0)))),

    ("MES failed to respond to msg=%s", |values| hang(Hang::Mes(values.text(0)))),
    ("MES failed to response msg=%s", |values| hang(Hang::Mes(values.text(0)))),
    ("MES(%d) failed to respond to msg=%s", |values| hang(Hang::Mes(values.text(1)))),
    ("MES(%d, %d) failed to respond to msg=%s", |values| hang(Hang::Mes(values.text(2)))),
    ("MES ring buffer is full", |_| hang(Hang::Mes(None))),
    ("MES might be in unrecoverable state", |_| hang(Hang::Mes(None))),
    ("failed to remove hardware queue from MES", |_| hang(Hang::Mes(None))),
    ("failed to remove queue from MES", |_| hang(Hang::Mes(None))),
    ("qcm fence wait loop timeout expired", |_| hang(Hang::Preemption)),
    ("The cp might be in an unrecoverable state", |_| hang(Hang::Preemption)),
    ("Queue preemption failed for queue", |_| hang(Hang::Preemption)),
    ("XCC %d: Queue preemption failed for queue", |_| hang(Hang::Preemption)),
    ("HIQ MQD's queue_doorbell_id0 is not 0", |_| hang(Hang::Preemption)),
    ("cp queue preemption time out", |_| hang(Hang::Preemption)),
    ("cp queue pipe %d queue %d preemption failed", |_| hang(Hang::Preemption)),
    ("Failed to evict process queues", |_| hang(Hang::Eviction)),
    ("Failed to evict queue", |_| hang(Hang::Eviction)),
    ("Failed to restore process queues", |_| hang(Hang::Restore)),
    ("Failed to restore queues", |_| hang(Hang::Restore)),

    ("ring %s timeout, signaled seq=%d,", |values| timeout(values, None)),
    ("ring %s timeout, but soft recovered", |values| timeout(values, Some(RingRecovery::Soft))),
    ("Ring %s reset succeeded", |_| start(Logged::RingRecovery(RingRecovery::Reset))),
    ("Ring %s reset failed", |_| start(Logged::RingRecovery(RingRecovery::Failed))),

    ("GPU %s begin!. Source: %d", reset_begun),
    ("GPU %s begin!", reset_begun),
    ("MODE1 reset", |_| start(Logged::ResetMode("mode 1"))),
    ("GPU mode1 reset failed", |_| reset_ended(false)),
    ("GPU mode1 reset", |_| start(Logged::ResetMode("mode 1"))),
    ("MODE2 reset", |_| start(Logged::ResetMode("mode 2"))),
    ("BACO reset", |_| start(Logged::ResetMode("BACO"))),
    ("VRAM is lost due to GPU reset", |_| start(Logged::VramLost)),
    ("GPU reset succeeded, trying to resume", |_| start(Logged::Resuming)),
    ("GPU reset(%d) succeeded", |_| reset_ended(true)),
    ("GPU reset(%d) failed", |_| reset_ended(false)),
    ("GPU reset end with ret = -", |_| reset_ended(false)),
    ("GPU Recovery Failed", |_| reset_ended(false)),

    ("uncorrectable hardware error(", |_| failure(Failure::ErrorInterrupt)),
    ("Uncorrectable hardware error(", |_| failure(Failure::ErrorInterrupt)),
    ("%d %s hardware errors detected in %s block", |values| errors_in_block(values, 0, Counted::Totals)),
    ("socket: %d, die: %d %d %s hardware errors detected in %s block", |values| errors_in_block(values, 2, Counted::Totals)),
    ("socket: %d, die: %d, %d new %s hardware errors detected in %s block", |values| errors_in_block(values, 2, Counted::New)),
    ("socket: %d, die: %d, %d %s hardware errors detected in total in %s block", |values| errors_in_block(values, 2, Counted::Summary)),
    ("Saved bad pages %d reaches threshold value %d", retired_pages),
    ("RAS records:%d exceed threshold:%d", retired_pages),
    ("poison is consumed by", |_| failure(Failure::Poison)),
    ("GPU reset for %s RAS poison consumption", |_| failure(Failure::Poison)),
    ("ERROR: GPU over temperature range", |_| failure(Failure::Overheated)),
    ("ERROR: GPU HW Critical Temperature Fault", |_| failure(Failure::Overheated)),
    ("device lost from bus", |_| failure(Failure::Lost(Loss::Bus))),
    ("SMU: bus error for message", |_| failure(Failure::Lost(Loss::AllOnes))),
    ("SMU: response:0x%x for index", |values| failure(Failure::Lost(Loss::AllOnes)).filter(|_| values.number(0, 16) == Some(0xffff_ffff))),
    ("SMU: I'm not done with your previous command", |_| failure(Failure::SmuHang)),
    ("SMU: No response", |_| failure(Failure::SmuHang)),
    ("No response from smu", |_| failure(Failure::SmuHang)),
    ("PCI error: detected callback", |_| failure(Failure::Pcie { is_fatal: false })),
    ("Fatal error during GPU init", |_| failure(Failure::Start(None))),
    ("amdgpu_device_ip_init failed", |_| failure(Failure::Start(None))),
    ("early_init of IP block <%s> failed -%d", |values| failure(Failure::Start(values.number(1, 10)))),
    ("sw_init of IP block <%s> failed -%d", |values| failure(Failure::Start(values.number(1, 10)))),
    ("device %x:%x NOT added due to errors", |_| failure(Failure::Start(None))),
    ("skipped device %x:%x, PCI rejects atomics", |_| failure(Failure::NoAtomics)),
    ("resume of IP block <%s> failed", |_| failure(Failure::Resume)),
    ("amdgpu_device_ip_resume failed", |_| failure(Failure::Resume)),
    ("PSP resume failed", |_| failure(Failure::Resume)),
    ("SVM mapping failed, exceeds resident system memory limit", |_| failure(Failure::MemoryLimit)),
    ("Not enough memory for command submission", |_| failure(Failure::VramExhausted { is_for_display: false })),
    ("Failed to pin framebuffer with error -%d", |values| failure(Failure::VramExhausted { is_for_display: true }).filter(|_| values.number(0, 10) == Some(ENOMEM))),
    ("Illegal register access in command stream", |_| failure(Failure::IllegalCommand("register access"))),
    ("Illegal opcode in command stream", |_| failure(Failure::IllegalCommand("opcode"))),
    ("Illegal instruction in command stream", |_| failure(Failure::IllegalCommand("instruction"))),
    ("Illegal instruction in SDMA command stream", |_| failure(Failure::IllegalCommand("copy (SDMA) instruction"))),
    ("sq_intr: error, detail 0x%x, type %d,", |values| shader_error(values.number(1, 10))),
    ("sq_intr: error, se %d, data 0x%x, sh %d, priv %d, wave_id %d, simd_id %d, cu_id %d, err_type %d", |values| shader_error(values.number(7, 10))),
    ("sq_intr: error, se %d, data 0x%x, sa %d, priv %d, wave_id %d, simd_id %d, wgp_id %d, err_type %d", |values| shader_error(values.number(7, 10))),
    // The driver prints the process's pid under the name `tid`.
    ("Queues reset on process %n tid %d thread %n pid %d", |values| Some(Part::Start(Logged::Failure(Failure::QueueReset), process(values, 0, 1)))),
    ("queue id 0x%x at pasid %s is reset", |_| failure(Failure::QueueReset)),
    ("WARN: GPU thermal throttling temperature reached, expect performance decrease. %t", |values| throttle(values, true)),
    ("WARN: GPU is throttled, expect performance decrease. %t", |values| throttle(values, values.bytes(0) != Some(b"PPT."))),

    ("Runlist is getting oversubscribed due to%t. Expect", too_many_queues),
    ("Runlist is getting oversubscribed.", too_many_queues),
    ("No more SDMA queue to allocate", |_| start(Logged::Oversubscribed("no copy (SDMA) queue was left".into()))),

    ("added device %x:%x", |values| device_id(values, 1)),
    ("initializing kernel modesetting (%t 0x%x:0x%x 0x", |values| device_id(values, 2).filter(|_| values.number(1, 16) == Some(AMD))),
    ("XGMI: Add node %d, hive 0x%x.", |values| context(LogContext::Hive(values.number(1, 16)?))),
    ("Freeing queue vital buffer", |_| context(LogContext::QueueFreed)),
    ("finishing device.", |_| context(LogContext::Unbound)),
    ("VM memory stats for proc %n(%d) task %n(%d) is non-zero when fini", |values| Some(Part::Start(Logged::Context(LogContext::ProcessEnded), process(values, 0, 1)))),
];

/// What follows the driver's prefix, but is in none of the rig's drivers: older drivers or
/// amdgpu-dkms print it, or another part of the kernel does on the device's behalf.
#[rustfmt::skip]
pub(super) const OF_THE_DEVICE: &[Row] = &[
    ("[%s] page fault (src_id:%d ring:%d vmid:%d pasid:%d, for process %n pid %d thread %n pid %d)", |values| fault(values, 4)),
    ("[%s] %s page fault (src_id:%d ring:%d vmid:%d pasid:%d, for process %n pid %d thread %n pid %d)", |values| fault(values, 5)),
    ("[%s] page fault (src_id:%d ring:%d vmid:%d pasid:%d,", |values| fault(values, 4)),
    ("[%s] %s page fault (src_id:%d ring:%d vmid:%d pasid:%d,", |values| fault(values, 5)),
    ("Msg issuing pre-check failed", |_| failure(Failure::SmuHang)),
    ("RAS records:%d exceeds 90%s of threshold:%d", |values| wear(Wear { retired: values.number(0, 10).zip(values.number(2, 10)), ..Wear::default() })),
    ("probe with driver amdgpu failed with error -%d", |values| probe_failed(values.number(0, 10))),
    ("Unable to change power state from %s to D0, device inaccessible", |_| failure(Failure::Lost(Loss::Bus))),
    ("can't change power state from %s to D0 (config space inaccessible)", |_| failure(Failure::Lost(Loss::Bus))),
    ("PCIe Bus Error: severity=%t, type", |values| pcie_error(values.bytes(0)?)),
    ("AMD-Vi: Event logged [IO_PAGE_FAULT", |_| failure(Failure::IommuFault)),
    ("device wedged, but", |_| start(Logged::ResetAnnounced { has_succeeded: true })),
    ("device wedged, needs recovery", |_| start(Logged::ResetAnnounced { has_succeeded: false })),
    ("Trying to push to a killed entity", |_| start(Logged::Unexplained(Unexplained::KilledEntity))),
    ("Direct firmware load for", |_| start(Logged::Unexplained(Unexplained::MissingFirmware))),
    ("firmware: failed to load", |_| start(Logged::Unexplained(Unexplained::MissingFirmware))),
    ("amdgpu version: %d.", |_| context(LogContext::Dkms)),
    ("loading out-of-tree module", |_| context(LogContext::Dkms)),
    ("Initialized amdgpu %d.", |_| context(LogContext::Started)),
];

/// The messages that other parts of the kernel write, which have no prefix.
#[rustfmt::skip]
pub(super) const OF_THE_KERNEL: &[Row] = &[
    ("workqueue: %s [amdgpu] hogged CPU for >%dus %d times", busy_worker),
    ("workqueue: %s hogged CPU for >%dus %d times", busy_worker),
    ("gmc_v%s_process_interrupt: %d callbacks suppressed", |values| start(Logged::MoreFaults(values.number(1, 10)?))),
    ("amd_iommu_report_page_fault: %d callbacks suppressed", |values| start(Logged::MoreIommuFaults(values.number(0, 10)?))),
    ("dmar_fault: %d callbacks suppressed", |values| start(Logged::MoreIommuFaults(values.number(0, 10)?))),
    ("Linux version %d.%s", kernel_release),
    ("amdkcl: %s", |_| context(LogContext::Dkms)),
    ("Out of memory: Killed process %d (%t) total-vm:%dkB%t", |values| oom_kill(values, false)),
    ("Out of memory (%s): Killed process %d (%t) total-vm:%dkB%t", |values| oom_kill(&values.without_first(), false)),
    ("Memory cgroup out of memory: Killed process %d (%t) total-vm:%dkB%t", |values| oom_kill(values, true)),
    ("pcieport %s pciehp: Slot(%s): Link Down", |values| context(LogContext::LinkDown).filter(|_| !values.is_cut)),
    ("pcieport %s pciehp: Slot(%s): Card not present", |values| context(LogContext::LinkDown).filter(|_| !values.is_cut)),
    ("%t invoked oom-killer: gfp_mask", |values| Some(Part::Trace(TracePart::Head(TraceKind::OutOfMemory, None))).filter(|_| !values.is_cut)),
    ("BUG: kernel NULL pointer dereference", crash),
    ("BUG: unable to handle", crash),
    ("Unable to handle kernel", crash),
    ("Oops: ", crash),
    ("Oops[", crash),
    ("Internal error: Oops", crash),
    ("kernel BUG at", crash),
    ("general protection fault", crash),
    ("divide error: ", crash),
    ("invalid opcode: ", crash),
    ("Kernel panic - not syncing", crash),
    ("INFO: task %t:%d blocked for more than", |values| hung_task(process(values, 0, 1))),
    ("watchdog: BUG: soft lockup - CPU#%d stuck for %ds! [%n:%d]", |values| hung_task(process(values, 2, 3))),
    ("CPU: %d PID: %d Comm: %s", |values| Some(Part::Trace(TracePart::Task(process(values, 2, 1))))),
    ("CPU: %d UID: %d PID: %d Comm: %s", |values| Some(Part::Trace(TracePart::Task(process(values, 3, 2))))),
    ("</TASK", |_| Some(Part::Trace(TracePart::End))),
    ("---[ end trace", |_| Some(Part::Trace(TracePart::End))),
];

/// A message that names its device inside: the row, and which of its values is the PCI address.
pub(super) type DeviceRow = (Row, usize);

/// The device is a GPU, or else the message counts only if it later turns out to be one.
#[rustfmt::skip]
pub(super) const NAMING_A_DEVICE: &[DeviceRow] = &[
    (("amdgpu: probe of %s failed with error -%d", |values| probe_failed(values.number(1, 10))), 0),
    (("[drm] Initialized amdgpu %t for %s on minor", |_| context(LogContext::Started)), 1),
    (("pci %s: [1002:%x] type 00 class 0x03", |values| device_id(values, 1)), 0),
    (("pci %s: [1002:%x] type 00 class 0x12", |values| device_id(values, 1)), 0),
    (("pci %s: BAR %d%t failed to assign", bar_unassigned), 0),
    (("pci %s: VF BAR %d%t failed to assign", bar_unassigned), 0),
];

/// These count only if the log has already shown that the device is a GPU.
#[rustfmt::skip]
pub(super) const NAMING_ANY_DEVICE: &[DeviceRow] = &[
    (("AMD-Vi: Event logged [IO_PAGE_FAULT device=%s domain", |_| failure(Failure::IommuFault)), 0),
    (("DMAR: [DMA %t] Request device [%s] ", |_| failure(Failure::IommuFault)), 1),
    (("pcieport %s AER: %t error message received from %s", |values| uncorrected_pcie_error(values.bytes(1)?)), 2),
    (("pcieport %s AER: %t error received: %s", |values| uncorrected_pcie_error(values.bytes(1)?)), 2),
];

/// What `gim`, the driver of a host whose guests share its GPUs, says after its prefix.
pub(super) const OF_GIM: &[Row] = &[
    ("GPU detected ECC Fatal Error", |_| failure(Failure::Uncorrectable(None))),
    ("Issuing Whole GPU reset", |_| start(Logged::ResetBegun(None))),
];

/// Every line that is of use holds one of these.
pub(crate) const NEEDLES: &[&str] = &[
    "amdgpu",
    "kfd",
    "amdkcl",
    "[drm",
    "[TTM]",
    "[powerplay]",
    "callbacks supp",
    "libgv",
    "hogged",
    "Linux version",
    "Killed proc",
    "oom-killer",
    "AMD-Vi",
    "DMAR:",
    "pcieport",
    "[1002:",
    "to assign",
    "BUG",
    "Oops",
    "Unable to handle",
    "protection fault",
    "divide error",
    "invalid opcode",
    "Kernel panic",
    "INFO: task",
    "WARNING: ",
    "UBSAN",
    "Comm: ",
    "dma_fence",
    "svm_range",
    "/TASK",
    "end trace",
];

const AMD: u64 = 0x1002;

/// The kernel tries such a probe again later.
const EPROBE_DEFER: u64 = 517;

pub(super) const RESTORE_WORKERS: [&str; 4] = [
    "svm_range_restore_work",
    "svm_range_deferred_list_work",
    "amdgpu_amdkfd_restore_userptr_worker",
    "restore_process_worker",
];

/// A line that was cut short counts only if every row that it could be says the same.
pub(super) fn look_up<'a>(rows: impl IntoIterator<Item = &'a Row>, message: &[u8]) -> Option<Part> {
    let mut if_cut = Vec::new();
    for (pattern, read) in rows {
        match fit(pattern, message) {
            Some(values) if values.is_cut => if_cut.push(read(&values)),
            Some(values) => return read(&values),
            None => {}
        }
    }
    if_cut.dedup();
    if_cut.pop().filter(|_| if_cut.is_empty())?
}

fn start(logged: Logged) -> Option<Part> {
    Some(Part::Start(logged, None))
}

fn context(context: LogContext) -> Option<Part> {
    start(Logged::Context(context))
}

fn failure(failure: Failure) -> Option<Part> {
    start(Logged::Failure(failure))
}

pub(super) fn process(values: &Values, name_at: usize, pid_at: usize) -> Process {
    values.pid(pid_at).zip(values.text(name_at))
}

fn fault(values: &Values, pasid_at: usize) -> Option<Part> {
    let fault = Fault { pasid: values.number(pasid_at, 10), ..Fault::default() };
    Some(Part::Start(Logged::Fault(fault), process(values, pasid_at + 1, pasid_at + 2)))
}

fn status(values: &Values) -> Option<Part> {
    let is_whole = values.bytes(0).is_some_and(|digits| digits.len() == 8);
    Some(Part::Status(values.number(0, 16).filter(|_| is_whole)))
}

fn hang(hang: Hang) -> Option<Part> {
    start(Logged::Hang(hang))
}

fn timeout(values: &Values, recovery: Option<RingRecovery>) -> Option<Part> {
    let (ring, sequence) = (values.text(0)?, values.number(1, 10));
    start(Logged::RingTimeout(RingTimeout { ring, sequence, recovery }))
}

fn reset_begun(values: &Values) -> Option<Part> {
    (values.bytes(0)? == b"reset").then_some(())?;
    start(Logged::ResetBegun(values.number(1, 10).and_then(ResetCause::from_number)))
}

fn reset_ended(has_succeeded: bool) -> Option<Part> {
    start(Logged::ResetEnded { has_succeeded })
}

/// What the number in a message about hardware errors stands for.
#[derive(Clone, Copy, PartialEq)]
enum Counted {
    New,
    /// All errors so far. Older drivers print nothing else.
    Totals,
    /// The same, printed for every die after the new errors of any.
    Summary,
}

fn errors_in_block(values: &Values, count_at: usize, counted: Counted) -> Option<Part> {
    let (count, none) = (values.number(count_at, 10)?, Wear::default());
    match (values.bytes(count_at + 1)?, counted) {
        _ if count == 0 => context(LogContext::Routine),
        (b"correctable", Counted::New) => wear(Wear { new_corrected: count, ..none }),
        (b"correctable", _) => wear(Wear { total_corrected: count, ..none }),
        (_, Counted::Summary) => start(Logged::Unexplained(Unexplained::SideEffect)),
        (b"deferred", _) => wear(Wear { deferred: count, ..none }),
        (b"uncorrectable", _) => failure(Failure::Uncorrectable(values.text(count_at + 2))),
        _ => None,
    }
}

fn wear(wear: Wear) -> Option<Part> {
    failure(Failure::Wear(wear)).filter(|_| wear != Wear::default())
}

fn retired_pages(values: &Values) -> Option<Part> {
    wear(Wear { retired: values.number(0, 10).zip(values.number(1, 10)), ..Wear::default() })
}

/// The types are those of the driver's `SQ_INTERRUPT_ERROR_TYPE`.
fn shader_error(error_type: Option<u64>) -> Option<Part> {
    failure(match error_type? {
        0 | 3 => Failure::Uncorrectable(Some(Text::new("shader (SQ)"))),
        1 => Failure::ShaderError("an illegal instruction (type 1)"),
        2 => Failure::ShaderError("a memory violation (type 2)"),
        _ => return None,
    })
}

fn probe_failed(error: Option<u64>) -> Option<Part> {
    if error == Some(EPROBE_DEFER) {
        context(LogContext::Routine)
    } else {
        failure(Failure::Start(error))
    }
}

fn pcie_error(severity: &[u8]) -> Option<Part> {
    match severity.starts_with(b"Correct") {
        true => failure(Failure::PcieCorrected),
        false => uncorrected_pcie_error(severity),
    }
}

/// A port tells of a corrected error just before the device does, and it must count once.
fn uncorrected_pcie_error(severity: &[u8]) -> Option<Part> {
    let severity = severity.strip_prefix(b"Multiple ").unwrap_or(severity);
    severity.starts_with(b"Uncorrect").then_some(())?;
    failure(Failure::Pcie { is_fatal: severity.ends_with(b"(Fatal)") })
}

fn device_id(values: &Values, id_at: usize) -> Option<Part> {
    context(LogContext::DeviceId(values.number(id_at, 16)?.try_into().ok()?))
}

fn bar_unassigned(_: &Values) -> Option<Part> {
    context(LogContext::BarUnassigned)
}

fn kernel_release(values: &Values) -> Option<Part> {
    context(LogContext::KernelRelease(Text::new([values.bytes(0)?, values.bytes(1)?].join(&b'.'))))
}

fn oom_kill(values: &Values, is_in_cgroup: bool) -> Option<Part> {
    let sizes = values
        .bytes(3)
        .and_then(|rest| fit(", anon-rss:%dkB, file-rss:%dkB, shmem-rss:%dkB", rest));
    let resident_kb = sizes
        .and_then(|sizes| (0..3).try_fold(0u64, |sum, at| sum.checked_add(sizes.number(at, 10)?)));
    let kill = OomKill { resident_kb, is_in_cgroup, gpu: GpuPart::Unknown };
    Some(Part::Start(Logged::Failure(Failure::OomKill(kill)), process(values, 1, 0)))
}

fn crash(_: &Values) -> Option<Part> {
    Some(Part::Trace(TracePart::Head(TraceKind::Crash, None)))
}

fn hung_task(task: Process) -> Option<Part> {
    Some(Part::Trace(TracePart::Head(TraceKind::HungTask, task)))
}

fn throttle(values: &Values, is_thermal: bool) -> Option<Part> {
    let limits = values.bytes(0).and_then(|limits| limits.strip_suffix(b"."));
    start(Logged::Throttle { limits: Text::new(limits.unwrap_or(b"not named")), is_thermal })
}

fn too_many_queues(values: &Values) -> Option<Part> {
    let why = values.text(0).map(|why| format!(" ({why})")).unwrap_or_default();
    start(Logged::Oversubscribed(format!("the scheduler had more queues than fit at once{why}")))
}

fn busy_worker(values: &Values) -> Option<Part> {
    let worker = RESTORE_WORKERS.iter().find(|name| Some(name.as_bytes()) == values.bytes(0))?;
    start(Logged::BusyWorker(worker, values.number(2, 10).unwrap_or(1)))
}
