apiVersion: apps/v1
kind: Deployment
metadata:
  name: mpiflow-ui
  namespace: mpiflow-system
spec:
  template:
    spec:
      containers:
        - name: dashboard
          args: [--sign-out=/oauth2/sign_out]
        - name: proxy
          image: quay.io/oauth2-proxy/oauth2-proxy:v7.15.6
          args:
            - --provider=oidc
            - --http-address=0.0.0.0:4180
            - --redirect-url=https://$(HOST)/oauth2/callback
            - --upstream=http://127.0.0.1:8080
            - --upstream-timeout=10m
            - --client-secret-file=/etc/proxy/client-secret
            - --cookie-secret-file=/etc/proxy/cookie-secret
            - --cookie-refresh=4m
            - --cookie-samesite=lax
            - --code-challenge-method=S256
            - --email-domain=*
            # The API server takes the ID token, and not the access token.
            - --pass-authorization-header
            - --pass-basic-auth=false
            - --api-route=^/api/
            - --skip-auth-route=GET=^/healthz$
            - --request-logging=false
          envFrom:
            - configMapRef: {name: mpiflow-ui}
          ports:
            - {name: proxy, containerPort: 4180}
          readinessProbe: {httpGet: {path: /healthz, port: proxy}, periodSeconds: 5, timeoutSeconds: 5}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: proxy, mountPath: /etc/proxy, readOnly: true}
      volumes:
        - {name: proxy, secret: {secretName: mpiflow-ui}}
