//! What `--help` says after each command's options.

pub const TOOL: &str = "\
With no command, it watches. Data goes to standard output, and all else to standard error.

Exit status: 0 done, 1 failed, 2 wrong usage, 3 a --max-* limit was exceeded or could not be proved.

Examples:
  kfd-watch run -- ./job
  kfd-watch --simulate --count 10";

pub const WATCH: &str = "\
Other processes' events need root. Without it, their figures come from the driver's counters, once a second.
Once it has subscribed, a line on standard error starts with \"watching\".
A recording never waits for standard output, and holds every event that was read.

Examples:
  kfd-watch watch --events queues --duration 1s
  kfd-watch watch --format json --record job.kfd --count 10";

pub const TOP: &str = "\
Columns:
  PID         One in brackets is a container's own number, which several processes share
  NOW         STOPPED for certain, maybe, running, idle, no progress or exited; unseen if its
              evictions cannot be seen; unknown if it is older than the watch and was not seen to run
  STOP%       The share of the last ten seconds in which it was stopped; ≥ marks a lower bound
  LAST        The same for each second: · is none, and ? is a second that is in doubt
  CAUSE       What cost most of that time; ? marks a cause that is inferred
  FLT/S, B/S  Page faults and the most bytes moved a second; - if they cannot be seen

Keys:
  Up, Down, j, k  Select a process          Enter, Esc     Show or hide all findings and incidents
  Space           Pause a recording         +, -           Play it faster or slower
  Right           Skip ten seconds          End, e         Go to the end
  q, Ctrl-C       Quit                      Ctrl-L         Redraw

Findings cover the whole run. Without root, a stall shows only once it has ended, and has no cause.
Playback skips the rest of a silence that lasts over a minute.

Examples:
  sudo \"$(command -v kfd-watch)\" top
  kfd-watch top job.kfd";

pub const INSPECT: &str = "\
JSON: {simulated, processes: [{pid, name, rank, state, observed_ns, reason, may_be_stopped, differs,
       queues: [{gpu_id, waiting, head, kernel, previous_kernel}]}]}

Examples:
  kfd-watch inspect $(pgrep -f train.py)
  kfd-watch inspect --simulate=no-progress";

pub const LIST: &str = "\
An index follows the topology and ignores *_VISIBLE_DEVICES, so it is not HIP's ordinal.

JSON: {gpus: [{index, node, gpu_id, pci, partition, gfx, render_minor, unique_id}],
       skipped: [{node, forbidden, reason}]}

Examples:
  kfd-watch list --format json";

pub const REPLAY: &str = "\
Examples:
  kfd-watch replay job.kfd --events queues --count 20";

pub const REPORT: &str = "\
A time of day in --since or --until is local. In a log or a recorder's folder it means its last
occurrence, and in a recording the nearest. --since 23:00 --until 01:00 crosses midnight.

Examples:
  kfd-watch report job.kfd
  sudo dmesg | kfd-watch report -
  kfd-watch report --format html --max-stall 5% job.kfd >job.html";

pub const DIFF: &str = "\
In a folder, files of different ranks are one job, and files of one rank are repeats.
The exit status is 0 for every verdict.

Examples:
  kfd-watch diff before.kfd after.kfd";

pub const SPANS: &str = "\
Columns:
  span                     stall, page_fault or migration
  start_ns, time           Its start, since boot and in RFC 3339
  duration_ns              Its length; for a stall, the certain time
  pid, process, gpu_id     A stall is of all of its process's GPUs, so it has no gpu_id
  trigger, cause           The driver's reason, or a fault's kind of access; a stall's cause
  ending                   restored, interrupted, exit, reset or open; how a fault was served;
                           succeeded or failed; unpaired if one half was missed
  address, from, to        The first byte, and between which places it moved
  size_bytes               The most that a migration moved
  buffer, region           The named buffer that it touched; the innermost region at its start
  certain_bytes            The part of size_bytes that the driver's counters prove
  pci, workload            Its GPU, if that is known; its job, as --workload takes it
  file                     Its input, if there are several

The rows add up to the report's figures, or standard error says why not. A row is written when it is
final, so sort by start_ns if order matters. In CSV, control characters in a name become escapes,
and an apostrophe goes before what a spreadsheet would run.

Examples:
  kfd-watch spans --format csv job.kfd >spans.csv";

pub const TRACE: &str = "\
Times are CLOCK_BOOTTIME, as in rocprofv3. Inputs of different boots are lined up by the wall clock.

Examples:
  kfd-watch trace job.kfd -o job.json
  kfd-watch trace job.kfd --merge torch.json -o both.json.gz";

pub const RUN: &str = "\
Exit status: the command's, as a shell gives it. If that is 0, it is 3 for a limit that did not hold.
It is 125 if a limit or a recording was asked for and cannot be had, or if sudo refuses.

Examples:
  kfd-watch run -- ./job
  kfd-watch run --sudo --record job.kfd --report job.html -- ./job
  kfd-watch run --max-stall 5% -- ./job";

pub const DOCTOR: &str = "\
It opens /dev/kfd for a moment, and changes nothing. The exit status is 1 if events cannot be collected.

Checks, by their id:
  driver, device, topology, gpu_access        Whether each GPU can be read
  container, privilege, real_time             What this process may see and do
  gpu_events, xnack, prefetch                 Which kinds each GPU can send, and why not the others
  memory, compaction, numa_balancing,
  huge_pages, swap, kernel                    Settings and kernels that invite stalls
  mes_firmware, dkms, iommu                   Known problems of these GPUs
  incidents, process                          Trouble since boot; how long each process was evicted

JSON: {can_collect, simulated, checks: [{id, status, summary, fix}], processes: [{pid, name, evicted_ns}]}

Examples:
  kfd-watch doctor --format json >doctor.json";

pub const HEALTH: &str = "\
Exit status: 0 every GPU is fit, 1 one needs an action, 2 wrong usage, 3 it cannot tell.

JSON: {gpus: [{host, pci, action, reason}]}

Examples:
  sudo \"$(command -v kfd-watch)\" health
  kfd-watch health dmesg.txt";

pub const SERVE: &str = "\
Each metric describes itself at /metrics. There is no TLS or authentication. A client has 10 seconds
and 16 KiB for its request, and the 129th pushes out the oldest.

Examples:
  sudo \"$(command -v kfd-watch)\" serve --keep /var/lib/kfd-watch";

pub const COMPLETIONS: &str = "\
Examples:
  kfd-watch completions bash >kfd-watch.bash";

pub const MAN: &str = "\
Examples:
  kfd-watch man >kfd-watch.1";
