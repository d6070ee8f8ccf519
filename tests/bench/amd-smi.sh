# shellcheck shell=dash
# Runs inside the rig, with the injector. It defines what the benchmarks against AMD's library share.
set -e

# The library finds its GPUs through /sys/class/drm, which the injector lacks.
mkdir /tmp/class
cp -a /sys/class/kfd /tmp/class
gpu=0
for pci in 0000:05:00.0 0001:c5:00.0; do
    device=/tmp/devices/$pci render=renderD$((128 + 8 * gpu))
    mkdir -p "$device/drm/card$gpu" "$device/drm/$render" /tmp/class/drm
    echo 0x1002 >"$device/vendor"
    echo 0x74a1 >"$device/device"
    echo made-up >"$device/vbios_version"
    for node in card$gpu $render; do
        ln -s "$device" "$device/drm/$node/device"
        ln -s "$device/drm/$node" /tmp/class/drm
    done
    gpu=$((gpu + 1))
done
mount -o bind /tmp/class /sys/class
# The rig needs the real folder to stop.
trap 'umount -l /sys/class' EXIT

cpu_ns() {
    cat /proc/$!/task/*/schedstat | awk '{ sum += $1 } END { printf "%.0f\n", sum }'
}

# measure LOAD USER COMMAND: raises the events of that file as the reader's own. Prints the nanoseconds of CPU
# that the reader took, and how many of the events it kept.
measure() {
    rm -f /tmp/said /tmp/printed /dev/shm/*
    su "$2" -c "exec $3 >/tmp/printed 2>/tmp/said" &
    until grep -qs watching /tmp/said; do sleep 0.1; kill -0 $! || cat /tmp/said >&2; kill -0 $!; done
    sed "s/^[a-z_]*/& pid=$!/" "$1" >/tmp/load
    sleep 0.3
    before=$(cpu_ns)
    cat /tmp/load >/dev/kfd-inject
    until [ "$(cpu_ns)" = "${after-}" ]; do after=$(cpu_ns); sleep 0.2; done
    kill $!
    wait $!
    echo $((after - before))
    awk 'NF == 1 { kept = $1 } / (migrate|page_fault|queue)_[a-z]+  / { kept++ } END { print kept + 0 }' /tmp/printed
}

# faults COUNT EVERY PAUSE_US: page faults with their migrations, and a pause after every so many of those events.
faults() {
    awk -v count="$1" -v every="$2" -v pause="$3" 'BEGIN {
        split("page_fault_start,migrate_start pages=512 to=0x1a2b trigger=1,migrate_end pages=512 to=0x1a2b trigger=1,page_fault_end migrated=1", kinds, ",")
        for (n = 0; n < count; n++)
            printf "%s addr=%d gap_us=%d\n", kinds[n % 4 + 1], 133169152 + int(n / 4) % 4096 * 512, (n + 1) % every ? 0 : pause
    }'
}

# stalls COUNT PAUSE_US
stalls() {
    awk -v count="$1" -v pause="$2" 'BEGIN {
        for (n = 0; n < count; n++) printf "%s gap_us=%d\n", n % 2 ? "queue_restore" : "queue_eviction trigger=1", pause
    }'
}
