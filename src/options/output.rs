//! Names and creates output files, without replacing an input or, unless forced, a recording.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use kfd_events::Coverage;
use kfd_events::internal::Unpacked;
use kfd_events::recording::{Format, Header, ReadError, Reader};
use serde::Serialize;

use super::file_id::FileId;
use super::input::is_standard_stream;
use super::{gzip, ownership};

/// How much of a file is read to tell whether it is a recording.
const SAMPLE_BYTES: u64 = 1 << 20;

/// Expands `%h`, `%p`, `%r`, `%j` and `%%`. Any other `%` stands for itself.
pub fn expand(pattern: &Path) -> PathBuf {
    expand_for(pattern, &Header::capture(Coverage::default()))
}

fn expand_for(pattern: &Path, header: &Header) -> PathBuf {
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

/// Fails if writing to `path` would replace standard input or one of the command's `other_files`.
/// `--force` does not lift this.
pub fn refuse_if_in_use<'a>(
    path: &Path,
    other_files: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<()> {
    let Some(target) = FileId::from_path(path).filter(|_| !is_standard_stream(path)) else {
        return Ok(());
    };
    if FileId::from_stream(io::stdin()) == Some(target) {
        bail!("{} is also an input, as standard input: choose another name", path.display());
    }
    let mut named = other_files.into_iter().filter(|other| !is_standard_stream(other));
    if named.any(|other| FileId::from_path(other) == Some(target)) {
        bail!("{} is also an input or output of this command: choose another name", path.display());
    }
    Ok(())
}

/// A recording counts even if it is gzipped, cut short, damaged or from a newer release.
fn is_recording(path: &Path) -> bool {
    let mut start = Vec::new();
    if path.is_file() {
        // The bytes before an error are enough to judge by.
        let opened = File::open(path).and_then(Unpacked::new);
        let _ = opened.and_then(|bytes| bytes.take(SAMPLE_BYTES).read_to_end(&mut start));
    }
    match Reader::new(&start[..]) {
        Ok(reader) => reader.header().format == Format::Recording,
        Err(error) => {
            matches!(error, ReadError::NewerVersion { .. } | ReadError::DamagedHeader { .. })
        }
    }
}

/// Creates a file that can be made again, such as a report. `-` is standard output, and a name
/// that ends in `.gz` is compressed. Flush it to learn whether all was written.
pub fn create(path: &Path, force: bool) -> Result<Box<dyn Write>> {
    if is_standard_stream(path) {
        return Ok(Box::new(io::stdout()));
    }
    refuse_if_in_use(path, [])?;
    if !force && is_recording(path) {
        bail!(
            "{} is a recording: choose another name, or pass --force to overwrite it",
            path.display()
        );
    }
    let file = File::create(path).with_context(|| format!("cannot create {}", path.display()))?;
    Ok(if gzip::is_wanted_for(path) { Box::new(gzip::Document::new(file)) } else { Box::new(file) })
}

/// Creates an empty file for a recording, and returns it with its expanded name. Only its owner
/// can read it, because a recording names the host's processes and their addresses.
pub fn create_recording(pattern: &Path, force: bool) -> Result<(PathBuf, Box<dyn Write + Send>)> {
    let path = expand(pattern);
    let is_redirected_here =
        FileId::from_path(&path).is_some_and(|id| Some(id) == FileId::from_stream(io::stdout()));
    if is_standard_stream(&path) || is_redirected_here {
        bail!(
            "a recording cannot share standard output: give it a file or a named pipe of its own"
        );
    }
    refuse_if_in_use(&path, [])?;
    let file = open_private(&path, force).map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => {
            anyhow!(
                "{} exists: choose another name, or pass --force to overwrite it",
                path.display()
            )
        }
        _ => anyhow!("cannot create {}: {error}", path.display()),
    })?;
    let is_packed = gzip::is_wanted_for(&path);
    Ok((path, if is_packed { Box::new(gzip::stream(file)) } else { Box::new(file) }))
}

fn open_private(path: &Path, force: bool) -> io::Result<File> {
    // A pipe or a device has no content to lose.
    let is_stream = path.exists() && !path.is_file();
    let file = File::options()
        .write(true)
        .create(!is_stream)
        .create_new(!is_stream && !force)
        .truncate(true)
        .mode(ownership::OWNER_ONLY)
        .open(path)?;
    if file.metadata()?.is_file() {
        ownership::make_private(&file, path)?;
    }
    Ok(file)
}

pub fn json_document(output: impl Write, document: &impl Serialize) -> io::Result<()> {
    let mut output = BufWriter::new(output);
    serde_json::to_writer_pretty(&mut output, document)?;
    writeln!(output)?;
    output.flush()
}

pub fn recording_failed(path: Option<&Path>, error: &io::Error) -> anyhow::Error {
    anyhow!(
        "cannot write the recording {}: {error}; what was written is kept, so free some space or \
         record elsewhere",
        path.unwrap_or(Path::new("")).display()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_expand_without_leaving_their_folder() {
        let mut header = Header::default();
        (header.host, header.rank, header.job) = (Some("n17".into()), Some(3), Some("../9".into()));
        assert_eq!(
            expand_for("d/%h.%r.%j.%%r.5%.%".as_ref(), &header),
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
