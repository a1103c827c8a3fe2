# The training runtimes, the roles and the controller. Overlays build on this folder.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - mpiflow-cpu.yaml
  - mpiflow-gpu.yaml
  - mpiflow-gpu-rdma.yaml
  - mpiflow-mpich.yaml
  - mpiflow-intel.yaml
  - roles.yaml
  - ../controller
