apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 99-worker-mpiflow-memlock
  labels:
    machineconfiguration.openshift.io/role: worker # Or a pool of only the RDMA nodes.
spec:
  config:
    ignition: {version: 3.2.0}
    storage:
      files:
        - path: /etc/crio/crio.conf.d/10-mpiflow-memlock
          mode: 420
          overwrite: true
          contents:
            # [crio.runtime]
            # default_ulimits = ["memlock=-1:-1"]
            source: data:,%5Bcrio.runtime%5D%0Adefault_ulimits%20%3D%20%5B%22memlock%3D-1%3A-1%22%5D%0A
