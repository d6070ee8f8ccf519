//! Feeds `top` from a file, at the pace at which it was recorded or faster.

use std::collections::VecDeque;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{slice, thread};

use anyhow::{Context, Result, bail};
use crossbeam_channel::{Receiver, Select, Sender, TryRecvError};
use kfd_events::analysis::{Report, Summary};
use kfd_events::recording::Header;
use kfd_events::{BootTime, Fact, Item, Note};
use ratatui::crossterm::event::KeyCode;

use super::board::process::State;
use super::board::{Board, Snapshot};
use super::feed::{Feed, Input};
use super::options::Options;
use super::recent::{KEPT_SECONDS, SECOND_NS};
use crate::options::selection::FilterOptions;
use crate::options::{Countdown, input};

const STEP_NS: u64 = 10 * SECOND_NS;
const FASTEST: u64 = 1024;
/// A silence longer than the sparkline has nothing more to show, and is skipped.
const LONGEST_SILENCE_NS: u64 = KEPT_SECONDS * SECOND_NS;

/// A pipe can pause for ever, so a thread reads the file and sends these.
enum Message {
    Begin(String, Box<Header>),
    Items(Vec<Item>),
    Remarks(Vec<String>),
}

fn read(path: &Path, filter: &FilterOptions, messages: &Sender<Result<Message>>) -> Result<()> {
    let send = |message: Message| messages.send(Ok(message)).ok().context("nobody is watching");
    for input in input::open_all(slice::from_ref(&path.into()), false, false) {
        let mut input = input?;
        let mut header = input.header().clone();
        let mut filter = filter.filter(&mut header)?;
        send(Message::Begin(input.name.clone(), header.into()))?;
        let mut has_more = true;
        while has_more {
            let mut items = Vec::new();
            let read = input.read(&crossbeam_channel::never(), |mut item| {
                if filter.keeps(&mut item) {
                    items.push(item);
                }
            });
            send(Message::Items(items))?;
            has_more = read?;
        }
        send(Message::Remarks(input.remarks()))?;
    }
    Ok(())
}

/// One input of those that a folder can hold.
struct PlayedInput {
    name: String,
    board: Board,
    summary: Summary,
    /// The moment that is shown, once the stream has any.
    position: Option<BootTime>,
    latest: Option<BootTime>,
    is_over: bool,
}

impl PlayedInput {
    fn new(name: String, header: &Header, threshold: Duration) -> Self {
        let (board, summary) = (Board::new(header, threshold), Summary::new(header));
        Self {
            name,
            board,
            summary,
            position: header.started,
            latest: header.started,
            is_over: false,
        }
    }
}

pub struct Playback {
    messages: Receiver<Result<Message>>,
    waiting: VecDeque<Item>,
    played: PlayedInput,
    countdown: Countdown,
    threshold: Duration,
    picks_gpus: bool,
    /// How far the stream has yet to move before the position is where the clock and the keys put it.
    owed_ns: u64,
    moved_at: Instant,
    speed: u64,
    is_paused: bool,
    has_ended: bool,
    has_jumped: bool,
    warnings: Vec<String>,
}

impl Playback {
    pub fn open(path: &Path, options: &Options) -> Result<Self> {
        let (sender, messages) = crossbeam_channel::bounded(2);
        let (file, filter) = (path.to_owned(), options.live.filter.clone());
        let reader =
            move || read(&file, &filter, &sender).map_err(|error| sender.send(Err(error)).is_ok());
        thread::Builder::new()
            .name("kfd-file".into())
            .spawn(reader)
            .context("cannot start a thread")?;
        let Some(Message::Begin(name, header)) = messages.recv().ok().transpose()? else {
            bail!("{} holds no recording", path.display());
        };
        let threshold = options.alerts.stall_threshold;
        Ok(Self {
            messages,
            waiting: VecDeque::new(),
            played: PlayedInput::new(name, &header, threshold),
            countdown: options.countdown,
            threshold,
            picks_gpus: !options.live.filter.events.gpu.is_empty(),
            owed_ns: 0,
            moved_at: Instant::now(),
            speed: 1,
            is_paused: false,
            has_ended: false,
            has_jumped: false,
            warnings: Vec::new(),
        })
    }

    fn on_message(&mut self, message: Result<Message>) {
        match message {
            Ok(Message::Items(items)) => self.waiting = items.into(),
            Ok(Message::Begin(name, header)) => {
                (self.played, self.has_jumped) =
                    (PlayedInput::new(name, &header, self.threshold), true);
                self.warnings.clear();
            }
            Ok(Message::Remarks(remarks)) => {
                self.warnings.extend(remarks);
                self.played.is_over = true;
            }
            Err(error) => {
                self.warnings.push(format!("{error:#}"));
                self.played.is_over = true;
            }
        }
    }

    /// Pushes the waiting items that are due, and returns whether it has run out of them.
    fn play_waiting(&mut self) -> bool {
        let played = &mut self.played;
        while let Some(item) = self.waiting.front() {
            if let Some(time) = item.time() {
                let position = played.position.unwrap_or(time).as_nanos();
                let quiet_until = played.latest.map_or(position, |latest| {
                    latest.as_nanos().saturating_add(LONGEST_SILENCE_NS)
                });
                let ahead_ns = time.as_nanos().min(quiet_until).saturating_sub(position);
                if ahead_ns > self.owed_ns {
                    played.position =
                        Some(BootTime::from_nanos(position + std::mem::take(&mut self.owed_ns)));
                    return false;
                }
                self.owed_ns -= ahead_ns;
                (played.position, played.latest) =
                    (played.position.max(Some(time)), played.latest.max(Some(time)));
            }
            played.board.push(item);
            played.summary.push(item);
            self.countdown.push(item);
            self.waiting.pop_front();
        }
        true
    }

    /// Returns whether it stopped to wait for the file.
    fn play(&mut self, input: &Receiver<Input>, deadline: Instant) -> bool {
        let elapsed = std::mem::replace(&mut self.moved_at, Instant::now()).elapsed();
        let pace = if self.is_paused { 0 } else { self.speed };
        self.owed_ns =
            self.owed_ns.saturating_add((elapsed.as_nanos() as u64).saturating_mul(pace));
        while self.play_waiting() && !self.has_ended && !self.is_done() {
            match self.messages.try_recv() {
                Ok(message) => self.on_message(message),
                Err(TryRecvError::Empty) => return true,
                Err(TryRecvError::Disconnected) => (self.has_ended, self.has_jumped) = (true, true),
            }
            // A long jump must not leave the keys unanswered.
            if !input.is_empty() || Instant::now() > deadline + Duration::from_millis(100) {
                break;
            }
        }
        false
    }

    /// Whether a jump has been made in full, and has yet to be shown.
    fn has_landed(&self) -> bool {
        self.has_jumped && (self.owed_ns == 0 || self.has_ended)
    }

    fn now(&self) -> BootTime {
        self.played.position.unwrap_or(BootTime::from_nanos(0))
    }
}

impl Feed for Playback {
    fn follow(&mut self, input: &Receiver<Input>, deadline: Instant) -> Result<()> {
        loop {
            let awaits_file = self.play(input, deadline);
            let has_arrived = self.has_landed() || self.is_done();
            if has_arrived || !input.is_empty() || Instant::now() >= deadline {
                return Ok(());
            }
            let mut select = Select::new();
            select.recv(input);
            if awaits_file {
                select.recv(&self.messages);
            }
            let _ = select.ready_deadline(deadline);
        }
    }

    fn is_done(&self) -> bool {
        self.countdown.is_done()
    }

    fn snapshot(&mut self) -> Result<Snapshot> {
        let mut snapshot = self.played.board.snapshot(self.now(), Vec::new());
        if self.picks_gpus {
            // A process that is silent on these GPUs may be stopped on one that was left out.
            snapshot.rows.retain(|row| row.has_events || row.state >= State::MaybeStopped);
        }
        let pace = match self.speed {
            _ if self.has_ended => "ended".into(),
            _ if self.is_paused => "paused".into(),
            1 => "playing".into(),
            speed => format!("playing at {speed}x"),
        };
        snapshot.source = format!("{pace}: {}", self.played.name);
        snapshot.warnings.clone_from(&self.warnings);
        Ok(snapshot)
    }

    fn report(&mut self) -> Result<Report> {
        let mut summary = self.played.summary.clone();
        // Only at its end does a file show whether it was cut short.
        if !self.played.is_over && self.played.position.is_some() {
            summary.push(&Item::Note(Note::new(self.now(), Fact::End)));
        }
        Ok(Report::new([summary]))
    }

    fn press(&mut self, key: KeyCode) -> bool {
        match key {
            KeyCode::Char(' ') => (self.is_paused, self.owed_ns) = (!self.is_paused, 0),
            KeyCode::Char('+' | '=') => self.speed = (self.speed * 2).min(FASTEST),
            KeyCode::Char('-') => self.speed = (self.speed / 2).max(1),
            KeyCode::Right => {
                (self.owed_ns, self.has_jumped) = (self.owed_ns.saturating_add(STEP_NS), true)
            }
            KeyCode::End | KeyCode::Char('e') => (self.owed_ns, self.has_jumped) = (u64::MAX, true),
            _ => return false,
        }
        true
    }

    fn has_jumped(&mut self) -> bool {
        self.has_landed() && std::mem::take(&mut self.has_jumped)
    }
}
