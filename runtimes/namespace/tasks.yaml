# Each run brings a NetworkPolicy of its own. This one is for tasks that belong to no run, such as staging alone.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mpiflow-tasks
spec:
  podSelector:
    matchExpressions:
      - {key: mpiflow.dev/task, operator: Exists}
      - {key: mpiflow.dev/run, operator: DoesNotExist}
  policyTypes: [Ingress, Egress]
  egress:
    - {}
