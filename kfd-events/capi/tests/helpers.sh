# shellcheck shell=sh
# Shared by the simulator's script and the rig's, which runs in BusyBox.

# Waits for a line of the file `out` to match $1.
await() {
    tries=0
    until grep -q -e "$1" out; do
        tries=$((tries + 1))
        if [ "$tries" -gt 600 ]; then
            echo "no line matches '$1' in:" >&2
            cat out >&2
            exit 1
        fi
        sleep 0.1
    done
}

# Runs a command in the background as $pid. It reads descriptor 3 and writes to `out`.
launch() {
    rm -f in
    mkfifo in
    : >out
    "$@" <in >out &
    pid=$!
    trap 'kill -KILL "$pid"' EXIT
    exec 3>in
    await '^watching'
}

# Ends the command's input, and fails unless it exits with 0.
finish() {
    exec 3>&-
    trap - EXIT
    wait "$pid"
}
