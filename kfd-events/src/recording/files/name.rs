//! The file names of segments, such as `kfd-0000000012-20261226T031000Z.reset.kfd.gz`.

use std::fmt;
use std::path::Path;

use crate::event::words::rfc_3339;

const PREFIX: &str = "kfd-";
const EXTENSION: &str = ".kfd.gz";

/// The gravest thing that happened in or near a segment. A segment is renamed when this rises.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Label {
    Ordinary,
    /// An incident that closely follows another of its kind.
    Repeat,
    Stall,
    Fault,
    Reset,
}

impl Label {
    pub(crate) const ALL: [Self; 5] =
        [Self::Ordinary, Self::Repeat, Self::Stall, Self::Fault, Self::Reset];

    fn suffix(self) -> &'static str {
        match self {
            Self::Ordinary => "",
            Self::Repeat => ".repeat",
            Self::Stall => ".stall",
            Self::Fault => ".fault",
            Self::Reset => ".reset",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct SegmentName {
    pub(crate) number: u64,
    /// When it began, in UTC.
    date: String,
    pub(crate) label: Label,
}

impl SegmentName {
    pub(crate) fn new(number: u64, unix_ns: i64) -> Self {
        let date = format!("{:.19}Z", rfc_3339(unix_ns)).replace(['-', ':'], "");
        Self { number, date, label: Label::Ordinary }
    }

    /// `None` unless the file's name is exactly one that a recorder would give.
    pub(crate) fn from_path(path: &Path) -> Option<Self> {
        let whole = path.file_name()?.to_str()?;
        let (number, rest) =
            whole.strip_prefix(PREFIX)?.strip_suffix(EXTENSION)?.split_once('-')?;
        let (date, suffix) = rest.split_at_checked("20261226T031000Z".len())?;
        let label = Label::ALL.into_iter().find(|label| label.suffix() == suffix)?;
        let name = Self { number: number.parse().ok()?, date: date.into(), label };
        (name.to_string() == whole).then_some(name)
    }

    /// When it began, to the second.
    pub(super) fn unix_ns(&self) -> Option<i64> {
        self.date.parse::<jiff::Timestamp>().ok()?.as_nanosecond().try_into().ok()
    }

    pub(crate) fn labelled(&self, label: Label) -> Self {
        Self { label, ..self.clone() }
    }
}

impl fmt::Display for SegmentName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{:010}-{}{}{EXTENSION}", self.number, self.date, self.label.suffix())
    }
}
