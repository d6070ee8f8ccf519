//! The names of the kernel's functions, by address.
//!
//! The kernel is asked for each. Reading all of `/proc/kallsyms` takes long enough for a brief
//! process to be gone before it is looked up.

use std::os::fd::AsRawFd;

use super::assembler::*;
use super::program::string_in;
use crate::sys::bpf::{self, Function, Queue};

const NAME_WORDS: usize = 16;

#[derive(Debug)]
pub(super) struct Symbols {
    print: Function,
    printed: Queue<NAME_WORDS>,
}

impl Symbols {
    pub(super) fn new() -> nix::Result<Self> {
        let (format, printed) = (bpf::constant(*b"%ps\0\0\0\0\0")?, Queue::new(1)?);
        let name = -8 * NAME_WORDS as i16;
        let address = name - 8;
        let mut program = vec![follow(1), store(address, 1)];
        program.extend((name..0).step_by(8).map(|offset| store_number(offset, 0)));
        program.extend(
            [point(1, name), load(3, Part::Value, format.as_raw_fd()), point(4, address)].concat(),
        );
        program.extend([set(2, (-name).into()), set(5, 8), call(SNPRINTF)]);
        program.extend(push_and_exit(printed.descriptor(), name));
        Ok(Self { print: Function::new(&program)?, printed })
    }

    /// The function that a return address leads back into.
    pub(super) fn caller(&self, address: u64) -> Option<String> {
        // A call can be a function's last instruction, so the address may be the next one's first.
        self.print.call(address.saturating_sub(1)).ok()?;
        plain(str::from_utf8(&string_in(&self.printed.pop()?)).ok()?).map(str::to_owned)
    }
}

/// A name without its module, or a suffix such as the compiler's `.constprop.0`. An address with
/// no name is printed as a number, which must not reach a recording.
fn plain(printed: &str) -> Option<&str> {
    printed.split(['.', ' ']).next().filter(|name| !name.is_empty() && !name.starts_with("0x"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_is_made_plain_and_an_address_is_dropped() {
        let printed =
            ["first", "second.constprop.0 [amdgpu]", "third [amdgpu]", "0xffffffffc0001000"];
        assert_eq!(printed.map(super::plain), [Some("first"), Some("second"), Some("third"), None]);
    }
}
