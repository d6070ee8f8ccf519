//! Runs the tool on a terminal of its own, and reads that screen.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::fcntl::OFlag;
use nix::pty::{PtyMaster, Winsize, grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::termios::{Termios, tcgetattr};

use super::{PATIENCE, eventually};

pub struct OnTerminal {
    pub child: Child,
    master: Arc<PtyMaster>,
    /// It keeps the terminal and its modes alive after the tool has gone.
    slave: File,
    modes: Termios,
    parser: Arc<Mutex<vt100::Parser>>,
}

impl OnTerminal {
    /// The screen is 80 by 24.
    pub fn start(command: &mut Command) -> Self {
        let master =
            Arc::new(posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap());
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        let slave = File::from(
            nix::fcntl::open(&*ptsname_r(&master).unwrap(), flags, nix::sys::stat::Mode::empty())
                .unwrap(),
        );
        set_size(&slave, 80, 24);
        let (modes, end) = (tcgetattr(&slave).unwrap(), || slave.try_clone().unwrap());
        command
            .env("TERM", "xterm")
            .env_remove("NO_COLOR")
            .stdin(end())
            .stdout(end())
            .stderr(end());
        // SAFETY: both calls are safe between `fork` and `exec`.
        unsafe {
            command.pre_exec(|| {
                libc::setsid();
                libc::ioctl(0, libc::TIOCSCTTY, 0);
                Ok(())
            });
        }
        let (child, parser) =
            (command.spawn().unwrap(), Arc::new(Mutex::new(vt100::Parser::new(24, 80, 0))));
        let (source, sink) = (Arc::clone(&master), Arc::clone(&parser));
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = (&*source).read(&mut bytes) {
                sink.lock().unwrap().process(&bytes[..count]);
            }
        });
        Self { child, master, slave, modes, parser }
    }

    pub fn press(&self, keys: &str) {
        (&*self.master).write_all(keys.as_bytes()).unwrap();
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        self.parser.lock().unwrap().screen_mut().set_size(rows, columns);
        set_size(&self.slave, columns, rows);
    }

    /// Waits until the screen passes a test, and returns it.
    #[track_caller]
    pub fn until(&self, test: impl Fn(&str) -> bool) -> String {
        let began = Instant::now();
        loop {
            let screen = {
                let parser = self.parser.lock().unwrap();
                Vec::from_iter(parser.screen().rows(0, parser.screen().size().1)).join("\n")
            };
            if test(&screen) {
                return screen;
            }
            assert!(began.elapsed() < PATIENCE, "the screen stayed like this:\n{screen}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Waits until one line has all these words.
    #[track_caller]
    pub fn shows(&self, words: &[&str]) -> String {
        self.until(|screen| screen.lines().any(|line| words.iter().all(|word| line.contains(word))))
    }

    /// Closes the terminal under the tool, as a lost connection does, and waits for its exit.
    pub fn hang_up_after(mut self, words: &str) {
        self.shows(&[words]);
        // The reading thread shares the descriptor, so it is replaced instead of closed.
        let nothing = File::open("/dev/null").unwrap();
        // SAFETY: both descriptors are open, and stay so.
        assert!(unsafe { libc::dup2(nothing.as_raw_fd(), self.master.as_raw_fd()) } >= 0);
        self.child.wait().unwrap();
    }

    /// Waits for the exit, and checks that the terminal is as it was.
    #[track_caller]
    pub fn exit_status(&mut self) -> Option<i32> {
        let status = self.child.wait().unwrap().code();
        assert_eq!(tcgetattr(&self.slave).unwrap(), self.modes);
        eventually(|| {
            let parser = self.parser.lock().unwrap();
            !parser.screen().alternate_screen() && !parser.screen().hide_cursor()
        });
        status
    }
}

impl Drop for OnTerminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn set_size(terminal: &File, columns: u16, rows: u16) {
    let size = Winsize { ws_col: columns, ws_row: rows, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the call only reads `size`.
    assert_eq!(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSWINSZ, &raw const size) }, 0);
}
