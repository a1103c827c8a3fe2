# In place of runtimes, once components/namespaced names your namespaces: kubectl apply -k runtimes/overlays/namespaced
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../cluster]
components: [../../components/namespaced]
