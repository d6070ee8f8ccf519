//! No error that the driver can print gets an all-clear. The texts are taken from the source of the
//! rig's kernels, and each is given the prefix that its macro prints.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use kfd_events::analysis::{Assessment, Report, Summary};
use kfd_events::recording::Reader;

/// The errors that a healthy host prints, one start of a text to a line.
const HARMLESS: &str = include_str!("fixtures/harmless-errors.txt");
const DEVICE: &str = "amdgpu 0000:2d:00.0:";
const MACROS: [&str; 13] = [
    "dev_err",
    "dev_crit",
    "dev_emerg",
    "dev_alert",
    "pr_err",
    "pr_crit",
    "pr_emerg",
    "pr_alert",
    "drm_err",
    "DRM_ERROR",
    "DRM_DEV_ERROR",
    "RAS_DEV_ERR",
    "WARN",
];

/// The starts of the names of the display's folder and files. Their errors do not touch compute work.
const OF_THE_DISPLAY: [&str; 8] = [
    "display",
    "dce_v",
    "atombios_",
    "amdgpu_atombios",
    "amdgpu_display",
    "amdgpu_connectors",
    "amdgpu_vkms",
    "amdgpu_securedisplay",
];

fn files(folder: &Path) -> Vec<(PathBuf, String)> {
    let read = |path: PathBuf| match path.is_dir() {
        _ if OF_THE_DISPLAY
            .iter()
            .any(|start| path.file_name().unwrap().to_str().unwrap().starts_with(start)) =>
        {
            Vec::new()
        }
        true if path.ends_with("asic_reg") => Vec::new(),
        true => files(&path),
        false => {
            vec![(path.clone(), String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned())]
        }
    };
    folder.read_dir().unwrap().flat_map(|entry| read(entry.unwrap().path())).collect()
}

/// The string literals at the start of `text`, joined.
fn literal(text: &str) -> String {
    let (mut joined, mut chars) = (String::new(), text.chars());
    while chars.by_ref().find(|next| !next.is_whitespace()) == Some('"') {
        while let Some(next) = chars.next().filter(|&next| next != '"') {
            joined.push(match (next == '\\').then(|| chars.next().unwrap()) {
                Some('n' | 't' | '\n') => ' ',
                escaped => escaped.unwrap_or(next),
            });
        }
    }
    joined
}

/// What a file defines `pr_fmt` or `dev_fmt` as.
fn own_prefix(source: &str, name: &str) -> Option<String> {
    Some(literal(source.split_once(&format!("#define {name}(fmt)"))?.1))
}

/// The prefix of `pr_err` for each file's name: its own, or that of a header which it includes.
fn inherited_prefixes(files: &[(PathBuf, String)]) -> BTreeMap<&str, String> {
    let mut prefixes = BTreeMap::new();
    loop {
        let known = prefixes.len();
        for (path, source) in files {
            let headers = source.lines().filter_map(|line| {
                line.strip_prefix("#include")?
                    .trim()
                    .trim_end_matches(['"', '>'])
                    .rsplit(['"', '<', '/'])
                    .next()
            });
            let prefix = own_prefix(source, "pr_fmt")
                .or_else(|| headers.filter_map(|header| prefixes.get(header).cloned()).next_back());
            prefixes
                .extend(prefix.map(|prefix| (path.file_name().unwrap().to_str().unwrap(), prefix)));
        }
        if prefixes.len() == known {
            return prefixes;
        }
    }
}

fn with_values(format: &str) -> String {
    let mut pieces = format.split('%');
    let first = pieces.next().unwrap().to_owned();
    pieces.fold(first, |line, piece| {
        let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit() || "-#.*lhzL".contains(c));
        line + if rest.starts_with('s') { "x" } else { "1" } + rest.get(1..).unwrap_or_default()
    })
}

fn enclosing_function(before: &str) -> &str {
    let head = before
        .lines()
        .rev()
        .find(|line| line.starts_with(|c: char| c.is_ascii_alphabetic()) && line.contains('('));
    head.and_then(|head| head.split('(').next()?.rsplit([' ', '*', '\t']).next())
        .unwrap_or("function")
}

/// Each error's format string, with the lines that it can be printed as.
fn errors(folder: &Path) -> BTreeMap<String, BTreeSet<String>> {
    let files = files(&folder.join("drivers/gpu/drm/amd"));
    let prefixes = inherited_prefixes(&files);
    let mut errors: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for (path, source) in &files {
        // A header's code is compiled as part of the files that include it.
        let of_includer =
            path.extension().is_some_and(|extension| extension == "h").then(|| "amdgpu: ".into());
        let pr = prefixes
            .get(path.file_name().unwrap().to_str().unwrap())
            .cloned()
            .or(of_includer)
            .unwrap_or_default();
        let dev = own_prefix(source, "dev_fmt").unwrap_or("amdgpu: ".into());
        for (name, (at, _)) in MACROS
            .iter()
            .flat_map(|name| source.match_indices(name).map(move |found| (*name, found)))
        {
            let is_whole_word =
                !source[..at].ends_with(|c: char| c.is_ascii_alphanumeric() || c == '_');
            let call = source[at + name.len()..].split(");").next().unwrap();
            let arguments = ["(", "_once(", "_ONCE(", "_ratelimited("]
                .iter()
                .find_map(|start| call.strip_prefix(start));
            let Some(text) = arguments
                .filter(|_| is_whole_word)
                .and_then(|all| Some(literal(&all[all.find('"')?..])))
            else {
                continue;
            };
            let function = enclosing_function(&source[..at]);
            let starts = match name {
                "DRM_ERROR" => vec![
                    format!("[drm:{function} [amdgpu]] *ERROR* "),
                    format!("[drm:{function}] *ERROR* "),
                ],
                "DRM_DEV_ERROR" => vec![format!("{DEVICE} [drm:{function} [amdgpu]] *ERROR* ")],
                "drm_err" => vec![format!("{DEVICE} [drm] *ERROR* ")],
                // Its text has no prefix, and the line after it names the place.
                "WARN" => vec![format!(
                    "WARNING: CPU: 1 PID: 1 at {}:1 {function}+0x1/0x9 [amdgpu] ",
                    path.strip_prefix(folder).unwrap().display()
                )],
                _ if name.starts_with("pr_") => vec![pr.clone()],
                _ => {
                    vec![format!("{DEVICE} {dev}"), format!("{DEVICE} "), format!("kfd kfd: {dev}")]
                }
            };
            errors
                .entry(text.trim().into())
                .or_default()
                .extend(starts.into_iter().map(|start| with_values(&(start + &text))));
        }
    }
    errors
}

/// The line follows one that is routine, so that the log is known to have the driver's lines.
fn verdict(line: &str) -> Assessment {
    let log = format!(
        "[    3.000000] {DEVICE} amdgpu: SMU is initialized successfully!\n[  100.000000] {line}\n"
    );
    let reader = Reader::new(log.as_bytes()).unwrap();
    let mut summary = Summary::new(reader.header());
    reader.for_each(|item| summary.push(&item.unwrap()));
    Report::new([summary]).verdict
}

#[test]
#[ignore = "needs the kernels' source: run tests/log-messages"]
fn no_error_in_the_kernels_source_is_cleared() {
    assert_eq!(
        verdict(&format!("{DEVICE} amdgpu: ring sdma0 uses VM inv eng 12 on hub 0")),
        Assessment::Clear
    );
    let harmless =
        Vec::from_iter(HARMLESS.lines().filter(|line| !line.is_empty() && !line.starts_with('#')));
    let mut cleared = BTreeMap::new();
    for folder in std::env::var("KFD_KERNEL_SOURCES").unwrap().lines() {
        let errors = errors(Path::new(folder));
        assert!(errors.len() > 1000, "only {} errors were found in {folder}", errors.len());
        println!("{} error texts in {folder}", errors.len());
        for (text, lines) in errors
            .into_iter()
            .filter(|(text, _)| !harmless.iter().any(|start| text.starts_with(start)))
        {
            cleared.extend(
                lines
                    .into_iter()
                    .find(|line| verdict(line) == Assessment::Clear)
                    .map(|line| (text, line)),
            );
        }
    }
    assert!(
        cleared.is_empty(),
        "these get an all-clear:\n{}",
        Vec::from_iter(cleared.into_values()).join("\n")
    );
}
