apiVersion: v1
kind: ConfigMap
metadata:
  name: mpiflow-config
data:
  # The traffic class must be the one that your switches keep lossless. 106 is DSCP 26 with ECN.
  rdma: |
    resource: rdma/roce
    networks: [mpiflow-roce]
    env: {NCCL_IB_HCA: mlx5, NCCL_IB_TC: "106", UCX_IB_TRAFFIC_CLASS: "106"}
