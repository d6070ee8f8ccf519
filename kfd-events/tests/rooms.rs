//! Imports run one way between the library's folders, and between the tool's.

use std::fs;
use std::path::{Path, PathBuf};

/// Each room of the library, and the others that it may use.
const ROOMS: &[(&str, &[&str])] = &[
    ("event", &[]),
    ("decode", &["event"]),
    ("recording", &["event", "decode"]),
    ("analysis", &["event"]),
    ("render", &["event", "analysis"]),
    ("sys", &["event"]),
    ("host", &["event", "decode", "sys"]),
    ("stream", &["event", "decode", "host", "sys"]),
    ("sim", &["event", "decode", "host", "stream", "sys"]),
    ("session", &["event", "decode", "recording", "analysis", "host", "stream", "sys"]),
];

fn sources(folder: &Path) -> Vec<(PathBuf, String)> {
    let mut found = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        match path.is_dir() {
            true => found.extend(sources(&path)),
            false => found.push((path.clone(), fs::read_to_string(path).unwrap())),
        }
    }
    assert!(!found.is_empty(), "{}", folder.display());
    found
}

/// The lines of a file that are neither comments nor its tests.
fn code(text: &str) -> impl Iterator<Item = &str> {
    text.lines()
        .take_while(|line| *line != "#[cfg(test)]")
        .filter(|line| !line.trim().starts_with("//"))
}

#[test]
fn each_room_of_the_library_uses_only_those_below_it() {
    for (room, allowed) in ROOMS {
        for (path, text) in sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(room)) {
            for rest in code(&text).flat_map(|line| line.split("crate::").skip(1)) {
                let used = rest.split(|c: char| !c.is_alphanumeric()).next().unwrap();
                assert!(
                    used == *room || allowed.contains(&used),
                    "{} uses crate::{rest}",
                    path.display()
                );
            }
        }
    }
}

#[test]
fn decoding_analysis_and_rendering_touch_no_file_clock_or_thread() {
    for room in ["decode", "analysis", "render"] {
        for (path, text) in sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(room)) {
            for banned in
                ["std::fs", "std::env", "std::thread", "BootTime::now", "Instant::", "Note::now"]
            {
                assert!(
                    !code(&text).any(|line| line.contains(banned)),
                    "{} uses {banned}",
                    path.display()
                );
            }
        }
    }
}

#[test]
fn the_tools_shared_parts_use_no_command() {
    for room in ["options", "terminal"] {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../src").join(room);
        for (path, text) in sources(&folder) {
            assert!(!code(&text).any(|line| line.contains("commands::")), "{}", path.display());
        }
    }
}
