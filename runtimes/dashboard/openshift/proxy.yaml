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
          args: [--sign-out=/oauth/sign_out]
        - name: proxy
          # The cluster's own copy, which a disconnected site has too.
          image: image-registry.openshift-image-registry.svc:5000/openshift/oauth-proxy:v4.4
          args:
            - --provider=openshift
            - --https-address=:8443
            - --http-address=
            - --tls-cert=/etc/tls/tls.crt
            - --tls-key=/etc/tls/tls.key
            - --upstream=http://127.0.0.1:8080
            - --upstream-timeout=10m
            - --client-id=mpiflow-ui
            - --client-secret-file=/etc/proxy/client-secret
            - --cookie-secret-file=/etc/proxy/cookie-secret
            - --cookie-expire=23h
            - --cookie-samesite=lax
            - --email-domain=*
            - --scope=user:full
            - --pass-access-token
            - --pass-basic-auth=false
            - --skip-auth-regex=^/healthz$
          ports:
            - {name: proxy, containerPort: 8443}
          readinessProbe: {httpGet: {path: /healthz, port: proxy, scheme: HTTPS}, periodSeconds: 5, timeoutSeconds: 5}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 256Mi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: tls, mountPath: /etc/tls, readOnly: true}
            - {name: proxy, mountPath: /etc/proxy, readOnly: true}
            - {name: account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
      volumes:
        - {name: tls, secret: {secretName: mpiflow-ui-tls}}
        - {name: proxy, secret: {secretName: mpiflow-ui}}
        # The proxy reads the OAuth server's certificate from the API, as any account may.
        - name: account
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt}
              - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
