//! The tool over large files. Times are CPU times; inputs of ten times the size come through a pipe.

use std::fs::File;
use std::hint::black_box;
use std::io::{self, BufWriter, Read, Write};
use std::process::{Command, Stdio};

use kfd_events::Decoder;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use crate::lines::{DAY_NS, FAULT, line, scatter};
use crate::measure::{cpu_of, medians, memory_mb, verdict};
use crate::processes::common::tool_path;

const HEADER: &str = "kfd-recording 1\ngpu index=0 node=1 id=6699 pci=0000:05:00.0 partition=0\n\
                      coverage processes=all events=0x7ff\nbegin at=86400000000000 offset_ns=1798185600000000000\n";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Input {
    /// Served faults over 1 GiB, and a stall after every 20 of them, as bare lines.
    Typical,
    /// The same as a recording, with a read for every two events.
    Recorded,
    /// Every address is new, and half of the starts never end.
    Hostile,
}

pub fn generate(output: &mut dyn Write, input: Input, events: u64) {
    let (mut text, mut bare, mut written) = (String::new(), String::new(), 0);
    text += if input == Input::Recorded { HEADER } else { "" };
    for round in 0.. {
        let (time, is_hostile) = (DAY_NS + round * 333_333, input == Input::Hostile);
        let page =
            0x7_f3a0_0000 + if is_hostile { scatter(round) } else { scatter(round) % 512 } * 0x200;
        let lanes: &[(&str, &[u8])] = match (input, round % 21) {
            (Input::Hostile, _) if round % 2 == 0 => &[("", &[7, 5])],
            (_, 20) => &[("queues", &[9, 10])],
            (Input::Recorded, _) => {
                &[("page_faults", &[7, 8]), ("migrations", &[5, 6]), ("unmaps", &[11])]
            }
            _ => &[("", &FAULT)],
        };
        for (lane, ids) in lanes {
            bare.clear();
            for (n, &id) in (0..).zip(*ids) {
                line(
                    &mut bare,
                    id,
                    time + n * (9000 + scatter(round) % 40_000),
                    page,
                    scatter(round + 7).is_multiple_of(2),
                );
            }
            if input == Input::Recorded {
                text += &format!("read at={} gpu=6699 lane={lane}\n", time + 99_000);
                bare.split_inclusive('\n').for_each(|line| text.extend(["k ", line]));
            } else {
                text += &bare;
            }
            written += ids.len() as u64;
        }
        if text.len() > 60_000 || written >= events {
            output.write_all(std::mem::take(&mut text).as_bytes()).unwrap();
        }
        if written >= events {
            return;
        }
    }
}

fn file_of(input: Input, events: u64) -> tempfile::NamedTempFile {
    let mut file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    generate(&mut file, input, events);
    file
}

pub fn seconds(command: &mut Command, feed: impl FnOnce(&mut dyn Write, u32)) -> f64 {
    let used = || {
        let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
        (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6
    };
    let (before, mut child) = (used(), command.stdin(Stdio::piped()).spawn().unwrap());
    let pid = child.id();
    feed(&mut child.stdin.take().unwrap(), pid);
    assert!(child.wait().unwrap().success());
    used() - before
}

pub fn tool(args: &str) -> Command {
    let mut command = Command::new(tool_path());
    command.args(args.split(' ')).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// CPU seconds, and the peak of resident memory by the end of the input.
fn through_a_pipe(args: &str, input: Input, events: u64) -> (f64, f64) {
    let mut peak = 0.0;
    let took = seconds(&mut tool(args), |pipe, pid| {
        generate(pipe, input, events);
        peak = memory_mb(pid, "VmHWM").unwrap();
    });
    (took, peak)
}

pub fn replay() {
    const EVENTS: u64 = 5_000_000;
    let (file, json) = (
        file_of(Input::Recorded, EVENTS),
        tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap(),
    );
    seconds(
        tool("replay --format json").arg(file.path()).stdout(json.reopen().unwrap()),
        |_, _| {},
    );
    let [ours] =
        medians(3, [&mut || seconds(tool("replay --format json").arg(file.path()), |_, _| {})]);
    let theirs = seconds(
        Command::new("jq").args(["-c", "."]).arg(json.path()).stdout(Stdio::null()),
        |_, _| {},
    );
    println!(
        "5 million events: jq -c . {theirs:.1} s, replay {ours:.2} s: {:.1} times faster",
        theirs / ours
    );
    verdict("10 times faster", theirs / ours >= 10.0);
    let [once, tenfold] = [EVENTS, 10 * EVENTS]
        .map(|events| through_a_pipe("replay --format json -", Input::Recorded, events).1);
    println!("resident: {once:.1} MB, and {tenfold:.1} MB at ten times the size");
    verdict("under 20 MB, the same at ten times the size", tenfold < 20.0 && tenfold <= once * 1.1);
}

pub fn spans() {
    // With fewer, the stalls that wait for other GPUs' copies have not yet reached their bound.
    const EVENTS: u64 = 5_000_000;
    let [once, tenfold] = [EVENTS, 10 * EVENTS]
        .map(|events| through_a_pipe("spans --format csv -", Input::Recorded, events));
    println!(
        "5 million events as CSV: {:.1} MB resident; ten times the events: {:.1} times the time, {:.1} MB",
        once.1,
        tenfold.0 / once.0,
        tenfold.1
    );
    verdict("flat memory", tenfold.1 <= once.1 * 1.1);
}

pub fn trace() {
    let [once, tenfold] = [100_000, 1_000_000].map(|processes| {
        let mut peak = 0.0;
        seconds(&mut tool("trace - -o -"), |pipe, pid| {
            write_short_lived_processes(&mut BufWriter::new(pipe), processes).unwrap();
            peak = memory_mb(pid, "VmHWM").unwrap();
        });
        peak
    });
    println!("100,000 processes: {once:.1} MB resident; a million: {tenfold:.1} MB");
    verdict("flat memory", tenfold <= once * 1.1);
}

/// Each has a name, one stall and an exit.
fn write_short_lived_processes(output: &mut impl Write, count: u64) -> io::Result<()> {
    output.write_all(HEADER.as_bytes())?;
    for pid in 1..=count {
        let [start, end, exit] = [0, 1, 2].map(|step| DAY_NS + (3 * pid + step) * 1_000_000);
        writeln!(output, "process_name at={start} pid={pid} name=worker")?;
        writeln!(output, "read at={end} gpu=6699 lane=queues")?;
        writeln!(output, "k 9 {start} -{pid} 1a2b 1\nk a {end} -{pid} 1a2b 0")?;
        writeln!(output, "process_exit at={exit} pid={pid}")?;
    }
    output.flush()
}

fn read_and_decode(path: &std::path::Path, decodes: bool) -> f64 {
    let (mut file, mut buffer, mut decoder) =
        (File::open(path).unwrap(), vec![0; 1 << 16], Decoder::new());
    cpu_of(|| {
        while let len @ 1.. = file.read(&mut buffer).unwrap() {
            if decodes {
                decoder.feed(&buffer[..len], None, |item| _ = black_box(&item));
            }
        }
    }) / 1e9
}

pub fn report() {
    const EVENTS: u64 = 10_000_000;
    for input in [Input::Typical, Input::Recorded, Input::Hostile] {
        let file = file_of(input, EVENTS);
        let bare = (input == Input::Recorded).then(|| file_of(Input::Typical, EVENTS));
        let [floor, ours] = medians(
            3,
            [
                &mut || match &bare {
                    None => read_and_decode(file.path(), true),
                    // Decoding alone is timed on the bare lines, and reading on the file itself.
                    Some(bare) => {
                        read_and_decode(bare.path(), true) - read_and_decode(bare.path(), false)
                            + read_and_decode(file.path(), false)
                    }
                },
                &mut || seconds(tool("report").arg(file.path()), |_, _| {}),
            ],
        );
        println!(
            "{input:?}, 10 million events: read and decode {floor:.2} s, report {ours:.2} s: {:.1} times",
            ours / floor
        );

        let [once, tenfold] =
            [EVENTS, 10 * EVENTS].map(|events| through_a_pipe("report -", input, events));
        println!(
            "resident {:.1} MB; ten times the events: {:.1} times the time, {:.1} MB",
            once.1,
            tenfold.0 / once.0,
            tenfold.1
        );
        verdict(
            "under 100 MB, linear time, no more memory",
            tenfold.1 < 100.0 && tenfold.1 <= once.1 * 1.1 && tenfold.0 <= once.0 * 11.0,
        );
    }
}
