//! The remedies that only the job's own callers can point to.

use super::matches::Match;
use super::views::ProcessView;
use crate::analysis::report::figures::{CauseReport, Owner};
use crate::event::cause::{Callers, Cause};

/// Each allocator by the start of its file's name, with the setting that makes it keep the memory that is freed.
const ALLOCATORS: &[(&str, &str, &str)] = &[
    (
        "libjemalloc",
        "jemalloc giving memory back",
        "MALLOC_CONF=dirty_decay_ms:-1,muzzy_decay_ms:-1",
    ),
    ("libtcmalloc", "tcmalloc giving memory back", "TCMALLOC_RELEASE_RATE=0"),
    ("libmimalloc", "mimalloc giving memory back", "MIMALLOC_PURGE_DELAY=-1"),
];
const GLIBC: (&str, &str) =
    ("malloc giving memory back", "MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=1099511627776");

const OF_MALLOC: [&str; 4] = ["free", "realloc", "malloc_trim", "sbrk"];

/// The functions of the C library that a call went through, and the file that called the outermost of them.
fn through_libc(part: &CauseReport) -> (Vec<&str>, &str) {
    let frames =
        Vec::from_iter(part.callers.iter().filter_map(|frame| Callers::function_and_file(frame)));
    let in_libc = frames
        .iter()
        .take_while(|(_, file)| file.starts_with("libc.so") || file.starts_with("libc-2"));
    let functions = Vec::from_iter(in_libc.map(|(function, _)| *function));
    let caller = frames.get(functions.len()).map_or("", |(_, file)| file);
    (functions, caller)
}

pub(super) fn allocator(_: &ProcessView<'_>, part: &CauseReport) -> Option<Match> {
    matches!(part.cause, Cause::Madvise | Cause::Munmap).then_some(())?;
    let (functions, caller) = through_libc(part);
    let by_file =
        ALLOCATORS.iter().find(|(file, ..)| caller.starts_with(file)).map(|it| (it.1, it.2));
    let (words, setting) =
        by_file.or(functions.iter().any(|it| OF_MALLOC.contains(it)).then_some(GLIBC))?;
    let found = Match::for_cause("allocator_trims")
        .owner(Owner::Job)
        .closer_cause(words)
        .remedy(format!("have the allocator keep what is freed, so that the job holds its peak memory:\n$ export {setting}"))
        .or_wider("copy through buffers that are never freed (hipHostMalloc)");
    Some(found)
}

/// `free` ends by jumping to `munmap`, which leaves no frame, so the callers cannot tell the two apart.
pub(super) fn remedy_if_it_was_free(part: &CauseReport) -> String {
    match through_libc(part).0[..] {
        ["munmap"] => format!(
            "\nif they come from malloc or new, have the allocator keep them:\n$ export {}",
            GLIBC.1
        ),
        _ => String::new(),
    }
}

/// What to do about a `fork` that Python made.
pub(super) fn remedy_for_python(part: &CauseReport) -> Option<&'static str> {
    let (_, caller) = through_libc(part);
    ["python", "libpython", "_posixsubprocess"].iter().any(|start| caller.starts_with(start)).then_some(
        "in Python, call multiprocessing.set_start_method(\"forkserver\"); PyTorch's DataLoader follows that too\n\
         also call subprocess without preexec_fn, user or group",
    )
}
