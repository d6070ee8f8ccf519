//! The table of processes.

use kfd_events::Cause;
use kfd_events::analysis::{CauseBasis, ProcessReport, Report};
use kfd_events::internal::ProcessId;
use kfd_events::render::Bytes;
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{self, Table, TableState};

use super::fit::cut;
use crate::commands::top::board::Snapshot;
use crate::commands::top::board::process::{Row, State};
use crate::commands::top::recent::KEPT_SECONDS;

const BARS: [char; 9] = ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const HISTORY: usize = 4;
/// While the columns do not fit, each of these in turn shrinks to the width beside it.
const GIVE_WAY: [(usize, usize); 9] =
    [(8, 22), (HISTORY, 8), (8, 12), (1, 10), (5, 11), (HISTORY, 5), (8, 6), (7, 0), (6, 0)];

/// What the report has on the processes that have had a row's pid.
pub fn in_report(report: &Report, id: ProcessId) -> impl Iterator<Item = &ProcessReport> {
    report.processes.iter().filter(move |process| {
        process.pid == id.pid()
            && (process.pid.is_some() || process.namespace_pid == id.shared_number())
    })
}

fn state(state: State) -> Span<'static> {
    match state {
        State::Stopped(_) => "STOPPED".red().bold(),
        State::MaybeStopped => "maybe".yellow(),
        State::Unseen => "unseen".yellow(),
        State::Unknown => "unknown".yellow(),
        State::Running => "running".into(),
        State::NoProgress(_) => "no progress".yellow(),
        State::Idle => "idle".into(),
        State::Exited => "exited".dim(),
    }
}

fn share(row: &Row) -> String {
    let at_least = if row.is_lower_bound { "≥" } else { "" };
    match row.share.map(|share| share * 100.0) {
        None => "-".into(),
        Some(percent) if percent > 0.0 && percent < 1.0 && !row.is_lower_bound => "<1%".into(),
        Some(percent) if percent >= 99.5 => "100%".into(),
        Some(percent) => format!("{at_least}{percent:.0}%"),
    }
}

/// A second in which the process may have been stopped, and nothing is certain, shows as `?`.
fn sparkline(row: &Row, seconds: usize) -> Line<'static> {
    let bar = |second: &Option<(f64, f64)>| match *second {
        None => " ".into(),
        Some((0.0, possible)) if possible > 0.01 => "?".yellow(),
        Some((0.0, _)) => BARS[0].to_string().dim(),
        Some((certain, _)) => BARS[((certain * 8.0).ceil() as usize).clamp(1, 8)].to_string().red(),
    };
    row.history[row.history.len().saturating_sub(seconds)..].iter().map(bar).collect()
}

fn cause(row: &Row) -> String {
    match row.cause {
        None => String::new(),
        Some((cause, CauseBasis::Stack) | (cause @ Cause::Unknown, _)) => cause.name().into(),
        Some((cause, _)) => format!("{}?", cause.name()),
    }
}

fn cells(row: &Row) -> [String; 9] {
    let pid = match (row.id.pid(), row.id.shared_number()) {
        (Some(pid), _) => pid.to_string(),
        (None, Some(number)) => format!("({number})"),
        (None, None) => "-".into(),
    };
    let name = match &row.name {
        Some(name) => name.to_string(),
        None if row.id.shared_number().is_some() => "one of several".into(),
        None => "-".into(),
    };
    // The rank comes first, so that a narrow column does not cut it off.
    let name = row.rank.map(|rank| format!("[{rank}] ")).unwrap_or_default() + &name;
    let faults = row.faults_per_second.map_or("-".into(), |rate| match rate {
        10_000.0.. => format!("{:.0}k", rate / 1000.0),
        _ if rate > 0.0 && rate < 1.0 => "<1".into(),
        _ => format!("{rate:.0}"),
    });
    let bytes = row.bytes_per_second.map_or("-".into(), |rate| match rate as u64 {
        0 => "0".into(),
        bytes => Bytes(bytes).to_string().replace("iB", "").replace(' ', ""),
    });
    let workload = row.workload.title().unwrap_or_default();
    [
        pid,
        name,
        state(row.state).content.into(),
        share(row),
        String::new(),
        cause(row),
        faults,
        bytes,
        workload,
    ]
}

fn widths(rows: &[[String; 9]], room: usize) -> [usize; 9] {
    let mut widths = [3, 4, 7, 5, KEPT_SECONDS as usize, 5, 5, 5, 8];
    for row in rows {
        widths
            .iter_mut()
            .zip(row)
            .for_each(|(width, cell)| *width = Span::raw(cell).width().max(*width));
    }
    widths[1] = widths[1].min(20);
    for (column, least) in GIVE_WAY {
        let excess = (widths.iter().sum::<usize>() + widths.len() - 1).saturating_sub(room);
        let narrower = widths[column].saturating_sub(excess).max(least).min(widths[column]);
        // A number that is cut is another number.
        widths[column] = if least == 0 && excess > 0 { 0 } else { narrower };
    }
    widths
}

pub fn draw(frame: &mut Frame, area: Rect, snapshot: &Snapshot, scroll: &mut TableState) {
    let texts: Vec<[String; 9]> = snapshot
        .rows
        .iter()
        .take(scroll.selected().unwrap_or(0) + usize::from(area.height))
        .map(cells)
        .collect();
    let widths = widths(&texts, area.width.into());
    let is_number = |column: usize| matches!(column, 0 | 3 | 6 | 7);
    let aligned = |column: usize, line: Line<'static>| {
        if is_number(column) { line.right_aligned() } else { line }
    };
    let line = |(row, texts): (&Row, &[String; 9])| {
        let cell = |column: usize| match column {
            2 => state(row.state).into(),
            HISTORY => sparkline(row, widths[column]),
            _ => aligned(column, cut(&texts[column], widths[column]).into()),
        };
        widgets::Row::new((0..widths.len()).map(cell))
    };
    let history =
        if widths[HISTORY] < 9 { "PAST".into() } else { format!("LAST {} S", widths[HISTORY]) };
    let titles = ["PID", "NAME", "NOW", "STOP%", &history, "CAUSE", "FLT/S", "B/S", "WORKLOAD"];
    let titles = titles
        .into_iter()
        .enumerate()
        .map(|(column, title)| aligned(column, title.to_owned().into()));
    let table =
        Table::new(snapshot.rows.iter().zip(&texts).map(line), widths.map(|width| width as u16))
            .header(widgets::Row::new(titles).reversed())
            .row_highlight_style(Style::new().bold().underlined());
    let hidden = snapshot.rows.len().saturating_sub(usize::from(area.height.saturating_sub(1)));
    let footer = match snapshot.rows.len() {
        0 => Some("No GPU process has shown yet.".into()),
        count if hidden > 0 => Some(format!("{count} processes; ↓ shows more")),
        _ => None,
    };
    let table_height = match &footer {
        Some(_) if hidden == 0 => 1,
        Some(_) => area.height.saturating_sub(1),
        None => area.height,
    };
    frame.render_stateful_widget(table, Rect { height: table_height, ..area }, scroll);
    let below =
        Rect { y: area.y + table_height, height: area.height.saturating_sub(table_height), ..area };
    frame.render_widget(Line::raw(footer.unwrap_or_default()).dim(), below);
}
