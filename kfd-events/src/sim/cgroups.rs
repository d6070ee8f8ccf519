//! Control groups for made-up processes, as each job manager names them under systemd.

/// Digits that look random, and differ for each seed.
fn digits(seed: u32) -> String {
    format!("{:016x}", (u64::from(seed) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

pub(super) fn service(name: &str) -> String {
    format!("/system.slice/{name}.service")
}

pub(super) fn container(seed: u32) -> String {
    format!("/system.slice/docker-{}.scope", digits(seed).repeat(4))
}

pub(super) fn slurm_job(id: u32) -> String {
    format!("/system.slice/slurmstepd.scope/job_{id}/step_0/user/task_0")
}

pub(super) fn pod(seed: u32) -> String {
    let (uid, container) = (digits(seed), digits(!seed).repeat(4));
    let uid = [&uid[..8], &uid[8..12], &uid[12..], &uid[..4], &uid[4..]].join("_");
    format!(
        "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{uid}.slice/\
         cri-containerd-{container}.scope"
    )
}
