//! Files of events: recordings to write and read, and bare kernel lines, kernel logs, jobs' output,
//! `HSA_SVM_PROFILE` logs and amd-smi's output to read.
//!
//! A recording keeps the kernel's raw lines, and replays to exactly the items that were written.
//!
//! ```
//! use kfd_events::recording::{Header, Reader, Writer};
//! use kfd_events::{Collector, Detail, EvictionTrigger, Item, Pid, sim::Simulator};
//!
//! let simulator = Simulator::new();
//! let collector = Collector::builder().simulator(&simulator).start()?;
//! let mut writer = Writer::new(Vec::new(), &Header::capture(collector.coverage()))?;
//! simulator.raise(0, Pid::this(), &Detail::queue_eviction(EvictionTrigger::Ttm));
//!
//! let seen: Vec<Item> = collector.stop().into_iter().collect();
//! for item in &seen {
//!     writer.write(item)?;
//! }
//! let file = writer.finish()?;
//!
//! let replayed = Reader::new(&file[..])?.collect::<Result<Vec<_>, _>>()?;
//! assert_eq!(replayed[..seen.len()], seen);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Session`](crate::Session) records for you, and adds the names of the processes.
//!
//! # The format, version 1
//!
//! ```text
//! kfd-recording 1
//! host name=n17 kernel=6.12.0 driver=1.17 page_size=4096 simulated=0
//! gpu index=0 node=1 id=6699 pci=0000:05:00.0 partition=0 gfx=gfx942
//! coverage processes=all events=0x7fffffffffffffff
//! begin at=1000000000 offset_ns=1798185600000000000
//! read at=1700001000 gpu=6699 lane=queues
//! k 9 1400000000 -4242 1a2b 1
//! k a 1700000000 -4242 1a2b \x00
//! end at=3000000000 whole=1
//! ```
//!
//! It is append-only ASCII. A line is a tag and then `key=value` words, or a tag and a raw line. A byte that is not
//! printable, a backslash, and a space in a value or at the end of a line are written `\xNN`. A value is cut at 128
//! KiB. `at` and `since` are `CLOCK_BOOTTIME` nanoseconds, and `events` is the driver's mask.
//!
//! Readers skip tags and keys that they do not know, so the version changes only when a meaning does. A newer
//! version is refused by name.
//!
//! | Header tag | Keys |
//! |---|---|
//! | `segment` | `run`, when the flight recorder started; `number`, counted across the folder; `failed_since`, if writing had failed since that time |
//! | `host` | `name`, `boot_id`, `kernel`, `driver`, `page_size`, `simulated` |
//! | `job` | `id`, `rank`; `watcher`, a pid whose evictions are left out |
//! | `only` | `pid`: the recording is about these processes alone, one a line |
//! | `only_workload` | `name`: the recording is about this workload alone |
//! | `arg` | `value`: one word of the command, without its values |
//! | `env` | `name`, `value`: only `HSA_XNACK`, `*_VISIBLE_DEVICES`, and a few that tune ROCm or the allocator |
//! | `gpu` | `index`, `node`, `id`, `pci`, `partition`, `gfx`, `render_minor`, `unique_id`, `hive`, `noretry`, `large_carve_out`, `mes_firmware`, `dkms`, `iommu_translates`; flags `apu`, `lacks_svm`, `throttle_logging_off`, `vm_faults_off`, `virtual_function`, `xnack_blocked` |
//! | `coverage` | `processes`, `events` |
//! | `gap` | `subject`, `events`, `gpus`, `certain`, `reason`: something that could not be served. `cause` is a stable name for why; `problem` and `remedy` are the two parts of `reason` |
//! | `begin` | `at`; `offset_ns`, the wall clock minus the boot clock; `counted=1` if `end` counts the lines. It ends the header |
//!
//! | Body tag | Keys, or content |
//! |---|---|
//! | `read` | `at`, `gpu`, `lane` of the raw lines that follow |
//! | `k` | A kernel line, as it was read |
//! | `owner` | `pid` of the thread that the next `k` line names |
//! | `renumbered` | `pid` on the host of the next `k` line, which has a container's number. With no `pid`, that number is shared |
//! | `cut`, `long`, `damaged` | A line with no end; the start of one that was too long; a damaged line of an earlier recording |
//! | `log`, `log_retry`, `unread`, `sentence` | A runtime log's line; one that was found to be a retry; a kernel log's line with an unknown prefix; prose that starts as a reset does |
//! | `kernel_log`, `job_error` | `at`, and a `line` for each line of one message; or `overrun=1` if the kernel overwrote some. A saved log's message can have a `host` or `label`, a `boot` number, and a job's `pid` and `name` |
//! | `loss` | `at`, `since`, `gpu`, `lane`, `events`, `cause`, `count` |
//! | `wall_clock` | `at`, `offset_ns`: about once a second while events flow or a stall is open, which also shows that the host was awake |
//! | `evidence` | `at`, and the host's memory counters and settings and the GPUs' use of memory, as often; with `pid`, readings of an evicted process |
//! | `culprit` | `at`, the stamp of the eviction that follows; `pid`, `cause`; the task as `by` and `by_pid`; a `frame` for each kernel function that shows it |
//! | `callers` | `at`, the stamp of an earlier eviction; `pid`, `cause`, `thread`; a `frame` for each of the job's own functions |
//! | `progress` | `at`, `pid`, `state`, `since`; `reason` if it is unknown; `on_run_list=1`; for each queue that waits, `queue=GPU,WAITING,HEAD` with its `kernel` or `previous_kernel` |
//! | `queue_heads` | `at`, the time of a VM fault or a reset; `pid`, and its queues as above |
//! | `stacks_missing` | `at`, `reason` (`lost`, `refused`, `hidden_symbols` or `unsupported`), `errno` |
//! | `clues` | `at`, `pid`, `window_ns`, `evictions`, and how some counters grew in that window. Only commit 622d36d wrote these. They are replayed, and decide nothing |
//! | `process` | `at`, `pid`, `namespace_pid`, `started`, `parent`, `cgroup`, `slurm_job`, `rank`: who has this pid from now on |
//! | `process_name`, `process_exit` | `at`, `pid`, `name` |
//! | `unfollowed` | `at`, `pid`, `name`: a worker that used a GPU and could not be watched |
//! | `process_exec` | `at`, `pid`: the driver dropped its state of a process that lives on |
//! | `process_last_seen` | `at`, `pid`: when it last ran, before an exit or `exec` that was noticed later |
//! | `process_alive` | `at`, `pid`: it has an open userptr or TTM eviction, and is not exiting |
//! | `earlier_stall_possible`, `no_earlier_stall` | `at`, `pid`: it had queues when the watch began; it was not stopped then |
//! | `command_exit` | `at`, `status`: how the command of `run` ended, as a shell gives it |
//! | `namesakes` | `at`, `namespace_pid`, `unknown` (others may have the number too), and a `candidate=PID,WATCHED,GONE,STALLED_NS` for each process that has it. The last part is the growth of its counter, or empty |
//! | `counters` | `at`, `since`, `pid`, `stalled_ns`, `page_faults`, `bytes_to_gpu`, `bytes_to_system` |
//! | `page_counters` | `at`, `since`, `pid`, `gpu`, `bytes_to_gpu`, `bytes_to_system`: how the driver's counters grew. They include every migration that ended by `counted_until`. With `since` equal to `at`, it only says that readings follow |
//! | `no_queues`, `queue_created` | `at`, `pid`: the process of the eviction that follows has no queue; it has made one since |
//! | `region_start`, `region_end` | `at`, `id`, `name` |
//! | `range_name` | `at`, `address`, `size`, `name`; no name ends one |
//! | `gpu_added`, `gpu_removed`, `subscribed`, `unseen_children`, `flushed` | `at`, and `gpu`, `events` or `id` |
//! | `descendants_remain`, `children_left_out`, `no_gpu_use`, `unknown_workload`, `lines_missing` | `at`: a blind spot |
//! | `carried` | Another line, which repeats what an earlier segment said. A reader that has read that segment skips it |
//! | `open_eviction` | `at`, its start; `pid` or a shared `namespace_pid`, `gpu`, `trigger`, `retries`, `last_retry`: it was open when the segment began. `nested=1` if one inside it was undone; `vm_fault=1` if it stands for a VM fault; `outlived=1` if no exit raised it; `last_seen` and `left` if its address space may have gone |
//! | `earlier_loss` | `at`: evictions may have been lost before the segment began |
//! | `unrecorded` | `at`, `since`, `until`, `since_unix_ns`, `until_unix_ns`, `reason`: a gap. Readers add these when they join segments |
//! | `end` | `at`; `lines`, how many come before it; `whole=1`: collection ended in good order |

pub(crate) mod command_line;
mod decoration;
mod error;
mod escapes;
mod fields;
#[cfg(feature = "files")]
pub(crate) mod files;
pub(crate) mod foreign;
mod guess;
pub(crate) mod header;
mod header_tags;
mod labels;
pub(crate) mod launcher;
mod lines;
mod progress_tags;
mod reader;
mod segment_tags;
mod tags;
pub(crate) mod unpacked;
mod version;
pub(crate) mod wall_clock;
pub(crate) mod writer;

pub use error::ReadError;
#[cfg(feature = "files")]
pub use files::Stream;
pub use header::{Format, Header};
#[doc(no_inline)]
pub use jiff::tz::TimeZone;
pub use reader::Reader;
pub use writer::Writer;
