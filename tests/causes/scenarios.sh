# shellcheck shell=dash
# shellcheck disable=SC2317  # scenarios are called by name
# Runs inside the rig, with two NUMA nodes. Each argument names a scenario; none stands for all.
# Root's watcher and an unprivileged `run` see the same stalls, and each leaves a recording.
# Those go to standard output as an archive.
set -eu

mm=/sys/kernel/mm
cgroup=/sys/fs/cgroup/job
reserve=/sys/devices/system/node/node0/hugepages/hugepages-2048kB/nr_hugepages
helpers=''

# Turns off everything that could disturb a job by itself.
calm() {
    sysctl -q -w kernel.numa_balancing=0 vm.compaction_proactiveness=0 vm.watermark_boost_factor=0 \
        vm.compact_unevictable_allowed=1
    echo 2 >$mm/ksm/run
    echo madvise >$mm/transparent_hugepage/enabled
    echo max >$cgroup/memory.max
    echo 0 >$reserve
    rm -f /fill/* /disk/pinned /tmp/pinned
}

prepare() {
    mkdir /fill /disk
    mount -t tmpfs -o size=2g,mpol=bind:0 fill /fill
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    echo +memory >/sys/fs/cgroup/cgroup.subtree_control
    mkdir $cgroup
    echo n >$mm/lru_gen/enabled
    echo 1G >/sys/block/zram0/disksize
    mkswap /dev/zram0 >/dev/null
    swapon /dev/zram0
    disk=zram$(cat /sys/class/zram-control/hot_add)
    echo 32M >"/sys/block/$disk/disksize"
    mke2fs -b 4096 "/dev/$disk" >/dev/null
    mount -t ext2 "/dev/$disk" /disk
    chmod 777 /disk
    # One huge page or a few merges at a time, so that the work lasts as it does on a large job.
    echo 512 >$mm/transparent_hugepage/khugepaged/pages_to_scan
    echo 170 >$mm/transparent_hugepage/khugepaged/scan_sleep_millisecs
    # One huge page that cannot be had would otherwise put the daemon to sleep for a minute.
    echo 170 >$mm/transparent_hugepage/khugepaged/alloc_sleep_millisecs
    echo 500 >$mm/ksm/pages_to_scan
    echo 170 >$mm/ksm/sleep_millisecs
    # shellcheck disable=SC3045  # BusyBox has it
    ulimit -l unlimited
}

# Starts `pinner $@` on the first node under an unprivileged `run`, and sets $pid.
job() {
    : >/tmp/said
    (
        echo 0 >$cgroup/cgroup.procs
        cd "${folder:-/tmp}"
        exec su nobody -c "kfd-watch run --report /tmp/$name.txt --record /tmp/$name.kfd \
            -- sh -c 'echo \$\$; exec taskset 1 pinner $*'"
    ) >>/tmp/said &
    running=$!
    until grep -q pinned /tmp/said; do
        kill -0 $running
        sleep 0.1
    done
    read -r pid </tmp/said
}

# Repeats a command until the scenario ends, with $1 seconds in between.
every() {
    local pause=$1
    shift
    (while sleep "$pause"; do "$@" || exit 0; done) 2>/dev/null &
    helpers="$helpers $!"
}

# Starts a process on the second node that lends no memory.
bystander() {
    taskset 2 pinner 60 "$1" "unlent,$2" >/dev/null &
    helpers="$helpers $!"
}

put() { echo "$1" >"$2"; }
counter() { awk -v name="$1" '$1 == name { print $2 }' /proc/vmstat; }

# Names a counter that has to rise, which shows that the host really was busy.
busy() { witness=$1 before=$(counter "$1"); }

# Takes all but about 64 MiB of the first node out of use, so that reclaim soon comes to the job.
shrink() {
    put "$(awk '$3 == "MemFree:" { print int($4 / 2048) - 32 }' /sys/devices/system/node/node0/meminfo)" $reserve
}
fill_more() { dd if=/dev/zero bs=1M count=12 >>/fill/more; }

stall() {
    printf 'queue_eviction pid=%s trigger=%s\n' "$pid" "$1" >/dev/kfd-inject
    sleep 0.3
    echo "queue_restore pid=$pid" >/dev/kfd-inject
}

compact_elsewhere() {
    busy compact_isolated
    bystander 4 scattered,renew
    every 0.13 put 1 /sys/devices/system/node/node1/compact
}

# Each scenario sets $truth: the cause, or `none` where a remedy has to end the stalls.

is_compaction() {
    truth=compaction
    job 7 112 scattered
    sleep 1
    busy compact_isolated
    sysctl -q -w vm.compaction_proactiveness="${1:-100}"
}
is_compaction_on_request() { truth=compaction; job 9 8 "${1:-scattered,renew}"; every 0.4 put 1 /proc/sys/vm/compact_memory; }
is_reclaim() { truth=reclaim; shrink; job 9 16 "${1:-idle}"; busy pgscan_anon; every 0.3 fill_more; }
is_cgroup_limit() { truth=cgroup_limit; job 5 32 idle; sleep 1; put "${1:-28M}" $cgroup/memory.max; }
is_numa_balancing() { truth=numa_balancing; sysctl -q -w kernel.numa_balancing=1; job 9 64 "${1:-spin}"; }
is_thp_collapse() { truth=thp_collapse; job 5 48 "${1:-huge}"; }
is_ksm() { truth=ksm; put "${1:-1}" $mm/ksm/run; job 5 4 mergeable; }
is_fork() { truth=fork; job 4 8 "${1:-fork}"; }
is_madvise() { truth=madvise; job 4 32 "${1:-madvise}"; }
is_mprotect() { truth=mprotect; job 8 32 "${1:-mprotect}"; }
is_munmap() { truth=munmap; job 4 32 "${1:-munmap}"; }
is_copy_on_write() { truth=copy_on_write; job 4 32 cow; }
is_writeback() { truth=writeback; folder=${1:-/disk}; job 4 2 file; every 0.3 sync; }
is_vram_pressure() { truth=vram_pressure; job 3 1 idle; every 0.3 put "$pid" /dev/kfd-vram; }
is_suspend() { truth=suspend; job 3 1 idle; put gpu_pre_reset /dev/kfd-inject; stall 3; put gpu_post_reset /dev/kfd-inject; }
is_checkpoint() { truth=checkpoint; job 3 1 idle; stall 4; }
# Resetting the soft-dirty bits is none of the known causes.
is_unknown() { truth=unknown; job 4 32 idle; every 0.2 put 4 "/proc/$pid/clear_refs"; }

is_madvise_beside_compaction() { compact_elsewhere; is_madvise; }
is_mprotect_beside_compaction() { compact_elsewhere; is_mprotect; }
is_fork_beside_collapse() { busy thp_collapse_alloc; bystander 96 huge; is_fork; }
is_munmap_beside_ksm() { busy pgfault; put 1 $mm/ksm/run; bystander 4 mergeable; is_munmap; }
is_madvise_beside_numa() {
    sysctl -q -w kernel.numa_balancing=1
    busy numa_pte_updates
    bystander 32 spin
    # Its pages stay on the second node, so they are worth scanning.
    sleep 0.7
    taskset -p 1 $! >/dev/null
    is_madvise madvise,membind
}
is_collapse_beside_children() { is_thp_collapse huge,spawn; }

is_compaction_turned_off() { is_compaction 0; truth=none witness=''; }
is_compaction_with_mlock() {
    sysctl -q -w vm.compact_unevictable_allowed=0
    busy compact_isolated
    is_compaction_on_request scattered,mlock
    truth=none
}
is_reclaim_with_mlock() { is_reclaim idle,mlock; truth=none; }
is_cgroup_limit_raised() { is_cgroup_limit 128M; truth=none; }
is_numa_with_membind() { is_numa_balancing spin,membind; truth=none; }
is_collapse_disabled() { is_thp_collapse huge,nothp; truth=none; }
is_ksm_stopped() { is_ksm 0; truth=none; }
is_fork_with_spawn() { is_fork spawn; truth=none; }
is_fork_with_dontfork() { is_fork fork,dontfork; truth=none; }
is_madvise_staged() { is_madvise madvise,staged; truth=none; }
is_mprotect_staged() { is_mprotect mprotect,staged; truth=none; }
is_munmap_staged() { is_munmap munmap,staged; truth=none; }
is_writeback_on_tmpfs() { is_writeback /tmp; truth=none; }

# shellcheck disable=SC2046  # one word a scenario
[ $# -gt 0 ] || set -- $(sed -n 's/^is_\([a-z_]*\)().*/\1/p' "$0")
prepare
calm
: >/tmp/watcher
kfd-watch --events queues,health,process --record /tmp/root.kfd >/dev/null 2>/tmp/watcher &
watcher=$!
until grep -q watching /tmp/watcher; do
    kill -0 $watcher
    sleep 0.1
done

for name; do
    witness='' folder='' helpers=''
    "is_$name"
    wait "$running"
    # shellcheck disable=SC2086  # a list of pids
    [ -z "$helpers" ] || { kill $helpers || true; wait $helpers || true; } 2>/dev/null
    state=valid
    [ -z "$witness" ] || [ "$(counter "$witness")" -gt "$before" ] || state=invalid
    echo "$name $truth $pid $state" >>/tmp/ran
    calm
done
kill $watcher
wait $watcher || true

cd /tmp
tar -c ran ./*.kfd
