//! The loss promise, against the kernel's own buffer.

use std::io::{BufRead, BufReader, Lines};
use std::process::ChildStdout;

use kfd_events::*;
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::common::*;
use crate::rig::*;

/// A small seeded generator; the high bits of an LCG are random enough for this.
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) % bound
    }
}

fn output(watcher: &mut Running) -> Lines<BufReader<ChildStdout>> {
    BufReader::new(watcher.child.as_mut().unwrap().stdout.take().unwrap()).lines()
}

/// All that is printed for what was raised so far. A marker is read in a round that covers the
/// rest, and the second marker is read only after that round.
fn printed(lines: &mut Lines<BufReader<ChildStdout>>) -> Vec<Value> {
    let mut events = Vec::new();
    for _ in 0..2 {
        inject("thermal_throttle");
        let parsed =
            lines.by_ref().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        events.extend(parsed.take_while(|event| event["event"] != "thermal_throttle"));
    }
    events
}

#[test]
#[ignore = "needs the rig"]
fn none_of_1000_bursts_loses_an_event_silently() {
    let mut watcher = tool("--format json --stall-threshold 1h").watching();
    let (mut lines, mut dice, mut lossy) = (output(&mut watcher), Dice(1024), 0);
    // About half of the bursts should overflow, whatever the size of the buffer.
    let longest_part = 25 * series().buffer_size() as u64 / 1024;
    for burst in 0..1000 {
        let gpu = GPUS[dice.below(2) as usize];
        let (lane, kinds) = [
            ("migrations", ["migrate_start", "migrate_end"]),
            ("page_faults", ["page_fault_start", "page_fault_end"]),
            ("queues", ["queue_eviction", "queue_restore"]),
            ("unmaps", ["unmap_from_gpu"; 2]),
            ("vm_faults", ["vmfault"; 2]),
        ][dice.below(5) as usize];
        let mut raised = 0;
        // The reader runs, is stopped, or is stopped midway.
        let stop_before = [None, Some(0), Some(1)][burst % 3];
        for part in 0..3 {
            if stop_before == Some(part) {
                freeze(&watcher);
            }
            let (kind, count) = (kinds[dice.below(2) as usize], 1 + dice.below(longest_part));
            let [pid, address, pages] = [22, 45, 30].map(|bits| 1u64 << dice.below(bits));
            let name = &"fifteen letters"[..dice.below(16) as usize];
            inject(&format!(
                "{kind} gpu={gpu} pid={pid} addr={address} pages={pages} to={gpu} prefetch=0xffffffff repeat={count} name={name}"
            ));
            raised += count as usize;
        }
        watcher.signal(Signal::SIGCONT);
        let (losses, events): (Vec<_>, Vec<_>) =
            printed(&mut lines).into_iter().partition(|event| event["event"] == "loss");
        assert!(
            events.len() <= raised
                && losses.iter().all(|loss| loss["lane"] == lane && loss["gpu_id"] == gpu)
        );
        assert!(
            events.len() == raised || !losses.is_empty(),
            "burst {burst}: {} of {raised}, silently",
            events.len()
        );
        lossy += usize::from(events.len() < raised);
    }
    println!("{lossy} of 1000 bursts overflowed, none silently");
    assert!((200..800).contains(&lossy));
}

#[test]
#[ignore = "needs the rig"]
fn a_burst_with_room_for_one_more_line_and_a_steady_stream_raise_no_alarm() {
    let mut subscription = Subscription::builder().subscribe().unwrap();
    // The longest line that the lane can have: 54 bytes.
    let fault = "page_fault_start ts=9000000000000000000 pid=4194304 addr=0xfffffffffffff";
    let fit = series().buffer_size() / 54;
    for (count, delivered, alarms) in [(fit - 1, fit - 1, 0), (fit, fit, 1), (fit + 1, fit, 1)] {
        inject(&format!("{fault} repeat={count}"));
        let items = drain(&mut subscription);
        assert_eq!(
            (items.len() - alarms, items.last().unwrap().name() == "loss"),
            (delivered, alarms == 1)
        );
    }
    for _ in 0..300 {
        inject("migrate_start to=0x1a2b repeat=5\nqueue_eviction repeat=10");
        assert!(!names(&drain(&mut subscription)).contains(&"loss"));
    }
}

#[test]
#[ignore = "needs the rig"]
fn a_first_burst_of_queue_lines_raises_an_alarm_only_if_the_buffer_was_full() {
    // A new subscription each time, so that no earlier read has shown the buffer's size. A line has
    // about 26 bytes, so some of these bursts end just under 1024.
    for count in (30..=45).chain([400]) {
        let mut subscription = Subscription::builder().subscribe().unwrap();
        inject(&format!("queue_eviction repeat={count}"));
        let items = drain(&mut subscription);
        let lengths: Vec<usize> = items
            .iter()
            .filter_map(|item| if let Item::Event(event) = item { Some(event) } else { None })
            .map(|event| event.line().as_bytes().len() + 1)
            .collect();
        // The lane's longest line has 39 bytes.
        let was_full = lengths.iter().sum::<usize>() + 39 > series().buffer_size();
        assert_eq!(names(&items).contains(&"loss"), was_full, "{count} lines");
        assert!(was_full || lengths.len() == count, "{count} lines");
    }
}

#[test]
#[ignore = "needs the rig"]
fn a_line_that_overruns_the_kernels_formatter_is_reported_and_the_next_decodes() {
    let mut subscription = Subscription::builder().subscribe().unwrap();
    let absurd = "migrate_start pid=2000000000 addr=0x7fffffffffffffff pages=0x7fffffffffffffff from=-1 to=-1 prefetch=-1 preferred=-1";
    inject(absurd);
    let items = drain(&mut subscription);
    assert!(items[0].name() == "malformed" && items.last().unwrap().name() == "loss", "{items:?}");
    inject("migrate_end");
    assert_eq!(names(&drain(&mut subscription)), ["migrate_end"]);
}

#[test]
#[ignore = "needs the rig"]
fn a_reset_and_a_vm_fault_survive_a_storm_and_a_stalled_consumer() {
    let storm = "migrate_start to=0x1a2b repeat=3000";
    let (mut subscription, collector) = (
        Subscription::builder().subscribe().unwrap(),
        Collector::builder().capacity(10).start().unwrap(),
    );
    inject(&format!("{storm}\ngpu_pre_reset\nvmfault\n{storm}"));
    for items in [drain(&mut subscription), collector.stop().iter().collect()] {
        let names = names(&items);
        assert!(
            ["gpu_pre_reset", "vm_fault", "loss"].iter().all(|name| names.contains(name)),
            "{names:?}"
        );
    }
}

#[test]
#[ignore = "needs the rig"]
fn a_blocked_standard_output_does_not_stall_the_reader() {
    // The tool holds 4 MiB of text for a reader that is behind, and these lines come to more.
    const BURSTS: u64 = 1500;
    let watcher = tool("--format json").watching();
    let reader_sleeps =
        || thread_states(&watcher).iter().any(|state| state.contains("(kfd-reader) S"));
    for _ in 0..BURSTS {
        inject("page_fault_end repeat=20");
        eventually(reader_sleeps);
    }
    inject("gpu_pre_reset");
    let mut watcher = watcher;
    let (mut delivered, mut counted, mut has_reset) = (0, 0, false);
    for line in output(&mut watcher) {
        let event: Value = serde_json::from_str(&line.unwrap()).unwrap();
        match event["event"].as_str().unwrap() {
            "page_fault_end" => delivered += 1,
            "gpu_pre_reset" => has_reset = true,
            _ => counted += event["count"].as_u64().expect("the kernel's buffer overflowed"),
        }
        if has_reset && delivered + counted >= 20 * BURSTS {
            break;
        }
    }
    assert!(counted > 0 && delivered + counted == 20 * BURSTS, "{delivered} + {counted}");
}
