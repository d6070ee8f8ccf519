//! `report` over a gigabyte of journal, beside `grep`.

use std::io::Write;
use std::process::Command;

use crate::files::{seconds, tool};
use crate::measure::{medians, memory_mb, verdict};

const GIGABYTE: usize = 1 << 30;
const OTHERS: [&str; 4] = [
    "systemd[1]: Started session-41822.scope - Session 41822 of User batch.",
    "sshd[90211]: Accepted publickey for batch from 192.0.2.17 port 51876 ssh2: ED25519",
    "kernel: mlx5_core 0000:41:00.0 ens1: Link up",
    "containerd[1733]: level=info msg=\"shim disconnected\" id=5f1c0a7be2d94c31 namespace=k8s.io",
];
const FAULT: [&str; 5] = [
    "[gfxhub] page fault (src_id:0 ring:40 vmid:8 pasid:32779)",
    " in process train pid 6120 thread train pid 6120)",
    "  in page starting at address 0x00007d20c4412000 from client 10",
    "\t Faulty UTCL2 client ID: TCP (0x8)",
    "\t RW: 0x1",
];

/// Of every `period` lines, five are a fault's.
fn generate(output: &mut dyn Write, period: usize, bytes: usize) {
    let (mut text, mut written) = (Vec::new(), 0);
    for n in 0.. {
        let second = n / 100;
        let (day, hour) = (1 + second / 86_400, second / 3600 % 24);
        write!(text, "Aug {day:02} {hour:02}:{:02}:{:02} node7 ", second / 60 % 60, second % 60)
            .unwrap();
        match FAULT.get(n % period) {
            Some(line) => writeln!(text, "kernel: amdgpu 0000:2d:00.0: amdgpu: {line}").unwrap(),
            None => writeln!(text, "{}", OTHERS[n % OTHERS.len()]).unwrap(),
        }
        if text.len() > 60_000 {
            output.write_all(&text).unwrap();
            written += std::mem::take(&mut text).len();
            if written >= bytes {
                return;
            }
        }
    }
}

pub fn against_grep() {
    for period in [5000, 500, 5] {
        let mut file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        generate(&mut file, period, GIGABYTE);
        let grep = &mut || {
            // With /dev/null for its output, grep would stop at the first match.
            let count = tempfile::tempfile().unwrap();
            seconds(
                Command::new("grep").args(["-c", "amdgpu"]).arg(file.path()).stdout(count),
                |_, _| {},
            )
        };
        let [theirs, ours] =
            medians(3, [grep, &mut || seconds(tool("report").arg(file.path()), |_, _| {})]);
        let [tenth, whole] = [GIGABYTE / 10, GIGABYTE].map(|bytes| {
            let mut peak = 0.0;
            seconds(&mut tool("report -"), |pipe, pid| {
                generate(pipe, period, bytes);
                peak = memory_mb(pid, "VmHWM").unwrap();
            });
            peak
        });
        println!(
            "{} % of lines are faults': grep {theirs:.2} s, report {ours:.2} s: {:.1} times; {tenth:.1} MB at a tenth, {whole:.1} MB in all",
            500.0 / period as f64,
            ours / theirs
        );
        verdict("at most three times, flat memory", ours <= 3.0 * theirs && whole <= tenth * 1.2);
    }
}
