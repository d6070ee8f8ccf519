//! Reads the small text files of sysfs and `/proc`.

use std::fs;
use std::path::Path;
use std::str::FromStr;

/// The value of a one-line file, or `None` if it cannot be had.
pub(crate) fn read_value<T: FromStr>(path: impl AsRef<Path>) -> Option<T> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// A file that holds names, which need not be UTF-8.
pub(crate) fn read_lossy(path: impl AsRef<Path>) -> Option<String> {
    fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// The entries of a folder whose names are numbers, in order.
pub(crate) fn numbered_entries(folder: &Path) -> std::io::Result<Vec<u32>> {
    let mut numbers: Vec<u32> = fs::read_dir(folder)?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    numbers.sort_unstable();
    Ok(numbers)
}

/// The number after `key` in a text of `key value` or `key: value unit` lines.
pub(crate) fn keyed_number(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let value = line.strip_prefix(key)?.strip_prefix([' ', ':'])?;
        value.split_ascii_whitespace().next()?.parse().ok()
    })
}
