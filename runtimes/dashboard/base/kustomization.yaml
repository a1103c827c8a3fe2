# The dashboard with no proxy, which nothing can reach. Apply ../openshift or ../oauth2-proxy.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - quotas.yaml
