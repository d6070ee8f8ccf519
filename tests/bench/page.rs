//! The size of a page, and the memory that it takes to make one. Inputs come through a pipe.

use std::io::{BufWriter, Write};

use crate::files::{Input, generate, seconds, tool};
use crate::lines::{DAY_NS, scatter};
use crate::measure::{memory_mb, verdict};

const EVENTS: u64 = 10_000_000;

type Feed = fn(&mut dyn Write, u64);

/// Fills every row: 500 processes stall for three reasons and move memory, amid regions and faults.
fn crowded(output: &mut dyn Write, events: u64) {
    let mut output = BufWriter::new(output);
    writeln!(
        output,
        "kfd-recording 1\ngpu index=0 node=1 id=10 pci=0000:05:00.0 partition=0\n\
         coverage processes=all events=0x7ff\nbegin at={DAY_NS} offset_ns=0"
    )
    .unwrap();
    for round in 0..events / 7 {
        let (start, chance) = (DAY_NS + round * 1_000_000, scatter(round));
        let (end, pid, trigger) = (start + chance % 900_000, 1 + round % 500, 1 + chance % 3);
        let name = round % 200;
        let (page, route) = (chance % 64 * 0x4_0000, ["0->a", "a->0"][(chance >> 9) as usize % 2]);
        writeln!(
            output,
            "region_start at={start} id={round} name=step{name}\nread at={end} gpu=10 lane=queues\n\
             k 9 {start} -{pid} a {trigger}\nk a {end} -{pid} a 0\n\
             read at={end} gpu=10 lane=page_faults\n\
             k 7 {start} -{pid} @{page:x}(a) W\nk 8 {end} -{pid} @{page:x}(a) M\n\
             read at={end} gpu=10 lane=migrations\n\
             k 5 {start} -{pid} @{page:x}(200) {route} 0:0 1\n\
             k 6 {end} -{pid} @{page:x}(200) {route} 1 0\n\
             read at={end} gpu=10 lane=vm_faults\nk 1 {pid:x}:worker\nregion_end at={end} id={round} name=step{name}"
        )
        .unwrap();
    }
}

/// CPU seconds, the peak of resident memory by the end of the input, and the output's size in MB.
fn measure(format: &str, feed: Feed, events: u64) -> (f64, f64, f64) {
    let output = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (mut command, mut peak) = (tool(&format!("report --format {format} -")), 0.0);
    let took = seconds(command.stdout(output.reopen().unwrap()), |pipe, pid| {
        feed(pipe, events);
        peak = memory_mb(pid, "VmHWM").unwrap();
    });
    (took, peak, output.as_file().metadata().unwrap().len() as f64 / 1e6)
}

pub fn size_and_memory() {
    let inputs: [(&str, Feed); 3] = [
        ("Recorded", |pipe, events| generate(pipe, Input::Recorded, events)),
        ("Hostile", |pipe, events| generate(pipe, Input::Hostile, events)),
        ("Crowded", crowded),
    ];
    for (name, feed) in inputs {
        let text = measure("text", feed, EVENTS);
        let [once, tenfold] = [EVENTS, 10 * EVENTS].map(|events| measure("html", feed, events));
        println!(
            "{name}, 10 million events: text {:.2} s in {:.1} MB; a page of {:.2} MB, {:.2} s in {:.1} MB",
            text.0, text.1, once.2, once.0, once.1
        );
        println!("ten times the events: a page of {:.2} MB, in {:.1} MB", tenfold.2, tenfold.1);
        verdict("at most 2 MB", once.2.max(tenfold.2) <= 2.0);
        verdict("no more memory at ten times the size", tenfold.1 <= once.1 * 1.1);
    }
}
