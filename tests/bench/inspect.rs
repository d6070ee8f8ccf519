//! What it costs to look at a HIP job's queues.

use crate::measure::verdict;
use crate::rig;

/// `inspect` watches work that does not advance for this long.
const SAMPLING_SECONDS: f64 = 2.0;

pub fn on_the_null_gpu() {
    let options = "-k trixie-backports -g 1 -r -t 400";
    let Some([small, large, looks, whole]) = rig::figures(options, include_str!("inspect.sh"))
    else {
        return;
    };
    let [small, large] = [small, large].map(|seconds| seconds - SAMPLING_SECONDS);
    println!(
        "inspect beyond its sampling time, under emulation: {small:.2} s with 1 MiB mapped, {large:.2} s with 100 GiB"
    );
    verdict("under a second", large < 1.0);
    println!(
        "run, under emulation: the looks take {looks:.2} % of a core, and all of it {whole:.2} %"
    );
    verdict("under 0.5 % of a core", looks < 0.5);
}
