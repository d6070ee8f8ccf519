//! The job's own stack at the stalls that it causes itself.

use serde_json::Value;

use crate::common::users::User;
use crate::job::*;

fn callers(process: &Value, cause: &str) -> String {
    let part = process["causes"].as_array().unwrap().iter().find(|part| part["cause"] == cause);
    let frames =
        part.unwrap_or_else(|| panic!("no {cause} in {process}"))["callers"].as_array().unwrap();
    Vec::from_iter(frames.iter().map(|frame| frame.as_str().unwrap())).join(" < ")
}

#[test]
#[ignore = "needs the null GPU"]
fn each_call_is_traced_back_to_the_jobs_main() {
    for (steps, cause, innermost) in [
        ("plain=8 cpu register repeat=3 fork", "fork", "fork (libc.so.6)"),
        ("plain=8 cpu register repeat=3 madvise", "madvise", "madvise (libc.so.6)"),
        ("plain=8 cpu register repeat=3 mprotect", "mprotect", "mprotect (libc.so.6)"),
    ] {
        let run = Job::agreeing(User::Root, &format!("kfd-job {steps} sleep=300 end"));
        let found = callers(run.process(), cause);
        assert!(
            found.contains(innermost) && found.contains("main (kfd-job) < __libc_start_main"),
            "{found}"
        );
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn svm_so_are_an_unmap_a_write_a_prefetch_and_a_fault() {
    for (steps, cause, innermost) in [
        ("plain=8 cpu share repeat=3 shrink=1", "munmap", "munmap (libc.so.6)"),
        ("plain=8 small readonly share repeat=3 poke", "copy_on_write", "pwrite"),
        ("managed=8 cpu togpu", "migration", "ioctl (libc.so.6)"),
        ("managed=8 togpu repeat=1 cpu", "migration", "(kfd-job)"),
    ] {
        let ending = if steps.contains("repeat") { "sleep=300 end" } else { "" };
        let run = Job::agreeing(User::Root, &format!("kfd-job {steps} {ending}"));
        let found = callers(run.process(), cause);
        assert!(
            found.split(" < ").next().unwrap().contains(innermost)
                && found.contains("main (kfd-job)"),
            "{found}"
        );
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn svm_an_allocators_purge_gets_the_setting_that_ends_it() {
    for (allocator, steps, cause, frame) in [
        (
            "LD_PRELOAD=libjemalloc.so.2",
            "upload release sleep=200",
            "madvise",
            "(libjemalloc.so.2)",
        ),
        (
            "HSA_USE_SVM=0",
            "register release sleep=200 unregister",
            "munmap",
            "(libc.so.6) < memory_step (hip-job)",
        ),
    ] {
        let steps = format!("host=1 gpu repeat=12 malloc=40 write {steps} end");
        let run = Job::agreeing(User::Root, &format!("{allocator} hip-job {steps}"));
        let found = callers(run.process(), cause);
        assert!(found.contains(frame) && found.contains("main (hip-job)"), "{found}");
        let remedy = run.report["findings"][0]["remedy"].as_str().unwrap();
        let setting = remedy.split_once("`export ").unwrap().1.split_once('`').unwrap().0;
        let cured = Job::agreeing(User::Root, &format!("{setting} {allocator} hip-job {steps}"));
        assert!(!cured.report["processes"].to_string().contains(&format!(r#""cause":"{cause}""#)));
    }
}

#[test]
#[ignore = "needs the null GPU"]
fn python_is_named_by_its_script_and_unwound_without_frame_pointers() {
    for way in ["multiprocessing", "subprocess"] {
        let run = Job::of(User::Root, &format!("RANK=3 python3 /bin/python-job.py {way}"));
        let process = &run.report["processes"][0];
        assert_eq!((&process["name"], &process["rank"]), (&"python-job.py".into(), &3.into()));
        let found = callers(process, "fork");
        assert!(
            found.contains("fork (libc.so.6)") && found.contains("Py_BytesMain (python3."),
            "{found}"
        );
        assert!(run.finding("fork")["remedy"].as_str().unwrap().starts_with("in Python"));
    }
    let cured = Job::of(User::Root, "python3 /bin/python-job.py cured");
    assert_eq!(cured.output.status, Some(0));
    assert!(!cured.report["processes"].to_string().contains(r#""cause":"fork""#));
}

#[test]
#[ignore = "needs the null GPU"]
fn a_storm_is_sampled_and_no_word_of_the_stack_is_recorded() {
    let run = Job::agreeing(User::Root, "kfd-job plain=1 cpu register for=3 madvise sleep=2 end");
    let recording = run.recording();
    let notes = Vec::from_iter(recording.lines().filter(|line| line.starts_with("callers ")));
    let times =
        notes.iter().map(|line| line.split([' ', '=']).nth(2).unwrap().parse::<u64>().unwrap());
    let times = Vec::from_iter(times);
    assert!(
        times.len() > 10 && (times.len() as u64 - 2) * 20 * MS <= times[times.len() - 1] - times[0]
    );
    assert!(notes.iter().all(|line| !line.contains("0x7f") && !line.contains("0x55")));
}
