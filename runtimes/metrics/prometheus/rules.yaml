# `spec` is a plain rule file, for a Prometheus that has no operator.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: mpiflow
spec:
  groups:
    - name: mpiflow
      rules:
        # Unless DCGM is scraped with honorLabels, the GPU's pod is in the exported_ labels.
        - record: mpiflow:run_gpu_utilization:percent
          expr: |
            avg by (namespace, queue, run) (
              label_replace(
                label_replace(DCGM_FI_DEV_GPU_UTIL, "pod", "$1", "exported_pod", "(.+)"),
                "namespace", "$1", "exported_namespace", "(.+)"
              )
              * on (namespace, pod) group_left (queue, run) max by (namespace, pod, queue, run) (mpiflow_worker_info)
            )
        - alert: MpiflowRunFailed
          expr: sum by (namespace, queue) (increase(mpiflow_runs_finished_total{phase="Failed"}[15m])) > 0
          labels: {severity: info}
          annotations:
            summary: A run failed in {{ $labels.namespace }}.
            description: "`mpiflow list -n {{ $labels.namespace }}` shows which, and its diagnosis."
        - alert: MpiflowRunKeepsRestarting
          expr: mpiflow_run_restarts >= 2
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.run }} has been restarted {{ $value }} times."
            description: "`mpiflow report {{ $labels.run }} -n {{ $labels.namespace }}` shows each cause and node."
        - alert: MpiflowRunQueuedTooLong
          expr: mpiflow_run_phase_seconds{phase="Queued"} > 4 * 3600
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.run }} has been in the queue {{ $labels.queue }} for over four hours."
            description: "`mpiflow status {{ $labels.run }} -n {{ $labels.namespace }}` says what it waits for."
        - alert: MpiflowGpusIdle
          expr: mpiflow:run_gpu_utilization:percent < 5
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.run }} has left its GPUs idle for half an hour."
            description: Read `mpiflow logs {{ $labels.run }} -n {{ $labels.namespace }}`. stall_timeout ends a hung run.
        - alert: MpiflowMetricsMissing
          expr: mpiflow_up == 0 or up{job="mpiflow-metrics"} == 0 or absent(mpiflow_up)
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: mpiflow's runs are not being read, so its other alerts cannot fire.
            description: Read the log of the Deployment mpiflow-metrics.
