//! Seeded property tests of the decoder and the analysis.

use std::collections::VecDeque;

use kfd_events::sim::Dialect;
use kfd_events::*;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::support::{MS, decode, report, seeded};

fn detail(gpu: GpuId) -> impl Strategy<Value = Detail> {
    use EvictionTrigger as E;
    let name =
        || vec(any::<u8>().prop_filter("a newline ends the line", |&byte| byte != b'\n'), 0..=15);
    let tid = || (1..=0x40_0000u32).prop_map(Tid::new);
    let address = || (0..1u64 << 45).prop_map(|page| page * 4096);
    let range = move || {
        (address(), 1..1u64 << 30)
            .prop_map(|(start, pages)| AddressRange { start, size: pages * 4096 })
    };
    let place =
        move || prop::sample::select(vec![None, Some(Location::System), Some(Location::Gpu(gpu))]);
    let trigger = || {
        prop::sample::select(vec![
            MigrationTrigger::Prefetch,
            MigrationTrigger::TtmEviction,
            MigrationTrigger::Unknown(9),
        ])
    };
    let migration = move || {
        (range(), any::<bool>(), trigger()).prop_map(move |(range, inward, trigger)| match inward {
            true => Migration::new(range, Location::System, Location::Gpu(gpu), trigger),
            false => Migration::new(range, Location::Gpu(gpu), Location::System, trigger),
        })
    };
    let outcome = prop_oneof![Just(Outcome::Succeeded), (1..4096).prop_map(Outcome::Failed)];
    prop_oneof![
        (tid(), name()).prop_map(|(tid, name)| Detail::vm_fault(tid, name)),
        any::<(u64, u64)>().prop_map(|(bits, total)| Detail::thermal_throttle(
            ThrottleReasons::from_bits(bits),
            total
        )),
        (any::<u32>(), vec(b' '..=b'~', 1..=63))
            .prop_map(|(n, cause)| Detail::gpu_pre_reset(n, str::from_utf8(&cause).ok())),
        any::<u32>().prop_map(Detail::gpu_post_reset),
        (migration(), place(), place())
            .prop_map(|(migration, a, b)| Detail::migrate_start(migration, a, b)),
        (migration(), outcome)
            .prop_map(|(migration, outcome)| Detail::migrate_end(migration, outcome)),
        address().prop_map(|address| Detail::page_fault_start(address, Access::Write)),
        address().prop_map(|address| Detail::page_fault_end(address, Resolution::Migrated)),
        prop::sample::select(vec![E::Svm, E::Suspend, E::CriuRestore, E::Unknown(77)])
            .prop_map(Detail::queue_eviction),
        any::<bool>().prop_map(Detail::queue_restore),
        range().prop_map(|range| Detail::unmap_from_gpu(range, UnmapTrigger::MmuNotifyMigrate)),
        (tid(), name()).prop_map(|(tid, name)| Detail::process_start(tid, name)),
        (tid(), name()).prop_map(|(tid, name)| Detail::process_end(tid, name)),
    ]
}

/// What is left of a detail in a dialect that lacks some of its fields.
fn as_sent(detail: &Detail, dialect: Dialect) -> Detail {
    use Dialect::*;
    match (detail, dialect) {
        (Detail::GpuPreReset { sequence, .. }, Linux5_10 | Linux6_1) => {
            Detail::gpu_pre_reset(*sequence, None)
        }
        (
            Detail::MigrateEnd { migration, .. },
            Linux6_1 | Linux6_11 | Linux6_12Early | Linux6_12,
        ) => Detail::migrate_end(*migration, Outcome::NotReported),
        _ => detail.clone(),
    }
}

fn in_pieces(mut decoder: Decoder, mut bytes: &[u8], sizes: &[usize]) -> Vec<Item> {
    let mut items = Vec::new();
    for &size in sizes.iter().cycle() {
        let (piece, rest) = bytes.split_at(size.min(bytes.len()));
        decoder.feed(piece, None, |item| items.push(item));
        bytes = rest;
        if bytes.is_empty() {
            break;
        }
    }
    items.extend(decoder.finish());
    items
}

/// The lines of one GPU and lane, in a recording's form, from a list of steps.
fn lane(gpu: u32, lane: &str, steps: &[(u64, u8, u8)]) -> VecDeque<String> {
    let mut time = 0;
    let line = |&(gap, action, variant): &(u64, u8, u8)| {
        time += gap * MS;
        let (pid, page) = (42 + variant % 2, 0x100 + u32::from(variant / 2));
        let raw = match (lane, action) {
            ("queues", 0..=2) => format!("9 {time} -{pid} {gpu:x} {}", variant % 4),
            ("queues", 3) => format!("a {time} -{pid} {gpu:x} R"),
            ("queues", _) => format!("a {time} -{pid} {gpu:x} 0"),
            ("page_faults", _) => format!("{} {time} -{pid} @{page:x}({gpu:x}) R", 7 + action % 2),
            ("migrations", _) => {
                let route =
                    if action & 2 == 0 { format!("0->{gpu:x}") } else { format!("{gpu:x}->0") };
                let (id, places) = if action % 2 == 0 { (5, "0:0 ") } else { (6, "") };
                format!("{id} {time} -{pid} @{page:x}({}) {route} {places}1", 1 + variant % 3)
            }
            ("vm_faults", _) => format!("1 {pid:x}:t"),
            _ => format!("{} {}", 3 + action % 2, 1 + variant % 2),
        };
        match (action, lane) {
            (7, "queues") => format!(
                "loss at={time} since={time} gpu={gpu} lane={lane} events=0x300 cause=kernel_buffer\n"
            ),
            _ => format!("read at={time} gpu={gpu} lane={lane}\nk {raw}\n"),
        }
    };
    steps.iter().map(line).collect()
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn any_event_decodes_to_itself_in_every_dialect_under_any_split(
        (gpu, details) in (1..=0xffffu32).prop_flat_map(|id| {
            let gpu = GpuId::new(id).unwrap();
            (Just(gpu), vec(detail(gpu), 1..12))
        }),
        nanos in 0..i64::MAX as u64,
        pid in 1..=0x40_0000u32,
        sizes in vec(1..200usize, 1..6),
    ) {
        let (time, pid) = (BootTime::from_nanos(nanos), Pid::new(pid).unwrap());
        for &dialect in Dialect::ALL {
            let sent: Vec<_> = details.iter().filter_map(|detail| Some((detail, dialect.encode(time, gpu, pid, detail)?))).collect();
            let bytes: Vec<u8> = sent.iter().flat_map(|(_, line)| line.clone()).collect();
            let items = in_pieces(Decoder::new().gpu(gpu), &bytes, &sizes);
            prop_assert_eq!(items.len(), sent.len());
            for (item, (detail, line)) in items.iter().zip(&sent) {
                let Item::Event(event) = item else { panic!("{item:?}") };
                let is_stamped = (EventMask::MEMORY | EventMask::QUEUES).contains(event.kind().unwrap().mask());
                prop_assert_eq!(&event.detail, &as_sent(detail, dialect));
                prop_assert_eq!((event.time, event.pid), (is_stamped.then_some(time), is_stamped.then_some(pid)));
                prop_assert_eq!((event.gpu, event.extra()), (Some(gpu), &b""[..]));
                prop_assert_eq!(event.line().as_bytes(), &line[..line.len() - 1]);
            }
        }
    }

    #[test]
    fn arbitrary_bytes_give_one_item_a_line_and_decoding_resumes(
        noise in vec(prop_oneof![any::<u8>(), prop::sample::select(b"0123456789abcdef -@()>:\n".to_vec())], 0..1500),
        sizes in vec(1..300usize, 1..6),
    ) {
        let bytes = [&noise[..], b"\n9 7 -8 a 1\n"].concat();
        let items = in_pieces(Decoder::new(), &bytes, &sizes);
        prop_assert_eq!(items.len(), bytes.iter().filter(|&&byte| byte == b'\n').count());
        prop_assert_eq!(items.last().unwrap().name(), "queue_eviction");
        prop_assert_eq!(items, decode(Decoder::new(), &bytes));
    }

    #[test]
    fn no_interleaving_of_lanes_changes_a_report(
        steps in vec(vec((0..400u64, 0..8u8, 0..8u8), 0..25), 10),
        picks in vec(0..10usize, 250),
    ) {
        let names = ["queues", "page_faults", "migrations", "vm_faults", "device"];
        let mut lanes: Vec<_> = steps.iter().enumerate().map(|(n, steps)| lane(10 + n as u32 % 2, names[n / 2], steps)).collect();
        let tape = |body: String| crate::support::Tape::new().line(body).text();
        let in_turn = tape(lanes.iter().flatten().cloned().collect());
        let mut shuffled: String = picks.iter().filter_map(|&pick| lanes[pick].pop_front()).collect();
        shuffled.extend(lanes.into_iter().rev().flatten());
        prop_assert_eq!(report(&in_turn), report(&tape(shuffled)));
    }

    #[test]
    fn stall_time_is_the_time_in_which_any_gpu_has_depth(
        evictions in vec((0..2u32, 0..300u64, 1..40u64), 1..20),
    ) {
        let mut lines: Vec<_> = evictions
            .iter()
            .flat_map(|&(gpu, start, length)| [(gpu, start, "9"), (gpu, start + length, "a")])
            .collect();
        lines.sort();
        let text: String = lines.iter().map(|(gpu, time, id)| format!("{id} {time} -42 {} 0\n", gpu + 1)).collect();
        let stopped = (0..400).filter(|&now| evictions.iter().any(|&(_, start, length)| (start..start + length).contains(&now)));
        prop_assert_eq!(report(&text).processes[0].stalls.total_ns, stopped.count() as u64);
    }
}
