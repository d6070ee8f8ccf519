//! Named buffers in a report, in a trace and in the table of spans.

use kfd_events::analysis::{Report, Summary};
use kfd_events::recording::{Header, Reader};
use kfd_events::render::{SpanRow, SpanTable, Trace, TraceClock};
use kfd_events::*;

const PAGE: u64 = 4096;

/// A stream of pid 42, in which addresses and sizes are given in pages.
#[derive(Default)]
struct Script(Vec<Item>);

impl Script {
    fn note(&mut self, at: u64, fact: Fact) -> &mut Self {
        self.0.push(Item::Note(Note::new(BootTime::from_nanos(at), fact)));
        self
    }

    fn event(&mut self, at: u64, detail: Detail) -> &mut Self {
        self.0.push(Item::Event(Event::new(BootTime::from_nanos(at), gpu(), Pid::new(42), detail)));
        self
    }

    fn name(&mut self, at: u64, page: u64, pages: u64, name: &str) -> &mut Self {
        let range = AddressRange { start: page * PAGE, size: pages * PAGE };
        self.note(at, Fact::RangeName(range, Some(name.into())))
    }

    fn begin(&mut self, at: u64, id: u64, name: &str) -> &mut Self {
        self.note(at, Fact::RegionStart(RegionMark::new(id, name)))
    }

    fn end(&mut self, at: u64, id: u64) -> &mut Self {
        self.note(at, Fact::RegionEnd(RegionMark::new(id, "")))
    }

    fn moves(&mut self, (start, end): (u64, u64), migration: Migration) -> &mut Self {
        self.event(start, Detail::migrate_start(migration, None, None))
            .event(end, Detail::migrate_end(migration, Outcome::Succeeded))
    }

    fn report(&self) -> Report {
        let header = "kfd-recording 1\nhost driver=1.18\n\
                      gpu index=0 node=1 id=6699 pci=0000:05:00.0 partition=0 gfx=gfx942\n\
                      coverage processes=own events=0x7fffffffffffffff\nbegin at=0\n";
        let mut summary = Summary::new(Reader::new(header.as_bytes()).unwrap().header());
        self.0.iter().for_each(|item| summary.push(item));
        summary.push(&Item::Note(Note::new(BootTime::from_nanos(1 << 40), Fact::End)));
        Report::new([summary])
    }
}

fn gpu() -> GpuId {
    GpuId::new(0x1a2b).unwrap()
}

fn to_gpu(page: u64, pages: u64) -> Migration {
    let range = AddressRange { start: page * PAGE, size: pages * PAGE };
    Migration::new(range, Location::System, Location::Gpu(gpu()), MigrationTrigger::PageFaultGpu)
}

fn to_host(page: u64, pages: u64) -> Migration {
    let range = to_gpu(page, pages).range;
    Migration::new(range, Location::Gpu(gpu()), Location::System, MigrationTrigger::PageFaultCpu)
}

fn rows(header: &Header, items: &[Item]) -> Vec<SpanRow> {
    let (mut table, mut rows) = (SpanTable::new(header), Vec::new());
    items.iter().for_each(|item| table.push(item, |row| rows.push(row)));
    let _omissions = table.finish(|row| rows.push(row));
    rows
}

/// One line for each buffer and for each of its regions, with pages to the GPU and to the host.
fn table(report: &Report) -> Vec<String> {
    let line =
        |name: &str, there: u64, back: u64| format!("{name} {} {}", there / PAGE, back / PAGE);
    let mut lines = Vec::new();
    for buffer in &report.buffers {
        lines.push(line(&buffer.name, buffer.bytes_to_gpu, buffer.bytes_to_system));
        for region in &buffer.regions {
            lines.push(line(
                &format!("- {}", region.name),
                region.bytes_to_gpu,
                region.bytes_to_system,
            ));
        }
    }
    lines
}

#[test]
fn moves_are_split_by_buffer_and_by_region_with_the_largest_first() {
    let mut script = Script::default();
    script.name(1, 10, 4, "a").name(1, 14, 40, "b").name(1, 100, 1, "idle");
    // One migration covers two pages with no name, all of `a` and six pages of `b`.
    script.begin(10, 1, "outer").begin(20, 2, "load").moves((21, 22), to_gpu(8, 12)).end(30, 2);
    // A quarter of this one lies inside `fetch`.
    script.begin(40, 3, "fetch").end(50, 3).moves((48, 56), to_host(14, 40)).end(60, 1);
    // The address is used again, under another name.
    script.name(70, 10, 4, "c").moves((71, 72), to_gpu(10, 1));
    let report = script.report();
    assert_eq!(
        table(&report),
        [
            "b 6 40",
            "- outer 6 40",
            "- fetch 0 10",
            "- load 6 0",
            "a 4 0",
            "- load 4 0",
            "- outer 4 0",
            "c 1 0"
        ]
    );
    assert!(report.buffers.iter().all(|buffer| buffer.complete));
    let text = "buffer \"b\": up to 24.0 KiB to GPU, up to 160 KiB to system\n  in region \"outer\": up to 24.0 KiB";
    assert!(report.to_string().contains(text), "{report}");
}

#[test]
fn a_buffer_is_incomplete_after_loss() {
    let mut lossy = Script::default();
    lossy.name(1, 0, 8, "a").moves((2, 3), to_gpu(0, 4));
    let [since, until] = [4, 5].map(BootTime::from_nanos);
    let loss = Loss::new(gpu(), Lane::Migrations, LossCause::KernelBuffer, None, since, until);
    lossy.0.push(Item::Loss(loss));
    assert!(lossy.report().to_string().contains("buffer \"a\": up to 16.0 KiB to GPU, incomplete"));
}

#[test]
fn the_pieces_of_a_bouncing_buffer_make_one_row() {
    let mut script = Script::default();
    script.name(1, 0, 64, "grid");
    let mut time = 1;
    for piece in 0..8 {
        for _ in 0..20 + 20 * (piece % 2) {
            time += 10;
            script.moves((time, time + 1), to_gpu(8 * piece, 2));
            script.moves((time + 2, time + 3), to_host(8 * piece, 2));
        }
    }
    let report = script.report();
    let [bounce] = &report.processes[0].ping_pong[..] else { panic!("{report:#}") };
    assert_eq!((bounce.size_bytes, bounce.round_trips), (16 * PAGE, 30));
    assert_eq!(table(&report), ["grid 480 480"]);
}

#[test]
fn spans_and_traces_name_their_buffers_and_regions() {
    let mut script = Script::default();
    script.name(1, 10, 4, "a").name(1, 14, 4, "b").begin(10, 1, "outer");
    script.event(11, Detail::queue_eviction(EvictionTrigger::CriuCheckpoint)).begin(20, 2, "inner");
    script.event(21, Detail::page_fault_start(14 * PAGE, Access::Write));
    script.moves((22, 25), to_gpu(12, 4));
    script.event(26, Detail::page_fault_end(14 * PAGE, Resolution::Migrated)).end(30, 2);
    // So many regions pass that the one in which the stall began is forgotten.
    for id in 100..100_000 {
        script.begin(2 * id, id, "later").end(2 * id + 1, id);
    }
    script.event(300_011, Detail::queue_restore(false)).end(300_020, 1);
    script.moves((300_030, 300_031), to_host(99, 1));

    let rows = rows(&Header::default(), &script.0);
    let seen: Vec<_> = rows
        .iter()
        .map(|row| {
            (row.span, row.duration_ns.unwrap(), row.buffer.as_deref(), row.region.as_deref())
        })
        .collect();
    let expected = [
        ("migration", 3, Some("a, b"), Some("inner")),
        ("page_fault", 5, Some("b"), Some("inner")),
        ("migration", 1, None, None),
        ("stall", 300_000, None, Some("outer")),
    ];
    assert_eq!(seen, expected);
    assert_eq!((rows[0].cause, rows[3].cause), (None, Some(Cause::Checkpoint)));

    let mut trace = Trace::new(Vec::new(), TraceClock::Boot).unwrap();
    trace.begin_input(&Header::default(), None);
    script.0[..10].iter().for_each(|item| trace.push(item).unwrap());
    let trace = String::from_utf8(trace.finish().unwrap()).unwrap();
    assert!(trace.contains(r#""buffer":"a, b""#) && trace.contains(r#""buffer":"b""#), "{trace}");
}

#[test]
fn the_sums_of_the_spans_are_the_reports() {
    let folders = ["../tests/cases", "../tests/captures", "fuzz/seeds/report"];
    let folders = folders.map(|folder| format!("{}/{folder}", env!("CARGO_MANIFEST_DIR")));
    let mut all = [0; 4];
    for path in folders.iter().flat_map(|folder| std::fs::read_dir(folder).unwrap()) {
        let path = path.unwrap().path();
        let Ok(reader) = Reader::new(std::fs::File::open(&path).unwrap()) else { continue };
        let header = reader.header().clone();
        // A report also takes figures from the driver's counters, which are not spans.
        let items: Vec<Item> = reader.flatten().filter(|item| item.name() != "counters").collect();
        let mut summary = Summary::new(&header);
        items.iter().for_each(|item| summary.push(item));
        let (mut reported, mut listed) = ([0u64; 4], [0u64; 4]);
        let add = |sums: &mut [u64; 4], index: usize, amount: Option<u64>| {
            sums[index] = sums[index].saturating_add(amount.unwrap_or(0));
        };
        for process in Report::new([summary]).processes {
            add(&mut reported, 0, Some(process.stalls.stopped_ns));
            add(&mut reported, 1, process.page_faults.count);
            add(&mut reported, 2, process.migrations.count);
            add(&mut reported, 3, process.migrations.bytes_to_gpu);
            add(&mut reported, 3, process.migrations.bytes_to_system);
        }
        for row in rows(&header, &items) {
            match row.span {
                "stall" => add(&mut listed, 0, row.duration_ns),
                "page_fault" => add(&mut listed, 1, Some(1)),
                _ => add(&mut listed, 2, Some(1)),
            }
            add(&mut listed, 3, row.size_bytes);
        }
        assert_eq!(listed, reported, "{}", path.display());
        (0..4).for_each(|index| add(&mut all, index, Some(listed[index])));
    }
    assert!(!all.contains(&0), "{all:?}");
}
