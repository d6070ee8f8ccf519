//! Kernel lines for the benchmarks, of the lengths that a host has after a day's uptime.

use std::fmt::Write;

pub const DAY_NS: u64 = 86_400_000_000_000;

/// Scatters consecutive numbers.
pub fn scatter(n: u64) -> u64 {
    (n ^ n >> 3).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 24
}

/// One line of kind `id`, about this page.
pub fn line(text: &mut String, id: u8, time: u64, page: u64, inward: bool) {
    let (route, trigger) = if inward { ("0->1a2b", 1) } else { ("1a2b->0", 2) };
    let _ = match id {
        5 => writeln!(text, "5 {time} -424242 @{page:x}(200) {route} ffffffff:ffffffff {trigger}"),
        6 => writeln!(text, "6 {time} -424242 @{page:x}(200) {route} {trigger} 0"),
        7 => writeln!(text, "7 {time} -424242 @{page:x}(1a2b) W"),
        8 => writeln!(text, "8 {time} -424242 @{page:x}(1a2b) M"),
        9 => writeln!(text, "9 {time} -424242 1a2b 1"),
        10 => writeln!(text, "a {time} -424242 1a2b 0"),
        _ => writeln!(text, "b {time} -424242 @{page:x}(200) 1a2b 1"),
    };
}

/// The events of one served fault, in the driver's order.
pub const FAULT: [u8; 5] = [7, 5, 11, 6, 8];

/// Lines of these kinds in turn. The ranges come from a working set of 1 GiB.
pub fn cycle(ids: &[u8], count: usize) -> String {
    let mut text = String::new();
    for n in 0..count as u64 {
        let round = n / ids.len() as u64;
        let page = 0x7_f3a0_0000 + scatter(round) % 512 * 0x200;
        line(
            &mut text,
            ids[n as usize % ids.len()],
            DAY_NS + n * 66_667,
            page,
            !round.is_multiple_of(4),
        );
    }
    text
}

/// As many whole lines of `text` as fit the kernel's 1024 bytes.
pub fn full_buffer(text: &str) -> &str {
    &text[..=text[..1024].rfind('\n').unwrap()]
}
