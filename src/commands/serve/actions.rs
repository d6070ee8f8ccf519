//! The metric of each GPU's action, from `health`.
//!
//! That runs as a command of its own, so the metric cannot disagree with it, and its memory is given back each time.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use kfd_events::internal::Action;
use parking_lot::Mutex;
use prometheus::{Encoder, IntGaugeVec, Opts, Registry, TextEncoder};
use serde::Deserialize;

use super::series::registered;

const INTERVAL: Duration = Duration::from_secs(30);

#[derive(Debug, Deserialize)]
struct Document {
    gpus: Vec<GpuAction>,
}

#[derive(Debug, Deserialize)]
struct GpuAction {
    pci: Option<String>,
    action: String,
}

/// It is empty until the first check has ended.
#[derive(Default)]
pub struct Actions(Arc<Mutex<Vec<GpuAction>>>);

impl Actions {
    pub fn start(sysfs: &Path, recorder: Option<&Path>) -> Result<Self> {
        let mut args = Vec::from(["health", "--format=json", "--sysfs"].map(OsString::from));
        args.push(sysfs.into());
        args.extend(recorder.into_iter().flat_map(|folder| ["--recorder".into(), folder.into()]));
        let actions = Self::default();
        let latest = Arc::clone(&actions.0);
        thread::Builder::new().name("kfd-health".into()).spawn(move || {
            loop {
                let unknown =
                    || vec![GpuAction { pci: None, action: Action::Unknown.name().into() }];
                let found = check(&args).unwrap_or_else(unknown);
                *latest.lock() = found;
                thread::sleep(INTERVAL);
            }
        })?;
        Ok(actions)
    }

    pub fn append_metrics(&self, page: &mut Vec<u8>) -> Result<()> {
        let registry = Registry::new();
        let options = Opts::new(
            "kfd_gpu_action",
            "1 for the action that the GPU needs, and 0 for the others.",
        );
        let gauge = registered(&registry, IntGaugeVec::new(options, &["pci", "action"]))?;
        for gpu in self.0.lock().iter() {
            for action in Action::ALL.map(Action::name) {
                gauge
                    .with_label_values(&[gpu.pci.as_deref().unwrap_or(""), action])
                    .set((gpu.action == action).into());
            }
        }
        Ok(TextEncoder::new().encode(&registry.gather(), page)?)
    }
}

fn check(args: &[OsString]) -> Option<Vec<GpuAction>> {
    let output = Command::new("/proc/self/exe").args(args).stderr(Stdio::null()).output().ok()?;
    serde_json::from_slice::<Document>(&output.stdout).ok().map(|document| document.gpus)
}
