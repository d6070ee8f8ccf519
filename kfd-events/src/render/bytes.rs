//! How a figure of bytes moved is worded.

use crate::event::words::Bytes;

/// Whether the two bounds read the same.
pub(super) fn is_exact(certain: u64, possible: u64) -> bool {
    Bytes(certain).to_string() == Bytes(possible).to_string()
}

/// The figure if it is exact, and otherwise its bounds.
pub(super) fn bytes_moved(certain: u64, possible: u64) -> String {
    let (least, most) = (Bytes(certain), Bytes(possible));
    match certain {
        _ if is_exact(certain, possible) => most.to_string(),
        0 => format!("up to {most}"),
        _ => format!("between {least} and {most}"),
    }
}

/// Such as `8.00 MiB to GPU`, or `None` if nothing moved.
pub(super) fn moved_to(place: &str, certain: u64, possible: u64) -> Option<String> {
    (possible > 0).then(|| format!("{} to {place}", bytes_moved(certain, possible)))
}
