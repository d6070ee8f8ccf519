//! What an output may replace, and who may read a recording.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};
use std::path::Path;

use nix::unistd::{getegid, geteuid};

use crate::common::*;
use crate::files::{FIXTURE, gzip};

const RECORD: &str = "--simulate=healthy --duration 0 --force --record";

#[test]
fn no_output_replaces_an_input_even_when_forced() {
    let folder = tempfile::tempdir().unwrap();
    let (path, content) = (|name| folder.path().join(name), fs::read(FIXTURE).unwrap());
    fs::write(path("a"), &content).unwrap();
    fs::write(path("torch"), "[]").unwrap();
    symlink("a", path("soft")).unwrap();
    fs::hard_link(path("a"), path("hard")).unwrap();

    for args in ["a -o soft", "soft -o hard", "a --merge torch -o torch"] {
        let mut command = tool(&format!("trace --force {args}"));
        command.current_dir(&folder).finish().expect(1).says("also an input");
    }
    for args in [
        "trace - --force -o hard",
        "run --simulate=healthy --force --report a -- true",
        &format!("{RECORD} a"),
    ] {
        let stdin = File::open(path("a")).unwrap();
        tool(args).current_dir(&folder).stdin(stdin).finish().says("as standard input");
    }
    for args in ["report a", "replay soft", "trace a -o -", &format!("{RECORD} a")] {
        let stdout = File::options().append(true).open(path("a")).unwrap();
        let ended = tool(args).current_dir(&folder).stdout(stdout).output().unwrap();
        assert_eq!(ended.status.code(), Some(1), "{args}");
        assert!(String::from_utf8(ended.stderr).unwrap().contains("standard output"), "{args}");
    }
    assert_eq!(fs::read(path("a")).unwrap(), content);
    assert_eq!(fs::read(path("torch")).unwrap(), b"[]");
}

#[test]
fn a_recording_in_any_state_is_replaced_only_when_forced() {
    let whole = fs::read(FIXTURE).unwrap();
    let packed = gzip(&whole);
    let file = tempfile::NamedTempFile::new().unwrap();
    for content in [&packed[..], &packed[..packed.len() / 2], &whole[..40], b"kfd-recording 99\n"] {
        fs::write(&file, content).unwrap();
        let mut trace = tool(&format!("trace {FIXTURE} -o"));
        trace.arg(file.path()).finish().expect(1).says("is a recording");
        assert_eq!(fs::read(&file).unwrap(), content);
        trace.arg("--force").finish().expect(0);
        assert!(fs::read(&file).unwrap().starts_with(b"{"));
    }
}

#[test]
fn the_report_of_a_run_does_not_replace_its_recording() {
    let folder = tempfile::tempdir().unwrap();
    symlink("job", folder.path().join("link")).unwrap();
    let mut run = tool("run --simulate=healthy --force --record job --report link -- true");
    run.current_dir(&folder).finish().expect(0).says("also an input or output");
    assert!(fs::read(folder.path().join("job")).unwrap().starts_with(b"kfd-recording"));
}

#[test]
fn a_recording_is_private_to_the_user_who_ran_the_tool() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let record = |name: &str| {
        let mut command = tool(&format!("{RECORD} {name}"));
        command.envs([("SUDO_UID", "1234"), ("SUDO_GID", "567")]);
        command.current_dir(&folder).finish().expect(0)
    };
    let access = |path: &Path| {
        let file = fs::metadata(path).unwrap();
        (file.mode() & 0o777, file.uid(), file.gid())
    };
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    // Only root heeds the variables of sudo.
    let private = if user == 0 { (0o600, 1234, 567) } else { (0o600, user, group) };
    for name in ["old", "target", "linked", "behind"] {
        fs::write(path(name), "x".repeat(100_000)).unwrap();
        fs::set_permissions(path(name), Permissions::from_mode(0o644)).unwrap();
    }
    symlink(".", path("own-folder")).unwrap();
    for name in ["new", "old", "own-folder/another"] {
        record(name);
        assert_eq!(access(&path(name)), private, "{name}");
        assert!(fs::read_to_string(path(name)).unwrap().ends_with("whole=1\n"));
    }

    symlink("target", path("soft")).unwrap();
    record("soft").says("other users can read soft");
    assert_eq!(access(&path("target")), (0o644, user, group));

    fs::hard_link(path("linked"), path("hard")).unwrap();
    record("hard");
    assert_eq!(access(&path("linked")), (0o600, user, group));

    nix::unistd::mkfifo(&path("pipe"), nix::sys::stat::Mode::from_bits_truncate(0o644)).unwrap();
    let before = access(&path("pipe"));
    let _reader = File::options().read(true).write(true).open(path("pipe")).unwrap();
    record("pipe");
    assert_eq!(access(&path("pipe")), before);

    // Only root can make a link that belongs to somebody else.
    if user == 0 {
        symlink(".", path("their-folder")).unwrap();
        lchown(path("their-folder"), Some(4321), None).unwrap();
        record("their-folder/behind").says("does not belong to the user who ran sudo");
        assert_eq!(access(&path("behind")), (0o644, user, group));
    }
}
