//! What a region costs the thread that opens it.

use std::hint::black_box;
use std::process::{Command, Stdio};
use std::time::Instant;

use kfd_events::sim::Simulator;
use kfd_events::{BootTime, Collector, Profiler};

use crate::measure::{medians, verdict};

const REGIONS: usize = 1_000_000;

pub fn empty_region() {
    let profiler = Profiler::builder()
        .collector(Collector::builder().simulator(&Simulator::new()))
        .start()
        .unwrap();
    let each = |work: &dyn Fn()| {
        let began = Instant::now();
        (0..REGIONS).for_each(|_| work());
        began.elapsed().as_nanos() as f64 / REGIONS as f64
    };
    let [clock, region] = medians(
        5,
        [&mut || each(&|| _ = black_box(BootTime::now())), &mut || {
            each(&|| drop(profiler.region("step")))
        }],
    );
    assert_eq!(profiler.finish().0.regions[0].count, 5 * REGIONS as u64);
    println!(
        "clock read {clock:.0} ns, empty region {region:.0} ns, back to back: {:.1} clock reads",
        region / clock
    );
    verdict("at most ten clock reads", region / clock <= 10.0);
}

fn run(command: &mut Command) -> String {
    let output = command.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{command:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Prints and judges the output of a program, which is a baseline's time and a region's.
fn compare(output: &str, baseline: &str, limit: f64) {
    let times: Vec<f64> = output.split_whitespace().map(|word| word.parse().unwrap()).collect();
    let ratio = times[1] / times[0];
    println!("{baseline} {:.0} ns, empty region {:.0} ns: {ratio:.1} times", times[0], times[1]);
    verdict(&format!("at most {limit} times"), ratio <= limit);
}

/// Through the installed shared library.
pub fn in_cpp() {
    let folder = tempfile::tempdir().unwrap();
    let (prefix, program) = (folder.path().display(), folder.path().join("region"));
    run(Command::new("kfd-events/capi/install").arg(folder.path()));
    let paths = [
        format!("-I{prefix}/include"),
        format!("-L{prefix}/lib"),
        format!("-Wl,-rpath,{prefix}/lib"),
    ];
    let source = ["-std=c++17", "-O2", "tests/bench/c/region.cpp", "-lkfdevents", "-o"];
    run(Command::new("c++").args(paths).args(source).arg(&program));
    compare(&run(&mut Command::new(program)), "clock read", 10.0);
}

/// Through the wheel, in a new environment.
pub fn in_python() {
    let folder = tempfile::tempdir().unwrap();
    run(Command::new("python3").args(["-m", "venv"]).arg(folder.path()));
    let python = || Command::new(folder.path().join("bin/python"));
    run(python().args(["-m", "pip", "install", "--quiet", "kfd-events/python/"]));
    compare(&run(python().arg("tests/bench/region.py")), "empty context manager", 3.0);
}
