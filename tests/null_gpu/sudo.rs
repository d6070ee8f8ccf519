//! `run --sudo`, and the commands that are suggested with sudo, for a user who has the tool in a virtualenv.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::common::terminal::OnTerminal;
use crate::common::users::{User, open_folder};
use crate::common::*;
use crate::job::*;

const FORKS: &str = "kfd-job plain=8 cpu register repeat=8 sleep=200 fork end sleep=700 truth";

const HASH_OF_SECRET: &str = "$1$rig$FtqrFHxvTahy8t59tWk9j1";

/// Installs sudo with one rule, and the tool in a folder that sudo's PATH lacks.
fn install(rule: &str) -> tempfile::TempDir {
    shell(&format!(
        "tar -x -f /job/sudo-1.tar -C /; chmod 440 /etc/sudoers; echo '{rule}' >/etc/sudoers.d/test
        hostname guest; echo '127.0.0.1 guest' >/etc/hosts
        mkdir -p /run
        echo 'nobody:{HASH_OF_SECRET}:20000::::::' >/etc/shadow
        mkdir -p /tmp/venv/bin; cp /job/kfd-watch /tmp/venv/bin"
    ));
    open_folder()
}

fn as_user(script: &str, folder: &tempfile::TempDir) -> Command {
    let mut command = User::Nobody.command("sh");
    command.args(["-c", script]).current_dir(folder);
    command
        .env("PATH", "/tmp/venv/bin:/bin:/usr/bin:/job")
        .env("HSA_XNACK", "0")
        .env("TOKEN", "kept");
    command
}

fn has_watcher() -> bool {
    shell("ps -o args").contains("--internal-watcher")
}

#[test]
#[ignore = "needs the null GPU"]
fn only_the_watcher_is_root_and_it_proves_the_cause() {
    let folder = install("nobody ALL=(ALL) NOPASSWD: ALL");
    let state = "id; env | sort; cat; grep -E '^(Cap|Sig[BI]|Umask|NoNew)' /proc/self/status; ls /proc/self/fd";
    fs::write(folder.path().join("job"), state).unwrap();
    let unwatched = as_user("sh job", &folder).feed("input\n").expect(0).stdout;
    let watched =
        as_user("kfd-watch run --sudo -- sh job", &folder).feed("input\n").expect(0).stdout;
    assert!(
        unwatched.contains("TOKEN=kept")
            && unwatched.contains("uid=65534")
            && unwatched.contains("input")
    );
    assert_eq!(watched, unwatched);

    // The stalls are a grandchild's, and a stranger's must stay out of the report.
    let stranger = piped(Command::new("sh").args(["-c", &format!("exec {FORKS}")]));
    let options = "--sudo --format json --report report.json --record run.kfd";
    let output =
        as_user(&format!("kfd-watch run {options} -- sh -c '({FORKS}; true); exit 7'"), &folder)
            .finish()
            .expect(7);
    outcome(stranger).expect(0);
    let report: Value =
        serde_json::from_slice(&fs::read(folder.path().join("report.json")).unwrap()).unwrap();
    let (truth, source) = (Truth::all_in(&output.stdout)[0], &report["sources"][0]);
    truth.assert_equals(process_in(&report, truth.pid));
    assert_eq!(causes(process_in(&report, truth.pid))[0], "fork stack");
    assert_eq!(report["processes"].as_array().unwrap().len(), 1);
    assert_eq!(
        (&source["exit_status"], &source["coverage"]["blind_spots"]),
        (&7.into(), &Value::Array(Vec::new()))
    );
    assert!(
        fs::read_dir(&folder)
            .unwrap()
            .flatten()
            .all(|file| file.file_name() == "job" || file.metadata().unwrap().uid() == 65534)
    );
    let recording = fs::read_to_string(folder.path().join("run.kfd")).unwrap();
    assert!(
        recording.contains("arg value=sh\narg value=-c\nenv name=HSA_XNACK value=0\n"),
        "{recording}"
    );
    let replayed = as_user("kfd-watch report run.kfd --format json", &folder).finish().document();
    assert_eq!(replayed["processes"], report["processes"]);
    eventually(|| !has_watcher());
}

#[test]
#[ignore = "needs the null GPU"]
fn after_the_password_the_terminal_and_its_keys_are_the_jobs() {
    let folder = install("nobody ALL=(ALL) ALL");
    let job = "trap \"exit 9\" INT; echo asking; read -r word </dev/tty; echo got $word; while :; do sleep 0.1; done";
    let mut run = OnTerminal::start(&mut as_user(
        &format!("exec kfd-watch run --sudo -- sh -c '{job}'"),
        &folder,
    ));
    run.shows(&["password for nobody"]);
    run.press("secret\n");
    run.shows(&["asking"]);
    run.press("hello\n");
    run.shows(&["got hello"]);
    assert!(has_watcher());
    run.press("\x03");
    run.shows(&["status 9"]);
    assert_eq!(run.exit_status(), Some(9));
    eventually(|| !has_watcher());
}

#[test]
#[ignore = "needs the null GPU"]
fn a_refusal_starts_no_job_and_the_watcher_never_outlives_its_client() {
    let folder = install("");
    let refused = as_user("kfd-watch run --sudo --record r -- touch ran", &folder).finish();
    refused.expect(125).says("sudo -v");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);

    install("nobody ALL=(ALL) NOPASSWD: ALL");
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let run = piped(&mut as_user(
            "exec kfd-watch run --sudo -- sh -c 'touch ran; exec sleep 5 >&- 2>&-'",
            &folder,
        ));
        eventually(|| fs::remove_file(folder.path().join("ran")).is_ok());
        assert!(has_watcher());
        send(run.id(), signal);
        assert_eq!(outcome(run).stderr.contains("status 143"), signal == Signal::SIGTERM);
        eventually(|| !has_watcher());
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn a_suggested_command_works_as_printed() {
    let folder = install("nobody ALL=(ALL) NOPASSWD: ALL");
    as_user("sudo kfd-watch list", &folder).finish().expect(1).says("not found");
    shell("sysctl -q -w kernel.dmesg_restrict=1");
    let refusal = as_user("kfd-watch report --kernel-log", &folder).finish().expect(1).stderr;
    let suggested = refusal.split('`').find(|words| words.starts_with("sudo")).unwrap();
    assert!(as_user(suggested, &folder).finish().expect(0).stdout.contains("the kernel's log"));
}
