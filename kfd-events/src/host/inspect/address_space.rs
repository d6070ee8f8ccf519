//! Reads another process's memory without changing where any of it lies.
//!
//! Reading a page that is in VRAM would migrate it, and with XNACK off that stops the job. So a page is
//! read only if the kernel's page map has just shown that it is in the host's memory.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;

use crate::event::progress::Unreadable;
use crate::event::units::Pid;
use crate::host::elf::Source;
use crate::host::mappings::Mapping;
use crate::sys::page_size;

const PRESENT: u64 = 1 << 63;
/// The page map marks a page in VRAM, or on its way there, as it does one in swap.
const SWAPPED: u64 = 1 << 62;

/// What is behind an address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Backing {
    /// Ordinary pages.
    Pages,
    /// A buffer of the driver's, which has no pages in the page map and is read through the driver.
    Buffer,
}

/// A process's memory and files.
pub trait AddressSpace {
    /// The text of its `maps` file.
    fn maps(&self) -> Result<Vec<u8>, Unreadable>;

    /// `None` if some of it is not there, or if reading it would move it.
    fn read(&self, address: u64, len: usize, backing: Backing) -> Option<Vec<u8>>;

    /// The file behind a mapping.
    fn open(&self, mapping: &Mapping) -> Option<Box<dyn Source + Send>>;
}

/// It stays with the address space that it was opened on, so a later owner of the pid is never read.
#[derive(Debug)]
pub(super) struct ProcessMemory {
    pid: Pid,
    memory: File,
    page_map: File,
}

fn reason(error: io::Error) -> Unreadable {
    match error.raw_os_error() {
        Some(libc::ENOENT | libc::ESRCH) => Unreadable::Gone,
        _ => Unreadable::Refused,
    }
}

impl ProcessMemory {
    pub(super) fn open(pid: Pid) -> Result<Self, Unreadable> {
        let open = |file: &str| File::open(format!("/proc/{pid}/{file}")).map_err(reason);
        Ok(Self { pid, memory: open("mem")?, page_map: open("pagemap")? })
    }

    /// Whether the process has exited or executed another program since this was opened.
    pub(super) fn has_gone(&self) -> bool {
        self.page_map.read_at(&mut [0; 8], 0).is_ok_and(|len| len == 0)
    }

    fn stays_in_place(&self, address: u64, len: usize, backing: Backing) -> Option<bool> {
        let (first, last) =
            (address / page_size(), address.checked_add(len as u64)?.div_ceil(page_size()));
        let entries = Source::read(&self.page_map, first * 8, (last - first) as usize * 8)?;
        let mut entries = entries.as_chunks().0.iter().map(|entry| u64::from_ne_bytes(*entry));
        Some(entries.all(|entry| {
            entry & PRESENT != 0 || (backing == Backing::Buffer && entry & SWAPPED == 0)
        }))
    }
}

impl AddressSpace for ProcessMemory {
    fn maps(&self) -> Result<Vec<u8>, Unreadable> {
        let maps = fs::read(format!("/proc/{}/maps", self.pid)).map_err(reason)?;
        if self.has_gone() { Err(Unreadable::Gone) } else { Ok(maps) }
    }

    fn read(&self, address: u64, len: usize, backing: Backing) -> Option<Vec<u8>> {
        self.stays_in_place(address, len, backing)?
            .then(|| Source::read(&self.memory, address, len))?
    }

    fn open(&self, mapping: &Mapping) -> Option<Box<dyn Source + Send>> {
        Some(Box::new(mapping.open(self.pid)?))
    }
}

/// The little-endian number of `N` bytes at an offset, which the caller has read far enough for.
pub(super) fn number<const N: usize>(bytes: &[u8], offset: usize) -> u64 {
    let mut word = [0; 8];
    word[..N].copy_from_slice(&bytes[offset..offset + N]);
    u64::from_le_bytes(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_that_is_not_in_memory_is_not_brought_in() {
        let memory = ProcessMemory::open(Pid::this()).unwrap();
        // The allocator maps so large a block afresh, and does not touch it.
        let mut block = vec![0u8; 64 << 20];
        let middle = block[32 << 20..].as_ptr() as u64;
        assert_eq!(memory.read(middle, 1, Backing::Pages), None);
        block[32 << 20] = 7;
        std::hint::black_box(&block);
        assert_eq!(memory.read(middle, 1, Backing::Pages), Some(vec![7]));
    }
}
