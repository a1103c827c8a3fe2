# In place of runtimes: kubectl apply -k runtimes/overlays/openshift
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../cluster]
components: [../../components/openshift]
