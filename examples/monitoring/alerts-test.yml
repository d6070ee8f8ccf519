# Each alert fires for the instance "bad" and not for "good".
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'kfd_resets_total{instance="bad",pci="0000:05:00.0"}', values: '0x24 1x10'}
      - {series: 'kfd_resets_total{instance="good",pci="0000:05:00.0"}', values: '0x34'}
    alert_rule_test:
      - alertname: GpuReset
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical, pci: "0000:05:00.0"}
            exp_annotations:
              summary: "GPU 0000:05:00.0 was reset, which stops every GPU job on the host"
  - interval: 1m
    input_series:
      - {series: 'kfd_gpu_up{instance="bad",pci="0000:05:00.0"}', values: '1x24 0x10'}
      - {series: 'kfd_gpu_up{instance="good",pci="0000:05:00.0"}', values: '1x34'}
    alert_rule_test:
      - alertname: GpuGone
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical, pci: "0000:05:00.0"}
            exp_annotations:
              summary: "GPU 0000:05:00.0 has disappeared"
  - interval: 1m
    input_series:
      - {series: 'kfd_vm_faults_total{instance="bad",pci="0000:05:00.0"}', values: '0x24 1x10'}
      - {series: 'kfd_vm_faults_total{instance="good",pci="0000:05:00.0"}', values: '3x34'}
    alert_rule_test:
      - alertname: GpuVmFault
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning, pci: "0000:05:00.0"}
            exp_annotations:
              summary: "A job made an illegal memory access on GPU 0000:05:00.0"
  - interval: 1m
    input_series:
      - {series: 'kfd_stall_seconds_total{instance="bad",trigger="userptr"}', values: '0+6x34'}
      - {series: 'kfd_stall_seconds_total{instance="good",trigger="userptr"}', values: '0+1x34'}
    alert_rule_test:
      - alertname: GpuJobsStalled
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: "GPU jobs are stopped over 5 % of the time; record with kfd-watch to see why"
  - interval: 1m
    input_series:
      - {series: 'kfd_throttles_total{instance="bad",pci="0000:05:00.0"}', values: '0+1x34'}
      - {series: 'kfd_throttles_total{instance="good",pci="0000:05:00.0"}', values: '0x24 1x10'}
    alert_rule_test:
      - alertname: GpuThrottled
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning, pci: "0000:05:00.0"}
            exp_annotations:
              summary: "GPU 0000:05:00.0 has been throttled for most of 15 minutes"
  - interval: 1m
    input_series:
      - {series: 'kfd_failed_migrations_total{instance="bad",pci="0000:05:00.0",error="enomem"}', values: '0x24 4x10'}
      - {series: 'kfd_failed_migrations_total{instance="good",pci="0000:05:00.0",error="enomem"}', values: '4x34'}
    alert_rule_test:
      - alertname: GpuMigrationsFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning, pci: "0000:05:00.0"}
            exp_annotations:
              summary: "Page migrations are failing on GPU 0000:05:00.0"
  - interval: 1m
    input_series:
      - {series: 'kfd_losses_total{instance="bad",pci="0000:05:00.0",cause="kernel_buffer"}', values: '0+1x34'}
      - {series: 'kfd_losses_total{instance="good",pci="0000:05:00.0",cause="kernel_buffer"}', values: '0x27 1x7'}
    alert_rule_test:
      - alertname: KfdEventsLost
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, severity: info, pci: "0000:05:00.0"}
            exp_annotations:
              summary: "Events of GPU 0000:05:00.0 keep being lost, so its metrics are lower bounds"
  - interval: 1m
    input_series:
      - {series: 'kfd_coverage_all_processes{instance="bad"}', values: '0x34'}
      - {series: 'kfd_coverage_all_processes{instance="good"}', values: '1x34'}
    alert_rule_test:
      - alertname: KfdWatchIsBlind
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: "kfd-watch cannot see every process or GPU; run kfd-watch doctor"
  - interval: 1m
    input_series:
      # One job is stopped a fifth of the time. Another has lost 45 s when it is first scraped.
      - {series: 'kfd_workload_stall_seconds_total{instance="bad",pod_uid="3f2a"}', values: '0+12x34'}
      - {series: 'kfd_workload_stall_seconds_total{instance="bad",slurm_job="7"}', values: '_x28 45x6'}
      - {series: 'kfd_stall_seconds_total{instance="bad",trigger="ttm"}', values: '0+12x27 381+12x6'}
      # These were stopped little, or long ago.
      - {series: 'kfd_workload_stall_seconds_total{instance="bad",slurm_job="8"}', values: '_x28 2x6'}
      - {series: 'kfd_workload_stall_seconds_total{instance="bad",slurm_job="9"}', values: '900x34'}
      # These only look new, after a failed scrape and after Prometheus was down.
      - {series: 'kfd_workload_stall_seconds_total{instance="good",slurm_job="10"}', values: '900x24 stale 900x8'}
      - {series: 'up{instance="good"}', values: '1x24 0 1x8'}
      - {series: 'kfd_workload_stall_seconds_total{instance="also good",slurm_job="11"}', values: '_x27 900x7'}
      - {series: 'kfd_stall_seconds_total{instance="also good",trigger="ttm"}', values: '_x27 900x7'}
    alert_rule_test:
      - alertname: GpuWorkloadStalled
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning, pod_uid: 3f2a}
            exp_annotations:
              workload: pod 3f2a
              summary: &stalled "A workload's processes were stopped for over 30 s of the last 5 minutes"
          - exp_labels: {instance: bad, severity: warning, slurm_job: "7"}
            exp_annotations: {workload: Slurm job 7, summary: *stalled}
  - interval: 1m
    input_series:
      # A service faults again, and a process of no known workload is first scraped after its fault.
      - {series: 'kfd_workload_vm_faults_total{instance="bad",unit="a.service"}', values: '1x27 2x6'}
      - {series: 'kfd_workload_vm_faults_total{instance="bad"}', values: '_x30 1x4'}
      - {series: 'kfd_vm_faults_total{instance="bad",pci="0000:05:00.0"}', values: '1x27 2 2 3x4'}
      - {series: 'kfd_workload_vm_faults_total{instance="bad",unit="b.service"}', values: '_x28 0x6'}
      - {series: 'kfd_workload_vm_faults_total{instance="good",unit="c.service"}', values: '1x24 stale 1x8'}
      - {series: 'up{instance="good"}', values: '1x24 0 1x8'}
      - {series: 'kfd_workload_vm_faults_total{instance="also good",unit="d.service"}', values: '_x27 1x7'}
      - {series: 'kfd_vm_faults_total{instance="also good",pci="0000:05:00.0"}', values: '_x27 1x7'}
    alert_rule_test:
      - alertname: GpuWorkloadVmFault
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning, unit: a.service}
            exp_annotations:
              workload: a.service
              summary: &faulted "A workload made an illegal memory access on a GPU"
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {workload: unknown, summary: *faulted}
  - interval: 1m
    input_series:
      - {series: 'kfd_workload_stall_seconds_total{instance="bad",unit="(other workloads)"}', values: '0x34'}
      - {series: 'kfd_workload_stall_seconds_total{instance="good",unit="a.service"}', values: '0x34'}
    alert_rule_test:
      - alertname: KfdTooManyWorkloads
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, severity: info}
            exp_annotations:
              summary: "Some workloads have no series of their own, and are summed as (other workloads)"
  - interval: 1m
    input_series:
      - {series: 'kfd_recorder_up{instance="bad"}', values: '1x20 0x14'}
      - {series: 'kfd_recorder_up{instance="good"}', values: '1x28 0 0 1x4'}
    alert_rule_test:
      - alertname: KfdRecorderFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: "kfd-watch cannot write its recordings; its log says why"
  - interval: 1m
    input_series:
      - {series: 'kfd_gpu_action{instance="bad",pci="0000:05:00.0",action="service"}', values: '0x24 1x10'}
      - {series: 'kfd_gpu_action{instance="good",pci="0000:05:00.0",action="service"}', values: '0x34'}
      - {series: 'kfd_gpu_action{instance="good",pci="0000:05:00.0",action="unknown"}', values: '1x34'}
    alert_rule_test:
      - alertname: GpuNeedsAction
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical, pci: "0000:05:00.0", action: service}
            exp_annotations:
              summary: "GPU 0000:05:00.0 needs this action: service; kfd-watch health says why"
