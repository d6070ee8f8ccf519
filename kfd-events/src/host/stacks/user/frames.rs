//! Turns a copied stack into the names of its functions and their files.

use std::collections::hash_map::{Entry, HashMap};
use std::fs;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::capture::Capture;
use super::module::Module;
use super::unwind;
use crate::event::cause::Callers;
use crate::event::units::Pid;
use crate::host::mappings::Mappings;

const MAX_MODULES: usize = 64;
const MAX_FRAMES: usize = 24;
/// A process's mappings are read again after this long, since it may have loaded another library.
const MAPPINGS_LAST: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Symbolizer {
    mappings: HashMap<Pid, (Instant, Rc<Mappings>)>,
    /// By device and inode. `None` for a file that cannot be read.
    modules: HashMap<(Vec<u8>, u64), Option<Module>>,
}

/// A function's name if it has one, its address in its file, and the name of that file.
type Frame = (Option<String>, u64, String);

impl Symbolizer {
    fn mappings_of(&mut self, pid: Pid) -> Option<Rc<Mappings>> {
        self.mappings.retain(|_, (read, _)| read.elapsed() < MAPPINGS_LAST);
        if let Entry::Vacant(place) = self.mappings.entry(pid) {
            let mut mappings = Mappings::parse(&fs::read(format!("/proc/{pid}/maps")).ok()?);
            mappings.0.retain(|mapping| mapping.permissions[2] == b'x' && mapping.inode != 0);
            place.insert((Instant::now(), mappings.into()));
        }
        Some(Rc::clone(&self.mappings[&pid].1))
    }

    pub(super) fn frames(&mut self, pid: Pid, capture: &Capture) -> Vec<String> {
        let Some(mappings) = self.mappings_of(pid) else { return Vec::new() };
        if self.modules.len() >= MAX_MODULES {
            self.modules.clear();
        }
        let mut frames: Vec<Frame> = Vec::new();
        unwind::walk(capture, |address| {
            let mapping = mappings.at(address)?;
            let key = (mapping.device.clone(), mapping.inode);
            let module =
                self.modules.entry(key).or_insert_with(|| Module::read(mapping.open(pid)?));
            let code = module.as_mut()?.code_at(mapping.offset_of(address)?)?;
            frames.push((
                code.function,
                code.address,
                String::from_utf8_lossy(mapping.file_name()).into(),
            ));
            code.step
        });
        frames
            .chunk_by(|one, next| one.2 == next.2)
            .flat_map(name_frames)
            .take(MAX_FRAMES)
            .collect()
    }
}

/// Takes consecutive frames of one file. Those without a name tell a person nothing more than the file does.
fn name_frames(frames: &[Frame]) -> Vec<String> {
    let named = frames
        .iter()
        .filter_map(|(function, _, file)| Some(Callers::frame(function.as_ref()?, file)));
    let mut named = Vec::from_iter(named);
    if let (true, [(_, address, file), ..]) = (named.is_empty(), frames) {
        named.push(Callers::frame(&format!("{address:#x}"), file));
    }
    named
}
