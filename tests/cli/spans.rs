//! `spans`.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::common::{Run, assert_has, outcome, piped, tool};
use crate::recordings::{MS, SECOND, recording, stall};
use crate::verdicts::{on_cases, report};

fn cells(text: &str) -> Vec<Vec<String>> {
    let reader = csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes());
    reader.into_records().map(|row| row.unwrap().iter().map(String::from).collect()).collect()
}

#[test]
fn sums_equal_the_reports_on_every_case_and_in_any_window() {
    let files = std::fs::read_dir("tests/cases")
        .unwrap()
        .map(|file| file.unwrap().file_name().into_string().unwrap());
    let files = files.filter(|name| {
        name.ends_with(".kfd") || name.starts_with("amd-smi") || name.starts_with("runtime")
    });
    let (mut grand_total, sum) = ([0; 4], |values: &mut dyn Iterator<Item = &Value>| {
        values.filter_map(Value::as_u64).map(u128::from).sum::<u128>()
    });
    for file in files.chain(["../captures/linux-6.12.bin".into()]) {
        for window in ["", "--since 1500ms", "--since 10ms --until 2s"] {
            let (args, outcome) = (
                format!("{file} {window}"),
                on_cases(&format!("spans --format json {file} {window}")).expect(0),
            );
            let (rows, report) = (outcome.lines(), report(&args));
            let of = |span: &'static str| rows.iter().filter(move |row| row["span"] == span);
            let total = |section: &str, key: &str| {
                sum(&mut report["processes"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|process| &process[section][key]))
            };
            let listed = [
                sum(&mut of("stall").map(|row| &row["duration_ns"])),
                of("page_fault").count() as u128,
                of("migration").count() as u128,
                sum(&mut rows.iter().map(|row| &row["size_bytes"])),
            ];
            let moved =
                total("migrations", "bytes_to_gpu") + total("migrations", "bytes_to_system");
            let reported = [
                total("stalls", "stopped_ns"),
                total("page_faults", "count"),
                total("migrations", "count"),
                moved,
            ];
            assert_eq!(
                listed != reported,
                outcome.stderr.contains("driver's counters"),
                "{args}: {listed:?} {reported:?}"
            );
            grand_total.iter_mut().zip(listed).for_each(|(total, part)| *total += part);
        }
    }
    assert!(grand_total.iter().all(|&total| total > 0), "{grand_total:?}");
}

#[test]
fn a_window_cuts_a_stall() {
    let rows = tool("spans - --format json --since 3s --until 4s")
        .feed(recording(&stall(42, SECOND, 9 * SECOND), 20 * SECOND))
        .lines();
    let expected = json!({"start_ns": 3 * SECOND, "duration_ns": SECOND, "time": "2023-11-14T22:13:23.000000000Z", "trigger": "ttm"});
    assert_eq!(rows.len(), 1);
    assert_has(&rows[0], &expected);
}

#[test]
fn the_hosts_counters_of_each_second_name_no_cause_in_the_rows() {
    let sample = |second: u64, pages: u64| {
        format!("evidence at={} pgmigrate_success={pages}\n", second * SECOND)
    };
    let of_pinned_pages = stall(42, 1200 * MS, 500 * MS).replace(" a 2", " a 1");
    let lines =
        [sample(0, 0), sample(1, 0), of_pinned_pages, sample(2, 500_000), sample(9, 500_000)];
    let rows = tool("spans - --format json")
        .feed(recording(&lines.concat(), 10 * SECOND))
        .expect(0)
        .lines();
    assert_eq!((rows.len(), &rows[0]["cause"]), (1, &json!("unknown")));
}

#[test]
fn csv_has_the_columns_and_values_of_json() {
    let args = "migration-storm.kfd long-stall.kfd ../captures/linux-7.2.bin";
    let (table, rows) = (
        cells(&on_cases(&format!("spans --format csv {args}")).stdout),
        on_cases(&format!("spans --format json {args}")).lines(),
    );
    assert_eq!(
        table[0].join(" "),
        "span start_ns duration_ns time pid process gpu_id trigger cause ending address size_bytes from to buffer region certain_bytes pci workload file"
    );
    assert_eq!(table.len(), rows.len() + 1);
    for (cells, row) in table[1..].iter().zip(&rows) {
        let plain = |name: &String| match &row[name] {
            Value::Null => String::new(),
            value => value.as_str().map_or(value.to_string(), String::from),
        };
        assert_eq!(
            (cells, row.as_object().unwrap().len()),
            (&table[0].iter().map(plain).collect(), cells.len())
        );
    }
    assert_eq!(
        cells(&tool("spans - --format csv").feed(recording("", SECOND)).expect(0).stdout).len(),
        1
    );
}

#[test]
fn no_cell_can_be_taken_for_a_formula() {
    let names = [
        ("=1+1", "'=1+1"),
        ("-2", "'-2"),
        (r"\x20\x20@SUM(A1)", "'  @SUM(A1)"),
        (r"\x09+1", r"\t+1"),
        (r"a\x0d\x0a=1", r"a\r\n=1"),
        ("a;=1;b", "a;'=1;b"),
        (r"a\x22,=1", "a\",=1"),
        ("＝1", "'＝1"),
        ("a-b+c", "a-b+c"),
    ];
    for (name, cell) in names {
        let lines = format!(
            "process_name at=0 pid=42 name={name}\nregion_start at=0 id=1 name={name}\n{}",
            stall(42, MS, MS)
        );
        let table =
            cells(&tool("spans - --format csv").feed(recording(&lines, SECOND)).expect(0).stdout);
        assert_eq!([&table[1][5], &table[1][15]], [cell, cell]);
    }
}

#[test]
fn what_the_rows_lack_is_said_beside_them() {
    let counters = format!("counters at={SECOND} pid=42 since=0 stalled_ns={}\n", 300 * MS);
    let outcome = tool("spans - --format json").feed(recording(&counters, 2 * SECOND));
    assert_eq!(outcome.expect(0).says("300 ms of stalls").stdout, "");
    tool("spans -")
        .feed(recording("read at=5 gpu=10 lane=page_faults\nk 7 5 -42 @\n", SECOND))
        .says("1 line could not be read");
    on_cases("spans loss-before-window.kfd").expect(0).says("events were lost");
    assert_eq!(on_cases("spans long-stall.kfd").expect(0).stderr, "");
    assert_eq!(
        on_cases("spans --format json no-such-file long-stall.kfd")
            .expect(1)
            .says("no-such-file")
            .lines()
            .len(),
        1
    );
}

#[test]
fn rows_come_while_the_input_is_open_and_a_closed_pipe_ends_it() {
    let mut child = piped(tool("spans - --format csv").stdin(Stdio::piped()));
    let (mut input, mut output) =
        (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    let fault = "k 7 5 -42 @1000(a) R\nk 8 7 -42 @1000(a) M\n";
    input.write_all(recording(fault, 0).split("end at").next().unwrap().as_bytes()).unwrap();
    assert!(output.nth(1).unwrap().unwrap().starts_with("page_fault,5,2,"));
    drop(output);
    while input.write_all(fault.as_bytes()).is_ok() {}
    assert_eq!(outcome(child).expect(0).stderr, "");
}
