//! How long an installation takes from clean, beside that of an earlier release.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use crate::measure::verdict;

const BASELINE: &str = "622d36d";

fn shell(script: &str, folder: &Path) {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(folder).env_remove("CARGO_TARGET_DIR");
    assert!(shell.status().unwrap().success(), "{script}");
}

/// Downloads come first, and do not count.
fn seconds(commit: &str, install: &str) -> f64 {
    let (folder, checkout) = (tempfile::tempdir().unwrap(), env!("CARGO_MANIFEST_DIR"));
    let prepare = format!(
        "git clone -q '{checkout}' . && git checkout -q {commit} 2>/dev/null; cargo fetch -q --locked; python3 -m venv venv
         venv/bin/pip download -q -d venv/downloads maturin ziglang"
    );
    shell(&prepare, folder.path());
    let began = Instant::now();
    shell(install, folder.path());
    began.elapsed().as_secs_f64()
}

fn compare(name: &str, install: &str) {
    let [before, now] = [BASELINE, "HEAD"].map(|commit| seconds(commit, install));
    println!(
        "{name}: {before:.0} s at commit {BASELINE}, and {now:.0} s at the last commit: {:.2} times",
        now / before
    );
    verdict("half", now <= before / 2.0);
}

pub fn with_cargo() {
    compare(
        "cargo install",
        "cargo install -q -j2 --locked --path . --root installed; installed/bin/kfd-watch -V",
    );
}

pub fn with_pip() {
    compare(
        "pip install",
        "CARGO_BUILD_JOBS=2 venv/bin/pip install -q kfd-events/python/; venv/bin/kfd-watch -V",
    );
}
