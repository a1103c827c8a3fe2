# The dashboard behind the OpenID Connect provider that the API server trusts. Set these, and follow docs/dashboard.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - ingress.yaml
configMapGenerator:
  - name: mpiflow-ui
    namespace: mpiflow-system
    literals:
      - HOST=mpiflow.example.com
      - OAUTH2_PROXY_OIDC_ISSUER_URL=https://login.example.com
      # An audience that the API server accepts.
      - OAUTH2_PROXY_CLIENT_ID=kubernetes
      - OAUTH2_PROXY_SCOPE=openid email profile groups offline_access
patches:
  - path: proxy.yaml
replacements:
  - source: {kind: ConfigMap, name: mpiflow-ui, fieldPath: data.HOST}
    targets:
      - {select: {kind: Ingress}, fieldPaths: [spec.rules.0.host, spec.tls.0.hosts.0]}
