//! A report as a page: what its charts keep, and what they say.

use kfd_events::analysis::{Report, Summary};
use kfd_events::recording::Reader;
use kfd_events::render::{Annotations, ReportPage, TimeZone};
use kfd_events::{BootTime, Item};

use crate::support::{MS, SECOND, Tape, report};

/// A tape lasts 100 s and a drawing is ten million units wide.
const UNITS_A_SECOND: u64 = 100_000;
const USERPTR: u8 = 1;
const CHECKPOINT: u8 = 4;

fn charted(text: &str, prepare: impl Fn(&mut Summary)) -> Summary {
    let reader = Reader::new(text.as_bytes()).unwrap();
    let mut summary = Summary::new(reader.header());
    summary.keep_charts();
    prepare(&mut summary);
    for item in reader.map(Result::unwrap) {
        assert!(!matches!(item, Item::Malformed(_)), "{item}");
        summary.push(&item);
    }
    summary
}

fn page_of(summaries: impl IntoIterator<Item = Summary>) -> String {
    ReportPage::new(&Report::new(summaries), TimeZone::UTC).to_string()
}

fn page(tape: Tape) -> String {
    page_of([charted(&tape.text(), |_| {})])
}

fn with_lines(tape: Tape, lines: impl Iterator<Item = String>) -> Tape {
    tape.line(lines.collect::<Vec<_>>().join("\n"))
}

fn stall_lines(pid: u64, start: u64, length: u64) -> String {
    format!("k 9 {start} -{pid} a {CHECKPOINT}\nk a {} -{pid} a 0", start + length)
}

/// The markup of the first row whose label has these words.
#[track_caller]
fn row<'a>(page: &'a str, words: &str) -> &'a str {
    let rows =
        page.split("<div class=\"row ").skip(1).map(|row| row.split("</svg>").next().unwrap());
    let mut rows = rows.filter(|row| row.split("<svg").next().unwrap().contains(words));
    rows.next().unwrap_or_else(|| panic!("no row has {words:?}"))
}

/// The left edge, the width and the height of each mark in the whole view.
fn marks(row: &str) -> Vec<[u64; 3]> {
    let number = |mark: &str, name: &str| -> u64 {
        let value = mark.split(&format!(" {name}=\"")).nth(1).unwrap();
        value.split('"').next().unwrap().parse().unwrap()
    };
    let marks = row.split("<rect").skip(1);
    marks.map(|mark| ["x", "width", "height"].map(|name| number(mark, name))).collect()
}

fn full_mark(start_s: u64, length_s: u64) -> [u64; 3] {
    [start_s * UNITS_A_SECOND, length_s * UNITS_A_SECOND, 100]
}

#[test]
fn each_cause_has_a_row_with_its_stalls_in_place() {
    let tape =
        Tape::new().stall(10 * SECOND, 2 * SECOND, CHECKPOINT).stall(30 * SECOND, SECOND, USERPTR);
    let page = page(tape.stall(50 * SECOND, 5 * SECOND, CHECKPOINT));
    let paused = row(&page, "by a checkpoint</span><b>7.00 s");
    assert_eq!(marks(paused), [full_mark(10, 2), full_mark(50, 5)]);
    // The tape begins at 22:13:20.
    assert!(paused.contains("<title>5.00 s at 22:14:10.000</title>"));
    assert_eq!(marks(row(&page, "for an unknown reason")), [full_mark(30, 1)]);
    assert!(page.find("<h1>") < page.find("<svg") && page.find("<svg") < page.find("<table"));
}

#[test]
fn keeping_charts_changes_no_figure() {
    let text = Tape::new()
        .stall(SECOND, SECOND, CHECKPOINT)
        .migrate(3 * SECOND, 0x100, 1, "0->a", 0)
        .text();
    let (plain, with_charts) = (report(&text), Report::new([charted(&text, |_| {})]));
    assert_eq!(serde_json::to_value(&plain).unwrap(), serde_json::to_value(&with_charts).unwrap());
    let page = ReportPage::new(&plain, TimeZone::UTC).to_string();
    assert!(page.contains(">1.00 s</td>") && !page.contains("<svg"));
}

#[test]
fn a_storm_is_drawn_as_its_share_and_hides_no_long_stall() {
    // Each millisecond for a minute has a stall of a quarter of it. The long one is a little longer.
    let length = |index| if index == 31_000 { 900_000 } else { MS / 4 };
    let stalls = (0..60_000).map(|index| stall_lines(42, index * MS, length(index)));
    let page = page(with_lines(Tape::new(), stalls));
    let bars = marks(row(&page, "checkpoint</span><b>15.0 s"));
    let (last, whole) = bars.split_last().unwrap();
    assert!(whole.iter().all(|[_, _, height]| *height >= 98), "{bars:?}");
    assert!(page.contains("joined; a full bar is 25 % of the time"));
    assert!(last[0] < 60 * UNITS_A_SECOND && 60 * UNITS_A_SECOND <= last[0] + last[1]);
    assert_eq!(marks(row(&page, "longest stall")), [[31 * UNITS_A_SECOND, 90, 100]]);
    assert!(page.len() < 2_000_000);
}

#[test]
fn the_longest_stall_is_drawn_however_many_processes_lost_more_in_all() {
    // With 3000 it no longer has a row of its own in the report.
    for processes in [100, 3000] {
        let others =
            (0..3 * processes).map(|n| stall_lines(100 + n / 3, 2 * SECOND + n * 10 * MS, 9 * MS));
        let tape = Tape::new().line(stall_lines(42, SECOND, 10 * MS));
        let page = page(with_lines(tape, others));
        assert_eq!(marks(row(&page, "<b>10.0 ms")), [[UNITS_A_SECOND, 1000, 100]]);
    }
}

#[test]
fn the_longest_stall_is_drawn_however_many_inputs_are_worse() {
    let worse = Tape::new()
        .stall(0, SECOND, CHECKPOINT)
        .stall(2 * SECOND, SECOND, CHECKPOINT)
        .stall(4 * SECOND, SECOND, CHECKPOINT);
    let tapes = std::iter::repeat_n(worse, 20).chain([Tape::new().stall(
        7 * SECOND,
        2 * SECOND,
        CHECKPOINT,
    )]);
    let page = page_of(tapes.map(|tape| charted(&tape.text(), |_| {})));
    assert_eq!(marks(row(&page, "<b>2.00 s")), [full_mark(7, 2)]);
    assert!(page.contains("Not shown: 8 timelines."));
}

#[test]
fn loss_and_the_doubt_after_it_are_not_drawn_as_stalls() {
    let page =
        page(Tape::new().stall(SECOND, SECOND, CHECKPOINT).loss(80 * SECOND + MS, "queues", 0x300));
    assert_eq!(marks(row(&page, "events may be lost")), [[80 * UNITS_A_SECOND, 100, 100]]);
    assert_eq!(marks(row(&page, "possibly stopped")), [full_mark(80, 20)]);
    assert_eq!(marks(row(&page, "stopped by")), [full_mark(1, 1)]);
    assert!(page.find("incomplete: evictions or restores").unwrap() < page.find("<svg").unwrap());
}

#[test]
fn what_was_no_longer_watched_is_marked_to_the_end() {
    let page = page(Tape::new().line(format!("subscribed at={} events=0x1", 60 * SECOND)));
    assert_eq!(marks(row(&page, "not everything was watched")), [full_mark(60, 40)]);
}

#[test]
fn a_storm_of_faults_does_not_seem_to_end_where_its_list_does() {
    // Each is of another thread, so none is a repeat. The report lists 2048.
    let fault = |n: u64| format!("read at={} gpu=10 lane=vm_faults\nk 1 {n:x}:job", n * 30 * MS);
    let page = page(with_lines(Tape::new(), (1..=3000).map(fault)));
    assert!(page.contains("952 more show only as reports"));
    let [left, width, _] = *marks(row(&page, "any kind</span><b>3000")).last().unwrap();
    assert!(left + width >= 90 * UNITS_A_SECOND);
}

#[test]
fn an_incident_with_no_time_is_owned_up_to() {
    let log = "[   10.000000] amdgpu 0000:05:00.0: amdgpu: GPU reset begin!\n\
               [   12.000000] amdgpu 0000:05:00.0: amdgpu: GPU reset(1) succeeded!\n\
               amdgpu 0000:06:00.0: amdgpu: GPU reset begin!\n";
    let page = page_of([charted(log, |_| {})]);
    assert_eq!(marks(row(&page, "reset")).len(), 1);
    assert!(page.contains("without 1 of unknown time"));
}

#[test]
fn steady_faults_are_level_to_the_edges() {
    let fault = |n: u64| format!("7 {} -42 @100(a) W", (1 << 30) + 20 * MS + n * MS);
    let lines: Vec<String> = (0..=20_000).map(fault).collect();
    // The input begins 20 ms into a bucket of 67 ms, and ends in a sliver of another.
    let bars = marks(row(&page_of([charted(&(lines.join("\n") + "\n"), |_| {})]), "<b>20001"));
    assert!(bars[..bars.len() - 1].iter().all(|[_, _, height]| *height >= 96), "{bars:?}");
}

#[test]
fn a_window_cuts_the_axis_and_the_marks() {
    let tape = Tape::new().line("region_start at=0 id=1 name=step").stall(
        10 * SECOND,
        20 * SECOND,
        CHECKPOINT,
    );
    let text = tape.line(format!("region_end at={} id=1 name=step", 45 * SECOND)).text();
    let [since, until] = [20, 70].map(|seconds| Some(BootTime::from_nanos(seconds * SECOND)));
    let page = page_of([charted(&text, |summary| summary.set_window(since, until))]);
    // Half the time is shown, so every mark is twice as wide.
    assert_eq!(marks(row(&page, "checkpoint</span><b>10.0 s")), [full_mark(0, 20)]);
    assert_eq!(marks(row(&page, "step</span><b>25.0 s")), [full_mark(0, 50)]);
}

#[test]
fn counters_are_drawn_only_where_events_say_less() {
    let counters =
        format!("counters at={} since={} pid=42 stalled_ns={}", 6 * SECOND, 5 * SECOND, SECOND / 2);
    let alone = page(Tape::new().line(&counters));
    assert_eq!(marks(row(&alone, "by the counters")), [full_mark(5, 1)]);
    assert!(alone.contains("a full bar is 50 % of the time"));
    let with_events = page(Tape::new().line(&counters).stall(5 * SECOND, SECOND / 2, CHECKPOINT));
    assert!(!with_events.contains("by the counters"));
}

#[test]
fn a_buffer_that_bounces_has_its_own_named_band() {
    let mut tape = Tape::new().line("range_name at=0 address=0x100000 size=2097152 name=grid");
    for trip in 0..10 {
        let start = (10 + 2 * trip) * SECOND - MS;
        tape = tape.migrate(start, 0x100, 0x200, "0->a", 1).migrate(
            start + SECOND,
            0x100,
            0x200,
            "a->0",
            2,
        );
    }
    let page = page(tape.migrate(50 * SECOND, 0x7_0000_0000, 0x400, "0->a", 0));
    let (other, band) =
        page.split_once("“grid” bounces <span>10 round trips; 2.00 MiB at 0x100000").unwrap();
    let starts =
        |way| Vec::from_iter(marks(row(band, way)).iter().map(|mark| mark[0] / UNITS_A_SECOND));
    assert_eq!(starts("to a GPU"), Vec::from_iter((10..30).step_by(2)));
    assert_eq!(starts("to the host"), Vec::from_iter((11..30).step_by(2)));
    // Higher addresses come first.
    let other = other.split_once("4.00 MiB at 0x700000000000").unwrap().1;
    assert!(other.contains("to a GPU") && !other.contains("to the host"));
}

#[test]
fn no_text_becomes_markup_or_makes_the_page_large() {
    let name = format!("<i>&\"'\\x1b{}", "<".repeat(100_000));
    let regions = (0..30).map(|id| format!("region_start at=0 id={id} name={name}{id}"));
    let text = with_lines(Tape::new(), regions).text();
    let report = Report::new([charted(&text, |summary| summary.set_file("<i>"))]);
    let annotations = Annotations {
        failed_limits: vec!["<i>first".into()],
        next_steps: Some("<i>words\n$ <i>last".into()),
        ..Annotations::default()
    };
    let page = ReportPage::new(&report, TimeZone::UTC).annotations(annotations).to_string();
    assert!(!page.contains("<i>") && !page.contains('\x1b') && page.len() < 100_000);
    assert!(page.contains("&lt;i&gt;&amp;&quot;&#39;\\x1b&lt;"));
    let places = ["<h1>", "&lt;i&gt;first", "Coverage</h2>", "&lt;i&gt;last"];
    assert!(places.map(|words| page.find(words).unwrap()).is_sorted());
}

#[test]
fn times_and_addresses_at_the_ends_of_their_range_are_drawn() {
    let (max, mut lines) = (i64::MAX as u64, Vec::new());
    for step in 0..5000 {
        let (time, page) = (max / 5000 * step + 1, (u64::MAX >> 12) / 5000 * step);
        lines.push(format!(
            "6 {time} -1 @{page:x}(ffffffff) 0->a 0 0\n9 {time} -1 a 4\na {} -1 a 0",
            time + 1
        ));
    }
    let page = page_of([charted(&(lines.join("\n") + "\n"), |_| {})]);
    assert!(page.contains("checkpoint</span><b>5.00 us") && page.contains("row band to-gpu"));
}

#[test]
fn a_report_of_nothing_gives_no_all_clear() {
    assert!(page_of([]).contains("<h1>No verdict"));
    assert!(page_of([charted("", |_| {})]).contains("<h1>No verdict"));
}

#[test]
fn the_kernels_release_is_not_a_gpu_message() {
    let boot = "[    0.000000] Linux version 6.12.0 (builder@host) #1 SMP\n[    1.000000] usb 1-1: new device\n";
    assert_eq!(report(boot).sources[0].events, 0);
    let with_gpu = format!("{boot}[    2.000000] amdgpu 0000:05:00.0: amdgpu: GPU reset begin!\n");
    assert_eq!(report(&with_gpu).sources[0].events, 1);
}
