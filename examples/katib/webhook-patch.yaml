# Katib's webhook refuses each pod of a trial that lacks the primary container, and so the pods that stage and collect.
# This keeps it away from mpiflow's pods, which need nothing of it:
#   kubectl patch mutatingwebhookconfiguration katib.kubeflow.org --patch-file examples/katib/webhook-patch.yaml
webhooks:
  - name: mutator.pod.katib.kubeflow.org
    objectSelector:
      matchExpressions:
        - {key: mpiflow.dev/run, operator: DoesNotExist}
