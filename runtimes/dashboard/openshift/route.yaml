apiVersion: route.openshift.io/v1
kind: Route
metadata:
  name: mpiflow-ui
  namespace: mpiflow-system
  # Deleting a live run waits for its grace period.
  annotations: {haproxy.router.openshift.io/timeout: 10m}
spec:
  host: HOST
  to: {kind: Service, name: mpiflow-ui}
  port: {targetPort: proxy}
  tls: {termination: reencrypt, insecureEdgeTerminationPolicy: Redirect}
---
# A service account cannot be the client: it may not ask for the scope user:full. Its `secret` is set by hand.
apiVersion: oauth.openshift.io/v1
kind: OAuthClient
metadata:
  name: mpiflow-ui
grantMethod: auto
redirectURIs: [https://HOST/oauth/callback]
