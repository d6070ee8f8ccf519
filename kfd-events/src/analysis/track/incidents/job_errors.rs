//! One fatal error of a job's, as any number of its processes printed it.

use std::collections::BTreeSet;
use std::fmt;

use crate::event::log::job_error::JobError;
use crate::event::units::Pid;
use crate::event::words::Count;

const MAX_COPIES: usize = 4096;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct JobErrors {
    pub(crate) first: JobError,
    nodes: BTreeSet<u32>,
    pub(super) addresses: BTreeSet<u64>,
    /// What tells one process's copy from another's. A logger can repeat a line.
    pub(super) copies: BTreeSet<(Option<Pid>, Option<u64>, Option<u32>)>,
}

impl JobErrors {
    pub(super) fn new(error: &JobError, pid: Option<Pid>) -> Self {
        Self {
            first: error.clone(),
            nodes: error.node.into_iter().collect(),
            addresses: error.address.into_iter().collect(),
            copies: error.handle.map(|_| (pid, error.handle, error.node)).into_iter().collect(),
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        if self.first.is_from_framework && !other.first.is_from_framework {
            self.first = other.first.clone();
        }
        if self.first.last_kernel.is_none() {
            self.first.last_kernel.clone_from(&other.first.last_kernel);
        }
        if self.copies.len().max(self.addresses.len()).max(self.nodes.len()) < MAX_COPIES {
            self.nodes.extend(&other.nodes);
            self.addresses.extend(&other.addresses);
            self.copies.extend(&other.copies);
        }
    }

    /// Such as `, on KFD node 7, in 3 processes`.
    fn whereabouts(&self) -> String {
        let listed = Vec::from_iter(self.nodes.iter().take(8).map(u32::to_string)).join(", ");
        let nodes = match self.nodes.len() {
            0 => String::new(),
            1 => format!(", on KFD node {listed}"),
            2..=8 => format!(", on KFD nodes {listed}"),
            more => format!(", on {more} KFD nodes"),
        };
        let copies = self.copies.len() as u64;
        let processes =
            if copies > 1 { format!(", in {}", Count(copies, "process")) } else { String::new() };
        nodes + &processes
    }
}

impl fmt::Display for JobErrors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.first.meaning())?;
        if self.addresses.len() > 1 {
            write!(f, " and {}", Count(self.addresses.len() as u64 - 1, "other"))?;
        }
        f.write_str(&self.whereabouts())
    }
}
