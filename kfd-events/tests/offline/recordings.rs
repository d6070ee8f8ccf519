//! The recording format. `version-1.kfd` has every tag of the first release, and
//! must open in every later release.

use std::io::{self, Write};

use kfd_events::recording::{Reader, Writer};
use kfd_events::{Item, Pid, Processes};

use crate::inputs::RECORDING;
use crate::support::read;
use kfd_events::internal::gpu_gaps;

#[test]
fn the_version_1_file_opens_whole() {
    let mut reader = Reader::new(RECORDING.as_bytes()).unwrap();
    let header = reader.header().clone();
    assert_eq!(
        (header.host.as_deref(), header.job.as_deref(), header.rank),
        (Some("n17"), Some("881"), Some(3))
    );
    assert_eq!(header.command[1].as_bytes(), b"train a.py");
    assert_eq!(
        (header.coverage.processes, gpu_gaps(&header.coverage.gpus[1], None, true).len()),
        (Processes::Command, 3)
    );

    let items: Vec<Item> = reader.by_ref().map(Result::unwrap).collect();
    let names = "evidence process_name range_name region_start page_fault_start page_fault_end migrate_start \
        migrate_end dropped loss queue_eviction queue_restore queue_restore region_end unmap_from_gpu malformed \
        malformed loss range_name wall_clock evidence counters vm_fault malformed thermal_throttle gpu_pre_reset \
        gpu_post_reset process_start process_end unknown flushed subscribed gpu_added gpu_removed process_exit \
        unseen_children end";
    assert_eq!(items.iter().map(Item::name).collect::<Vec<_>>().join(" "), names);
    let Item::Event(fault) = &items[22] else { panic!() };
    assert_eq!((fault.pid.unwrap().get(), fault.time.unwrap().as_nanos()), (4242, 2_100_000_000));
    assert_eq!(fault.task().unwrap().1.as_bytes(), br"a\b ");
    assert_eq!(reader.remarks(), ["3 malformed lines, the first at line 32"]);
}

#[test]
fn writing_what_was_read_gives_the_same_file() {
    let reader = Reader::new(RECORDING.as_bytes()).unwrap();
    let mut writer = Writer::new(Vec::new(), reader.header()).unwrap();
    reader.for_each(|item| writer.write(&item.unwrap()).unwrap());
    assert_eq!(String::from_utf8(writer.finish().unwrap()).unwrap(), RECORDING);
}

#[test]
fn unknown_tags_and_keys_are_skipped() {
    let later = RECORDING
        .replace("job id", "rack name=7\njob colour=red id")
        .replace("lane=queues", "lane=queues cpu=3")
        .replace("flushed", "weather kind=fine\nflushed");
    assert_eq!(read(&later), read(RECORDING));
}

#[test]
fn a_file_cut_anywhere_gives_its_whole_lines_and_says_so() {
    let whole = read(RECORDING);
    for cut in "kfd-recording 1\n".len()..RECORDING.len() - 1 {
        let mut reader = Reader::new(&RECORDING.as_bytes()[..cut]).unwrap();
        let items: Vec<Item> = reader.by_ref().map(Result::unwrap).collect();
        let last_whole_line = RECORDING[..cut].rfind('\n').unwrap();
        assert_eq!(items, read(&RECORDING[..=last_whole_line]));
        assert_eq!(items, whole[..items.len()]);
        let remarks = reader.remarks().join("; ");
        assert!(remarks.contains("no end"), "{remarks}");
        assert_eq!(remarks.contains("torn"), last_whole_line + 1 < cut, "{remarks}");
    }
}

#[test]
fn after_a_full_disk_nothing_is_appended_to_the_torn_line() {
    /// Fails once, in the middle of a line, and then has room again.
    struct Disk<'a>(&'a mut Vec<u8>, Option<usize>);
    impl Write for Disk<'_> {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            let room = self.1.map_or(usize::MAX, |size| size - self.0.len());
            if self.1.take_if(|_| room == 0).is_some() {
                return Err(io::ErrorKind::StorageFull.into());
            }
            self.0.write(&bytes[..bytes.len().min(room)])
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let (reader, mut file) = (Reader::new(RECORDING.as_bytes()).unwrap(), Vec::new());
    let mut writer = Writer::new(Disk(&mut file, Some(1000)), reader.header()).unwrap();
    let failures =
        reader.filter_map(|item| writer.write(&item.unwrap()).and_then(|()| writer.flush()).err());
    assert!(failures.map(|error| error.kind()).eq([io::ErrorKind::StorageFull; 33]));
    assert_eq!(file, RECORDING.as_bytes()[..1000]);
}

#[test]
fn the_tags_that_came_after_the_first_release_are_read_and_written_alike() {
    let file = include_str!("../fixtures/later-tags.kfd");
    let reader = Reader::new(file.as_bytes()).unwrap();
    assert_eq!(reader.header().pids, [Pid::new(70).unwrap()]);
    let mut writer = Writer::new(Vec::new(), reader.header()).unwrap();
    let items = read(file);
    items.iter().for_each(|item| writer.write(item).unwrap());
    // A gap's `reason` is not kept. It is written anew from the problem and the remedy.
    assert_eq!(
        String::from_utf8(writer.finish().unwrap()).unwrap(),
        file.replace("guest:", "guest;")
    );

    let names = "process queue_eviction namesakes queue_restore process_last_seen process_exec \
        descendants_remain children_left_out lines_missing end";
    assert_eq!(items.iter().map(Item::name).collect::<Vec<_>>().join(" "), names);
    let (Item::Event(tied), Item::Event(shared)) = (&items[1], &items[3]) else { panic!() };
    assert_eq!((tied.pid, tied.namespace_pid()), (Pid::new(70), Pid::new(1)));
    assert_eq!((shared.pid, shared.namespace_pid()), (None, Pid::new(1)));
}

#[test]
fn the_tags_about_a_jobs_inside_are_read_and_written_alike() {
    let lines = [
        r"process at=1 pid=70 rank=3",
        r"callers at=2 pid=70 cause=fork thread=data\x20loader frame=fork\x20(libc.so.6) frame=main\x20(job)",
        r"progress at=4 pid=70 state=no_progress since=3 on_run_list=1 queue=10,2,dispatch kernel=f(int,\x20int) queue=10,1,barrier previous_kernel=g",
        r"progress at=5 pid=70 state=unknown since=4 reason=blocked",
        r"queue_heads at=6 pid=70 queue=10,1,dispatch",
    ];
    let mut writer = Writer::new(Vec::new(), &Default::default()).unwrap();
    let items = read(format!("kfd-recording 1\nbegin at=0\n{}\n", lines.join("\n")));
    items.iter().for_each(|item| writer.write(item).unwrap());
    let written = String::from_utf8(writer.finish().unwrap()).unwrap();
    assert!(written.contains(&lines.join("\n")), "{written}");
}
