//! Compresses an output whose name ends in `.gz`.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;

pub fn is_wanted_for(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "gz")
}

/// For a recording. Each flush makes it readable so far, and dropping it ends the file.
pub fn stream(file: File) -> GzEncoder<File> {
    GzEncoder::new(file, Compression::fast())
}

/// For a document. Each flush leaves a whole gzip file, so that no error is put off until the drop.
pub struct Document {
    file: File,
    member: Option<GzEncoder<File>>,
}

impl Document {
    pub fn new(file: File) -> Self {
        Self { file, member: None }
    }
}

impl Write for Document {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.member {
            Some(member) => member.write(bytes),
            None => self.member.insert(stream(self.file.try_clone()?)).write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.member.take().map_or(Ok(()), |member| member.finish().map(drop))
    }
}
