# shellcheck shell=dash
# Runs on the null GPU. For a healthy job and then for a storm of faults, it prints the milliseconds of the job's
# work: unwatched, under a user's `run` and under root's. After each job it prints how many events that raised.
set -e
echo madvise >/sys/kernel/mm/transparent_hugepage/enabled
sysctl -q -w vm.compaction_proactiveness=0

work() {
    su "$1" -c "HSA_XNACK=1 $2 /job/kfd-job $3" | awk '$1 == "clock:" { took = $2 - took } END { print took }'
}

for job in 'host=8 gpu clock repeat=1000 cpu gpu end clock' 'managed=2 cpu gpu clock repeat=250 cpu gpu end clock'; do
    work nobody '' "$job"
    work nobody '/job/kfd-watch run --format json --report /tmp/report --' "$job"
    work root '/job/kfd-watch run --report /dev/null --' "$job"
    sed -n 's/^ *"events": \([0-9]*\),$/\1/p' /tmp/report
done
