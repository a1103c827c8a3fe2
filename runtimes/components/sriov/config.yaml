apiVersion: v1
kind: ConfigMap
metadata:
  name: mpiflow-config
data:
  # For several functions, raise the count and list the network once for each.
  rdma: |
    resource: nvidia.com/sriov_rdma
    count: 1
    networks: [mpiflow-sriov]
    env: {NCCL_IB_HCA: mlx5}
