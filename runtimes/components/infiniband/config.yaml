apiVersion: v1
kind: ConfigMap
metadata:
  name: mpiflow-config
data:
  rdma: |
    resource: rdma/ib
    env: {NCCL_IB_HCA: mlx5}
