apiVersion: v1
kind: Namespace
metadata:
  name: mpiflow-system
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mpiflow-controller
  namespace: mpiflow-system
spec:
  # One holds the Lease and drives the runs. The other takes over when it stops.
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: mpiflow-controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: mpiflow-controller}
    spec:
      serviceAccountName: mpiflow-controller
      enableServiceLinks: false
      # No UID is named: the image has one, and OpenShift assigns its own.
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: mpiflow-controller}
          matchLabelKeys: [pod-template-hash]
      containers:
        - name: controller
          image: mpiflow-kfp:0.2.0
          command: [mpiflow, controller]
          args: [--host=0.0.0.0, --port=9464]
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            # It brings the agent to the runs of a namespace with no helper image.
            - {name: MPIFLOW_CONTROLLER_IMAGE, value: "mpiflow-kfp:0.2.0"}
            # There is a thread for each live run, and glibc would give each of them memory of its own.
            - {name: MALLOC_ARENA_MAX, value: "2"}
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 90}
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 10, timeoutSeconds: 10, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 5, timeoutSeconds: 5}
          resources:
            requests: {cpu: 100m, memory: 384Mi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {sizeLimit: 256Mi}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: mpiflow-controller
  namespace: mpiflow-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: mpiflow-controller}
---
# runtimes/metrics/prometheus selects this by its label.
apiVersion: v1
kind: Service
metadata:
  name: mpiflow-metrics
  namespace: mpiflow-system
  labels: {app.kubernetes.io/name: mpiflow-metrics}
spec:
  selector: {app.kubernetes.io/name: mpiflow-controller}
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
