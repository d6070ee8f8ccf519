//! The symbols and segments of a program, a library or a GPU's code object. A job chooses these files, so no
//! length in one is trusted.

use std::fs::File;
use std::os::unix::fs::FileExt;

use cpp_demangle::DemangleOptions;
use elf::abi;
use elf::endian::LittleEndian;
use elf::file::{Class, FileHeader};
use elf::section::{SectionHeader, SectionHeaderTable};
use elf::segment::{ProgramHeader, SegmentTable};
use elf::symbol::SymbolTable;

const HEADER_BYTES: u64 = 64;
const SECTION_BYTES: u64 = 64;
const SEGMENT_BYTES: u64 = 56;
const LONGEST_TABLE: u64 = 32 << 20;
const LONGEST_MANGLED_NAME: u64 = 16 << 10;
/// A longer name is cut. Those of templates can run to pages.
pub(crate) const LONGEST_NAME: usize = 400;
const MAX_ALIASES: usize = 8;

/// Bytes that can be read at any offset.
pub trait Source {
    /// `None` unless all of them are there.
    fn read(&self, offset: u64, len: usize) -> Option<Vec<u8>>;
}

impl Source for File {
    fn read(&self, offset: u64, len: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    }
}

pub(super) fn read_table(source: &dyn Source, offset: u64, len: u64) -> Option<Vec<u8>> {
    source.read(offset, (len <= LONGEST_TABLE).then_some(len as usize)?)
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Symbol {
    pub(super) address: u64,
    size: u32,
    name: u32,
}

/// It holds no names. Those are read from the source when they are asked for.
#[derive(Debug)]
pub(super) struct Elf {
    segments: Vec<ProgramHeader>,
    /// In the order of their addresses.
    symbols: Vec<Symbol>,
    names: SectionHeader,
}

impl Elf {
    /// Keeps the symbols of one type, such as `STT_FUNC`.
    pub(super) fn read(source: &dyn Source, symbol_type: u8) -> Option<Self> {
        let start = read_table(source, 0, HEADER_BYTES)?;
        let (ident, tail) = start.split_at(abi::EI_NIDENT);
        let ident = elf::file::parse_ident::<LittleEndian>(ident).ok()?;
        let header =
            FileHeader::parse_tail(ident, tail).ok().filter(|it| it.class == Class::ELF64)?;
        let segments =
            read_table(source, header.e_phoff, u64::from(header.e_phnum) * SEGMENT_BYTES)?;
        let sections =
            read_table(source, header.e_shoff, u64::from(header.e_shnum) * SECTION_BYTES)?;
        let sections = SectionHeaderTable::new(LittleEndian, Class::ELF64, &sections);

        // A stripped file has only the second table.
        let (table, names) = [abi::SHT_SYMTAB, abi::SHT_DYNSYM].into_iter().find_map(|kind| {
            let table = sections.iter().find(|section| section.sh_type == kind)?;
            let names = sections.get(table.sh_link as usize).ok()?;
            Some((read_table(source, table.sh_offset, table.sh_size)?, names))
        })?;
        let mut symbols: Vec<Symbol> = SymbolTable::new(LittleEndian, Class::ELF64, &table)
            .iter()
            .filter(|symbol| symbol.st_symtype() == symbol_type && !symbol.is_undefined())
            .map(|it| Symbol { address: it.st_value, size: it.st_size as u32, name: it.st_name })
            .collect();
        symbols.sort_by_key(|symbol| symbol.address);
        let segments = SegmentTable::new(LittleEndian, Class::ELF64, &segments).iter().collect();
        Some(Self { segments, symbols, names })
    }

    pub(super) fn segment(&self, kind: u32) -> Option<&ProgramHeader> {
        self.segments.iter().find(|segment| segment.p_type == kind)
    }

    fn loaded(&self) -> impl Iterator<Item = &ProgramHeader> {
        self.segments.iter().filter(|segment| segment.p_type == abi::PT_LOAD)
    }

    /// The address that the file's own tables use for one of its bytes.
    pub(super) fn address_of(&self, offset: u64) -> Option<u64> {
        self.loaded().find_map(|segment| {
            let inside =
                offset.checked_sub(segment.p_offset).filter(|&it| it < segment.p_filesz)?;
            segment.p_vaddr.checked_add(inside)
        })
    }

    pub(super) fn offset_of(&self, address: u64) -> Option<u64> {
        self.loaded().find_map(|segment| {
            let inside =
                address.checked_sub(segment.p_vaddr).filter(|&it| it < segment.p_filesz)?;
            segment.p_offset.checked_add(inside)
        })
    }

    /// The address of the symbol with this name.
    pub(super) fn find(&self, source: &dyn Source, name: &str) -> Option<u64> {
        let names = read_table(source, self.names.sh_offset, self.names.sh_size)?;
        let is_it = |symbol: &&Symbol| {
            let rest =
                names.get(symbol.name as usize..).and_then(|it| it.strip_prefix(name.as_bytes()));
            rest.is_some_and(|rest| rest.starts_with(b"\0"))
        };
        self.symbols.iter().find(is_it).map(|symbol| symbol.address)
    }

    /// The start and the mangled name of the symbol that holds an address. The nearest symbol is no
    /// answer, because a stripped file has none for most of its functions.
    pub(super) fn symbol_at(&self, source: &dyn Source, address: u64) -> Option<(u64, Vec<u8>)> {
        let before = &self.symbols[..self.symbols.partition_point(|it| it.address <= address)];
        let start = before.last()?.address;
        let aliases = before.iter().rev().take(MAX_ALIASES).filter(|symbol| {
            symbol.address == start && address - start < u64::from(symbol.size.max(1))
        });
        // Of `free`, `cfree` and `__libc_free`, people know the first.
        let names = aliases.filter_map(|symbol| self.name(source, symbol));
        Some((start, names.min_by_key(|name| (name.starts_with(b"_"), name.len()))?))
    }

    fn name(&self, source: &dyn Source, symbol: &Symbol) -> Option<Vec<u8>> {
        let room = self.names.sh_size.checked_sub(symbol.name.into())?;
        let offset = self.names.sh_offset.checked_add(symbol.name.into())?;
        [256, LONGEST_MANGLED_NAME].into_iter().find_map(|len| {
            let mut name = read_table(source, offset, room.min(len))?;
            name.truncate(memchr::memchr(0, &name)?);
            Some(name)
        })
    }
}

/// A name as its source code has it. A function's parameters are left out unless `has_parameters` is set.
pub(super) fn demangle(mangled: &[u8], has_parameters: bool) -> String {
    let options = DemangleOptions::new().no_return_type();
    let options = if has_parameters { options } else { options.no_params() };
    let mut name = Shortened::default();
    // A plain name such as `f` would be read as the mangled form of a type.
    let symbol = mangled.starts_with(b"_Z").then(|| cpp_demangle::Symbol::new(mangled).ok());
    let is_done =
        symbol.flatten().is_some_and(|it| it.structured_demangle(&mut name, &options).is_ok());
    if !is_done && !name.is_cut {
        name = Shortened::default();
        let _ = std::fmt::Write::write_str(&mut name, &String::from_utf8_lossy(mangled));
    }
    if name.is_cut { name.text + "..." } else { name.text }
}

/// Ends the demangling once the name is long enough, since a short mangled name can stand for an enormous one.
#[derive(Default)]
struct Shortened {
    text: String,
    is_cut: bool,
}

impl std::fmt::Write for Shortened {
    fn write_str(&mut self, part: &str) -> std::fmt::Result {
        let fitting = part.floor_char_boundary(LONGEST_NAME - self.text.len());
        self.text.push_str(&part[..fitting]);
        self.is_cut |= fitting < part.len();
        if self.is_cut { Err(std::fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected names are those of `c++filt`.
    #[test]
    fn a_name_is_demangled_and_a_plain_one_is_kept() {
        assert_eq!(demangle(b"_Z4gemmPKfPfi", true), "gemm(float const*, float*, int)");
        assert_eq!(demangle(b"_ZN2at6native6reduceILi512EEEvPf", false), "at::native::reduce<512>");
        assert_eq!(demangle(b"f", true), "f");
        assert_eq!(demangle(b"_Z9broken", true), "_Z9broken");
    }

    #[test]
    fn a_long_name_is_cut() {
        let mangled = format!("_Z1000{}v", "a".repeat(1000));
        assert_eq!(demangle(mangled.as_bytes(), true), "a".repeat(LONGEST_NAME) + "...");
    }
}
