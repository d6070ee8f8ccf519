//! Reads a GPU's error counters and retired pages.
//!
//! Those reads ask the hardware, and a sick GPU can keep one waiting in a way that no signal ends. A process with
//! such a thread cannot exit. So each GPU is read by a child, which is left behind if it does not answer.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use crossbeam_channel::Receiver;
use kfd_events::PciAddress;
use kfd_events::internal::DeviceReading;

use crate::status;

const FLAG: &str = "--internal-read-device";
const PATIENCE: Duration = Duration::from_secs(5);

type Reader = (Child, Receiver<Option<DeviceReading>>);

pub(super) struct Readers {
    children: BTreeMap<PciAddress, io::Result<Reader>>,
    deadline: Instant,
}

impl Readers {
    /// `root` is where sysfs is mounted.
    pub(super) fn start(root: &Path, devices: BTreeSet<PciAddress>) -> Self {
        let children = devices.into_iter().map(|pci| (pci, start_child(root, pci))).collect();
        Self { children, deadline: Instant::now() + PATIENCE }
    }

    pub(super) fn finish(self) -> BTreeMap<PciAddress, DeviceReading> {
        let wait = |reader: io::Result<Reader>| {
            let (mut child, answer) =
                reader.map_err(|error| format!("its counters cannot be read: {error}"))?;
            let answer = answer.recv_deadline(self.deadline);
            // Only one that has answered is sure to exit.
            let _ = if answer.is_ok() { child.wait().map(drop) } else { child.kill() };
            answer
                .ok()
                .flatten()
                .ok_or(format!("its error counters gave no answer in {PATIENCE:?}"))
        };
        let in_doubt = |why| DeviceReading { doubt: Some(why), ..DeviceReading::default() };
        self.children
            .into_iter()
            .map(|(pci, reader)| (pci, wait(reader).unwrap_or_else(in_doubt)))
            .collect()
    }
}

fn start_child(root: &Path, pci: PciAddress) -> io::Result<Reader> {
    let mut command = Command::new("/proc/self/exe");
    // It gets none of our streams, or a caller would wait for it to close them.
    command
        .arg(FLAG)
        .arg(root)
        .arg(pci.to_string())
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut child = command.spawn()?;
    let (output, (sender, answer)) = (child.stdout.take(), crossbeam_channel::bounded(1));
    thread::Builder::new().spawn(move || {
        sender.send(output.and_then(|it| serde_json::from_reader(it).ok())).is_ok()
    })?;
    Ok((child, answer))
}

/// Does the child's work if this process is one, and returns its exit status.
pub fn enter() -> Option<u8> {
    let mut args = env::args_os().skip(1);
    args.next().filter(|flag| flag == FLAG)?;
    let root = PathBuf::from(args.next()?);
    let reading = read(&root, &root.join("bus/pci/devices").join(args.next()?));
    Some(
        serde_json::to_writer(io::stdout(), &reading)
            .map_or(status::CANNOT_TELL, |()| status::DONE),
    )
}

fn read(root: &Path, device: &Path) -> DeviceReading {
    // While an earlier child is stuck, later ones wait here, where they can be killed, and do not pile up.
    let _turn = File::open(device).inspect(|folder| _ = folder.lock());
    let mut header = [0; 8];
    let is_read =
        File::open(device.join("config")).and_then(|mut file| file.read_exact(&mut header)).is_ok();
    let limit = fs::read_to_string(root.join("module/amdgpu/parameters/bad_page_threshold"))
        .unwrap_or_default();
    let mut reading = DeviceReading {
        is_off_the_bus: is_read && header == [0xff; 8],
        page_limit: limit.trim().parse().ok().filter(|&limit| limit > 0),
        ..DeviceReading::default()
    };
    if !reading.is_off_the_bus {
        let failure = add_counters(&mut reading, &device.join("ras")).err();
        reading.doubt = failure.map(|error| format!("its error counters cannot be read: {error}"));
    }
    reading
}

/// A GPU without ECC has no such folder. One file that fails does not cost the others.
fn add_counters(reading: &mut DeviceReading, folder: &Path) -> io::Result<()> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    let mut outcome = Ok(());
    for entry in entries {
        let path = entry?.path();
        let text = || fs::read_to_string(&path);
        let added = match path.file_name().and_then(|name| name.to_str()).unwrap_or_default() {
            "gpu_vram_bad_pages" => text().map(|text| add_pages(reading, &text)),
            name if name.ends_with("_err_count") => {
                text().and_then(|text| add_errors(reading, &text))
            }
            _ => continue,
        };
        outcome = outcome.and(added);
    }
    outcome
}

/// Each line is like `0x00000001 : 0x00001000 : R`. The flag `F` says that the page could not be taken out of use.
fn add_pages(reading: &mut DeviceReading, text: &str) {
    for (_, flag) in text.lines().filter_map(|line| line.rsplit_once(':')) {
        reading.retired_pages += 1;
        reading.unretirable_pages += u64::from(flag.trim() == "F");
    }
}

/// Each line is like `ue: 0`. During a reset, the driver gives a sentence instead.
fn add_errors(reading: &mut DeviceReading, text: &str) -> io::Result<()> {
    let count = |key: &str| {
        text.lines().find_map(|line| line.strip_prefix(key)?.trim().parse::<u64>().ok())
    };
    let (uncorrectable, corrected) =
        count("ue:").zip(count("ce:")).ok_or(io::Error::other("the driver has no answer now"))?;
    reading.uncorrectable = reading.uncorrectable.saturating_add(uncorrectable);
    reading.corrected = reading.corrected.saturating_add(corrected);
    reading.deferred = reading.deferred.saturating_add(count("de:").unwrap_or(0));
    Ok(())
}
