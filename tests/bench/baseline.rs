//! The C readers in `c/baseline.c`, built with `-O2` and loaded into this process.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::process::Command;

use libloading::Library;

pub struct Baseline(Library);

impl Baseline {
    pub fn build() -> Self {
        let library = concat!(env!("CARGO_TARGET_TMPDIR"), "/baseline.so");
        let built = Command::new("cc")
            .args(["-O2", "-shared", "-fPIC", "-o", library, "tests/bench/c/baseline.c"])
            .status();
        assert!(built.is_ok_and(|status| status.success()), "the baselines need a C compiler");
        // SAFETY: the library has no initialiser.
        Self(unsafe { Library::new(library) }.unwrap())
    }

    /// A function that scans these lines, and checks that it understood them all.
    pub fn scanner(&self, text: &str) -> impl Fn() {
        let lines: Vec<CString> = text.lines().map(|line| CString::new(line).unwrap()).collect();
        let pointers: Vec<*const c_char> = lines.iter().map(|line| line.as_ptr()).collect();
        move || {
            // SAFETY: this is its signature, and `lines` keeps the strings alive.
            let decoded = unsafe {
                self.0
                    .get::<unsafe extern "C" fn(*const *const c_char, usize) -> u64>(b"scan_lines")
                    .unwrap()(pointers.as_ptr(), lines.len())
            };
            assert_eq!(decoded, lines.len() as u64);
        }
    }

    pub fn read_like_amd(&self, pipes: &[OwnedFd], events: u64) {
        let fds: Vec<RawFd> = pipes.iter().map(AsRawFd::as_raw_fd).collect();
        // SAFETY: this is its signature, and it only borrows the descriptors.
        let read = unsafe {
            self.0
                .get::<unsafe extern "C" fn(*const RawFd, usize, u64) -> u64>(b"read_like_amd")
                .unwrap()(fds.as_ptr(), fds.len(), events)
        };
        assert_eq!(read, events);
    }

    pub fn poll_and_read(&self, pipe: &OwnedFd, events: u64) {
        // SAFETY: this is its signature, and it only borrows the descriptor.
        let read = unsafe {
            self.0.get::<unsafe extern "C" fn(RawFd, u64) -> u64>(b"poll_and_read").unwrap()(
                pipe.as_raw_fd(),
                events,
            )
        };
        assert_eq!(read, events);
    }
}
