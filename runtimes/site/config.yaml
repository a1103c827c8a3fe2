# docs/cluster.md lists the keys.
apiVersion: v1
kind: ConfigMap
metadata:
  name: mpiflow-config
data:
  helper_image: mpiflow-initializer:0.2.0
  workspace: pvc://training/mpiflow # A ReadWriteMany claim, which you create.
  queue: training # The LocalQueue of runtimes/queues. Remove it if you have no Kueue.
