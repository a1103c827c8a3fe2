apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: mpiflow
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: mpiflow
spec:
  namespaceSelector: {}
  preemption: {withinClusterQueue: LowerPriority}
  resourceGroups:
    # A job that asks for a resource that is not listed here is never admitted.
    - coveredResources: [cpu, memory, nvidia.com/gpu, rdma/ib, rdma/roce, nvidia.com/sriov_rdma]
      flavors:
        - name: mpiflow
          resources:
            - {name: cpu, nominalQuota: 128}
            - {name: memory, nominalQuota: 1Ti}
            - {name: nvidia.com/gpu, nominalQuota: 16}
            - {name: rdma/ib, nominalQuota: 64}
            - {name: rdma/roce, nominalQuota: 64}
            - {name: nvidia.com/sriov_rdma, nominalQuota: 64}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: training
spec:
  clusterQueue: mpiflow
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata:
  name: high
value: 1000
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata:
  name: low
value: -1000
