//! `run --sudo`: a watcher runs as root, while the command and every output stay the user's.
//!
//! The user's process starts the watcher through sudo, and the two talk over a socket. The watcher gets a
//! [`Request`], answers with one line, and then sends a recording. It is told when the command has ended.
//! It never sees the command line or the environment, and writes no file.

pub(super) mod client;
pub mod watcher;

use std::io::{self, BufRead, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const WATCHER_FLAG: &str = "--internal-watcher";

#[derive(Debug, Serialize, Deserialize)]
struct Request {
    events: u64,
    gpus: Vec<String>,
    wants_stacks: bool,
}

/// Why the watcher cannot watch, if it cannot.
type Answer = Result<(), String>;

fn send(mut socket: impl Write, message: &impl Serialize) -> io::Result<()> {
    socket.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}

/// `None` once the peer is gone.
fn receive<T: DeserializeOwned>(socket: &mut impl BufRead) -> Option<T> {
    serde_json::from_str(&socket.lines().next()?.ok()?).ok()
}
