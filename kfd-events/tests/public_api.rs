//! The public API is the committed listing. A line may be added to it, but never changed.

use std::process::Command;
use std::{env, fs};

#[test]
#[ignore = "it runs rustdoc, whose JSON changes with the toolchain; `.ci/run` runs it"]
fn the_public_api_is_as_listed() {
    let target = concat!(env!("CARGO_TARGET_TMPDIR"), "/public-api");
    for (name, features) in [("kfd-sys", ""), ("kfd-events", "files,render,simulator,tokio")] {
        let mut rustdoc = Command::new(env!("CARGO"));
        rustdoc.args([
            "rustdoc",
            "--quiet",
            "--lib",
            "-p",
            name,
            "--features",
            features,
            "--target-dir",
            target,
        ]);
        // JSON is unstable output, which this lets the stable toolchain write.
        rustdoc
            .args(["--", "-Zunstable-options", "--output-format=json"])
            .env("RUSTC_BOOTSTRAP", "1");
        assert!(rustdoc.status().unwrap().success());

        let json = format!("{target}/doc/{}.json", name.replace('-', "_"));
        let api =
            public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build().unwrap();
        // Trait methods follow from their `impl` lines, and these auto traits from private details.
        let noise = [
            "Freeze for",
            "Unpin for",
            "UnwindSafe for",
            "StructuralPartialEq",
            "::fmt(",
            "::clone(",
            "::eq(",
            "cmp(",
            "::hash<",
        ];
        let lines = api
            .items()
            .map(ToString::to_string)
            .filter(|line| !noise.iter().any(|word| line.contains(word)));
        let found: String = lines.map(|line| line + "\n").collect();

        let listing = format!("{}/../docs/api/{name}.txt", env!("CARGO_MANIFEST_DIR"));
        if env::var_os("KFD_WRITE_API").is_some() {
            fs::write(&listing, &found).unwrap();
        }
        assert!(
            fs::read_to_string(&listing).unwrap() == found,
            "{name} changed: run this with KFD_WRITE_API=1, and read the diff"
        );
    }
}
