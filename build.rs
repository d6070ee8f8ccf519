//! Stamps the tool's version with the commit that it was built from, where there is one.

use std::path::Path;
use std::process::Command;

fn git(args: &[&str]) -> Option<String> {
    let output = Command::new("git").args(args).output().ok().filter(|out| out.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let mut version = std::env::var("CARGO_PKG_VERSION").unwrap_or_default();
    // An unpacked crate may lie inside somebody else's repository.
    if Path::new(".git").exists()
        && let Some(commit) = git(&["rev-parse", "--short=10", "HEAD"])
    {
        version += &format!(" ({commit})");
        if let Some(log) =
            git(&["rev-parse", "--git-path", "logs/HEAD"]).filter(|log| Path::new(log).exists())
        {
            println!("cargo::rerun-if-changed={log}");
        }
    }
    println!("cargo::rustc-env=KFD_WATCH_VERSION={version}");
}
