//! The tool against Debian's amd-smi library, on the kernel's own event code.

use crate::measure::verdict;
use crate::rig;

const SHARED: &str = include_str!("amd-smi.sh");
const LOADS: [&str; 3] = [
    "15,000 memory events a second",
    "bursts of 64 memory events",
    "1,000 evictions and restores a second",
];
const BURST: f64 = 20_000.0;
const BURSTS: usize = 5;

/// The library only hands its events over, and the tool also prints them.
pub fn cpu_for_each_event() {
    let script = "faults 2000 1 66 >steady; faults 2048 64 4000 >bursts; stalls 500 1000 >evictions
        for load in steady bursts evictions; do
            measure $load nobody /job/amd-smi/reader; measure $load nobody /job/kfd-watch
            measure $load root '/job/amd-smi/reader real-time'; measure $load root /job/kfd-watch
        done";
    let Some(figures) =
        rig::figures::<24>("-k trixie-backports -m -i -t 900", &format!("{SHARED}{script}"))
    else {
        return;
    };
    let mut is_met = true;
    let cases =
        LOADS.iter().flat_map(|load| [(load, "without priority"), (load, "at real-time priority")]);
    for ((load, priority), &[their_cpu, their_events, our_cpu, our_events]) in
        cases.zip(figures.as_chunks().0)
    {
        let (theirs, ours) = (their_cpu / their_events, our_cpu / our_events);
        println!(
            "{load}, {priority}: the library {theirs:.0} instructions an event, the tool {ours:.0}: {:.2} times",
            ours / theirs
        );
        is_met &= ours < theirs;
    }
    verdict("under the library's", is_met);
}

/// The events come back to back. The reader shares the one CPU with their source.
pub fn one_burst() {
    let script = format!(
        "{SHARED}echo 'migrate_end to=0x1a2b pages=512 step=512 repeat={BURST}' >burst
        for run in $(seq {BURSTS}); do
            measure burst nobody /job/amd-smi/reader; measure burst nobody /job/kfd-watch; measure burst root /job/kfd-watch
        done"
    );
    let Some(figures) = rig::figures::<{ 6 * BURSTS }>("-k trixie-backports -m -i -t 900", &script)
    else {
        return;
    };
    let runs = Vec::from_iter(
        figures.as_chunks().0.iter().map(|&[_, theirs, _, ours, _, prior]| [theirs, ours, prior]),
    );
    for [theirs, ours, prior] in &runs {
        println!(
            "of {BURST} events, the library kept {theirs}, the tool {ours}, and at real-time priority {prior}"
        );
    }
    verdict("at least as many in every run", runs.iter().all(|[theirs, ours, _]| ours >= theirs));
    verdict("all of them at real-time priority", runs.iter().all(|run| run[2] == BURST));
}
