apiVersion: v1
kind: ServiceAccount
metadata:
  name: mpiflow-metrics
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mpiflow-metrics
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mpiflow-viewer}
subjects:
  - {kind: ServiceAccount, name: mpiflow-metrics}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mpiflow-metrics
spec:
  # Two at once would count every run twice.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: mpiflow-metrics}
  template:
    metadata:
      labels: {app.kubernetes.io/name: mpiflow-metrics}
    spec:
      serviceAccountName: mpiflow-metrics
      # No UID is named: the image has one, and OpenShift assigns its own.
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: metrics
          image: mpiflow-kfp:0.1.0
          command: [mpiflow, metrics]
          args: [--host=0.0.0.0, --port=9464]
          ports:
            - {name: metrics, containerPort: 9464}
          readinessProbe: {tcpSocket: {port: metrics}, periodSeconds: 3}
          resources:
            requests: {cpu: 20m, memory: 256Mi}
            limits: {cpu: "1", memory: 1Gi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
---
apiVersion: v1
kind: Service
metadata:
  name: mpiflow-metrics
  labels: {app.kubernetes.io/name: mpiflow-metrics}
spec:
  selector: {app.kubernetes.io/name: mpiflow-metrics}
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
