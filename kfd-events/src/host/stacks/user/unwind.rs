//! Walks up a copied stack by the rules of the unwinding tables, which need no frame pointers.

use gimli::{CfaRule, RegisterRule, UnwindTableRow};

use super::capture::{Capture, REGISTERS, RETURN_ADDRESS, STACK_POINTER};

const DEEPEST: usize = 96;

/// Where a caller's register is to be found.
#[derive(Debug, Clone, Copy)]
enum Saved {
    /// On the stack, at this offset from the caller's stack pointer.
    At(i64),
    InRegister(usize),
    Lost,
}

/// How to get from one address in a function to that function's caller.
#[derive(Debug, Clone)]
pub(super) struct Step {
    /// The register and the offset that give the caller's stack pointer.
    frame: (usize, i64),
    registers: Vec<(usize, Saved)>,
}

impl Step {
    /// `None` where that takes a DWARF expression, as in a signal's trampoline. The walk ends there.
    pub(super) fn new(row: &UnwindTableRow<usize>) -> Option<Self> {
        let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
        let registers = row.registers().map(|(register, rule)| {
            let saved = match *rule {
                RegisterRule::Offset(offset) => Saved::At(offset),
                RegisterRule::Register(other) => Saved::InRegister(other.0.into()),
                RegisterRule::SameValue => Saved::InRegister(register.0.into()),
                _ => Saved::Lost,
            };
            (usize::from(register.0), saved)
        });
        let registers = registers.filter(|(register, _)| *register < REGISTERS).collect();
        Some(Self { frame: (register.0.into(), offset), registers })
    }

    fn take(
        &self,
        callee: &[Option<u64>; REGISTERS],
        capture: &Capture,
    ) -> Option<[Option<u64>; REGISTERS]> {
        let frame = (*callee.get(self.frame.0)?)?.checked_add_signed(self.frame.1)?;
        let mut caller = *callee;
        (caller[STACK_POINTER], caller[RETURN_ADDRESS]) = (Some(frame), None);
        for &(register, saved) in &self.registers {
            caller[register] = match saved {
                Saved::At(offset) => {
                    frame.checked_add_signed(offset).and_then(|at| capture.word_at(at))
                }
                Saved::InRegister(other) => callee.get(other).copied().flatten(),
                Saved::Lost => None,
            };
        }
        Some(caller)
    }
}

/// Hands `visit` an address in each function, innermost first, for as long as it gives the next step.
pub(super) fn walk(capture: &Capture, mut visit: impl FnMut(u64) -> Option<Step>) -> Option<()> {
    let mut registers = capture.registers().map(Some);
    for depth in 0..DEEPEST {
        // A call can be a function's last instruction, so a return address may be the next function's first.
        let address = registers[RETURN_ADDRESS]?.checked_sub((depth > 0).into())?;
        registers = visit(address)?.take(&registers, capture)?;
    }
    None
}
