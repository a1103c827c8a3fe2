apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: mpiflow-ui
  namespace: mpiflow-system
spec:
  tls:
    - {hosts: [HOST], secretName: mpiflow-ui-tls}
  rules:
    - host: HOST
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: mpiflow-ui, port: {name: proxy}}}}
