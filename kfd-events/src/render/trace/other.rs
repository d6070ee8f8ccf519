//! Another program's trace, which our events are added to. Its own bytes are not changed.
//!
//! | The other trace | Result |
//! |---|---|
//! | Has `inf`, `NaN` or another bare word, any byte in a string, or missing or trailing commas | Merged, since Perfetto loads it |
//! | Is a bare list with no closing bracket, or one that stops inside an event | Merged. Perfetto ignores the partial event |
//! | Is an object that is cut short | Refused, as Perfetto does |
//! | Is larger than 2 GiB, plain or unpacked | Refused, because it is held in memory |

use std::collections::HashSet;
use std::fmt;

use super::loose_json::{Cursor, number};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Why bytes cannot be used as an [`OtherTrace`].
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct OtherTraceError(Flaw);

#[derive(Debug, thiserror::Error)]
enum Flaw {
    /// They are not JSON with a list of trace events.
    #[error("it is not a trace in Chrome's JSON format")]
    NotATrace,
    /// They end before the outermost object does.
    #[error("it is cut short, or one of its strings has no closing quote")]
    CutShort,
    /// The list of events holds something other than an event.
    #[error("its list of events holds something that is not an event, after {offset} bytes")]
    NotAnEvent { offset: usize },
    /// Its `baseTimeNanoseconds` cannot be read, so its clock is not known.
    #[error("its baseTimeNanoseconds is not a time in nanoseconds since 1970")]
    BadBaseTime,
}

/// A trace in Chrome's JSON format that another program wrote, such as PyTorch's profiler.
///
/// Like Perfetto, this accepts more than JSON does: words such as `inf`, any byte in a string,
/// missing and trailing commas, and a bare list of events that is not closed.
pub struct OtherTrace {
    bytes: Vec<u8>,
    list: EventList,
    /// The wall-clock time that its stamps count from.
    pub(super) base_ns: i64,
    pub(super) pids: HashSet<u64>,
    /// Its first and last stamp, in microseconds.
    pub(super) extent: Option<(f64, f64)>,
}

/// Where our events go, and what the text around them lacks.
#[derive(Debug, Clone, Copy, Default)]
struct EventList {
    end: usize,
    /// Whether an event comes before `end` with no comma after it.
    needs_comma: bool,
    ending: ListEnding,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum ListEnding {
    #[default]
    Bracket,
    NoBracket,
    /// The text stops inside an event. Perfetto ignores that, as long as it stays last.
    PartOfAnEvent,
}

impl OtherTrace {
    /// Finds the trace's clock, its processes and the end of its list of events.
    pub fn new(mut bytes: Vec<u8>) -> Result<Self, OtherTraceError> {
        // Perfetto refuses a file that starts with one.
        if bytes.starts_with(BYTE_ORDER_MARK) {
            bytes.drain(..BYTE_ORDER_MARK.len());
        }
        let mut trace = Self {
            bytes: Vec::new(),
            list: EventList::default(),
            base_ns: 0,
            pids: HashSet::new(),
            extent: None,
        };
        let mut cursor = Cursor::new(&bytes);
        let list = match cursor.peek() {
            Some(b'[') => trace.read_events(&bytes, &mut cursor),
            Some(b'{') => trace.read_document(&bytes, &mut cursor),
            _ => Err(Flaw::NotATrace),
        };
        let list = list.map_err(OtherTraceError)?;
        Ok(Self { bytes, list, ..trace })
    }

    /// The cursor is at the opening brace.
    fn read_document(&mut self, bytes: &[u8], cursor: &mut Cursor<'_>) -> Result<EventList, Flaw> {
        use Flaw::{BadBaseTime, CutShort, NotATrace};
        let mut list = None;
        cursor.at += 1;
        while cursor.peek().ok_or(CutShort)? != b'}' {
            let key = cursor.value().ok_or(CutShort)?;
            if !key.starts_with(b"\"") {
                return Err(NotATrace);
            }
            if key == br#""traceEvents""# && cursor.peek() == Some(b'[') {
                let events = self.read_events(bytes, cursor)?;
                if events.ending != ListEnding::Bracket {
                    return Err(CutShort);
                }
                list = Some(events);
                continue;
            }
            let value = cursor.value().ok_or(CutShort)?;
            if key == br#""baseTimeNanoseconds""# {
                self.base_ns = base_time(value).ok_or(BadBaseTime)?;
            }
        }
        list.ok_or(NotATrace)
    }

    /// The cursor is at the opening bracket.
    fn read_events(&mut self, bytes: &[u8], cursor: &mut Cursor<'_>) -> Result<EventList, Flaw> {
        cursor.at += 1;
        let ending = loop {
            match cursor.peek() {
                None => break ListEnding::NoBracket,
                Some(b']') => break ListEnding::Bracket,
                Some(b'{') => match cursor.value() {
                    Some(event) => self.read_event(event),
                    None => break ListEnding::PartOfAnEvent,
                },
                Some(_) => return Err(Flaw::NotAnEvent { offset: cursor.at }),
            }
        };
        let end = cursor.at;
        cursor.at += usize::from(ending == ListEnding::Bracket);
        Ok(EventList { end, needs_comma: bytes[..end].trim_ascii_end().ends_with(b"}"), ending })
    }

    fn read_event(&mut self, event: &[u8]) {
        let (mut start, mut duration, mut cursor) = (None, None, Cursor::new(&event[1..]));
        let time = |value| number::<f64>(value).filter(|time| time.is_finite());
        while let Some((key, value)) = cursor.value().and_then(|key| Some((key, cursor.value()?))) {
            match key {
                br#""pid""# => self.pids.extend(number::<u64>(value)),
                br#""ts""# => start = time(value),
                br#""dur""# => duration = time(value),
                _ => {}
            }
        }
        if let Some(start) = start {
            let end = start + duration.unwrap_or(0.0);
            let (first, last) = self.extent.unwrap_or((start, end));
            self.extent = Some((first.min(start), last.max(end)));
        }
    }

    /// The text that goes before our events.
    pub(super) fn head(&self) -> &[u8] {
        &self.bytes[..self.list.end]
    }

    /// Whether our first event needs a comma before it.
    pub(super) fn needs_comma(&self) -> bool {
        self.list.needs_comma
    }

    /// The text that goes after our events.
    pub(super) fn tail(&self) -> Vec<u8> {
        match self.list.ending {
            ListEnding::NoBracket => b"]\n".into(),
            _ => self.bytes[self.list.end..].into(),
        }
    }
}

/// A program that rewrites a trace may turn this into a float, which still holds whole seconds
/// exactly.
fn base_time(value: &[u8]) -> Option<i64> {
    let float = || number::<f64>(value).filter(|nanos| nanos.abs() < i64::MAX as f64);
    number(value).or_else(|| float().map(|nanos| nanos as i64))
}

impl fmt::Debug for OtherTrace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("OtherTrace");
        fields.field("len", &self.bytes.len()).field("base_ns", &self.base_ns);
        fields.finish_non_exhaustive()
    }
}
