//! The names of the kernel's functions, by address.

use std::fs::File;
use std::io::{BufRead, BufReader};

use crate::host::read_lossy;

const KALLSYMS: &str = "/proc/kallsyms";

#[derive(Debug, Default)]
pub(super) struct Symbols {
    /// In order of address, each with where its name begins in `names`.
    functions: Vec<(u64, u32)>,
    /// Each name ends in a newline.
    names: String,
    modules: Option<String>,
}

/// Hands `visit` each function's address and name, for as long as it returns true.
fn each_function(mut table: impl BufRead, mut visit: impl FnMut(u64, &str) -> bool) {
    let mut line = String::new();
    while table.read_line(&mut line).is_ok_and(|length| length > 0) {
        let mut words = line.split_ascii_whitespace();
        if let (Some(address), Some("t" | "T" | "w" | "W"), Some(name)) =
            (words.next(), words.next(), words.next())
            && let Ok(address) = u64::from_str_radix(address, 16)
            && !visit(address, name)
        {
            return;
        }
        line.clear();
    }
}

fn open() -> Option<impl BufRead> {
    File::open(KALLSYMS).ok().map(BufReader::new)
}

/// Whether this process is shown addresses. The others read zeroes.
pub(super) fn are_visible() -> bool {
    let mut first = 0;
    if let Some(table) = open() {
        each_function(table, |address, _| {
            first = address;
            false
        });
    }
    first != 0
}

/// The name and address of each module.
fn modules() -> String {
    let list = read_lossy("/proc/modules").unwrap_or_default();
    list.lines().flat_map(|line| line.split(' ').step_by(5)).collect()
}

impl Symbols {
    /// Reads the table if it never has, or if modules have come or gone. Returns whether it did.
    pub(super) fn refresh(&mut self) -> bool {
        let modules = Some(modules());
        let is_stale = modules != self.modules;
        if is_stale {
            *self = Self { modules, ..open().map(Self::parse).unwrap_or_default() };
        }
        is_stale
    }

    fn parse(table: impl BufRead) -> Self {
        let mut this = Self::default();
        each_function(table, |address, name| {
            // Padding before a function has a name of its own, and never runs.
            if address != 0 && !name.starts_with("__pfx_") {
                this.functions.push((address, this.names.len() as u32));
                // The compiler names its variants of a function `name.constprop.0` and the like.
                this.names.extend([name.split('.').next().unwrap_or(name), "\n"]);
            }
            true
        });
        this.functions.sort_unstable();
        this.functions.shrink_to_fit();
        this.names.shrink_to_fit();
        this
    }

    /// The function that a return address leads back into.
    pub(super) fn caller(&self, address: u64) -> Option<&str> {
        // A call can be a function's last instruction, so the address may be the next one's first.
        let after = self.functions.partition_point(|function| function.0 < address);
        let (_, start) = self.functions.get(after.checked_sub(1)?)?;
        self.names.get(*start as usize..)?.lines().next()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_gets_the_plain_name_of_the_function_before_it() {
        let table = "0300 t in_module\t[amdgpu]\n0100 T first\n01f0 t __pfx_second\n\
                     0200 t second.constprop.0\n0280 D data\nnot a symbol\n";
        let symbols = Symbols::parse(table.as_bytes());
        let names = [0x50, 0x1f8, 0x200, 0x290, 0x301].map(|address| symbols.caller(address));
        assert_eq!(names, [None, Some("first"), Some("first"), Some("second"), Some("in_module")]);
    }
}
