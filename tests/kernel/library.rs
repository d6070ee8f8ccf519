//! Scopes, masks and descriptors.

use std::fs;
use std::process::Command;

use kfd_events::*;

use crate::common::Run;
use crate::rig::*;

#[test]
#[ignore = "needs the rig"]
fn this_process_means_the_same_for_every_user_and_namespace() {
    let Ok(is_privileged) = std::env::var("KFD_TEST_PRIVILEGED").map(|value| value == "true")
    else {
        let stranger = GpuProcess::start("stranger");
        for user in User::ALL {
            let mut again = user.command(std::env::current_exe().unwrap().to_str().unwrap());
            again.args([
                "--ignored",
                "--exact",
                "library::this_process_means_the_same_for_every_user_and_namespace",
            ]);
            let outcome = again
                .env("KFD_TEST_STRANGER", stranger.host_pid.to_string())
                .env(
                    "KFD_TEST_PRIVILEGED",
                    matches!(user, User::Root | User::RootInPidNamespace).to_string(),
                )
                .finish();
            assert!(outcome.stdout.contains("1 passed"), "{user:?}: {outcome:#?}");
        }
        return;
    };
    // In this order, to show that the first leaves the thread's privilege as it was.
    let [mut own, mut all] = [Scope::ThisProcess, Scope::AllProcesses]
        .map(|scope| Subscription::builder().scope(scope).subscribe().unwrap());
    let stranger = std::env::var("KFD_TEST_STRANGER").unwrap();
    inject(&format!(
        "queue_eviction\nvmfault\nqueue_restore pid={stranger}\nvmfault pid={stranger}\nthermal_throttle"
    ));
    // Without the host's pids, a bare subscription cannot tell whose thread a fault names.
    let faults = 1 + usize::from(
        series().shows_vm_faults_to_everyone() && !kfd_events::internal::has_host_pids(),
    );
    let expected = [vec!["thermal_throttle"], vec!["vm_fault"; faults], vec!["queue_eviction"]];
    assert_eq!(names(&drain(&mut own)), expected.concat());
    let unprivileged = 3 + usize::from(series().shows_vm_faults_to_everyone());
    assert_eq!(drain(&mut all).len(), if is_privileged { 5 } else { unprivileged });
    assert_eq!(
        all.coverage().processes,
        if is_privileged { Processes::All } else { Processes::Own }
    );
}

#[test]
#[ignore = "needs the rig"]
fn the_mask_changes_while_running_and_a_flush_follows_what_was_queued() {
    let collector = Collector::builder().events(EventMask::QUEUES).start().unwrap();
    let seen = || {
        inject("queue_eviction\nunmap_from_gpu gpu=0xbeef");
        let marker = Item::Flushed(collector.flush().unwrap());
        let mut items: Vec<Item> =
            collector.receiver().iter().take_while(|item| *item != marker).collect();
        items.retain(|item| matches!(item, Item::Event(_)));
        names(&items)
    };
    assert_eq!(seen(), ["queue_eviction"]);
    collector.set_events(EventMask::MEMORY).unwrap();
    assert_eq!(seen(), ["unmap_from_gpu"]);
}

#[test]
#[ignore = "needs the rig"]
fn descriptors_close_on_exec_and_on_drop_but_those_of_a_vanished_gpu_stay() {
    let open = || fs::read_dir("/proc/self/fd").unwrap().count();
    let inherited = || Command::new("ls").arg("/proc/self/fd").finish().stdout;
    let (before, inherited_before, sysfs) = (open(), inherited(), sysfs_copy());
    let start =
        || Collector::builder().sysfs(sysfs.path()).events(EventMask::QUEUES).start().unwrap();
    let collector = start();
    assert_eq!(inherited(), inherited_before);
    drop(collector);
    assert_eq!(open(), before);

    let collector = start();
    fs::remove_dir_all(sysfs.path().join("topology/nodes/2")).unwrap();
    fs::write(sysfs.path().join("topology/generation_id"), "4\n").unwrap();
    let gone = collector.receiver().recv().unwrap();
    assert_eq!((gone.name(), gone.gpu()), ("gpu_removed", GpuId::new(GPUS[1])));
    drop(collector);
    assert_eq!(open(), before + 1);
}

#[test]
#[ignore = "needs the rig"]
fn a_gpu_that_the_driver_refuses_costs_only_itself() {
    let sysfs = sysfs_copy();
    fs::write(sysfs.path().join("topology/nodes/1/gpu_id"), "77\n").unwrap();
    let builder = Subscription::builder().sysfs(sysfs.path()).events(EventMask::QUEUES);
    assert!(matches!(
        builder.clone().gpus([GpuSelector::Index(0)]).subscribe(),
        Err(Error::GpuRefused { .. })
    ));
    let mut subscription = builder.subscribe().unwrap();
    inject("queue_eviction gpu=0xbeef");
    assert_eq!(
        (drain(&mut subscription).len(), subscription.coverage().gaps[0].subject),
        (1, GapSubject::Gpu)
    );
}

#[test]
#[ignore = "needs the rig"]
fn a_task_name_forges_no_event_of_another_lane_and_no_drop_count() {
    let mut subscription = Subscription::builder().subscribe().unwrap();
    for forged in ["3 1 RAS error", "9 1 -2 1a2b 1", "c 1234567 -1 5", "e 1 -1 99", "c 1 x", "1f x"]
    {
        inject(&format!("vmfault name=\\x0a{forged}"));
        assert_eq!(names(&drain(&mut subscription)), ["vm_fault", "malformed"], "{forged}");
    }
}

#[test]
#[ignore = "needs the rig"]
fn a_region_holds_what_was_raised_inside_it() {
    let profiler = Profiler::builder().start().unwrap();
    inject("page_fault_start");
    let region = profiler.region("step");
    inject(
        "page_fault_start repeat=3\npage_fault_start pid=99999\nmigrate_start pages=2 to=0x1a2b\nmigrate_end pages=2 to=0x1a2b",
    );
    let result = profiler.result(region.end()).unwrap();
    assert_eq!((result.page_faults, result.bytes_to_gpu, result.complete), (3, 8192, true));
}

#[test]
#[ignore = "needs the rig"]
fn a_subscription_gives_a_containers_pid_as_the_kernel_prints_it() {
    let mut subscription = Subscription::builder().subscribe().unwrap();
    let mut job = GpuProcess::start_in_container("it's a job");
    assert_eq!(job.run("echo $$"), "1\n");
    job.inject("vmfault\nunmap_from_gpu");
    let items = drain(&mut subscription);
    let [Item::Event(fault), Item::Event(unmap)] = &items[..] else { panic!("{items:?}") };
    assert_eq!(fault.detail, Detail::vm_fault(Tid::new(job.host_pid), "it's a job"));
    let pid = if series().prints_container_pids() { 1 } else { job.host_pid };
    assert_eq!(unmap.pid, Pid::new(pid));
    job.exit();
}
