//! The recorder's folder: its lock, and the files in it that are the recorder's own.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::{AccessFlags, faccessat};

use super::retention::{Inventory, Mark, Stored};
use crate::event::units::BootTime;
use crate::event::words::Bytes;
use crate::recording::files::header_of;
use crate::recording::files::name::{Label, SegmentName};
use crate::recording::files::text::written_len;

const LEAST_SIZE: u64 = 64 << 10;

pub(super) struct Folder {
    path: PathBuf,
    /// The folder itself holds the lock, so that no stale file is left behind.
    lock: Option<File>,
    inventory: Inventory,
    highest_number: u64,
    /// The file of the inventory's last segment, while it is being written.
    file: Option<File>,
    /// The latest incident of each kind, while it may still protect the next segment.
    marks: BTreeMap<Label, BootTime>,
    syncing: Option<JoinHandle<()>>,
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

impl Folder {
    pub(super) fn claim(path: &Path, size: u64) -> io::Result<Self> {
        if size < LEAST_SIZE {
            let problem = format!("its size must be {} or more", Bytes(LEAST_SIZE));
            return Err(io::Error::new(ErrorKind::InvalidInput, problem));
        }
        let mut folder = Self {
            path: std::path::absolute(path)?,
            lock: None,
            inventory: Inventory::new(size),
            highest_number: 0,
            file: None,
            marks: BTreeMap::new(),
            syncing: None,
        };
        match folder.lock() {
            // A full disk passes, and must not keep the monitor from starting.
            Err(error) if !is_full(&error) => Err(error),
            _ => Ok(folder),
        }
    }

    pub(super) fn next_number(&self) -> u64 {
        self.highest_number.saturating_add(1)
    }

    /// Makes, locks and lists the folder, unless the one at the path is already locked.
    fn lock(&mut self) -> io::Result<()> {
        let id = |file: fs::Metadata| (file.dev(), file.ino());
        let held = self.lock.as_ref().and_then(|lock| lock.metadata().ok());
        if held.is_some_and(|held| Some(id(held)) == fs::metadata(&self.path).ok().map(id)) {
            return Ok(());
        }
        // A recording names processes and their addresses, so only its owner may read it.
        DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
        faccessat(AT_FDCWD, &self.path, AccessFlags::W_OK, AtFlags::AT_EACCESS)?;
        let lock = File::open(&self.path)?;
        // A reader takes the lock for an instant, to learn whether a recorder has it.
        let retry = |_| {
            thread::sleep(Duration::from_millis(200));
            lock.try_lock()
        };
        lock.try_lock().or_else(retry).map_err(|error| match error {
            TryLockError::Error(error) => error,
            TryLockError::WouldBlock => {
                io::Error::new(ErrorKind::ResourceBusy, "another recorder is using it")
            }
        })?;
        self.list_own_files()?;
        self.lock = Some(lock);
        Ok(())
    }

    /// A file is the recorder's own only if both its name and its header say so.
    fn list_own_files(&mut self) -> io::Result<()> {
        self.inventory.segments.clear();
        for entry in fs::read_dir(&self.path)? {
            let path = entry?.path();
            let (Some(name), Ok(file)) =
                (SegmentName::from_path(&path), fs::symlink_metadata(&path))
            else {
                continue;
            };
            let number = header_of(&path).ok().flatten().and_then(|it| Some(it.segment?.number));
            if file.is_file() && (number == Some(name.number) || is_blank(&path)) {
                self.highest_number = self.highest_number.max(name.number);
                self.inventory.segments.push(Stored::new(name, file.len(), None));
            }
        }
        self.inventory.segments.sort_by_key(|segment| segment.name.number);
        Ok(())
    }

    pub(super) fn begin(&mut self, name: SegmentName, began: BootTime) -> io::Result<()> {
        self.close();
        self.lock()?;
        // Someone may have deleted segments by hand.
        let path = &self.path;
        self.inventory.segments.retain(|segment| path.join(segment.name.to_string()).exists());
        let path = self.path_of(&name);
        self.inventory.segments.push(Stored::new(name, 0, Some(began)));
        let create =
            |_: &mut Self| File::options().append(true).create_new(true).mode(0o600).open(&path);
        match self.make_room().and_then(|()| self.despite_a_full_disk(create)) {
            Ok(file) => self.file = Some(file),
            Err(error) => {
                self.inventory.segments.pop();
                return Err(error);
            }
        }
        for (label, time) in std::mem::take(&mut self.marks) {
            self.label(Mark { label, time });
        }
        Ok(())
    }

    pub(super) fn append(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        if let Some(segment) = self.inventory.segments.last_mut() {
            segment.len += bytes.len() as u64;
        }
        self.make_room()?;
        while !bytes.is_empty() {
            match self.despite_a_full_disk(|folder| folder.open_file()?.write(bytes))? {
                0 => return Err(ErrorKind::WriteZero.into()),
                len => bytes = &bytes[len..],
            }
        }
        match self.open_file()?.metadata()?.nlink() {
            0 => Err(io::Error::new(ErrorKind::NotFound, "its newest segment was deleted")),
            _ => Ok(()),
        }
    }

    /// Stops writing a segment, and removes it if not even its header is there.
    pub(super) fn close(&mut self) {
        let (Some(file), Some(place)) =
            (self.file.take(), self.inventory.segments.len().checked_sub(1))
        else {
            return;
        };
        let segment = &mut self.inventory.segments[place];
        segment.len = file.metadata().map_or(segment.len, |file| file.len());
        let header = header_of(&self.path.join(segment.name.to_string()));
        if header.is_ok_and(|header| header.is_none_or(|header| header.started.is_none())) {
            let _ = self.delete(place);
        }
    }

    /// Labels the segments around an incident, and has the newest written through to the disk.
    pub(super) fn protect(&mut self, mark: Mark) {
        self.label(mark);
        if self.syncing.as_ref().is_none_or(JoinHandle::is_finished) {
            let segment = self.open_file().and_then(File::try_clone);
            let files = [segment, File::open(&self.path)];
            // This can take seconds, in which more events come.
            let sync = move || files.iter().flatten().for_each(|file| _ = file.sync_all());
            self.syncing = thread::Builder::new().name("kfd-sync".into()).spawn(sync).ok();
        }
    }

    fn label(&mut self, Mark { label, time }: Mark) {
        let places = self.inventory.around(time);
        if places.end == self.inventory.segments.len() {
            self.marks.insert(label, time);
        }
        for segment in &mut self.inventory.segments[places] {
            segment.label = segment.label.max(label);
            let name = segment.name.labelled(segment.label);
            let [old, new] = [&segment.name, &name].map(|name| self.path.join(name.to_string()));
            if fs::symlink_metadata(&new).is_err() && fs::rename(old, new).is_ok() {
                segment.name = name;
            }
        }
    }

    fn open_file(&self) -> io::Result<&File> {
        self.file.as_ref().ok_or(ErrorKind::NotFound.into())
    }

    fn path_of(&self, name: &SegmentName) -> PathBuf {
        self.path.join(name.to_string())
    }

    fn make_room(&mut self) -> io::Result<()> {
        while self.inventory.is_too_large() {
            let too_large = || io::Error::other("one segment outgrew the folder's whole size");
            self.delete(self.inventory.least_needed().ok_or_else(too_large)?)?;
        }
        Ok(())
    }

    fn despite_a_full_disk<T>(
        &mut self,
        attempt: impl Fn(&mut Self) -> io::Result<T>,
    ) -> io::Result<T> {
        loop {
            match attempt(self) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if is_full(&error) => {
                    self.delete(self.inventory.spare().ok_or(error)?)?
                }
                result => return result,
            }
        }
    }

    fn delete(&mut self, place: usize) -> io::Result<()> {
        match fs::remove_file(self.path_of(&self.inventory.segments[place].name)) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => self.inventory.segments.remove(place),
        };
        Ok(())
    }
}

/// A crash can leave a new segment empty, or with nothing but zeroes.
fn is_blank(path: &Path) -> bool {
    File::open(path).and_then(|file| written_len(&file)).is_ok_and(|len| len == 0)
}
