//! Whose a stall is, where processes in several pid namespaces have the same number.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::common::*;
use crate::rig::*;
use crate::run::run;
use crate::workers::{PYTHON, WORKER, stalls};

fn stall(job: &mut GpuProcess, seconds: f64) {
    job.run(&format!(
        "echo queue_eviction >/dev/kfd-inject; sleep {seconds}; echo queue_restore >/dev/kfd-inject"
    ));
}

/// Records `work` with these options, and returns a function that reports on it.
fn recorded<W: FnOnce()>(user: User, options: &str, work: W) -> Box<dyn Fn(&str) -> Outcome> {
    let folder = open_folder();
    let watcher = user.tool(&format!("--record r {options}")).current_dir(&folder).watching();
    work();
    // A watcher in a container has to be signalled past the program that made the container.
    let children =
        std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", watcher.pid())).unwrap();
    send(children.trim().parse().unwrap_or(watcher.pid()), Signal::SIGTERM);
    watcher.wait().expect(0);
    Box::new(move |options| {
        tool(&format!("report r --format json {options}")).current_dir(&folder).finish()
    })
}

fn stopped_ms(process: &Value) -> u64 {
    process["stalls"]["stopped_ns"].as_u64().unwrap() / 1_000_000
}

#[test]
#[ignore = "needs the rig"]
fn two_containers_keep_their_own_names_and_stalls() {
    let (mut slow, mut quick) =
        (GpuProcess::start_in_container("slow"), GpuProcess::start_in_container("quick"));
    let report = recorded(User::Root, "", || {
        stall(&mut slow, 2.0);
        slow.run("sleep 0.5");
        stall(&mut quick, 0.5);
        quick.run("sleep 0.5");
    });
    let whole = report("").expect(0).document();
    let rows: Vec<&Value> =
        whole["processes"].as_array().unwrap().iter().filter(|row| stopped_ms(row) > 0).collect();
    assert_eq!(rows.len(), 2, "{whole}");
    for (row, (job, name, least)) in
        rows.iter().zip([(&slow, "slow", 2000), (&quick, "quick", 500)])
    {
        assert_has(row, &json!({"name": name, "pid": job.host_pid, "namespace_pid": 1}));
        assert!(stopped_ms(row) >= least && row["stalls"]["count"] == 1, "{row}");
    }
    report(&format!("--pid {} --max-stall 1900ms", slow.host_pid)).expect(3).says("exceeded");
    report(&format!("--pid {} --max-stall 1900ms", quick.host_pid)).expect(0);
}

#[test]
#[ignore = "needs the rig"]
fn a_host_pid_picks_a_containers_process_and_never_clears_it_wrongly() {
    let mut job = GpuProcess::start_in_container("job");
    for user in [User::Root, User::RootInPidNamespace] {
        let report = recorded(user, &format!("--pid {}", job.host_pid), || stall(&mut job, 0.3));
        // From a container, a line with another container's pid cannot be tied to a process.
        let is_certain = user == User::Root || !series().prints_container_pids();
        for options in [String::new(), format!("--pid {}", job.host_pid)] {
            let verdict = report(&format!("--max-stall 200ms {options}")).expect(3);
            verdict.says(if is_certain { "exceeded" } else { "cannot be proved" });
        }
    }
}

#[test]
#[ignore = "needs the rig"]
fn a_privileged_run_sees_the_containers_that_it_starts() {
    let script = "exec 3<>/dev/kfd; echo -n inner >/proc/self/comm; echo queue_eviction >/dev/kfd-inject; \
                  sleep 0.3; echo queue_restore >/dev/kfd-inject";
    let mut command = tool("run --format json --report - --max-stall 200ms -- unshare -p -f sh -c");
    let report = command.arg(script).finish().expect(3).says("exceeded").document();
    assert_has(&report["processes"][0], &json!({"name": "inner", "namespace_pid": 1}));
}

/// A process in another container, which has the pid that `child` prints, is stopped for half a second.
fn stall_the_namesake_of(child: &mut Child, also: &str) {
    let mut said = BufReader::new(child.stderr.as_mut().unwrap()).lines();
    let number: u32 = said.find_map(|line| line.unwrap().parse().ok()).unwrap();
    let script = format!(
        "echo {} >/proc/sys/kernel/ns_last_pid; sh -c 'exec 3<>/dev/kfd; [ $$ = {number} ] || exit 1; \
         echo queue_eviction >&4; echo {also} >&4; sleep 0.5; echo queue_restore >&4; sleep 0.5' \
         4>/dev/kfd-inject; exit $?",
        number - 1
    );
    User::RootInPidNamespace.command("sh").args(["-c", &script]).finish().expect(0);
    child.stdin.take().unwrap().write_all(b"\n").unwrap();
}

#[test]
#[ignore = "needs the rig"]
fn an_idle_command_is_not_blamed_for_the_stall_or_fault_of_another_with_its_pid() {
    for user in User::ALL {
        let mut command =
            user.tool("run --format json --report - --max-stall 1ms --max-vm-faults 0 -- sh -c");
        let mut child =
            piped(command.arg("exec 3<>/dev/kfd; echo $$ >&2; read line").stdin(Stdio::piped()));
        stall_the_namesake_of(&mut child, "vmfault");
        let ended = outcome(child);
        // Only Linux 7.2 shows the other process under this pid, and only a container cannot look it up.
        let can_tell =
            !series().shows_vm_faults_to_everyone() || matches!(user, User::Root | User::Nobody);
        assert!(
            !ended.stderr.contains("exceeded") && (ended.status == Some(0) || !can_tell),
            "{user:?}: {ended:#?}"
        );
    }
}

#[test]
#[ignore = "needs the rig"]
fn nor_is_an_idle_worker_while_others_of_its_job_come_and_go() {
    let idle = r#"import os, sys; os.open("/dev/kfd", os.O_RDWR); print(os.getpid(), file=sys.stderr); input()"#;
    let script =
        format!("for n in $(seq 10); do {WORKER} & done; wait; {PYTHON} -c '{idle}'; exit $?");
    let mut command = run(User::InContainer, "--max-stall 1ms", &script);
    let mut child = piped(command.stdin(Stdio::piped()));
    stall_the_namesake_of(&mut child, "");
    let ended = outcome(child);
    assert!(!ended.stderr.contains("exceeded"), "{ended:#?}");
    assert_eq!(stalls(&ended.document()), []);
}
