//! Names and creates output files, and never destroys a recording unasked.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use kfd_events::Item;
use kfd_events::recording::{Format, Header, Reader, Writer};
use serde::Serialize;

/// Expands `%h`, `%p`, `%r`, `%j` and `%%`. Any other `%` stands for itself.
pub fn expand(pattern: &Path, header: &Header) -> PathBuf {
    let (mut name, mut rest) = (Vec::new(), pattern.as_os_str().as_bytes());
    while let [first, after @ ..] = rest {
        let value = match (first, after.first()) {
            (b'%', Some(b'h')) => Some(header.host.clone().unwrap_or_else(|| "host".into())),
            (b'%', Some(b'p')) => Some(std::process::id().to_string()),
            (b'%', Some(b'r')) => Some(header.rank.unwrap_or(0).to_string()),
            (b'%', Some(b'j')) => Some(header.job.clone().unwrap_or_else(|| "0".into())),
            (b'%', Some(b'%')) => Some("%".into()),
            _ => None,
        };
        rest = &after[usize::from(value.is_some())..];
        match value {
            // A value must not move the file into another folder.
            Some(value) => name.extend(value.replace('/', "_").bytes()),
            None => name.push(*first),
        }
    }
    OsString::from_vec(name).into()
}

/// Puts the rank before the extension, unless the name already differs from rank to rank.
pub fn for_each_rank(pattern: &Path) -> PathBuf {
    let text = pattern.to_string_lossy().replace("%%", "");
    let is_stream =
        text == "-" || text.starts_with("/dev/") && !pattern.is_file() && pattern.exists();
    if text.contains("%r") || text.contains("%p") || is_stream {
        return pattern.into();
    }
    let mut extension = OsString::from("%r");
    if let Some(old) = pattern.extension() {
        extension.extend([".".as_ref(), old]);
    }
    pattern.with_extension(extension)
}

pub fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| {
        fs::metadata(path).ok().filter(fs::Metadata::is_file).map(|file| (file.dev(), file.ino()))
    };
    identity(one).is_some_and(|one| Some(one) == identity(other))
}

fn is_recording(path: &Path) -> bool {
    let reader = || Reader::new(File::open(path).ok()?.take(1 << 20)).ok();
    path.is_file() && reader().is_some_and(|reader| reader.header().format == Format::Recording)
}

/// Creates a file that can be made again, such as a report. `-` is standard output.
pub fn create(path: &Path, force: bool) -> Result<Box<dyn Write>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdout()));
    }
    if !force && is_recording(path) {
        bail!(
            "{} is a recording: choose another name, or pass --force to overwrite it",
            path.display()
        );
    }
    Ok(Box::new(File::create(path).with_context(|| format!("cannot create {}", path.display()))?))
}

pub fn json_document(output: impl Write, document: &impl Serialize) -> io::Result<()> {
    let mut output = BufWriter::new(output);
    serde_json::to_writer_pretty(&mut output, document)?;
    writeln!(output)?;
    output.flush()
}

/// A recording that is being written. After an error it takes nothing more.
#[derive(Debug)]
pub struct Recording {
    pub path: PathBuf,
    writer: Result<Writer<File>, Option<io::Error>>,
}

impl Recording {
    pub fn create(pattern: &Path, force: bool, header: &Header) -> Result<Self> {
        let path = expand(pattern, header);
        if path == Path::new("-") {
            bail!("a recording cannot share standard output: give it a file or a named pipe");
        }
        // A pipe or a device has no content to lose.
        let may_exist = force || path.exists() && !path.is_file();
        let opened = File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .create_new(!may_exist)
            .open(&path);
        let file = opened.map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => {
                anyhow!(
                    "{} exists: choose another name, or pass --force to overwrite it",
                    path.display()
                )
            }
            _ => anyhow!("cannot create {}: {error}", path.display()),
        })?;
        let mut recording = Self { writer: Writer::new(file, header).map_err(Some), path };
        recording.check()?;
        Ok(recording)
    }

    fn attempt(&mut self, action: impl FnOnce(&mut Writer<File>) -> io::Result<()>) {
        if let Ok(Err(error)) = self.writer.as_mut().map(action) {
            self.writer = Err(Some(error));
        }
    }

    pub fn write(&mut self, item: &Item) {
        self.attempt(|writer| writer.write(item));
    }

    pub fn flush(&mut self) {
        self.attempt(Writer::flush);
    }

    /// Fails once, if writing has failed.
    pub fn check(&mut self) -> Result<()> {
        match self.writer.as_mut().err().and_then(Option::take) {
            None => Ok(()),
            Some(error) => bail!(
                "cannot write the recording {}: {error}; what was written is kept, so free some \
                 space or record elsewhere",
                self.path.display()
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_expand_without_leaving_their_folder() {
        let mut header = Header::default();
        (header.host, header.rank, header.job) = (Some("n17".into()), Some(3), Some("../9".into()));
        assert_eq!(
            expand("d/%h.%r.%j.%%r.5%.%".as_ref(), &header),
            Path::new("d/n17.3..._9.%r.5%.%")
        );
    }

    #[test]
    fn each_rank_gets_a_name_of_its_own() {
        for (given, expected) in [
            ("a.kfd", "a.%r.kfd"),
            ("a", "a.%r"),
            ("%p.kfd", "%p.kfd"),
            ("%%r.x", "%%r.%r.x"),
            ("/dev/null", "/dev/null"),
        ] {
            assert_eq!(for_each_rank(given.as_ref()), Path::new(expected));
        }
    }
}
