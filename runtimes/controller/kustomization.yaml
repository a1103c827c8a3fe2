# The controller, its resources, and the policies that guard them. runtimes/cluster includes this folder.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - trainingruns.yaml
  - trainingrunlogs.yaml
  - trainingusages.yaml
  - codeuploads.yaml
  - policies.yaml
  - rights.yaml
  - migration.yaml
  - deployment.yaml
configurations:
  - image-fields.yaml
