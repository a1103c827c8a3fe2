# Set `master` to the nodes' RoCE interface, and `range` to free addresses on that fabric.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: mpiflow-roce
spec:
  config: |
    {
      "cniVersion": "0.3.1",
      "name": "mpiflow-roce",
      "type": "macvlan",
      "master": "ens1f0",
      "mode": "bridge",
      "ipam": {"type": "whereabouts", "range": "192.168.100.0/22"}
    }
