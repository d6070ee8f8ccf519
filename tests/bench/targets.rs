//! Measures each target beside its baseline, in one run. `cargo bench --bench targets [-- NAME...]`

mod amd_smi;
mod baseline;
mod cluster;
mod collecting;
mod decoding;
mod files;
mod inspect;
mod install;
mod job;
mod journal;
mod lines;
mod measure;
mod overload;
mod page;
mod pauses;
mod preload;
mod processes;
mod regions;
mod rig;
mod top;

use std::os::unix::process::CommandExt;
use std::process::Command;

const BENCHMARKS: &[(&str, fn())] = &[
    ("decode", decoding::against_sscanf),
    ("full-buffers", collecting::full_buffers),
    ("rocm-smi", collecting::against_rocm_smi),
    ("amd-smi", amd_smi::cpu_for_each_event),
    ("burst", amd_smi::one_burst),
    ("job", job::watched_against_unwatched),
    ("wake-up", collecting::one_event_a_wake_up),
    ("loss", overload::loss_on_a_busy_host),
    ("region", regions::empty_region),
    ("region-cpp", regions::in_cpp),
    ("region-python", regions::in_python),
    ("replay", files::replay),
    ("report", files::report),
    ("page", page::size_and_memory),
    ("spans", files::spans),
    ("trace", files::trace),
    ("top", top::in_a_storm),
    ("journal", journal::against_grep),
    ("serve", processes::serve_memory),
    ("cluster", cluster::churning_pods),
    ("rig", processes::on_the_rig),
    ("inspect", inspect::on_the_null_gpu),
    ("preload-start", preload::process_start),
    ("preload-open", preload::other_files),
    ("preload-handshake", preload::handshake),
    ("cargo-install", install::with_cargo),
    ("pip-install", install::with_pip),
];

/// The tool is measured as users install it, and not as this profile builds it.
fn start_again_with_the_release_build() -> std::io::Error {
    let folder = concat!(env!("CARGO_TARGET_TMPDIR"), "/tool");
    let build = ["build", "--quiet", "--release", "--bin", "kfd-watch", "--target-dir", folder];
    assert!(Command::new(env!("CARGO")).args(build).status().unwrap().success());
    let mut again = Command::new(std::env::current_exe().unwrap());
    again
        .args(std::env::args().skip(1))
        .env("KFD_WATCH", format!("{folder}/release/kfd-watch"))
        .exec()
}

fn main() {
    if preload::play_role() {
        return;
    }
    if std::env::var_os("KFD_WATCH").is_none() {
        panic!("{}", start_again_with_the_release_build());
    }
    let asked: Vec<String> =
        std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let names: Vec<&str> = BENCHMARKS.iter().map(|(name, _)| *name).collect();
    assert!(asked.iter().all(|name| names.contains(&name.as_str())), "choose from {names:?}");
    for (name, run) in BENCHMARKS
        .iter()
        .filter(|(name, _)| asked.is_empty() || asked.iter().any(|asked| asked == name))
    {
        println!("\n== {name}");
        run();
    }
}
