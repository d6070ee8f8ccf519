//! The whole lines of several segments, one after another, while a recorder may be at work on them.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, Take};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::name::{Label, SegmentName};
use crate::recording::unpacked::Unpacked;

const BLOCK: usize = 64 * 1024;
/// No line of a recording is this long, so there is no need to wait for its end.
const LONGEST_HELD: usize = 2 << 20;
/// A whole gzip file can end in a few zeroes, but not in this many.
const FEWEST_LOST_BYTES: u64 = 10;

/// Tells how much each read takes.
pub(super) struct Metered<R, F>(pub(super) R, pub(super) F);

impl<R: Read, F: Fn(u64)> Read for Metered<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&len| self.1(len as u64))
    }
}

type Content<F> = Unpacked<Metered<Take<File>, F>>;

type OnDamage = Box<dyn Fn(&Path) + Send>;

pub(super) struct SegmentText<F> {
    paths: std::vec::IntoIter<PathBuf>,
    on_read: F,
    /// If set, it is told of each segment that does not unpack, which is then left out.
    on_damage: Option<OnDamage>,
    current: Option<(PathBuf, Content<F>)>,
    /// Whole lines lie between `given` and `whole`, and the start of another follows.
    text: Vec<u8>,
    given: usize,
    whole: usize,
}

impl<F: Fn(u64) + Clone> SegmentText<F> {
    pub(super) fn new(paths: Vec<PathBuf>, on_read: F) -> Self {
        let paths = paths.into_iter();
        Self {
            paths,
            on_read,
            on_damage: None,
            current: None,
            text: Vec::new(),
            given: 0,
            whole: 0,
        }
    }

    pub(super) fn skipping_damaged(self, on_damage: impl Fn(&Path) + Send + 'static) -> Self {
        Self { on_damage: Some(Box::new(on_damage)), ..self }
    }

    /// Returns whether there may be more.
    fn refill(&mut self) -> io::Result<bool> {
        self.text.drain(..self.whole);
        (self.given, self.whole) = (0, 0);
        let Some((path, input)) = &mut self.current else {
            let Some(path) = self.paths.next() else { return Ok(false) };
            // The numbers of the others show the reader that this one was deleted.
            if let Some(mut file) = open_under_any_label(&path)? {
                let written = written_len(&file)?;
                if let Some(on_damage) =
                    self.on_damage.as_ref().filter(|_| !unpacks(&file, written))
                {
                    on_damage(&path);
                    return Ok(true);
                }
                file.rewind()?;
                let input = Unpacked::new(Metered(file.take(written), self.on_read.clone()))?;
                self.current = Some((path, input));
            }
            return Ok(true);
        };
        let held = self.text.len();
        self.text.resize(held + BLOCK, 0);
        let read = input.read(&mut self.text[held..]);
        self.text.truncate(held + read.as_ref().map_or(0, |len| *len));
        match read {
            Ok(1..) if self.text.len() > LONGEST_HELD => self.whole = self.text.len(),
            Ok(1..) => self.whole = memchr::memrchr(b'\n', &self.text).map_or(0, |end| end + 1),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() != ErrorKind::UnexpectedEof => {
                let message = format!("{}: {error}", path.display());
                return Err(io::Error::new(error.kind(), message));
            }
            _ => {
                // A torn line could read as another event, but an end shows that it is whole.
                match self.text.trim_ascii_end().ends_with(b" whole=1") {
                    true => self.text.push(b'\n'),
                    false => self.text.clear(),
                }
                (self.whole, self.current) = (self.text.len(), None);
            }
        }
        Ok(true)
    }
}

impl<F: Fn(u64) + Clone> Read for SegmentText<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.given == self.whole && self.refill()? {}
        let len = (&self.text[self.given..self.whole]).read(buffer)?;
        self.given += len;
        Ok(len)
    }
}

/// Damage can unpack to other events, and shows only in the checksum at the end. So a segment is unpacked once
/// before any of it is used. One that is still being written has no end yet.
fn unpacks(file: &File, len: u64) -> bool {
    let unpacked = Unpacked::new(file.take(len)).and_then(|mut text| match text.is_gzip() {
        true => io::copy(&mut text, &mut io::sink()),
        false => Ok(len),
    });
    unpacked.err().is_none_or(|error| error.kind() == ErrorKind::UnexpectedEof)
}

/// `None` if it has been deleted. Labels only rise, so trying them in order cannot miss it.
fn open_under_any_label(path: &Path) -> io::Result<Option<File>> {
    let renamed = SegmentName::from_path(path).into_iter().flat_map(|name| {
        Label::ALL.map(|label| path.with_file_name(name.labelled(label).to_string()))
    });
    for path in [path.into()].into_iter().chain(renamed) {
        match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            opened => return opened.map(Some),
        }
    }
    Ok(None)
}

/// After a power cut a file can end in zeroes that were never written. They could unpack to events.
pub(crate) fn written_len(file: &File) -> io::Result<u64> {
    let len = file.metadata()?.len();
    let (mut end, mut block) = (len, [0; 4096]);
    while end > 0 {
        let start = end.saturating_sub(block.len() as u64);
        let block = &mut block[..(end - start) as usize];
        file.read_exact_at(block, start)?;
        let last = block.iter().rposition(|&byte| byte != 0);
        end = start + last.map_or(0, |last| last as u64 + 1);
        if last.is_some() {
            break;
        }
    }
    Ok(if len - end < FEWEST_LOST_BYTES { len } else { end })
}
