apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: mpiflow
spec:
  namespaceSelector: {matchNames: [mpiflow-system]}
  selector:
    matchLabels: {app.kubernetes.io/name: mpiflow-metrics}
  endpoints:
    # `namespace` and `pod` must stay the run's, and not become the controller's.
    - {port: metrics, honorLabels: true, interval: 30s, scrapeTimeout: 25s}
