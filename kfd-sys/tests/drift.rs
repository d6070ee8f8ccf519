//! The committed bindings agree with the header that this build was given.

use std::collections::BTreeMap;

const COMMITTED: &str = include_str!("../src/bindings.rs");
const GENERATED: &str = include_str!(concat!(env!("OUT_DIR"), "/bindings.rs"));
const HEADER: &str = include_str!(concat!(env!("OUT_DIR"), "/include/linux/kfd_ioctl.h"));

/// Each constant's value, and each field's offset.
fn facts(bindings: &str) -> BTreeMap<String, String> {
    let fact = |statement: &str| {
        let words: String = statement.split_whitespace().collect();
        if let Some((_, constant)) = words.split_once("pubconst") {
            return Some((constant.split_once(':')?.0.into(), constant.split_once('=')?.1.into()));
        }
        let (field, offset) = words.split_once("offset_of!(")?.1.split_once(")-")?;
        Some((field.into(), offset.into()))
    };
    bindings.split(';').filter_map(fact).collect()
}

#[test]
fn the_committed_bindings_agree_with_the_header() {
    let (committed, generated) = (facts(COMMITTED), facts(GENERATED));
    assert_eq!(generated["kfd_ioctl_smi_events_args,anon_fd"], "4usize]");

    // The first line names the header by its checksum.
    if COMMITTED.lines().next() == GENERATED.lines().next() {
        assert!(COMMITTED == GENERATED, "src/bindings.rs is not what kfd-sys/regenerate writes");
    }
    // These count what the header has, or hold the size of a struct that has grown at its end.
    let grows = ["KFD_IOCTL_MINOR_VERSION", "AMDKFD_COMMAND_END", "AMDKFD_IOC_CREATE_QUEUE"];
    for (name, value) in generated.iter().filter(|(name, _)| !grows.contains(&name.as_str())) {
        assert_eq!(committed.get(name).unwrap_or(value), value, "{name}");
    }
}

#[test]
fn nothing_of_the_header_is_left_out() {
    let mut checked = 0;
    for line in HEADER.lines() {
        let wanted = match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["struct", name, "{"] => format!("pub struct {name} "),
            ["enum", name, "{"] => format!("pub type {name} "),
            ["#define", name, _, ..] if !name.contains('(') => format!("pub const {name}:"),
            _ => continue,
        };
        assert!(GENERATED.contains(&wanted), "{line}");
        checked += 1;
    }
    assert!(checked > 100, "only {checked} definitions were found");
}
