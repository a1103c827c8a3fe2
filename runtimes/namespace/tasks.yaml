# Each run brings a NetworkPolicy of its own. This one keeps other pods out of tasks that belong to no run, such as
# staging alone. What those may reach is left to the namespace.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mpiflow-tasks
spec:
  podSelector:
    matchExpressions:
      - {key: mpiflow.dev/task, operator: Exists}
      - {key: mpiflow.dev/run, operator: DoesNotExist}
  policyTypes: [Ingress]
