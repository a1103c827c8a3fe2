# A team's namespace, with its settings and its people: kubectl apply -n NAMESPACE -k runtimes/site
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../namespace
  - config.yaml
  - groups.yaml
configurations:
  - image-fields.yaml
