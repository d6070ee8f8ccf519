//! What `top` costs, as its CPU time over the time that it runs.

use std::io::Write;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::lines::DAY_NS;
use crate::measure::verdict;
use crate::processes::common::terminal::OnTerminal;
use crate::processes::common::tool;

const SECONDS: u64 = 30;

fn percent_of_a_core(command: &mut Command) -> f64 {
    let top = OnTerminal::start(command);
    top.shows(&["q quit"]);
    let used_ns = || {
        let threads = std::fs::read_dir(format!("/proc/{}/task", top.child.id())).unwrap();
        let of_thread = |thread: std::fs::DirEntry| {
            std::fs::read_to_string(thread.path().join("schedstat"))
                .ok()?
                .split(' ')
                .next()?
                .parse::<f64>()
                .ok()
        };
        threads.flatten().filter_map(of_thread).sum::<f64>()
    };
    let (began, before) = (Instant::now(), used_ns());
    std::thread::sleep(Duration::from_secs(SECONDS));
    (used_ns() - before) * 100.0 / began.elapsed().as_nanos() as f64
}

pub fn in_a_storm() {
    let live = percent_of_a_core(&mut tool("top --simulate=eviction-storm"));
    println!("live, with the simulator's storm and its own thread: {live:.2} % of a core");
    verdict("under 2 %", live < 2.0);

    let mut file = tempfile::NamedTempFile::new().unwrap();
    let mut lines = String::new();
    for stall in 0..(SECONDS + 5) * 500 {
        for (id, time) in
            [("9", DAY_NS + stall * 2_000_000), ("a", DAY_NS + stall * 2_000_000 + 1_000_000)]
        {
            (1..=8).for_each(|gpu| lines += &format!("{id} {time} -{} {gpu} 0\n", 42 + stall % 8));
        }
    }
    file.write_all(lines.as_bytes()).unwrap();
    let played = percent_of_a_core(tool("top").arg(file.path()));
    println!("playing 500 stalls a second on 8 GPUs: {played:.2} % of a core");
    verdict("under 2 %", played < 2.0);
}
