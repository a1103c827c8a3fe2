# No role is bound to this account, and the dashboard's container does not get its token.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: mpiflow-ui
  namespace: mpiflow-system
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mpiflow-ui
  namespace: mpiflow-system
spec:
  # More replicas work, and each has its own watches and log streams.
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: mpiflow-ui}
  template:
    metadata:
      labels: {app.kubernetes.io/name: mpiflow-ui}
    spec:
      serviceAccountName: mpiflow-ui
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        # It listens on loopback, so only the proxy reaches it.
        - name: dashboard
          image: mpiflow-kfp:0.2.0
          command: [mpiflow, dashboard, "--url=https://$(HOST)"]
          envFrom:
            - configMapRef: {name: mpiflow-ui}
          env:
            - {name: MALLOC_ARENA_MAX, value: "2"}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: api-ca, mountPath: /etc/mpiflow, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {sizeLimit: 256Mi}}
        - {name: api-ca, configMap: {name: kube-root-ca.crt}}
---
apiVersion: v1
kind: Service
metadata:
  name: mpiflow-ui
  namespace: mpiflow-system
spec:
  selector: {app.kubernetes.io/name: mpiflow-ui}
  ports:
    - {name: proxy, port: 8080, targetPort: proxy}
