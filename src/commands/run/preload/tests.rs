use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::*;

/// A folder with the mode of a home, whatever the umask is.
fn scratch() -> TempDir {
    tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir().unwrap()
}

fn install(parents: &[&Path]) -> Preload {
    let folders: Vec<_> = parents.iter().map(|&parent| Folder { parent: parent.into() }).collect();
    Preload::install_in(&folders, LIBRARY).unwrap()
}

fn is_under(preload: &Preload, parent: &Path) -> bool {
    preload.path.starts_with(parent.canonicalize().unwrap())
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[track_caller]
fn assert_loads(preload: &Preload) {
    let variables = preload.variables_over("nobody-listens", |_| None);
    let output = Command::new("cat").arg("/proc/self/maps").envs(variables).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    let maps = String::from_utf8_lossy(&output.stdout);
    assert!(maps.contains("/preload-") || maps.contains("memfd:kfd-watch-preload"), "{maps}");
}

#[test]
fn the_library_is_written_once_and_any_user_can_load_it() {
    let home = scratch();
    let cache = home.path().join(".cache");
    let first = install(&[&cache]);
    assert!(is_under(&first, &cache));
    assert_loads(&first);
    let (path, written) = (first.path.clone(), first.path.metadata().unwrap());
    assert_eq!(written.mode() & 0o777, 0o444);
    assert_eq!(path.parent().unwrap().metadata().unwrap().mode() & 0o777, 0o711);
    drop(first);
    assert_eq!(install(&[&cache]).path, path);
    assert_eq!(path.metadata().unwrap().ino(), written.ino());
}

#[test]
fn a_damaged_or_writable_copy_is_replaced() {
    let parent = scratch();
    let path = install(&[parent.path()]).path;
    let zeroes = vec![0; LIBRARY.len()];
    for (bytes, mode) in [(&LIBRARY[..100], 0o444), (&zeroes, 0o444), (LIBRARY, 0o666)] {
        set_mode(&path, 0o600);
        fs::write(&path, bytes).unwrap();
        set_mode(&path, mode);
        assert_eq!(install(&[parent.path()]).path, path);
        assert!(fs::read(&path).unwrap() == LIBRARY);
        assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o444);
    }
}

#[test]
fn eight_ranks_install_at_once() {
    let home = scratch();
    let (cache, start) = (home.path().join(".cache"), std::sync::Barrier::new(8));
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                start.wait();
                let preload = install(&[&cache]);
                assert!(is_under(&preload, &cache));
                assert!(fs::read(preload.path).unwrap() == LIBRARY);
            });
        }
    });
    for entry in install(&[&cache]).path.parent().unwrap().read_dir().unwrap() {
        assert!(entry.unwrap().file_name().to_string_lossy().starts_with("preload-"));
    }
}

#[test]
fn unsafe_and_unusable_folders_are_passed_over_and_left_empty() {
    let root = scratch();
    let made = |name: &str, mode| {
        let path = root.path().join(name);
        fs::create_dir(&path).unwrap();
        set_mode(&path, mode);
        path
    };
    let good = made("good", 0o755);
    let names = [("a b", 0o700), ("a:b", 0o700), ("$LIB", 0o700), ("all", 0o777), ("us", 0o770)];
    for bad in names.map(|(name, mode)| made(name, mode)) {
        let (cache, missing) = (bad.join(".cache"), bad.join("missing/.cache"));
        assert!(is_under(&install(&[&bad, &cache, &missing, &good]), &good));
        assert_eq!(bad.read_dir().unwrap().count(), 0);
    }
    let (linked, target) = (made("linked", 0o700), made("target", 0o700));
    symlink(&target, linked.join(format!("kfd-watch-{}", nix::unistd::geteuid()))).unwrap();
    assert!(is_under(&install(&[&linked, &good]), &good));
}

#[test]
fn the_name_in_a_shared_folder_cannot_be_guessed() {
    let names = [scratch(), scratch()].map(|shared| {
        set_mode(shared.path(), 0o1777);
        let preload = install(&[shared.path()]);
        assert!(is_under(&preload, shared.path()));
        preload.path.file_name().unwrap().to_owned()
    });
    assert_ne!(names[0], names[1]);
}

#[test]
fn without_a_folder_the_library_loads_from_memory() {
    let preload = install(&[]);
    assert!(preload.path.starts_with("/proc"));
    assert_loads(&preload);
    assert!(fs::write(&preload.path, "changed").is_err());
}

#[test]
fn a_build_without_the_library_says_so() {
    let error = Preload::install_in(&[], &[]).unwrap_err();
    assert!(error.to_string().contains("cannot preload"), "{error}");
}

#[test]
fn a_user_tries_the_home_first_and_root_tries_it_last() {
    let variable = |name: &str| match name {
        "HOME" => Some("/home/a".into()),
        "XDG_CACHE_HOME" => Some("relative".into()),
        _ => None,
    };
    let home = Folder { parent: "/home/a/.cache".into() };
    assert_eq!(folders::candidates(false, variable).first(), Some(&home));
    assert_eq!(folders::candidates(true, variable).last(), Some(&home));
}

#[test]
fn the_users_variables_are_extended_once() {
    let preload = Preload { path: "/c/p.so".into(), _memory: None };
    let values = |libraries: &str, options: &str| {
        let inherited =
            |name: &str| Some(if name == "LD_PRELOAD" { libraries } else { options }.into());
        let variables = preload.variables_over("name", inherited).into_iter();
        variables
            .map(|(name, value)| format!("{}={}", name.display(), value.display()))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        values("", ""),
        ["LD_PRELOAD=/c/p.so", "KFD_WATCH_SOCKET=name", "ASAN_OPTIONS=verify_asan_link_order=0"]
    );
    let extended = values("a.so /c/p.so.1", "detect_leaks=0");
    assert_eq!(extended[0], "LD_PRELOAD=a.so /c/p.so.1:/c/p.so");
    assert_eq!(extended[2], "ASAN_OPTIONS=detect_leaks=0:verify_asan_link_order=0");
    let nested = values("/c/p.so b.so", "verify_asan_link_order=0:a=1");
    assert_eq!(nested[0], "LD_PRELOAD=/c/p.so b.so");
    assert_eq!(nested[2], "ASAN_OPTIONS=verify_asan_link_order=0:a=1");
}
