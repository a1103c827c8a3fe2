# Set the resource's name, here and in config.yaml, and `range`. On InfiniBand, the first plugin is ib-sriov.
# The rdma plugin gives the device to the pod alone, and needs `rdma system set netns exclusive` on the nodes.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: mpiflow-sriov
  annotations: {k8s.v1.cni.cncf.io/resourceName: nvidia.com/sriov_rdma}
spec:
  config: |
    {
      "cniVersion": "0.3.1",
      "name": "mpiflow-sriov",
      "plugins": [
        {"type": "sriov", "ipam": {"type": "whereabouts", "range": "192.168.104.0/22"}},
        {"type": "rdma"}
      ]
    }
