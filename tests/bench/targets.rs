//! Measures each target beside its baseline, in one run. `cargo bench --bench targets [-- NAME...]`

mod baseline;
mod cluster;
mod collecting;
mod decoding;
mod files;
mod inspect;
mod journal;
mod lines;
mod measure;
mod overload;
mod page;
mod pauses;
mod preload;
mod processes;
mod regions;
mod top;

const BENCHMARKS: &[(&str, fn())] = &[
    ("decode", decoding::against_sscanf),
    ("full-buffers", collecting::full_buffers),
    ("rocm-smi", collecting::against_rocm_smi),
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
];

fn main() {
    if preload::play_role() {
        return;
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
