groups:
  - name: kfd-watch
    rules:
      - alert: GpuReset
        expr: increase(kfd_resets_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "GPU {{ $labels.pci }} was reset, which stops every GPU job on the host"
      - alert: GpuNeedsAction
        expr: kfd_gpu_action{action=~"reboot|service"} == 1
        labels: {severity: critical}
        annotations:
          summary: "GPU {{ $labels.pci }} needs this action: {{ $labels.action }}; kfd-watch health says why"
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
      # A workload's series can be above zero when it is first scraped, which `increase` misses. So
      # a new series counts in full, unless it only looks new because a scrape failed, or the
      # host's own counter shows that its value is old.
      - alert: GpuWorkloadStalled
        expr: |
          (
            kfd_workload_stall_seconds_total unless kfd_workload_stall_seconds_total offset 5m
            unless on (job, instance) up offset 5m == 0
            unless on (job, instance) sum without (trigger) (increase(kfd_stall_seconds_total[5m])) < 30
            or increase(kfd_workload_stall_seconds_total[5m])
          ) > 30
        labels: {severity: warning}
        annotations:
          workload: &workload >-
            {{ if $labels.slurm_job }}Slurm job {{ $labels.slurm_job }}
            {{- else if $labels.pod_uid }}pod {{ $labels.pod_uid }}
            {{- else }}{{ or $labels.unit $labels.container "unknown" }}{{ end }}
          summary: "A workload's processes were stopped for over 30 s of the last 5 minutes"
      - alert: GpuWorkloadVmFault
        expr: |
          (
            kfd_workload_vm_faults_total unless kfd_workload_vm_faults_total offset 5m
            unless on (job, instance) up offset 5m == 0
            unless on (job, instance) sum without (pci) (increase(kfd_vm_faults_total[5m])) == 0
            or increase(kfd_workload_vm_faults_total[5m])
          ) > 0
        labels: {severity: warning}
        annotations:
          workload: *workload
          summary: "A workload made an illegal memory access on a GPU"
      - alert: KfdTooManyWorkloads
        expr: count without (unit) (kfd_workload_stall_seconds_total{unit="(other workloads)"})
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Some workloads have no series of their own, and are summed as (other workloads)"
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
      - alert: KfdRecorderFailing
        expr: kfd_recorder_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "kfd-watch cannot write its recordings; its log says why"
