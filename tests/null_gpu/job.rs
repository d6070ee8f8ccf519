//! Runs a job under `kfd-watch run`, and compares the report with the driver's counters.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::common::users::{User, open_folder};
use crate::common::*;

pub const USERS: [User; 2] = [User::Root, User::Nobody];
pub const MIB: u64 = 1 << 20;
pub const MS: u64 = 1_000_000;
/// Steps that give the watcher time to read the driver's counters, and then print them.
pub const TRUTH: &str = "sleep=700 truth";
pub const RESET: &str = "cat /sys/kernel/debug/dri/0/amdgpu_gpu_recover";

pub fn shell(script: &str) -> String {
    Command::new("sh").args(["-ec", script]).finish().expect(0).stdout
}

/// What the driver's counters said of one process.
#[derive(Debug, Clone, Copy, Default)]
pub struct Truth {
    pub pid: u64,
    pub evicted_ns: u64,
    pub to_gpu: u64,
    pub to_system: u64,
}

impl Truth {
    /// Reads the lines that the step `truth` prints.
    pub fn all_in(output: &str) -> Vec<Self> {
        output.lines().filter_map(|line| line.strip_prefix("truth: ")).map(Self::parse).collect()
    }

    fn parse(line: &str) -> Self {
        let mut truth = Self::default();
        for (key, value) in line.split(' ').map(|pair| pair.split_once('=').unwrap()) {
            let value: u64 = value.parse().unwrap();
            match key {
                "pid" => truth.pid = value,
                "evicted_ms" => truth.evicted_ns = truth.evicted_ns.max(value * MS),
                "page_in" => truth.to_gpu += value * 4096,
                "page_out" => truth.to_system += value * 4096,
                _ => {}
            }
        }
        truth
    }

    /// Checks that certain <= true <= possible, for stall time and for bytes.
    pub fn assert_bounded_by(&self, process: &Value) {
        let (stalls, migrations) = (&process["stalls"], &process["migrations"]);
        let slack = slack_ns(process);
        assert!(number(&stalls["stopped_ns"]) <= self.evicted_ns + slack, "{self:?} in {process}");
        assert!(self.evicted_ns <= number(&stalls["possible_ns"]) + slack, "{self:?} in {process}");
        for (key, moved) in [("bytes_to_gpu", self.to_gpu), ("bytes_to_system", self.to_system)] {
            let bounds = number(&migrations[format!("certain_{key}")])..=number(&migrations[key]);
            assert!(bounds.contains(&moved), "{key} of {self:?} in {process}");
        }
    }

    /// Checks that the report's own figures are the true ones.
    pub fn assert_equals(&self, process: &Value) {
        self.assert_bounded_by(process);
        let stopped_ns = number(&process["stalls"]["stopped_ns"]);
        assert!(self.evicted_ns <= stopped_ns + slack_ns(process), "{self:?} in {process}");
        assert_ne!(process["migrations"]["upper_bound"], true, "{self:?} in {process}");
    }
}

/// The driver counts each stall in ticks of 4 ms, and reads its clock a moment after each event.
/// The host can also hold up the whole VM between the two.
fn slack_ns(process: &Value) -> u64 {
    (40 + 8 * number(&process["stalls"]["count"])) * MS
}

/// A process to which nothing happened has no figures, which stands for zeroes.
pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

pub fn process_in(report: &Value, pid: u64) -> &Value {
    let mut processes = report["processes"].as_array().unwrap().iter();
    processes.find(|process| process["pid"] == pid).unwrap_or(&Value::Null)
}

/// Each cause of a process's stalls with its basis, the most costly first.
pub fn causes(process: &Value) -> Vec<String> {
    let parts = process["causes"].as_array().unwrap().iter();
    parts
        .map(|part| {
            format!("{} {}", part["cause"].as_str().unwrap(), part["basis"].as_str().unwrap())
        })
        .collect()
}

/// A job that has ended.
pub struct Job {
    pub user: User,
    pub report: Value,
    pub truths: Vec<Truth>,
    pub output: Outcome,
    pub folder: tempfile::TempDir,
}

impl Job {
    /// `job` is a line for the shell.
    pub fn of(user: User, job: &str) -> Self {
        Self::with_help(user, job, None)
    }

    /// Root runs `script` once the job has come to its step `pause`.
    pub fn with_help(user: User, job: &str, script: Option<&str>) -> Self {
        let folder = open_folder();
        let mut command =
            user.tool("run --format json --report report.json --record run.kfd -- sh -c");
        command.arg(job).current_dir(&folder).env("ROCR_VISIBLE_DEVICES", "0");
        // The runtime compiles its own kernels at every start, unless it has this cache.
        command
            .env("AMD_COMGR_CACHE", "1")
            .env("AMD_COMGR_CACHE_DIR", format!("/tmp/comgr-{user:?}"));
        // The watcher notes this variable, and the job's line can set it too.
        command.env("HSA_XNACK", if job.contains("HSA_XNACK=1") { "1" } else { "0" });
        let mut watcher = piped(&mut command);
        if let Some(script) = script {
            while !folder.path().join("paused").exists() && watcher.try_wait().unwrap().is_none() {
                std::thread::sleep(std::time::Duration::from_millis(20));
            }
            shell(&format!("cd {}; {script}; touch helped", folder.path().display()));
        }
        let output = outcome(watcher);
        let report =
            serde_json::from_slice(&fs::read(folder.path().join("report.json")).unwrap()).unwrap();
        let run = Self { user, report, truths: Truth::all_in(&output.stdout), output, folder };
        // A test that fails shows this.
        eprintln!(
            "{user:?}: {job}\n{}{}{}",
            run.output.stdout,
            run.output.stderr,
            run.tool("report").stdout
        );
        run
    }

    /// Runs a job that has to succeed, and whose figures have to be the driver's.
    pub fn agreeing(user: User, job: &str) -> Self {
        Self::of(user, &format!("{job} {TRUTH}")).agrees()
    }

    pub fn agrees(self) -> Self {
        assert_eq!(self.output.status, Some(0));
        assert!(!self.truths.is_empty());
        for truth in &self.truths {
            truth.assert_equals(process_in(&self.report, truth.pid));
        }
        self
    }

    /// The process that printed its counters last.
    pub fn process(&self) -> &Value {
        process_in(&self.report, self.truth().pid)
    }

    pub fn truth(&self) -> Truth {
        *self.truths.last().unwrap()
    }

    pub fn ids(&self) -> Vec<&str> {
        ids(&self.report)
    }

    pub fn finding(&self, id: &str) -> &Value {
        let mut findings = self.report["findings"].as_array().unwrap().iter();
        findings
            .find(|finding| finding["id"] == id)
            .unwrap_or_else(|| panic!("no {id} in {:?}", self.ids()))
    }

    pub fn recording(&self) -> String {
        fs::read_to_string(self.folder.path().join("run.kfd")).unwrap()
    }

    /// Runs a command of the tool on the recording.
    pub fn tool(&self, args: &str) -> Outcome {
        tool(&format!("{args} run.kfd")).current_dir(&self.folder).finish()
    }

    /// Root must have proof that this caused most of the stall time. Nobody may be told of a cause
    /// that is not among `true_causes`.
    pub fn assert_causes(&self, true_causes: &[&str]) {
        let found = causes(self.process());
        let names = Vec::from_iter(found.iter().map(|cause| cause.split(' ').next().unwrap()));
        assert!(
            names.iter().all(|name| *name == "unknown" || true_causes.contains(name)),
            "{found:?}"
        );
        if self.user == User::Root {
            assert!(true_causes.contains(&names[0]) && found[0].ends_with(" stack"), "{found:?}");
        }
    }
}
