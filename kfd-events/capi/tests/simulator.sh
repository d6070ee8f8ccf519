#!/bin/sh
# Runs the examples in the current folder on the simulator. The arguments are put before each.
# shellcheck disable=SC1091,SC2154 # helpers.sh sets `pid`
set -eu
. "$(dirname "$0")/helpers.sh"

launch "$@" ./watch tour
await '^GPU 6699 is gfx942 at 0000:05:00.0, partition 0$'
await '^watching all processes on 2 simulated GPUs$'
await ' process_start gpu=6699 thread 4242 "python3" attached$'
await ' migrate_end gpu=6699 pid=4242 address=0x7f3a04000000 bytes=67108864 from=0 to=6699$'
await ' queue_restore gpu=6924 pid=5120 rescheduled=1$'
await ' page_fault_start gpu=6699 pid=6033 address=0x7f39c0000000 write=1$'
await ' gpu_pre_reset gpu=6924 reset 1 begins: MES hang$'
kill "$pid"
finish

# The scenario moves 2 MiB each way, many times a second.
launch "$@" ./steps 0000:05:00.0 ping-pong
sleep 2
echo solve >&3
await '^solve: to_gpu=[1-9][0-9]\{6,\} to_host=[1-9][0-9]\{6,\} evictions=0'
finish
