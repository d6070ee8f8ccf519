#!/bin/sh
# Runs inside the rig: Debian's Kokkos loads the tool, on the kernel's own event code.
# shellcheck disable=SC1091
set -eu
. ./helpers.sh
export LD_LIBRARY_PATH=/job KOKKOS_PROFILE_LIBRARY=/job/libkfd_kokkos.so

# Injected migrations have no counters, so their bytes are upper bounds.
su nobody -c /job/kokkos_program >out 2>&1
await '^region "setup": .* in 1 run, stopped 0 s, up to 4.00 MiB to GPU$'
await '^region "solve": .* in 3 runs, stopped 0 s, up to 3.00 MiB to GPU, up to 3.00 MiB to system$'
await '"halo", 1.00 MiB at 0x[0-9a-f]*, 3 round trips$'
grep -e '^buffer ' -e '^  in region ' out >buffers
diff - buffers <<END
buffer "halo": up to 3.00 MiB to GPU, up to 3.00 MiB to system
  in region "solve": up to 3.00 MiB to GPU, up to 3.00 MiB to system
buffer "grid": up to 4.00 MiB to GPU
  in region "setup": up to 4.00 MiB to GPU
END
# The program sleeps for 200 ms while it is stopped. Both GPUs report that, and it is one stall.
await '^region "output": .* in 1 run, stopped \([2-9][0-9][0-9] ms\|[1-9][0-9.]* s\)$'
await ' 1 stall'

# Without the driver the tool says why, and the program still runs.
mv /dev/kfd /dev/kfd.hidden
./kokkos_program >out 2>&1
mv /dev/kfd.hidden /dev/kfd
await '^kfd-kokkos: there is no /dev/kfd'
