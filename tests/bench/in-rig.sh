# shellcheck shell=sh
# Runs inside the rig. Prints the nanoseconds to raise an event without and with a listener, then an
# idle watcher's wake-ups in 20 seconds and its resident kilobytes.
set -e

raise() {
    before=$(cut -d' ' -f1 /proc/uptime)
    echo "migrate_start addr=0x7f3a00000 to=0x1a2b repeat=$1" >/dev/kfd-inject
    awk -v before="$before" -v count="$1" '{ print ($1 - before) * 1e9 / count }' /proc/uptime
}

watch_with() {
    : >said
    kfd-watch --format json "$@" >/dev/null 2>said &
    until grep -q watching said; do sleep 0.1; done
}

wake_ups() {
    cat /proc/"$!"/task/*/status | awk '/^voluntary_ctxt_switches/ { sum += $2 } END { print sum }'
}

raise 3000000
watch_with
raise 300000
kill "$!"
wait

# The rig has two GPUs, so 32 nodes repeat their ids. Each still gets descriptors of its own.
mkdir -p many/topology/nodes
for node in $(seq 32); do
    cp -r "/sys/class/kfd/kfd/topology/nodes/$((node % 2 + 1))" "many/topology/nodes/$node"
done
echo 1 >many/topology/generation_id
watch_with --sysfs many
sleep 1
before=$(wake_ups)
sleep 20
echo $(($(wake_ups) - before))
awk '/^VmRSS/ { print $2 }' "/proc/$!/status"
