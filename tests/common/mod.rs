//! Runs the tool, and reads what it prints. Shared by the test programs.
#![allow(dead_code)]

pub mod injected;
pub mod terminal;
pub mod users;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use serde_json::Value;

/// Only a broken test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// The rig has the tool at another path than the machine that built it.
pub fn tool_path() -> String {
    std::env::var("KFD_WATCH").unwrap_or_else(|_| env!("CARGO_BIN_EXE_kfd-watch").into())
}

/// The tool with these space-separated arguments, outside any launcher.
pub fn tool(args: &str) -> Command {
    let mut command = Command::new(tool_path());
    command.args(args.split_whitespace()).env("TZ", "UTC").stdin(Stdio::null());
    for name in [
        "RANK",
        "OMPI_COMM_WORLD_RANK",
        "PMIX_RANK",
        "PMI_RANK",
        "FLUX_TASK_RANK",
        "SLURM_PROCID",
        "HSA_XNACK",
    ] {
        command.env_remove(name);
    }
    command
}

#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn expect(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "no {words:?} in {self:#?}");
        self
    }

    pub fn lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn document(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}

pub trait Run {
    fn finish(&mut self) -> Outcome;
    fn feed(&mut self, input: impl AsRef<[u8]>) -> Outcome;
    /// Starts it, and waits for its `watching` line.
    fn watching(&mut self) -> Running;
}

pub fn outcome(child: Child) -> Outcome {
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Outcome {
        status: output.status.code(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

pub fn piped(command: &mut Command) -> Child {
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

impl Run for Command {
    fn finish(&mut self) -> Outcome {
        outcome(piped(self))
    }

    fn feed(&mut self, input: impl AsRef<[u8]>) -> Outcome {
        let mut child = piped(self.stdin(Stdio::piped()));
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref().to_vec());
        std::thread::spawn(move || stdin.write_all(&input));
        outcome(child)
    }

    fn watching(&mut self) -> Running {
        let mut child = piped(self);
        let (mut stderr, mut said) = (BufReader::new(child.stderr.take().unwrap()), String::new());
        while !said.lines().any(|line| line.starts_with("watching")) {
            assert!(stderr.read_line(&mut said).unwrap() > 0, "it ended with: {said}");
        }
        Running { child: Some(child), stderr, said }
    }
}

pub struct Running {
    pub child: Option<Child>,
    stderr: BufReader<ChildStderr>,
    pub said: String,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.as_ref().unwrap().id()
    }

    pub fn signal(&self, signal: Signal) {
        send(self.pid(), signal);
    }

    pub fn stop(self, signal: Signal) -> Outcome {
        self.signal(signal);
        self.wait()
    }

    pub fn wait(mut self) -> Outcome {
        let outcome = outcome(self.child.take().unwrap());
        self.stderr.read_to_string(&mut self.said).unwrap();
        Outcome { stderr: self.said.clone(), ..outcome }
    }

    /// Where `serve` listens.
    pub fn address(&self) -> &str {
        self.said.split("http://").nth(1).unwrap().split('/').next().unwrap()
    }

    pub fn request(&self, request: &[u8]) -> String {
        let (mut stream, mut response) =
            (TcpStream::connect(self.address()).unwrap(), String::new());
        stream.write_all(request).unwrap();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    pub fn scrape(&self) -> Metrics {
        let response = self.request(b"GET /metrics HTTP/1.1\r\nHost: test\r\n\r\n");
        assert!(response.starts_with("HTTP/1.1 200"), "{response}");
        Metrics(response.split_once("\r\n\r\n").unwrap().1.into())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

#[derive(Debug)]
pub struct Metrics(pub String);

impl Metrics {
    /// The sum of the series that start like this, if there are any.
    pub fn sum(&self, start: &str) -> Option<f64> {
        let series = self.0.lines().filter(|line| line.starts_with(start));
        series
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .reduce(|a, b| a + b)
    }
}

pub fn send(pid: u32, signal: Signal) {
    kill(nix::unistd::Pid::from_raw(pid as i32), signal).unwrap();
}

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn assert_has(found: &Value, expected: &Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(found.get(key), Some(value), "{key} in {found}");
    }
}

pub fn ids(report: &Value) -> Vec<&str> {
    report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|finding| finding["id"].as_str().unwrap())
        .collect()
}

/// A pipe that has no room, so that the next write to it blocks.
pub fn full_pipe() -> (std::io::PipeReader, std::io::PipeWriter) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    let size = nix::fcntl::fcntl(&writer, nix::fcntl::FcntlArg::F_GETPIPE_SZ).unwrap();
    writer.write_all(&vec![b'\n'; size as usize]).unwrap();
    (reader, writer)
}

pub fn is_running(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}
