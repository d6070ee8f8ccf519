//! A job's own running time, watched against unwatched.

use crate::measure::verdict;
use crate::rig;

/// The watcher shares the one CPU with the job, so all of its work counts against the job.
pub fn watched_against_unwatched() {
    let Some(figures) =
        rig::figures::<8>("-k trixie-backports -g 1 -i -t 1200", include_str!("job.sh"))
    else {
        return;
    };
    let jobs = [("healthy", 1.0), ("in a storm of faults", 5.0)];
    for ((job, most), &[alone, by_user, by_root, events]) in
        jobs.into_iter().zip(figures.as_chunks().0)
    {
        let [user, root] = [by_user, by_root].map(|took| 100.0 * (took / alone - 1.0));
        println!(
            "{job}, with {events} events: {alone:.0} ms unwatched; {user:+.2} % under a user's run, {root:+.2} % under root's"
        );
        verdict(&format!("{most} % more"), user.max(root) <= most);
    }
}
