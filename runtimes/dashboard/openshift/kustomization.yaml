# The dashboard behind OpenShift's own login. Set HOST, and follow docs/dashboard.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - route.yaml
configMapGenerator:
  - name: mpiflow-ui
    namespace: mpiflow-system
    literals:
      - HOST=mpiflow.apps.example.com
patches:
  - path: proxy.yaml
  - patch: |
      apiVersion: v1
      kind: Service
      metadata:
        name: mpiflow-ui
        namespace: mpiflow-system
        annotations: {service.beta.openshift.io/serving-cert-secret-name: mpiflow-ui-tls}
replacements:
  - source: {kind: ConfigMap, name: mpiflow-ui, fieldPath: data.HOST}
    targets:
      - {select: {kind: Route}, fieldPaths: [spec.host]}
      - {select: {kind: OAuthClient}, fieldPaths: [redirectURIs.0], options: {delimiter: /, index: 2}}
