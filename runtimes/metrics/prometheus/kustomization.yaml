# Once, for the Prometheus Operator and Grafana: kubectl apply -n MONITORING -k runtimes/metrics/prometheus
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - monitor.yaml
  - rules.yaml
configMapGenerator:
  - name: mpiflow-dashboard
    files: [dashboard.json]
    options: {disableNameSuffixHash: true, labels: {grafana_dashboard: "1"}}
