# `spec` is a plain rule file, for a Prometheus that has no operator.
# Only the leader serves the runs' metrics. So that a failover neither ends an alert nor doubles it, rules take the
# `max` over replicas, and look back two minutes.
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
              * on (namespace, pod) group_left (queue, run)
              max by (namespace, pod, queue, run) (last_over_time(mpiflow_worker_info[2m]))
            )
        # `increase` of a total would miss a failure that comes before a new leader's first scrape.
        - alert: MpiflowRunFailed
          expr: time() - max by (namespace, queue) (max_over_time(mpiflow_last_failure_timestamp_seconds[15m])) < 15 * 60
          labels: {severity: info}
          annotations:
            summary: A run failed in {{ $labels.namespace }}.
            description: "`mpiflow list -n {{ $labels.namespace }}` shows which, and its diagnosis."
        - alert: MpiflowRunKeepsRestarting
          expr: max by (namespace, queue, run) (last_over_time(mpiflow_run_restarts[2m])) >= 2
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.run }} has been restarted {{ $value }} times."
            description: "`mpiflow report {{ $labels.run }} -n {{ $labels.namespace }}` shows each cause and node."
        - alert: MpiflowRunQueuedTooLong
          expr: max by (namespace, queue, run) (last_over_time(mpiflow_run_phase_seconds{phase="Queued"}[2m])) > 4 * 3600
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
        # From the agents, so it needs no DCGM, and sees a run that uses only some of its GPUs. They have already waited
        # for the site's idle_gpus_after. `unless` leaves a run whose GPUs are all idle to the alert above.
        - alert: MpiflowRunHoldsIdleGpus
          expr: |
            max by (namespace, queue, run) (last_over_time(mpiflow_run_idle_gpus[2m])) > 0
            unless on (namespace, run) mpiflow:run_gpu_utilization:percent < 5
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.run }} leaves {{ $value }} of its GPUs idle."
            description: "`mpiflow stacks {{ $labels.run }} -n {{ $labels.namespace }}` shows what its ranks are doing."
        - alert: MpiflowMetricsMissing
          expr: max by (namespace) (mpiflow_up) == 0 or absent(mpiflow_up)
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: mpiflow's runs are not being read, so its other alerts cannot fire.
            description: Read `kubectl logs -n mpiflow-system -l app.kubernetes.io/name=mpiflow-controller`.
        - alert: MpiflowNoLeader
          expr: absent(mpiflow_controller_leader == 1)
          for: 3m
          labels: {severity: critical}
          annotations:
            summary: No mpiflow controller leads, so no run starts, restarts or is collected.
            description: Look at `kubectl get pods,lease -n mpiflow-system`. Ranks that are running go on.
        - alert: MpiflowHousekeepingFails
          expr: max by (namespace, duty) (last_over_time(mpiflow_controller_housekeeping_failing[2m])) == 1
          for: 2h
          labels: {severity: warning}
          annotations:
            summary: The {{ $labels.duty }} of {{ $labels.namespace }} has been failing for two hours.
            description: "`kubectl logs -n mpiflow-system -l app.kubernetes.io/name=mpiflow-controller --tail=-1` says why."
