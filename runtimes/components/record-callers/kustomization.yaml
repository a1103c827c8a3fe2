# Fills in who submitted and who cancelled a hand-written run. It needs the API server's feature gate
# MutatingAdmissionPolicy and the API admissionregistration.k8s.io/v1beta1, which Kubernetes 1.34 has but leaves off.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - policy.yaml
