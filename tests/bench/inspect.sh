# shellcheck shell=dash
# Runs on the null GPU. Prints the seconds that `inspect` takes on a small and on a large job. Then it prints the
# percent of a core that `run` spends on its looks at queues, and in all.
set -e
export AMD_COMGR_CACHE=1 AMD_COMGR_CACHE_DIR=/tmp/comgr
sysctl -q -w vm.overcommit_memory=1
touch helped

# HIP spins while it waits, and the two emulated CPUs take turns. So the job is paused once its work is in the queues.
started() {
    until [ -e paused ]; do sleep 0.2; done
    rm paused
    sleep 3
    killall -STOP hip-job
}

for mebibytes in 1 102400; do
    hip-job host=1 gpu plain=$mebibytes part=1 cpu pause behind=60000 >&2 &
    started
    time -f %e -o took kfd-watch inspect >seen
    grep -q touch_pages seen && cat took
    kill -KILL $!
    wait $! || true
done

# Prints the nanoseconds that the threads of `run` whose names match have spent on a CPU.
cpu_ns() {
    grep -l "$1" /proc/$!/task/*/comm | sed 's/comm$/schedstat/' | xargs cat | awk '{ sum += $1 } END { printf "%.0f\n", sum }'
}

kfd-watch run --no-stacks -- hip-job host=1 gpu plain=102400 pause behind=90000 >/dev/null &
started
looks=$(cpu_ns kfd-queues) whole=$(cpu_ns .)
sleep 40
awk "BEGIN { print ($(cpu_ns kfd-queues) - $looks) / 4e8; print ($(cpu_ns .) - $whole) / 4e8 }"
