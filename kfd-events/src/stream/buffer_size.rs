//! How large the kernel's event buffers are. No request reports it, and assuming too much would
//! hide a loss, so the larger size is used only where the driver has given a sign of it.
//!
//! Linux 6.13 and 6.14 have the larger buffer under 6.12's version, 1.17. There a burst that ends just under 1024
//! bytes raises a false alarm, until one read has returned more. A vendor's driver that took version 1.18 without
//! the larger buffer could lose lines unnoticed until its first migration ends; no such driver is known.

use crate::event::driver_version::DriverVersion;

const SMALL: usize = 1024;
pub(super) const LARGE: usize = 8192;

/// The buffer grew in Linux 6.13, which kept 6.12's version, 1.17. This one came with Linux 6.15.
const FIRST_VERSION_KNOWN_LARGE: DriverVersion = DriverVersion { major: 1, minor: 18 };

#[derive(Debug)]
pub(super) struct BufferSize {
    /// The size that reads have proved.
    proved: usize,
    /// Whether the driver's version implies the larger size, and no line has contradicted that.
    is_newer_driver: bool,
}

impl BufferSize {
    pub(super) fn new(version: Option<DriverVersion>) -> Self {
        Self { proved: SMALL, is_newer_driver: version >= Some(FIRST_VERSION_KNOWN_LARGE) }
    }

    pub(super) fn bytes(&self) -> usize {
        if self.is_newer_driver { self.proved.max(LARGE) } else { self.proved }
    }

    /// One read cannot return more than the buffer holds.
    pub(super) fn on_read(&mut self, len: usize) {
        if len > self.proved {
            self.proved = len.next_power_of_two().max(LARGE);
        }
    }

    /// The driver gained a migration's error field just before the larger buffer. A line without
    /// the field therefore comes from older event code, under a backported version number. A line
    /// with it proves nothing, because that patch can be backported alone.
    pub(super) fn on_migration_without_error_field(&mut self) {
        self.is_newer_driver = false;
    }
}
