//! The commands of the manual and of `--help` run, and the manual's links lead somewhere.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::common::{Run, tool};

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");

/// Puts the simulator in the driver's place, and files in the place of the host's own.
const TOOL: &str = r#"
for word; do
    shift
    case $word in
        --sudo) ;;
        --kernel-log) set -- "$@" dmesg.txt ;;
        /var/lib/kfd-watch) set -- "$@" kept ;;
        60s | 10s) set -- "$@" 200ms ;;
        *) set -- "$@" "$word" ;;
    esac
done
case $1 in -*) set -- watch "$@" ;; esac
command=$1
shift
case "$command $*" in
    *--simulate*) ;;
    run*) set -- --simulate=eviction-storm --force "$@" ;;
    serve*) set -- --simulate --listen 0 --duration 200ms "$@" ;;
    watch*) set -- --simulate --force "$@" ;;
    inspect* | doctor* | list*) set -- --simulate "$@" ;;
    'health ') set -- dmesg.txt ;;
esac
"$REAL_TOOL" "$command" "$@" 2>said
status=$?
cat said >&2
# A limit or an action sets a status of its own, and `top` stops once it has read its options.
case $command$status in *3) status=0 ;; top1) grep -q 'needs a terminal' said && status=0 ;; esac
[ $status = 0 ] || echo "$command" >>failed
"#;

fn pages() -> Vec<PathBuf> {
    let docs = fs::read_dir(format!("{CHECKOUT}/docs")).unwrap().map(|entry| entry.unwrap().path());
    let others = ["README.md", "CHANGELOG.md"].map(|name| Path::new(CHECKOUT).join(name));
    docs.chain(others).filter(|path| path.extension().is_some_and(|it| it == "md")).collect()
}

/// Whole lines and pieces of inline code that start the tool.
fn commands_in(text: &str) -> Vec<String> {
    let starts = ["kfd-watch ", "sudo \"$(", "sudo dmesg", "journalctl ", "srun kfd-watch "];
    let pieces = text.lines().flat_map(|line| match line.contains('`') {
        true => Vec::from_iter(line.split('`').skip(1).step_by(2)),
        false => vec![line.trim()],
    });
    let commands = pieces.filter(|piece| starts.iter().any(|start| piece.starts_with(start)));
    commands.map(|command| command.replace("\\|", "|")).collect()
}

fn assert_all_run(commands: &[String]) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path();
    let log = format!("cat {CHECKOUT}/tests/cases/klog-mes-reset.log");
    let programs = [
        ("kfd-watch", TOOL),
        ("sudo", "exec \"$@\""),
        ("srun", "exec \"$@\""),
        ("jq", "cat"),
        ("dmesg", &log),
        ("journalctl", &log),
    ];
    let jobs = ["job", "your-job", "vllm", "torchrun", "pgrep", "sleep", "hip-job"]
        .map(|name| (name, "true"));
    for (name, script) in programs.into_iter().chain(jobs) {
        fs::write(path.join(name), format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(path.join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let setup = format!(
        "ln -s {CHECKOUT}/tests .; dmesg >dmesg.txt; echo '{{\"traceEvents\": []}}' >torch.json
         cp tests/cases/crashes/job-memory-fault.txt job.out; cp job.out job-1.out
         for name in job before after minute; do cp tests/cases/long-stall.kfd $name.kfd; done
         kfd-watch serve --keep kept"
    );
    for command in [&setup].into_iter().chain(commands) {
        let mut shell = Command::new("sh");
        shell
            .args(["-ec", command])
            .current_dir(path)
            .env("REAL_TOOL", env!("CARGO_BIN_EXE_kfd-watch"));
        let outcome = shell.env("PATH", format!("{}:/usr/bin:/bin", path.display())).finish();
        assert!(
            outcome.status == Some(0) && !path.join("failed").exists(),
            "{command}\n{}",
            outcome.stderr
        );
    }
}

#[test]
fn the_manuals_commands_run() {
    let texts = pages()
        .into_iter()
        .filter(|page| !page.ends_with("CHANGELOG.md"))
        .map(|page| fs::read_to_string(page).unwrap());
    let mut commands = Vec::from_iter(texts.flat_map(|text| commands_in(&text)));
    commands.sort();
    commands.dedup();
    assert!(commands.len() > 30, "{commands:?}");
    assert_all_run(&commands);
}

#[test]
fn every_commands_help_has_an_example_that_runs() {
    let names = include_str!("../../docs/api/kfd-watch.txt")
        .lines()
        .map(|line| line.split(' ').next().unwrap());
    let mut commands = Vec::new();
    for name in names.chain([""]) {
        let help = tool(&format!("{name} --help")).finish().expect(0).stdout;
        let examples = commands_in(help.split_once("Examples:").unwrap_or_default().1);
        assert!(examples.iter().any(|example| example.contains(name)), "{name}");
        commands.extend(examples);
    }
    assert_all_run(&commands);
}

#[test]
fn every_link_leads_to_a_file_and_its_heading() {
    let anchor = |line: &str| {
        let words = line.strip_prefix('#')?.trim_start_matches(['#', ' ']).to_lowercase();
        Some(
            words
                .replace(|c: char| !c.is_alphanumeric() && !" -".contains(c), "")
                .replace(' ', "-"),
        )
    };
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .filter_map(anchor)
                    .any(|it| it == heading)
            };
            assert!(target.exists() && (heading.is_empty() || has_heading()), "{page:?}: {link}");
        }
    }
}
