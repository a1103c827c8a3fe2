# For `promtool test rules`, by `make test-alerts`. The series are made up: no GPU is involved.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: idle GPUs alert once across a failover, until they work again
    interval: 1m
    input_series:
      - {series: 'mpiflow_run_idle_gpus{namespace="ml", queue="q", run="half", pod="old"}', values: "0x4 7x5 stale"}
      - {series: 'mpiflow_run_idle_gpus{namespace="ml", queue="q", run="half", pod="new"}', values: "_x12 7x3 0x10"}
      - {series: 'mpiflow_run_idle_gpus{namespace="ml", queue="q", run="busy", pod="old"}', values: "0x30"}
    alert_rule_test:
      - {eval_time: 3m, alertname: MpiflowRunHoldsIdleGpus}
      - &firing
        eval_time: 6m
        alertname: MpiflowRunHoldsIdleGpus
        exp_alerts:
          - exp_labels: {namespace: ml, queue: q, run: half, severity: warning}
            exp_annotations:
              summary: half leaves 7 of its GPUs idle.
              description: "`mpiflow stacks half -n ml` shows what its ranks are doing."
      - {<<: *firing, eval_time: 11m}
      - {<<: *firing, eval_time: 12m}
      - {eval_time: 20m, alertname: MpiflowRunHoldsIdleGpus}
  - name: with DCGM, a run whose GPUs are all idle has one alert
    interval: 1m
    input_series:
      - {series: 'mpiflow_run_idle_gpus{namespace="ml", queue="q", run="all"}', values: "0x29 1x10"}
      - {series: 'mpiflow_worker_info{namespace="ml", queue="q", run="all", pod="all-0"}', values: "1x40"}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{exported_namespace="ml", exported_pod="all-0"}', values: "0x40"}
    alert_rule_test:
      - {eval_time: 20m, alertname: MpiflowGpusIdle}
      - {eval_time: 35m, alertname: MpiflowRunHoldsIdleGpus}
      - eval_time: 35m
        alertname: MpiflowGpusIdle
        exp_alerts:
          - exp_labels: {namespace: ml, queue: q, run: all, severity: warning}
            exp_annotations:
              summary: all has left its GPUs idle for half an hour.
              description: Read `mpiflow logs all -n ml`. stall_timeout ends a hung run.
