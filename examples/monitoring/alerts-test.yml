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
