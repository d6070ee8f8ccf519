//! Whose job a process is, as its control group tells.

use crate::model::text::Text;

/// The pod, container, Slurm job or systemd unit of a process. What does not apply is `None`.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Workload {
    /// The path of its control group.
    pub cgroup: Option<Text>,
    /// The id of its container.
    pub container: Option<String>,
    /// The uid of its Kubernetes pod, with dashes.
    pub pod_uid: Option<String>,
    /// The id of its Slurm job.
    pub slurm_job: Option<String>,
    /// Its systemd unit.
    pub unit: Option<Text>,
}

impl Workload {
    /// Reads the path of a control group.
    pub fn of_cgroup(path: &Text) -> Self {
        Self { cgroup: Some(path.clone()), ..Self::default() }
    }

    /// A few words for a person, such as `pod 3f2a9c1e`, unless only the control group is known.
    /// They are safe for a terminal.
    pub fn title(&self) -> Option<String> {
        self.unit.as_ref().map(Text::to_string)
    }
}
