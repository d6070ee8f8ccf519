//! Small recordings, written by hand.

pub const MS: u64 = 1_000_000;
pub const SECOND: u64 = 1000 * MS;

/// A recording of all processes on GPU `a`, from 0 until `end`.
pub fn recording(lines: &str, end: u64) -> String {
    format!(
        "kfd-recording 1\nhost name=n1 boot_id=one kernel=6.12.0 driver=1.18 page_size=4096\n\
         gpu index=0 node=1 id=10 pci=0000:05:00.0 partition=0 gfx=gfx942\n\
         coverage processes=all events=0x7fffffffffffffff\nbegin at=0 offset_ns=1700000000000000000\n\
         {lines}end at={end} whole=1\n"
    )
}

/// A stall for want of VRAM.
pub fn stall(pid: u32, start: u64, length: u64) -> String {
    format!("k 9 {start} -{pid} a 2\nk a {} -{pid} a 0\n", start + length)
}

/// A stall of this length in each of the first seconds.
pub fn each_second(pid: u32, seconds: u64, length: u64) -> String {
    (0..seconds).map(|second| stall(pid, second * SECOND + MS, length)).collect()
}
