# shellcheck shell=dash
# shellcheck disable=SC2317  # scenarios are called by name
# Runs inside the rig, with a null GPU, ROCm and two NUMA nodes. Each argument names a scenario; none
# stands for all. Root's watcher and an unprivileged `run` see the same stalls, and each leaves a
# recording in /out.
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
    rm -f /fill/* /disk/buffer* /tmp/buffer*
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

# Starts `kfd-job $@` on the first node under an unprivileged `run`. It returns at the job's step
# `truth`, and sets $pid. $program and $variables choose another job and its environment.
job() {
    : >/tmp/said
    (
        echo 0 >$cgroup/cgroup.procs
        cd "${folder:-/tmp}"
        exec su nobody -c "$variables kfd-watch run --report /tmp/$name.txt --record /tmp/$name.kfd \
            -- taskset 1 $program $*"
    ) >>/tmp/said &
    running=$!
    until grep -q truth /tmp/said; do
        kill -0 $running
        sleep 0.1
    done
    pid=$(sed -n 's/^truth: pid=\([0-9]*\).*/\1/p' /tmp/said)
}

# The same on the real HIP runtime, for a remedy that names one of its calls or settings.
hip_job() {
    # The runtime asks for huge pages, and collapsing those would stop the job too.
    put never $mm/transparent_hugepage/enabled
    program=hip-job variables="$variables AMD_COMGR_CACHE=1 AMD_COMGR_CACHE_DIR=/tmp/comgr"
    job "$@"
}

# Repeats a command until the scenario ends, with $1 seconds in between.
every() {
    local pause=$1
    shift
    (while sleep "$pause"; do "$@" || exit 0; done) 2>/dev/null &
    helpers="$helpers $!"
}

# Starts a process on the second node that gives the GPU none of its memory.
bystander() {
    taskset 2 kfd-job "$@" >/dev/null &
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

compact_elsewhere() {
    busy compact_isolated
    bystander for=60 plain=4 scatter sleep=200 munmap end
    every 0.13 put 1 /sys/devices/system/node/node1/compact
}

# Prints the steps that pin $1 MiB of small pages for the GPU, with any further steps just before.
pinned() { echo "plain=$1 small cpu ${2-} register truth"; }
# Prints the steps that take the other steps five times a second, for $1 seconds.
during() { echo "for=$1 sleep=200 ${2-} end"; }

# Each scenario sets $truth: the cause, or `none` where a remedy has to end the stalls.

is_compaction() {
    truth=compaction
    job plain=112 scatter register truth sleep=7000
    sleep 1
    busy compact_isolated
    sysctl -q -w vm.compaction_proactiveness="${1:-100}"
}
is_compaction_on_request() {
    truth=compaction
    job truth for=9 plain=8 scatter "${1-}" register sleep=400 unregister munmap end
    every 0.4 put 1 /proc/sys/vm/compact_memory
}
is_reclaim() { truth=reclaim; shrink; job "$(pinned 16 "${1-}")" sleep=9000; busy pgscan_anon; every 0.3 fill_more; }
is_cgroup_limit() { truth=cgroup_limit; job "$(pinned 32)" sleep=5000; sleep 1; put "${1:-28M}" $cgroup/memory.max; }
is_numa_balancing() { truth=numa_balancing; sysctl -q -w kernel.numa_balancing=1; job "${1-}" "$(pinned 64)" spin=9000; }
is_thp_collapse() { truth=thp_collapse; job "${1-}" "$(pinned 48)" huge "$(during 5 "${2-}")"; }
is_ksm() { truth=ksm; put "${1:-1}" $mm/ksm/run; job "$(pinned 4)" merge sleep=5000; }
is_fork() { truth=fork; job "$(pinned 8)" "$(during 4 fork)"; }
is_madvise() { truth=madvise; job "${1-}" "$(pinned 32)" part=8 "$(during 4 madvise)"; }
is_mprotect() { truth=mprotect; job "$(pinned 32)" "$(during 8 mprotect)"; }
is_munmap() { truth=munmap; job plain=32 small cpu share truth "$(during 4 shrink=1)"; }
is_copy_on_write() { truth=copy_on_write; job plain=8 small readonly share truth "$(during 4 poke)"; }
is_writeback() { truth=writeback; folder=${1:-/disk}; job shared=2 cpu share truth sleep=4000; every 0.3 sync; }
is_migration() { truth=migration; job managed=8 truth "$(during 4 'cpu togpu')"; }
is_vram_pressure() { truth=vram_pressure; job device=300 truth sleep=4000; kfd-job graphics=300 sleep=1500; }
is_suspend() { truth=suspend; job host=1 truth sleep=3000; cat /sys/kernel/debug/dri/0/amdgpu_gpu_recover >/dev/null; }
is_checkpoint() { truth=checkpoint; job host=1 truth sleep=3000; kfd-job checkpoint="$pid"; }
# Resetting the soft-dirty bits is none of the known causes.
is_unknown() { truth=unknown; job "$(pinned 32)" sleep=4000; every 0.2 put 4 "/proc/$pid/clear_refs"; }

is_madvise_beside_compaction() { compact_elsewhere; is_madvise; }
is_mprotect_beside_compaction() { compact_elsewhere; is_mprotect; }
is_fork_beside_collapse() { busy thp_collapse_alloc; bystander plain=96 small cpu huge sleep=60000; is_fork; }
is_munmap_beside_ksm() { busy pgfault; put 1 $mm/ksm/run; bystander plain=4 small cpu merge sleep=60000; is_munmap; }
is_madvise_beside_numa() {
    sysctl -q -w kernel.numa_balancing=1
    busy numa_pte_updates
    bystander plain=32 small cpu spin=60000
    # Its pages stay on the second node, so they are worth scanning.
    sleep 1
    taskset -p 1 $! >/dev/null
    is_madvise membind
}
is_collapse_beside_children() { is_thp_collapse '' spawn; }

# A busy job with threads, which takes the steps $3 beside its cause in every round, as a training loop does. They
# touch only its other buffer, which the steps $2 make.
training() {
    truth=$1
    case $1 in
        copy_on_write) set -- "plain=8 small readonly ${4-} share" "$2" "$3" poke ;;
        *) set -- "plain=8 small cpu ${4-} register" "$2" "$3" "$1" ;;
    esac
    job threads=2 "$1" other "$2" other truth "for=6 sleep=300 other $3 other $4 end"
}
is_write_beside_spawn() { training copy_on_write 'plain=2' 'write spawn'; }
is_write_beside_allocator() { training copy_on_write '' 'plain=4 small write munmap plain=4 write madvise'; }
is_fork_beside_allocator() { training fork 'plain=8 small write' 'madvise write'; }
is_write_beside_checkpoints() { folder=/disk; training copy_on_write shared=2 'write msync'; }
is_write_beside_own_collapse() { busy thp_collapse_alloc; training copy_on_write '' 'plain=2 write collapse munmap'; }
is_write_beside_own_merging() { put 1 $mm/ksm/run; training copy_on_write 'plain=1 small write merge' write; }
is_write_at_cgroup_limit() { put 48M $cgroup/memory.max; training copy_on_write 'plain=1' 'plain=4 small write' mlock; }
is_write_beside_own_reclaim() { shrink; busy pgscan_anon; training copy_on_write '' 'plain=8 small write' 'membind mlock'; }
is_write_beside_own_compaction() {
    sysctl -q -w vm.compact_unevictable_allowed=0
    shrink
    busy compact_isolated
    training copy_on_write 'membind plain=24 scatter' 'plain=4 scatter plain=4 huge write' mlock
}

is_compaction_turned_off() { is_compaction 0; truth=none witness=''; }
is_compaction_with_mlock() {
    sysctl -q -w vm.compact_unevictable_allowed=0
    busy compact_isolated
    is_compaction_on_request mlock
    truth=none
}
is_reclaim_with_mlock() { is_reclaim mlock; truth=none; }
is_cgroup_limit_raised() { is_cgroup_limit 128M; truth=none; }
is_numa_with_membind() { is_numa_balancing membind; truth=none; }
is_collapse_disabled() { is_thp_collapse nothp; truth=none; }
is_ksm_stopped() { is_ksm 0; truth=none; }
is_writeback_on_tmpfs() { is_writeback /tmp; truth=none; }
is_fork_with_spawn() { truth=none; hip_job "$(pinned 8)" "$(during 2 'spawn gpu')"; }
is_fork_without_userptr() {
    truth=none variables=HSA_USERPTR_FOR_PAGED_MEM=0
    hip_job host=8 truth "$(during 2 'fork gpu')"
}

# The job copies through memory from hipHostMalloc, and does $1 to a buffer of its own.
staged() { truth=none; hip_job host=8 cpu upload truth plain=32 cpu "$(during 2 "$1 busy=1")"; }
is_madvise_staged() { staged madvise; }
is_mprotect_staged() { staged mprotect; }
is_munmap_staged() { staged shrink=1; }

# shellcheck disable=SC2046  # one word a scenario
[ $# -gt 0 ] || set -- $(sed -n 's/^is_\([a-z_]*\)().*/\1/p' "$0")
prepare
calm
: >/tmp/watcher
kfd-watch --record /tmp/root.kfd >/dev/null 2>/tmp/watcher &
watcher=$!
until grep -q watching /tmp/watcher; do
    kill -0 $watcher
    sleep 0.1
done

for name; do
    witness='' folder='' helpers='' program=kfd-job variables=''
    "is_$name"
    state=valid
    wait "$running" || { state=invalid; echo "$name: the job failed" >&2; dmesg | tail -n 5 >&2; }
    # shellcheck disable=SC2086  # a list of pids
    [ -z "$helpers" ] || { kill $helpers || true; wait $helpers || true; } 2>/dev/null
    [ -z "$witness" ] || [ "$(counter "$witness")" -gt "$before" ] || state=invalid
    echo "$name $truth $pid $state" >>/tmp/ran
    calm
done
kill $watcher
wait $watcher || true

cp /tmp/ran /tmp/*.kfd /out
