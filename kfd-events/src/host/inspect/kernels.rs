//! Names the kernel that a packet launches.
//!
//! The packet has the address of the kernel's descriptor. For debuggers, the runtime keeps a list of the code
//! objects that it has loaded, in the form of `link.h`, and in each of those a descriptor has a symbol.

use std::collections::HashMap;

use elf::abi;

use super::address_space::{AddressSpace, Backing, number};
use crate::host::elf::{Elf, Source, demangle};
use crate::host::mappings::Mappings;

const RUNTIME: &[u8] = b"libhsa-runtime64";
const LIST_SYMBOL: &str = "_amdgpu_r_debug";
/// Where `r_debug` has the first entry.
const FIRST: u64 = 8;
// The offsets in `link_map`.
const BASE: usize = 0;
const URI: usize = 8;
const NEXT: usize = 24;
const PREVIOUS: usize = 32;
const ENTRY_BYTES: usize = 40;

const MAX_ENTRIES: usize = 8192;
const LONGEST_URI: usize = 8192;
/// A string is read in aligned pieces of this size, none of which reaches into another page.
const PIECE: u64 = 256;
const MAX_KEPT: usize = 32;
/// One look reads the symbols of no more code objects than this.
const LOADS_A_LOOK: u32 = 16;

/// One entry of the runtime's list.
#[derive(Clone, Copy)]
struct Entry {
    address: u64,
    base: u64,
    uri: u64,
    next: u64,
    previous: u64,
}

impl Entry {
    fn read(space: &dyn AddressSpace, address: u64) -> Option<Self> {
        let bytes = space.read(address, ENTRY_BYTES, Backing::Pages)?;
        let [base, uri, next, previous] =
            [BASE, URI, NEXT, PREVIOUS].map(|at| number::<8>(&bytes, at));
        Some(Self { address, base, uri, next, previous })
    }

    /// Whether it is still in the list, which begins at `first`.
    fn is_listed(&self, space: &dyn AddressSpace, first: u64) -> Option<bool> {
        let now = Self::read(space, self.address)?;
        let link = if now.previous == 0 { first } else { now.previous.checked_add(NEXT as u64)? };
        Some((now.base, now.uri) == (self.base, self.uri) && pointer(space, link)? == self.address)
    }
}

/// Where a code object's bytes are: in a file, or with none in the process's memory.
struct Place {
    file: Option<Box<dyn Source + Send>>,
    offset: u64,
    size: u64,
}

struct Bytes<'a>(&'a Place, &'a dyn AddressSpace);

impl Source for Bytes<'_> {
    fn read(&self, offset: u64, len: usize) -> Option<Vec<u8>> {
        let Self(place, space) = self;
        offset.checked_add(len as u64).filter(|&end| end <= place.size)?;
        let start = place.offset.checked_add(offset)?;
        match &place.file {
            Some(file) => file.read(start, len),
            None => space.read(start, len, Backing::Pages),
        }
    }
}

#[derive(Default)]
pub(super) struct KernelNames {
    /// The address of the pointer to the list's first entry.
    first: Option<u64>,
    /// In the order of their bases.
    entries: Vec<Entry>,
    /// By URI. `None` for one that cannot be read.
    code_objects: HashMap<Vec<u8>, Option<(Place, Elf)>>,
    has_read_list: bool,
    /// The addresses that were in no code object when the list was last read for them.
    unlisted: Vec<u64>,
    loads: u32,
}

impl KernelNames {
    pub(super) fn begin_look(&mut self) {
        (self.has_read_list, self.loads) = (false, 0);
    }

    /// It reads `mappings` again if it needs a file that is newer than they are.
    pub(super) fn name(
        &mut self,
        space: &dyn AddressSpace,
        mappings: &mut Mappings,
        descriptor: u64,
    ) -> Option<String> {
        if descriptor == 0 {
            return None;
        }
        let known = self.look_up(space, mappings, descriptor);
        if known.is_some()
            || self.unlisted.contains(&descriptor)
            || std::mem::replace(&mut self.has_read_list, true)
        {
            return known;
        }
        self.read_list(space, mappings)?;
        let found = self.look_up(space, mappings, descriptor);
        // A queue can rest behind a packet of another kind for hours, and the list can be long.
        if found.is_some() || self.unlisted.len() >= MAX_KEPT {
            self.unlisted.clear();
        }
        self.unlisted.extend(found.is_none().then_some(descriptor));
        found
    }

    fn read_list(&mut self, space: &dyn AddressSpace, mappings: &Mappings) -> Option<()> {
        self.first = self.first.or_else(|| find_list(space, mappings));
        let first = Entry::read(space, pointer(space, self.first?)?);
        let entries = std::iter::successors(first, |entry| Entry::read(space, entry.next));
        self.entries = entries.take(MAX_ENTRIES).collect();
        self.entries.sort_by_key(|entry| entry.base);
        Some(())
    }

    fn look_up(
        &mut self,
        space: &dyn AddressSpace,
        mappings: &mut Mappings,
        descriptor: u64,
    ) -> Option<String> {
        let place =
            self.entries.partition_point(|entry| entry.base <= descriptor).checked_sub(1)?;
        let entry = self.entries[place];
        entry.is_listed(space, self.first?)?.then_some(())?;
        let uri = string(space, entry.uri)?;
        if !self.code_objects.contains_key(&uri) && self.loads < LOADS_A_LOOK {
            self.loads += 1;
            if self.code_objects.len() >= MAX_KEPT {
                self.code_objects.clear();
            }
            self.code_objects.insert(uri.clone(), load(space, mappings, &uri));
        }
        let (place, elf) = self.code_objects.get(&uri)?.as_ref()?;
        let (start, symbol) = elf.symbol_at(&Bytes(place, space), descriptor - entry.base)?;
        let mangled = symbol.strip_suffix(b".kd").filter(|_| start == descriptor - entry.base)?;
        Some(demangle(mangled, true))
    }
}

fn pointer(space: &dyn AddressSpace, address: u64) -> Option<u64> {
    Some(number::<8>(&space.read(address, 8, Backing::Pages)?, 0))
}

fn string(space: &dyn AddressSpace, address: u64) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    while text.len() < LONGEST_URI {
        let start = address.checked_add(text.len() as u64)?;
        text.extend(space.read(start, (PIECE - start % PIECE) as usize, Backing::Pages)?);
        if let Some(end) = memchr::memchr(0, &text) {
            text.truncate(end);
            return Some(text);
        }
    }
    None
}

/// A wheel can bring a second copy of the runtime, whose list stays empty.
fn find_list(space: &dyn AddressSpace, mappings: &Mappings) -> Option<u64> {
    let starts =
        mappings.0.iter().filter(|it| it.offset == 0 && it.file_name().starts_with(RUNTIME));
    starts.take(4).find_map(|mapping| {
        let file = space.open(mapping)?;
        let elf = Elf::read(&*file, abi::STT_OBJECT)?;
        let from_start = elf.find(&*file, LIST_SYMBOL)?.checked_sub(elf.address_of(0)?)?;
        let first = mapping.start.checked_add(from_start)?.checked_add(FIRST)?;
        (pointer(space, first)? != 0).then_some(first)
    })
}

/// A URI is `file://PATH` or `memory://PID`, and may end with `#offset=N&size=N`.
fn load(space: &dyn AddressSpace, mappings: &mut Mappings, uri: &[u8]) -> Option<(Place, Elf)> {
    let uri = str::from_utf8(uri).ok()?;
    let (location, range) = uri.split_once(['#', '?']).unwrap_or((uri, ""));
    let value = |key: &str| {
        let text = range.split('&').find_map(|pair| pair.strip_prefix(key))?;
        text.strip_prefix("0x")
            .map_or_else(|| text.parse().ok(), |hex| u64::from_str_radix(hex, 16).ok())
    };
    let file = match location.strip_prefix("file://") {
        Some(path) => {
            // Only a file that the job has mapped is opened, so its memory cannot send root to any other.
            let path = Vec::from_iter(percent_encoding::percent_decode_str(path));
            if mappings.0.iter().all(|mapping| mapping.path != path) {
                *mappings = Mappings::parse(&space.maps().ok()?);
            }
            Some(space.open(mappings.0.iter().find(|mapping| mapping.path == path)?)?)
        }
        None => location.starts_with("memory://").then_some(None)?,
    };
    let place = Place {
        file,
        offset: value("offset=").unwrap_or(0),
        size: value("size=").unwrap_or(u64::MAX),
    };
    let elf = Elf::read(&Bytes(&place, space), abi::STT_OBJECT)?;
    Some((place, elf))
}
