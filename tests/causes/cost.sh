# shellcheck shell=dash
# Runs inside the rig, and measures the probe: its cost for each eviction, and the watcher's memory
# over a million evictions.
#
#     cargo build --profile rig
#     tests/rig/run -t 1500 -f target/rig/kfd-watch -f tests/causes/cost.sh 'sh cost.sh'
set -eu

# Waits until process $1 has nothing left to do.
idle() { until grep -q '^State:.S' "/proc/$1/status" && sleep 0.01 && grep -q '^State:.S' "/proc/$1/status"; do :; done; }
now() { awk '$1 == "now" { print $3; exit }' /proc/timer_list; }

# This part is the job. Each of its rounds has 4,000 evictions. An emulated watcher reads only some
# thousand lines a second, so all but one are on a GPU that it does not watch: the probe takes those too.
if [ "${1-}" = job ]; then
    exec 3<>/dev/kfd
    for round in $(seq 250); do
        for line in 'queue_eviction gpu=0x1002 repeat=3999' "queue_eviction pid=$$ trigger=1" "queue_restore pid=$$"; do
            echo "$line" >/dev/kfd-inject
        done
        # The watcher remembers the job's children, which would hide the probe's memory. So this
        # waits for it without starting any.
        asleep=0
        while [ $asleep -lt 20 ]; do
            read -r _ _ state _ </proc/$PPID/stat
            if [ "$state" = S ]; then asleep=$((asleep + 1)); else asleep=0; fi
        done
        case $round in
            25 | 50 | 125 | 250) echo "after $((round * 4000)) evictions: $(grep VmRSS /proc/$PPID/status)" ;;
        esac
    done
    exit
fi

# Runs function $1 ten times under a watcher with the other arguments. The watcher is stopped during
# each round, so the times are those of the task that evicts.
rounds() {
    round=$1
    shift
    : >/tmp/said
    kfd-watch "$@" >/dev/null 2>/tmp/said &
    until grep -q watching /tmp/said; do sleep 0.1; done
    for _ in $(seq 10); do
        kill -STOP $!
        "$round"
        kill -CONT $!
        # A line that it can see makes it empty the probe's queue.
        echo queue_restore >/dev/kfd-inject
        idle $!
    done
    kill $!
    wait $! || true
}

storm() {
    start=$(now)
    echo 'queue_eviction gpu=0x1002 repeat=4000' >/dev/kfd-inject
    middle=$(now)
    echo 'queue_eviction gpu=0x1002' >/dev/kfd-inject
    echo $((middle - start)) $(($(now) - middle))
}

# These evictions are so far apart that the probe copies the task's own stack at each.
spaced() {
    read -r before _ </proc/self/schedstat
    echo 'queue_eviction gpu=0x1002 repeat=50 gap_us=21000' >/dev/kfd-inject
    read -r after _ </proc/self/schedstat
    echo $(((after - before) / 50))
}

# Each prints the least nanoseconds that one eviction took.
eviction_ns() {
    rounds storm "$@" | awk 'NR == 1 || $1 < many { many = $1 } NR == 1 || $2 < one { one = $2 } END { print int((many - one) / 3999) }'
}
spaced_ns() { rounds spaced "$@" | sort -n | head -n 1; }

eviction_ns --no-stacks >/tmp/without
eviction_ns >/tmp/with
awk '{ ns[NR] = $1 } END { printf "an eviction takes %d ns without the probe and %d ns with it: %.1f times as long\n", ns[1], ns[2], ns[2] / ns[1] }' /tmp/without /tmp/with
spaced_ns --no-stacks >/tmp/without
spaced_ns >/tmp/with
echo "with a copy of the task's own stack, the probe takes $(($(cat /tmp/with) - $(cat /tmp/without))) ns"
kfd-watch run --record /dev/null --force -- sh "$0" job
