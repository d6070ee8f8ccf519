//! A process's mappings, and the files behind them.

use std::ffi::OsStr;
use std::fs::{File, OpenOptions};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use crate::event::units::Pid;

/// One line of `/proc/PID/maps`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mapping {
    pub(super) start: u64,
    pub(super) end: u64,
    pub(super) permissions: [u8; 4],
    pub(super) offset: u64,
    pub(super) device: Vec<u8>,
    pub(super) inode: u64,
    /// It is empty for anonymous memory.
    pub path: Vec<u8>,
}

impl Mapping {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut word = || str::from_utf8(fields.next()?).ok();
        let hex = |word: &str| u64::from_str_radix(word, 16).ok();
        let (start, end) = word()?.split_once('-')?;
        let (permissions, offset, device, inode) = (word()?, word()?, word()?, word()?);
        let path = fields.next().unwrap_or_default().trim_ascii_start();
        Some(Self {
            start: hex(start)?,
            end: hex(end)?,
            permissions: permissions.as_bytes().try_into().ok()?,
            offset: hex(offset)?,
            device: device.into(),
            inode: inode.parse().ok()?,
            path: path.strip_suffix(b" (deleted)").unwrap_or(path).into(),
        })
    }

    pub(super) fn file_name(&self) -> &[u8] {
        self.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }

    /// Where an address inside it lies in its file.
    pub(super) fn offset_of(&self, address: u64) -> Option<u64> {
        self.offset.checked_add(address.checked_sub(self.start)?)
    }

    /// Opens the very file that is mapped, and never a device or a pipe that has since taken its name.
    pub(super) fn open(&self, pid: Pid) -> Option<File> {
        // Only root may use the first path, which also reaches a file that has been deleted.
        let by_range =
            PathBuf::from(format!("/proc/{pid}/map_files/{:x}-{:x}", self.start, self.end));
        let by_name = [format!("/proc/{pid}/root").as_bytes(), &self.path].concat();
        [by_range, OsStr::from_bytes(&by_name).into()].iter().find_map(|path| {
            let handle =
                OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(path).ok()?;
            handle.metadata().ok().filter(|file| file.is_file() && file.ino() == self.inode)?;
            File::open(format!("/proc/self/fd/{}", handle.as_raw_fd())).ok()
        })
    }
}

/// In the order of their addresses.
#[derive(Debug, Clone, Default)]
pub(super) struct Mappings(pub(super) Vec<Mapping>);

impl Mappings {
    pub(super) fn parse(maps: &[u8]) -> Self {
        Self(maps.split(|&byte| byte == b'\n').filter_map(Mapping::parse).collect())
    }

    pub(super) fn at(&self, address: u64) -> Option<&Mapping> {
        let place = self.0.partition_point(|mapping| mapping.end <= address);
        self.0.get(place).filter(|mapping| mapping.start <= address)
    }
}
