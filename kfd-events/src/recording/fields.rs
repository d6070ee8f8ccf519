//! The `tag key=value ...` lines of a recording, and their escapes.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::Write;
use std::str::FromStr;

use super::escapes::{escape, unescape};
use crate::event::kind::EventMask;
use crate::event::units::{BootTime, GpuId, Pid};

/// Linux's own limit on an argument. Escaped, it still fits a line that the reader accepts.
const LONGEST_VALUE: usize = 128 * 1024;

/// Builds one line, and ends it when dropped.
pub(super) struct Tag<'a>(&'a mut Vec<u8>);

impl<'a> Tag<'a> {
    pub(super) fn new(out: &'a mut Vec<u8>, tag: &str) -> Self {
        out.extend_from_slice(tag.as_bytes());
        Self(out)
    }

    /// For a value that needs no escapes.
    pub(super) fn put(&mut self, key: &str, value: impl Display) -> &mut Self {
        let _ = write!(self.0, " {key}={value}");
        self
    }

    pub(super) fn maybe(&mut self, key: &str, value: Option<impl Display>) -> &mut Self {
        if let Some(value) = value {
            self.put(key, value);
        }
        self
    }

    pub(super) fn text(&mut self, key: &str, value: Option<impl AsRef<[u8]>>) -> &mut Self {
        if let Some(value) = value {
            let value = value.as_ref();
            self.put(key, "");
            escape(self.0, &value[..value.len().min(LONGEST_VALUE)], false);
        }
        self
    }

    pub(super) fn time(&mut self, key: &str, time: impl Into<Option<BootTime>>) -> &mut Self {
        self.maybe(key, time.into().map(BootTime::as_nanos))
    }

    pub(super) fn hex(&mut self, key: &str, value: u64) -> &mut Self {
        self.put(key, format_args!("{value:#x}"))
    }
}

impl Drop for Tag<'_> {
    fn drop(&mut self) {
        self.0.push(b'\n');
    }
}

/// The `key=value` words after a tag. Each getter gives `None` for a missing or unreadable value.
#[derive(Clone, Copy)]
pub(super) struct Fields<'a>(pub(super) &'a [u8]);

impl<'a> Fields<'a> {
    pub(super) fn pairs(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        self.0.split(|&byte| byte == b' ').filter_map(|word| {
            let equals = word.iter().position(|&byte| byte == b'=')?;
            Some((&word[..equals], &word[equals + 1..]))
        })
    }

    pub(super) fn word(self, key: &str) -> Option<&'a str> {
        str::from_utf8(self.pairs().find(|pair| pair.0 == key.as_bytes())?.1).ok()
    }

    pub(super) fn get<T: FromStr>(self, key: &str) -> Option<T> {
        self.word(key)?.parse().ok()
    }

    pub(super) fn bytes(self, key: &str) -> Option<Cow<'a, [u8]>> {
        self.word(key).map(|word| unescape(word.as_bytes()))
    }

    pub(super) fn string(self, key: &str) -> Option<String> {
        self.bytes(key).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }

    pub(super) fn flag(self, key: &str) -> bool {
        self.word(key) == Some("1")
    }

    pub(super) fn hex(self, key: &str) -> Option<u64> {
        u64::from_str_radix(self.word(key)?.strip_prefix("0x")?, 16).ok()
    }

    pub(super) fn events(self) -> Option<EventMask> {
        self.hex("events").map(EventMask::from_bits_retain)
    }

    pub(super) fn time(self, key: &str) -> Option<BootTime> {
        self.get(key).map(BootTime::from_nanos)
    }

    pub(super) fn gpu(self, key: &str) -> Option<GpuId> {
        GpuId::new(self.get(key)?)
    }

    pub(super) fn pid(self, key: &str) -> Option<Pid> {
        Pid::new(self.get(key)?)
    }
}
