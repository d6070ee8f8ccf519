//! What a launcher or a scheduler tells a process in its environment.

/// The variables of launchers other than Slurm's, the innermost first.
const RANK_VARIABLES: &[&str] =
    &["RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "FLUX_TASK_RANK"];
const JOB_VARIABLES: &[&str] =
    &["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID", "TORCHELASTIC_RUN_ID"];

/// Slurm's numbers from this one on are those of a batch script and of its other special steps.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

/// Gives the value of a variable.
type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub(crate) fn rank_in(variable: Environment<'_>) -> Option<u32> {
    let number = |name: &str| variable(name)?.parse::<u32>().ok();
    // A batch script has `SLURM_PROCID=0` too, although it is no task of `srun`.
    let is_task = match variable("SLURM_STEP_ID") {
        Some(_) => number("SLURM_STEP_ID").is_some_and(|step| step < FIRST_SPECIAL_STEP),
        None => number("SLURM_STEP_NUM_TASKS").is_some(),
    };
    let in_slurm = number("SLURM_PROCID").filter(|&rank| rank > 0 || is_task);
    RANK_VARIABLES.iter().find_map(|name| number(name)).or(in_slurm)
}

pub(crate) fn job_in(variable: Environment<'_>) -> Option<String> {
    JOB_VARIABLES.iter().find_map(|name| variable(name))
}
