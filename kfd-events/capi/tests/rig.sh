#!/bin/sh
# Runs inside the rig, on the kernel's own event code.
# shellcheck disable=SC1091,SC2154 # helpers.sh sets `pid`
set -eu
. ./helpers.sh
export LD_LIBRARY_PATH=/job

inject() {
    printf '%s\n' "$@" >/dev/kfd-inject
}

# Compares the sorted lines of `out`, less their stamps, with standard input.
expect_lines() {
    sort >expected
    sed 's/^[0-9]* //' out | sort | diff expected -
}

# Waits until every thread of $pid has stopped.
freeze() {
    kill -STOP "$pid"
    while grep -h '^State:' /proc/"$pid"/task/*/status | grep -qv stopped; do sleep 0.1; done
}

case $(uname -r) in
    6.1.*) cause= ;;
    *) cause=': RAS error' ;;
esac
# An eviction's line has 25 to 30 bytes here, and the kernel's buffer 1024 or 8192.
case $(uname -r) in
    6.*) fitting='[34][0-9]' ;;
    *) fitting='[23][0-9][0-9]' ;;
esac

launch ./watch
inject 'vmfault pid=42 tid=42 name=hip\x1bworker' \
    'thermal_throttle bitmask=0x4 counter=7' \
    'gpu_pre_reset gpu=0xbeef seq=3 cause=RAS error' \
    'gpu_post_reset gpu=0xbeef seq=3' \
    'migrate_start pid=42 addr=0x7f000 pages=512 from=0 to=0x1a2b' \
    'migrate_end pid=42 addr=0x7f000 pages=512 from=0 to=0x1a2b' \
    'page_fault_start pid=42 addr=0x7f001 write=1 ts=123456789' \
    'page_fault_end pid=42 addr=0x7f001 migrated=1' \
    'queue_eviction pid=42 trigger=2' \
    'queue_restore pid=42 gpu=0xbeef' \
    'unmap_from_gpu pid=42 addr=0x7f000 pages=16 trigger=1'
kill "$pid"
finish
await '^123456789 page_fault_start '
expect_lines <<END
GPU 6699 is gfx942 at 0000:05:00.0, partition 0
GPU 48879 is gfx942 at 0001:c5:00.0, partition 0
watching all processes on 2 GPUs
vm_fault gpu=6699 illegal memory access by the process of thread 42 "hip\\x1bworker"
thermal_throttle gpu=6699 reasons=0x4 interrupts=7
gpu_pre_reset gpu=48879 reset 3 begins$cause
gpu_post_reset gpu=48879 reset 3 is done
migrate_start gpu=6699 pid=42 address=0x7f000000 bytes=2097152 from=0 to=6699
migrate_end gpu=6699 pid=42 address=0x7f000000 bytes=2097152 from=0 to=6699
page_fault_start gpu=6699 pid=42 address=0x7f001000 write=1
page_fault_end gpu=6699 pid=42 address=0x7f001000 migrated=1
queue_eviction gpu=6699 pid=42 trigger=2
queue_restore gpu=48879 pid=42 rescheduled=0
unmap_from_gpu gpu=6699 pid=42 address=0x7f000000 bytes=65536
END

# Another process's events and another GPU's are left out, and an overflow is admitted.
launch ./steps 0001:C5:00.0
inject "migrate_end gpu=0xbeef pid=$pid pages=512 from=0 to=0xbeef repeat=3" \
    "migrate_end gpu=0xbeef pid=$pid pages=1 from=0xbeef to=0" \
    "queue_eviction gpu=0xbeef pid=$pid repeat=2" \
    "queue_eviction gpu=0x1a2b pid=$pid" \
    'queue_eviction gpu=0xbeef pid=1'
printf '%s\n' load idle >&3
await '^idle: '
freeze
inject "queue_eviction gpu=0xbeef pid=$pid repeat=1000"
kill -CONT "$pid"
echo storm >&3
finish
await '^storm: to_gpu=0 to_host=0 evictions='"$fitting"' or more$'
sed -i '/^storm: /d' out
expect_lines <<END
watching GPU 48879
load: to_gpu=6291456 to_host=4096 evictions=2
idle: to_gpu=0 to_host=0 evictions=0
END

./guest ./libkfdevents.so.1

launch ./watch
freeze
inject 'unmap_from_gpu pid=42 repeat=1000'
kill -CONT "$pid"
await ' loss gpu=6699 events=0x400 where=kernel$'
kill "$pid"
finish

launch ./watch
rm -r /sys/class/kfd/kfd/topology/nodes/2
echo 4 >/sys/class/kfd/kfd/topology/generation_id
await ' gpu_removed gpu=48879 '
kill "$pid"
finish

# Runs `watch` without privilege, and expects it to fail with the error $1.
refusal() {
    if su nobody -c '/job/watch' >out 2>&1; then exit 1; fi
    await "^watch: error $1"
}
chmod 600 /dev/kfd
refusal '-4: no permission'
rm /dev/kfd
refusal '-3: there is no /dev/kfd'
