//! Builds the library that `run` preloads, and stamps the tool's version with the commit that it
//! was built from, where there is one.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const PRELOAD_SOURCES: &str = "preload";

const PRELOAD_FLAGS: &[&str] = &[
    "--edition=2024",
    "--crate-name=kfd_watch_preload",
    "--crate-type=cdylib",
    "-Cpanic=abort",
    "-Copt-level=s",
    "-Clto",
    "-Ccodegen-units=1",
    "-Cstrip=symbols",
    // A thread that is cancelled in `open` unwinds through the library.
    "-Cforce-unwind-tables=yes",
    "-Ctarget-feature=-crt-static",
    "-Clink-arg=-nostdlib",
    // The link fails on any import that is not weak.
    "-Clink-arg=-Wl,-z,defs",
];

/// Every process of the job pays for each segment that the loader maps or protects. These layouts
/// have two segments; the first that the linker accepts is used.
const PRELOAD_LAYOUTS: &[&[&str]] = &[
    &["-Clink-arg=-Wl,-z,norelro,-z,noseparate-code,--no-rosegment"],
    &["-Clink-arg=-Wl,-z,norelro,-z,noseparate-code"],
    &[],
];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    stamp_version();
    build_preload()
}

/// Leaves an empty file if the library cannot be built, since the tool is useful without it.
fn build_preload() -> io::Result<()> {
    println!("cargo::rerun-if-changed={PRELOAD_SOURCES}");
    let library = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default()).join("preload.so");
    println!("cargo::rustc-env=KFD_WATCH_PRELOAD={}", library.display());
    let mut complaint = String::new();
    for layout in PRELOAD_LAYOUTS {
        match compile_preload(&library, layout).output() {
            Ok(output) if output.status.success() => return Ok(()),
            Ok(output) => complaint = String::from_utf8_lossy(&output.stderr).into_owned(),
            Err(error) => complaint = error.to_string(),
        }
    }
    println!("cargo::warning=cannot build the library that `kfd-watch run` preloads:");
    complaint.lines().take(20).for_each(|line| println!("cargo::warning={line}"));
    fs::write(library, [])
}

/// This calls the compiler directly, so that RUSTFLAGS cannot instrument the library.
fn compile_preload(library: &Path, layout: &[&str]) -> Command {
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
    rustc.arg(Path::new(PRELOAD_SOURCES).join("lib.rs")).arg("-o").arg(library);
    rustc.args(PRELOAD_FLAGS).args(layout);
    for (flag, variable) in [("--target=", "TARGET"), ("-Clinker=", "RUSTC_LINKER")] {
        rustc.args(env::var_os(variable).map(|value| OsString::from_iter([flag.into(), value])));
    }
    rustc
}

fn git(args: &[&str]) -> Option<String> {
    let output = Command::new("git").args(args).output().ok().filter(|out| out.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}

fn stamp_version() {
    let mut version = env::var("CARGO_PKG_VERSION").unwrap_or_default();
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
