//! Whose job a process is, as its control group tells.

use super::text::Text;

/// What runtimes put before a container's id. Docker's and containerd's cgroupfs drivers put nothing.
const CONTAINER_PREFIXES: [&str; 7] =
    ["", "cri-containerd-", "crio-", "docker-", "libpod-", PAYLOAD_PREFIX, "nerdctl-"];
/// Podman names a container so when it runs it inside a service of its own.
const PAYLOAD_PREFIX: &str = "libpod-payload-";
/// The digits of an id that `docker ps` shows, and those of a uid before its first dash.
const SHORT_CONTAINER: usize = 12;
const SHORT_POD: usize = 8;

/// The pod, container, Slurm job or systemd unit of a process. What does not apply is `None`.
///
/// | Key or label | From a group such as |
/// |---|---|
/// | `pod_uid` | `kubepods/burstable/podUID`, `kubepods-burstable-podUID.slice` |
/// | `container`, the whole id | `ID`, `cri-containerd-ID.scope`, `crio-ID.scope`, `docker-ID.scope`, `libpod-ID.scope`, `nerdctl-ID.scope` |
/// | `slurm_job` | `slurm/uid_N/job_N`, `slurmstepd.scope/job_N`, `slurmstepd.scope/SLUID` |
/// | `unit` | `NAME.service`, `NAME.scope`. A pod, job or container has none, unless Podman runs it inside a service |
///
/// A user's unit counts instead of `user@N.service`, so two users' units can have one name.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Workload {
    /// The path of its control group. It starts with `/..` if that lies outside the watcher's
    /// cgroup namespace.
    pub cgroup: Option<Text>,
    /// The id of its container, in full.
    pub container: Option<String>,
    /// The uid of its Kubernetes pod, as Kubernetes prints it.
    pub pod_uid: Option<String>,
    /// The number of its Slurm job, or the job's SLUID if only that is known.
    pub slurm_job: Option<String>,
    /// Its systemd service or scope, unless that only serves to run the pod, container or job.
    pub unit: Option<Text>,
}

impl Workload {
    /// Reads the path of a control group.
    ///
    /// Whoever owns a group can name the ones below it freely, so the outermost of each kind
    /// counts. But a pod's container counts before one that the pod's whole node runs in.
    ///
    /// ```
    /// use kfd_events::{Text, Workload};
    ///
    /// let workload = Workload::from_cgroup(&Text::new("/slurm/uid_1000/job_77/step_0"));
    /// assert_eq!(workload.slurm_job.as_deref(), Some("77"));
    /// ```
    pub fn from_cgroup(path: &Text) -> Self {
        let groups = || path.as_bytes().split(|&byte| byte == b'/');
        // Only a unit's name need not be UTF-8.
        let names: Vec<&str> = groups().map(|name| str::from_utf8(name).unwrap_or("")).collect();
        let mut workload = Self { cgroup: Some(path.clone()), ..Self::default() };
        let (mut unit, mut may_be_in_kubernetes): (Option<&[u8]>, _) = (None, false);
        for (depth, (group, &name)) in groups().zip(&names).enumerate() {
            let parent = depth.checked_sub(1).map_or("", |above| names[above]);
            let child = names.get(depth + 1).copied().unwrap_or("");
            // A cgroup namespace hides the groups that are above the watcher too.
            may_be_in_kubernetes |= name == ".." || name.contains("kubepods");
            if workload.pod_uid.is_none()
                && let Some(uid) = pod_uid(name).filter(|_| may_be_in_kubernetes)
            {
                (workload.pod_uid, workload.container, unit) = (Some(uid), None, None);
            }
            if workload.slurm_job.is_none()
                && let Some(job) = slurm_job(parent, name, child)
            {
                (workload.slurm_job, unit) = (Some(job.into()), None);
            }
            if workload.container.is_none()
                && let Some(id) = container_id(name, child)
            {
                workload.container = Some(id.into());
                unit = unit.filter(|_| name.starts_with(PAYLOAD_PREFIX));
            }
            if workload.managed_parts() == 0 && unit.is_none_or(is_user_manager) {
                unit = unit_name(group).or(unit);
            }
        }
        Self { unit: unit.map(Text::new), ..workload }
    }

    /// Whether this is its Slurm job's number or SLUID, its unit with or without the suffix, or the start of its pod's uid or its
    /// container's id. The words of its [`title`](Self::title) name it too.
    pub fn is_named(&self, name: &str) -> bool {
        let starts = |id: &Option<String>| {
            name.len() >= SHORT_POD && id.as_ref().is_some_and(|id| id.starts_with(name))
        };
        let unit =
            self.unit.as_ref().and_then(|unit| unit.as_bytes().strip_prefix(name.as_bytes()));
        let mut groups =
            self.cgroup.iter().flat_map(|path| path.as_bytes().split(|&byte| byte == b'/'));
        self.slurm_job.as_deref() == Some(name)
            || self.slurm_job.is_some()
                && is_sluid(name)
                && groups.any(|group| group == name.as_bytes())
            || starts(&self.pod_uid)
            || starts(&self.container)
            || matches!(unit, Some(b"" | b".service" | b".scope"))
            || self.phrases(SHORT_POD).any(|phrase| phrase == name)
    }

    /// Whether it is in a Slurm job whose number is not known.
    pub(crate) fn has_only_a_sluid(&self) -> bool {
        self.slurm_job.as_deref().is_some_and(is_sluid)
    }

    /// The same without the control group, in which the processes of one job can differ.
    pub(crate) fn without_cgroup(&self) -> Self {
        Self { cgroup: None, ..self.clone() }
    }

    /// The most telling of its ids, in full.
    #[cfg(feature = "render")]
    pub(crate) fn id(&self) -> Option<Text> {
        let managed = |id: &Option<String>| id.as_ref().map(Text::new);
        managed(&self.slurm_job)
            .or_else(|| managed(&self.pod_uid))
            .or_else(|| self.unit.clone())
            .or_else(|| managed(&self.container))
    }

    /// How many of a pod, a container and a Slurm job are known.
    pub(crate) fn managed_parts(&self) -> usize {
        [&self.pod_uid, &self.container, &self.slurm_job].into_iter().flatten().count()
    }

    /// A few words for a person, such as `pod 3f2a9c1e`, unless only the control group is known.
    /// They are safe for a terminal.
    pub fn title(&self) -> Option<String> {
        self.phrases(SHORT_POD).next()
    }

    /// Each part in words, the most telling first, with this many characters of a pod's uid.
    pub(crate) fn phrases(&self, uid_length: usize) -> impl Iterator<Item = String> {
        let phrase = |kind: &str, id: &Option<String>, length: usize| {
            let id: String = id.as_ref()?.chars().take(length).collect();
            Some(format!("{kind} {}", Text::new(id)))
        };
        let phrases = [
            phrase("Slurm job", &self.slurm_job, usize::MAX),
            phrase("pod", &self.pod_uid, uid_length),
            self.unit.as_ref().map(Text::to_string),
            phrase("container", &self.container, SHORT_CONTAINER),
        ];
        phrases.into_iter().flatten()
    }
}

fn is_hex(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn number_after<'a>(prefix: &str, name: &'a str) -> Option<&'a str> {
    let digits = name.strip_prefix(prefix)?;
    (!digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())).then_some(digits)
}

/// The kubelet writes `podUID`, or for systemd `kubepods-burstable-podUID.slice` with underscores
/// in the uid. A runtime that was set to the other driver appends `:RUNTIME:ID` to that.
fn pod_uid(name: &str) -> Option<String> {
    let uid = match name.split(':').next()?.strip_suffix(".slice") {
        Some(slice) => slice.rsplit_once("-pod")?.1.replace('_', "-"),
        None => name.strip_prefix("pod")?.to_owned(),
    };
    let is_uuid = uid.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
    // The uid of a static pod is a hash of its manifest, with no dashes.
    (is_hex(&uid, 32) || is_uuid && is_hex(&uid.replace('-', ""), 32)).then_some(uid)
}

fn container_id<'a>(name: &'a str, child: &str) -> Option<&'a str> {
    let name = name.rsplit(':').next()?;
    let name = name.strip_suffix(".scope").unwrap_or(name);
    let mut ids = CONTAINER_PREFIXES.iter().filter_map(|prefix| name.strip_prefix(prefix));
    let id = ids.find(|id| is_hex(id, 64))?;
    // Without systemd, Podman gives a pod a group that is named by its bare id.
    (id != name || !child.starts_with("libpod-")).then_some(id)
}

/// Slurm writes `uid_N/job_N` under version 1 and `slurmstepd.scope/job_N` under version 2, where
/// from 26.05 the job's group is named by its SLUID instead.
fn slurm_job<'a>(parent: &str, name: &'a str, child: &str) -> Option<&'a str> {
    let is_in_slurm = parent.ends_with("slurmstepd.scope")
        || number_after("uid_", parent).is_some()
        || (parent == ".." && child.starts_with("step_"));
    number_after("job_", name).or(is_sluid(name).then_some(name)).filter(|_| is_in_slurm)
}

fn is_sluid(name: &str) -> bool {
    name.strip_prefix('s').is_some_and(|digits| {
        digits.len() == 13 && digits.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'A'..=b'Z'))
    })
}

fn unit_name(group: &[u8]) -> Option<&[u8]> {
    // systemd puts an underscore before a name that could be one of the kernel's files.
    let name = group.strip_prefix(b"_").unwrap_or(group);
    (name.ends_with(b".service") || name.ends_with(b".scope")).then_some(name)
}

/// A user's own systemd is the one unit that has units below it.
fn is_user_manager(unit: &[u8]) -> bool {
    unit.starts_with(b"user@")
}
