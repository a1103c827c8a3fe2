apiVersion: v1
kind: ServiceAccount
metadata:
  name: mpiflow-prune
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mpiflow-prune
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mpiflow-user}
subjects:
  - {kind: ServiceAccount, name: mpiflow-prune}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: mpiflow-prune
spec:
  schedule: 17 3 * * *
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      activeDeadlineSeconds: 21600
      template:
        metadata:
          labels: {app.kubernetes.io/name: mpiflow-prune, sidecar.istio.io/inject: "false"}
          annotations: {linkerd.io/inject: disabled}
        spec:
          serviceAccountName: mpiflow-prune
          restartPolicy: Never
          # No UID is named: the image has one, and OpenShift assigns its own.
          securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
          containers:
            - name: prune
              image: mpiflow-kfp:0.1.0
              command: [mpiflow, prune]
              args: [--older-than=14d]
              resources:
                requests: {cpu: 50m, memory: 256Mi}
                limits: {cpu: "1", memory: 1Gi}
              securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
