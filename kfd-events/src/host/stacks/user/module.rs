//! A program or a library: the function at each address, and how to get from there to its caller.

use std::collections::HashMap;
use std::fs::File;

use elf::abi;
use gimli::{
    BaseAddresses, EhFrame, EhFrameHdr, EhFrameOffset, LittleEndian, UnwindContext, UnwindSection,
};

use super::unwind::Step;
use crate::host::elf::{Elf, Source, demangle, read_table};

const LONGEST_ENTRY: u32 = 1 << 20;
const MAX_KEPT: usize = 4096;

/// What is known of one address.
#[derive(Clone)]
pub(super) struct Code {
    pub(super) address: u64,
    pub(super) function: Option<String>,
    pub(super) step: Option<Step>,
}

pub(super) struct Module {
    file: File,
    elf: Elf,
    /// The address and the bytes of `.eh_frame_hdr`, which is the index of the unwinding tables.
    index: Option<(u64, Vec<u8>)>,
    known: HashMap<u64, Code>,
}

impl Module {
    pub(super) fn read(file: File) -> Option<Self> {
        let elf = Elf::read(&file, abi::STT_FUNC)?;
        let index = elf.segment(abi::PT_GNU_EH_FRAME).and_then(|segment| {
            Some((segment.p_vaddr, read_table(&file, segment.p_offset, segment.p_filesz)?))
        });
        Some(Self { file, elf, index, known: HashMap::new() })
    }

    pub(super) fn code_at(&mut self, offset: u64) -> Option<Code> {
        if let Some(code) = self.known.get(&offset) {
            return Some(code.clone());
        }
        if self.known.len() >= MAX_KEPT {
            self.known.clear();
        }
        let address = self.elf.address_of(offset)?;
        let function =
            self.elf.symbol_at(&self.file, address).map(|(_, name)| demangle(&name, false));
        let code = Code { address, function, step: self.step(address) };
        Some(self.known.entry(offset).or_insert(code).clone())
    }

    /// One entry of `.eh_frame`, with its length.
    fn entry(&self, address: u64) -> Option<Vec<u8>> {
        let offset = self.elf.offset_of(address)?;
        let len = u32::from_le_bytes(*self.file.read(offset, 4)?.first_chunk()?);
        self.file.read(offset, (4..=LONGEST_ENTRY).contains(&len).then_some(len as usize + 4)?)
    }

    /// `.eh_frame` can take tens of megabytes. So only the function's entry is read, with the common entry that
    /// it refers to, and the two are put side by side as a section of their own.
    fn step(&self, address: u64) -> Option<Step> {
        let (index_address, index) = self.index.as_ref()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(*index_address);
        let index = EhFrameHdr::new(index, LittleEndian).parse(&bases, 8).ok()?;
        let entry_address = index.table()?.lookup(address, &bases).ok()?.direct().ok()?;

        let mut entry = self.entry(entry_address)?;
        let back_to_common = u32::from_le_bytes(*entry[4..].first_chunk()?);
        let mut section =
            self.entry(entry_address.checked_add(4)?.checked_sub(back_to_common.into())?)?;
        let start = section.len();
        entry[4..8].copy_from_slice(&(start as u32 + 4).to_le_bytes());
        section.extend(entry);

        let bases = bases.set_eh_frame(entry_address.checked_sub(start as u64)?);
        let mut section = EhFrame::new(&section, LittleEndian);
        section.set_address_size(8);
        let entry =
            section.fde_from_offset(&bases, EhFrameOffset(start), EhFrame::cie_from_offset).ok()?;
        let mut context = UnwindContext::new();
        Step::new(entry.unwind_info_for_address(&section, &bases, &mut context, address).ok()?)
    }
}
