# In place of runtimes/site: kubectl apply -n NAMESPACE -k runtimes/overlays/sriov
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../site]
components: [../../components/sriov]
