//! `top`: a table of the GPU processes, worst first, live or from a recording.

mod board;
mod feed;
mod live;
pub mod options;
mod playback;
mod recent;
mod view;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crossbeam_channel::Receiver;
use ratatui::crossterm::event::{Event, KeyCode, KeyEventKind, KeyModifiers};

use crate::terminal::screen::{self, Screen};
use crate::terminal::{say, signals};
use feed::Feed;
use live::Live;
use options::Options;
use playback::Playback;
use view::View;

const REFRESH: Duration = Duration::from_secs(1);
/// A report costs more as the run grows, so it is renewed only as often as takes this part of a core.
const REPORT_BUDGET: u32 = 300;

pub fn run(options: &Options) -> Result<u8> {
    screen::check()?;
    let stop = signals::screen_stop_requests()?;
    if let Some(file) = &options.file {
        let mut playback = Playback::open(file, options)?;
        show(&mut playback, options, stop)?;
        return signals::live_status();
    }
    let mut live = Live::start(options)?;
    let shown = show(&mut live, options, stop);
    live.finish()?;
    shown.and_then(|()| signals::live_status())
}

fn show(feed: &mut impl Feed, options: &Options, stop: Receiver<()>) -> Result<()> {
    let (sender, input) = crossbeam_channel::unbounded();
    let on_stop = sender.clone();
    let relay = move || stop.recv().is_ok() && on_stop.send(None).is_ok();
    thread::Builder::new().spawn(relay).context("cannot start a thread")?;
    // Messages would tear the screen, so they wait until it has been given back.
    let _held = say::OneLine::begin("top".into());
    let mut screen = Screen::enter(sender)?;

    let end = options.live.duration.map(|duration| Instant::now() + duration);
    let mut view = View::new(feed.report()?, feed.snapshot()?, options.file.is_some());
    // The second picture comes early, because the first has next to nothing to show.
    let (mut next_refresh, mut next_report) = (Instant::now() + REFRESH / 4, Instant::now());
    loop {
        screen.draw(|frame| view.draw(frame)).context("cannot write to the terminal")?;
        feed.follow(&input, end.map_or(next_refresh, |end| end.min(next_refresh)))?;
        for event in input.try_iter() {
            let key = match event {
                None => return Ok(()),
                Some(Event::Key(key)) if key.kind == KeyEventKind::Press => key,
                Some(_) => continue,
            };
            match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
                (KeyCode::Char('c' | '\\' | '4'), true)
                | (KeyCode::Char('q' | 'Q') | KeyCode::F(10), _) => return Ok(()),
                (KeyCode::Char('z'), true) => screen.suspend()?,
                (KeyCode::Char('l'), true) => screen.forget()?,
                (key, _) if feed.press(key) => next_refresh = Instant::now(),
                (key, _) => view.press(key),
            }
        }
        let now = Instant::now();
        if feed.is_done() || end.is_some_and(|end| end <= now) {
            return Ok(());
        }
        let has_jumped = feed.has_jumped();
        if has_jumped || next_refresh <= now {
            if has_jumped || next_report <= now {
                view.report = feed.report()?;
                next_report = now + (now.elapsed() * REPORT_BUDGET).min(30 * REFRESH);
            }
            view.snapshot = feed.snapshot()?;
            next_refresh = now + REFRESH;
        }
    }
}
