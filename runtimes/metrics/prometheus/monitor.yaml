apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: mpiflow
spec:
  namespaceSelector: {any: true}
  selector:
    matchLabels: {app.kubernetes.io/name: mpiflow-metrics}
  endpoints:
    # `namespace` and `pod` must stay the run's, and not become the exporter's.
    - {port: metrics, honorLabels: true, interval: 60s, scrapeTimeout: 50s}
