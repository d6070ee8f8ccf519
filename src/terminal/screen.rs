//! Takes over the terminal, and gives it back on every way out.

use std::io::{self, IsTerminal};
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::{panic, thread};

use anyhow::{Context, Result, ensure};
use crossbeam_channel::Sender;
use nix::sys::signal::{Signal, raise};
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event};
use ratatui::crossterm::{cursor, execute, terminal};
use ratatui::{DefaultTerminal, Frame, Terminal};

static IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// The whole terminal, until this is dropped.
#[derive(Debug)]
pub struct Screen(
    /// Its own clean-up would panic on a terminal that has hung up, and so cost a recording its end.
    ManuallyDrop<DefaultTerminal>,
);

/// Fails if there is no screen to take. Ask before anything is opened or created.
pub fn check() -> Result<()> {
    ensure!(
        io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb"),
        "`top` needs a terminal: use `ssh -t` or `docker run -t`, or `kfd-watch watch` for a pipe"
    );
    Ok(())
}

impl Screen {
    /// `input` gets each key and resize, and `None` when the terminal has gone.
    pub fn enter(input: Sender<Option<Event>>) -> Result<Self> {
        let usual_hook = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            restore();
            usual_hook(panic);
        }));
        let terminal = Terminal::new(CrosstermBackend::new(io::stdout()))
            .context("cannot use the terminal")?;
        let screen = Self(ManuallyDrop::new(terminal));
        enter().context("cannot use the terminal")?;
        let read = move || {
            while let Ok(event) = event::read() {
                let _ = input.send(Some(event));
            }
            let _ = input.send(None);
        };
        thread::Builder::new()
            .name("kfd-keys".into())
            .spawn(read)
            .context("cannot start a thread")?;
        Ok(screen)
    }

    pub fn draw(&mut self, paint: impl FnOnce(&mut Frame)) -> io::Result<()> {
        self.0.draw(paint).map(drop)
    }

    /// Makes the next drawing paint every cell, whatever else has written to the terminal.
    pub fn forget(&mut self) -> io::Result<()> {
        let size = self.0.size()?;
        self.0.resize(size.into())
    }

    /// Does what Ctrl-Z would, and returns when the shell resumes the process.
    pub fn suspend(&mut self) -> io::Result<()> {
        restore();
        raise(Signal::SIGTSTP)?;
        enter()?;
        self.forget()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}

fn enter() -> io::Result<()> {
    IS_TAKEN.store(true, SeqCst);
    terminal::enable_raw_mode()?;
    execute!(io::stdout(), terminal::EnterAlternateScreen)
}

/// Restores the terminal, if it was taken.
pub fn restore() {
    if IS_TAKEN.swap(false, SeqCst) {
        // The mode comes first, because a write can block.
        let _ = terminal::disable_raw_mode();
        let _ = execute!(io::stdout(), terminal::LeaveAlternateScreen, cursor::Show);
    }
}
