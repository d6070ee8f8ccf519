//! The memory of a small job with one queue, as the runtime's headers lay it out. The fuzzer damages it too.

use std::cell::Cell;

use kfd_events::Unreadable;
use kfd_events::internal::{AddressSpace, Backing, Mapping, Source};

/// Its memory is these ten pages, and its two files follow those in [`Image::bytes`].
pub const BASE: u64 = 0x7000_0000;
const PAGE: u64 = 4096;
pub const DESCRIPTOR: u64 = BASE;
const SIGNAL: u64 = BASE + 0x200;
pub const RING: u64 = BASE + 2 * PAGE;
const DOORBELLS: u64 = BASE + 3 * PAGE;
const RUNTIME: u64 = BASE + 4 * PAGE;
pub const LIST_ENTRY: u64 = BASE + 5 * PAGE;
pub const URI: u64 = LIST_ENTRY + 0x100;
const CODE_OBJECT: u64 = BASE + 6 * PAGE;
/// It is the job's data, which is left alone once every queue has been found.
pub const MANAGED: u64 = BASE + 7 * PAGE;
const RUNTIME_FILE: u64 = BASE + 10 * PAGE;
const PROGRAM_FILE: u64 = BASE + 11 * PAGE;
const LOAD_BASE: u64 = 0x9000_0000;
pub const KERNEL: u64 = LOAD_BASE + 0x540;

pub struct Image {
    pub bytes: Vec<u8>,
    pub reads: Cell<u64>,
    pub has_read_managed_memory: Cell<bool>,
}

/// A file with one segment, and one object of 64 bytes.
fn elf(symbol: &str, address: u64) -> Vec<u8> {
    let mut file = vec![0; 0x200];
    let mut put = |at: usize, bytes: &[u8]| file[at..at + bytes.len()].copy_from_slice(bytes);
    put(0, b"\x7fELF\x02\x01\x01");
    // The offsets of the two tables, and their lengths.
    [(32, 0x40), (40, 0x80), (56, 1), (60, 2)]
        .into_iter()
        .for_each(|(at, value)| put(at, &[value]));
    put(0x40, &[1]);
    put(0x40 + 32, &0x200u64.to_le_bytes());
    for (at, kind, offset, size) in [(0x80, 3, 0x140u64, 0xc0), (0xc0, 11, 0x100, 24)] {
        put(at + 4, &[kind]);
        put(at + 24, &offset.to_le_bytes());
        put(at + 32, &[size]);
    }
    put(0x100, &[1, 0, 0, 0, 0x11, 0, 1, 0]);
    put(0x108, &address.to_le_bytes());
    put(0x110, &[64]);
    put(0x141, symbol.as_bytes());
    file
}

impl Image {
    /// Two packets wait, of which the first launches `gemm(float*)`.
    pub fn new() -> Self {
        let mut image = Self {
            bytes: vec![0; 12 * PAGE as usize],
            reads: 0.into(),
            has_read_managed_memory: false.into(),
        };
        let words = [
            (DESCRIPTOR + 8, RING),
            (DESCRIPTOR + 16, SIGNAL),
            (DESCRIPTOR + 24, 64),
            (DESCRIPTOR + 56, 67),
            (DESCRIPTOR + 128, 65),
            (DESCRIPTOR + 136, 128),
            (SIGNAL + 8, DOORBELLS),
            (SIGNAL + 48, DESCRIPTOR),
            (RING + 64, 2),
            (RING + 64 + 32, KERNEL),
            (RING + 128, 3),
            (RUNTIME + 0x188, LIST_ENTRY),
            (LIST_ENTRY, LOAD_BASE),
            (LIST_ENTRY + 8, URI),
        ];
        words.into_iter().for_each(|(address, word)| image.put(address, &word.to_le_bytes()));
        image.put(URI, format!("memory://7#offset={CODE_OBJECT:#x}&size=512\0").as_bytes());
        image.put(CODE_OBJECT, &elf("_Z4gemmPf.kd", KERNEL - LOAD_BASE));
        image.put(RUNTIME_FILE, &elf("_amdgpu_r_debug", 0x180));
        image.put(PROGRAM_FILE + 0x400, &elf("_Z4scanPi.kd", KERNEL - LOAD_BASE));
        image
    }

    pub fn put(&mut self, address: u64, bytes: &[u8]) {
        self.bytes[(address - BASE) as usize..][..bytes.len()].copy_from_slice(bytes);
    }
}

struct Bytes(Vec<u8>);

impl Source for Bytes {
    fn read(&self, offset: u64, len: usize) -> Option<Vec<u8>> {
        Some(self.0.get(offset.try_into().ok()?..)?.get(..len)?.to_vec())
    }
}

impl AddressSpace for Image {
    fn maps(&self) -> Result<Vec<u8>, Unreadable> {
        let doorbells = format!("rw-s {:x} 00:05 9 /dev/kfd", 3u64 << 62 | 0x1a2b << 46);
        let pages = [
            "rw-p 0 00:00 0",
            "---p 0 00:00 0",
            "rw-s 100000 00:05 8 /dev/dri/renderD128",
            &doorbells,
            "rw-p 0 08:01 5      /opt/lib/libhsa-runtime64.so.1",
            "rw-p 0 00:00 0      [heap]",
            "rw-p 0 00:00 0      [heap]",
            "rw-p 0 00:00 0",
            "r--p 0 08:01 6      /opt/my job",
        ];
        let line = |(rest, page): (&&str, u64)| {
            format!("{:x}-{:x} {rest}\n", BASE + page * PAGE, BASE + (page + 1) * PAGE)
        };
        Ok(pages.iter().zip(0..).map(line).collect::<String>().into())
    }

    fn read(&self, address: u64, len: usize, _: Backing) -> Option<Vec<u8>> {
        self.reads.set(self.reads.get() + 1);
        if (MANAGED..MANAGED + PAGE).contains(&address) {
            self.has_read_managed_memory.set(true);
        }
        let memory = &self.bytes[..(RUNTIME_FILE - BASE) as usize];
        Some(memory.get(address.checked_sub(BASE)?.try_into().ok()?..)?.get(..len)?.to_vec())
    }

    fn open(&self, mapping: &Mapping) -> Option<Box<dyn Source + Send>> {
        let start = if mapping.path == b"/opt/my job" { PROGRAM_FILE } else { RUNTIME_FILE } - BASE;
        Some(Box::new(Bytes(self.bytes[start as usize..][..PAGE as usize].to_vec())))
    }
}
