groups:
  - name: kfd-watch
    rules:
      - alert: GpuReset
        expr: increase(kfd_resets_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "GPU {{ $labels.pci }} was reset, which stops every GPU job on the host"
      - alert: GpuGone
        expr: kfd_gpu_up == 0
        labels: {severity: critical}
        annotations:
          summary: "GPU {{ $labels.pci }} has disappeared"
      - alert: GpuVmFault
        expr: increase(kfd_vm_faults_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A job made an illegal memory access on GPU {{ $labels.pci }}"
      - alert: GpuJobsStalled
        expr: sum without (trigger) (rate(kfd_stall_seconds_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "GPU jobs are stopped over 5 % of the time; record with kfd-watch to see why"
      - alert: GpuThrottled
        # The driver reports at most once a minute.
        expr: increase(kfd_throttles_total[15m]) > 10
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.pci }} has been throttled for most of 15 minutes"
      - alert: GpuMigrationsFailing
        expr: sum without (error) (increase(kfd_failed_migrations_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Page migrations are failing on GPU {{ $labels.pci }}"
      - alert: KfdEventsLost
        expr: sum without (cause) (increase(kfd_losses_total[5m])) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Events of GPU {{ $labels.pci }} keep being lost, so its metrics are lower bounds"
      - alert: KfdWatchIsBlind
        expr: kfd_coverage_all_processes == 0 or kfd_unwatched_gpus > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "kfd-watch cannot see every process or GPU; run kfd-watch doctor"
